//! Turns what the walker has sent into a function.

use std::sync::Arc;

use bstr::ByteSlice;
use perfns_common::runtime::CodeHead;
use perfns_common::runtime::php::shape;

use crate::model::RuntimeFunction;
use crate::runtimes::interface::{Call, CallSite, Code, Line, NATIVE_FILE};

pub const NAME: &str = "php";
pub const CLOSURE: &str = "{closure}";
/// The code of a file that is in no function.
const TOP_LEVEL: &str = "{main}";

/// A frame's `instruction` is its line.
pub struct PhpCode(Arc<RuntimeFunction>);

impl PhpCode {
    pub fn decode(head: &CodeHead, text: &[u8]) -> Option<Self> {
        let (name, rest) = text.split_at_checked(head.lengths[0].into())?;
        let (file, class) = rest.split_at_checked(head.lengths[1].into())?;
        let (name, enclosing) = names(name, class);
        Some(Self(Arc::new(RuntimeFunction {
            language: NAME.into(),
            name: name.as_slice().into(),
            enclosing: enclosing.into(),
            file: if head.shape == shape::INTERNAL { NATIVE_FILE.into() } else { file.into() },
            first_line: head.first_line,
            ..RuntimeFunction::default()
        })))
    }
}

/// The function's name, and what it is written in if it has none of its own.
fn names<'a>(name: &'a [u8], class: &'a [u8]) -> (Vec<u8>, &'a [u8]) {
    // The name of an anonymous class goes on after a zero, with its place and a counter.
    let class = class.split_str("\0").next().unwrap_or_default();
    // From 8.4 a closure is `{closure:Shop::total():12}`, with a file or a closure where it is in no function.
    if let Some((_, place)) = name.rsplit_once_str("{closure:") {
        let function = place.split_once_str("():").map(|(function, _)| function);
        return (CLOSURE.into(), function.filter(|it| !it.contains(&0)).unwrap_or(class));
    }
    match name {
        [] => (TOP_LEVEL.into(), &[]),
        _ if name.ends_with(CLOSURE.as_bytes()) => (CLOSURE.into(), class),
        _ if class.is_empty() => (name.into(), &[]),
        _ => ([class, b"::", name].concat(), &[]),
    }
}

impl Code for PhpCode {
    fn bytes(&self) -> usize {
        [&self.0.name, &self.0.enclosing, &self.0.file]
            .map(|text| text.as_bytes().len())
            .iter()
            .sum()
    }

    fn add_calls(&self, site: &CallSite<'_>, calls: &mut Vec<Call>) {
        let number = site.instruction.max(0) as u32;
        calls.push(Call::Named(Line { number, ..Line::somewhere_in(self.0.clone()) }));
    }
}
