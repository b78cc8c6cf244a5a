//! Works out where a Go program's threads have their goroutine, and that its labels.

use bstr::ByteSlice;
use bytemuck::Zeroable;
use object::ReadRef;
use perfns_common::runtime::labels::{Layout, access, shape};

use crate::runtimes::interface::Image;
use crate::sys::arch;

/// The linker leaves it out of a program that sets no labels.
const SETTER: &str = "runtime/pprof.runtime_setProfLabel";
const FUNCTION_TABLES: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
/// The build information has the version after a header of this size, and a byte with its length.
const VERSION_AT: u64 = 33;
/// The runtime's own code comes first, and is smaller than this.
const RUNTIME_CODE_BYTES: u64 = 1 << 20;

/// `None` for a program that has no labels, or whose version is not known.
pub fn layout_of<'a>(image: &Image<'a, impl ReadRef<'a>>) -> Option<Layout> {
    let version =
        image.bytes(image.section_range(".go.buildinfo")?.start.checked_add(VERSION_AT)?, 6)?;
    let minor: u32 = version.strip_prefix(b"go1.")?.to_str().ok()?.parse().ok()?;
    // The offset of `g.labels`.
    let offset = match minor {
        18..=20 => 360,
        21 | 22 | 25 => 344,
        23 | 24 | 26 => 352,
        _ => return None,
    };
    FUNCTION_TABLES.iter().any(|table| image.has_text(table, SETTER)).then_some(())?;
    Some(Layout {
        shape: if minor < 24 { shape::GO_MAP } else { shape::GO_LIST },
        access: access::AT_FIXED_OFFSET,
        // aarch64 has the goroutine in a register.
        place: if arch::IS_ARM { 0 } else { thread_local_offset(image)? },
        offset,
        ..Layout::zeroed()
    })
}

/// Assembly that calls Go's code first loads r14 from there.
fn thread_local_offset<'a>(image: &Image<'a, impl ReadRef<'a>>) -> Option<i32> {
    /// `mov r14, fs:[OFFSET]`
    const DIRECT: &[u8] = b"\x64\x4c\x8b\x34\x25";
    /// `mov r14, OFFSET` and `mov r14, fs:[r14]`, in a position-independent program.
    const IN_TWO_STEPS: [&[u8]; 2] = [b"\x49\xc7\xc6", b"\x64\x4d\x8b\x36"];
    let text = image.section_range(".text")?;
    let code = image.bytes(text.start, (text.end - text.start).min(RUNTIME_CODE_BYTES))?;
    let direct = code.find(DIRECT).and_then(|at| code[at + DIRECT.len()..].first_chunk());
    let in_two_steps = || {
        let (first, offset) = code[..code.find(IN_TWO_STEPS[1])?].split_last_chunk()?;
        first.ends_with(IN_TWO_STEPS[0]).then_some(offset)
    };
    direct.or_else(in_two_steps).map(|&bytes| i32::from_le_bytes(bytes))
}
