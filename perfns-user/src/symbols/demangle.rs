//! Makes C++ and Rust names readable.

use std::fmt::{self, Write};

use crate::sys::Text;

/// A short name can expand exponentially.
const MAX_LEN: usize = 16 << 10;

/// As perf shows them: Rust without its hash, and C++ without parameters or return type.
pub fn demangle(name: &Text) -> Text {
    let Ok(text) = str::from_utf8(name.as_bytes()) else { return name.clone() };
    if !text.starts_with("_Z") && !text.starts_with("_R") {
        return name.clone();
    }
    let (mangled, suffix) = text.find('@').map_or((text, ""), |at| text.split_at(at));
    let mut out = Bounded(String::new());
    let written = if let Ok(rust) = rustc_demangle::try_demangle(mangled) {
        write!(out, "{rust:#}").is_ok()
    } else {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(mangled)
            .is_ok_and(|cpp| cpp.structured_demangle(&mut out, &options).is_ok())
    };
    if written { (out.0 + suffix).into() } else { name.clone() }
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_LEN { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_read_as_in_perf() {
        for (mangled, readable) in [
            ("_ZN6shapes4Ring4spinEl", "shapes::Ring::spin"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_Znwm@plt", "operator new@plt"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(super::demangle(&mangled.into()).to_string(), readable);
        }
    }
}
