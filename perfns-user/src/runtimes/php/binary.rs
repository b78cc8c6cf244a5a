//! Finds PHP in a program or a library, and works out where its walker must look.

use bstr::ByteSlice;
use object::ReadRef;
use perfns_common::runtime::WalkerId;
use perfns_common::runtime::php::Layout;

use super::code::NAME;
use crate::model::{CodeFile, Interpreter, JitFrames};
use crate::runtimes::interface::{Described, Image, Recognised, stripped};
use crate::sys::arch;

const GLOBALS: &str = "executor_globals";
/// A thread-safe build has this instead: where they are in each thread's own memory.
const GLOBALS_OFFSET: &str = "executor_globals_offset";
const LOOP: &str = "execute_ex";
/// It returns a number, and nothing else.
const KIND_OF_LOOP: &str = "zend_vm_kind";
/// `mov eax, 4`: the hybrid loop, which gcc builds.
const RETURNS_HYBRID: &[u8] = b"\xb8\x04\0\0\0";
/// The version follows this, in every kind of build.
const HEADER: &str = "X-Powered-By: PHP/";

pub fn describe<'a>(image: &Image<'a, impl ReadRef<'a>>) -> Option<Described> {
    let (title, layout) = version(image)?;
    let mut found = Described::new(WalkerId::Php, title);
    if let Some((layout, (_, landmark))) = layout.zip(image.code_start()) {
        found.set_description(|description| {
            description.landmark = landmark.0;
            description.set_layout(&layout);
        });
    }
    Some(found)
}

pub fn recognise(code: &dyn CodeFile) -> Option<Recognised> {
    let image = Image::in_memory(code.bytes())?;
    let (title, layout) = version(&image)?;
    let exports = image.exports(&[LOOP, KIND_OF_LOOP]);
    let kind = exports.find(KIND_OF_LOOP).and_then(|(address, len)| image.bytes(address, len));
    let is_hybrid = !arch::IS_ARM && kind.is_some_and(|code| code.contains_str(RETURNS_HYBRID));
    let interpreter = Interpreter {
        language: NAME,
        title,
        layout: layout.map(|_| 0),
        loops: exports.range(LOOP).map(|it| stripped::parts_in_file(code, it)).unwrap_or_default(),
        has_counted_calls: true,
        jit: is_hybrid.then_some(JitFrames::InLoop),
        ..Interpreter::default()
    };
    Some(Recognised { interpreter, names: Vec::new(), foreign_code: None })
}

/// The title, and the layout if it is known.
fn version<'a>(image: &Image<'a, impl ReadRef<'a>>) -> Option<(String, Option<Layout>)> {
    let exports = image.exports(&[GLOBALS]);
    let (shared, per_thread) = (exports.find(GLOBALS), exports.find(GLOBALS_OFFSET));
    let (globals, _) = shared.or(per_thread)?;
    let numbers = image.section(".rodata").and_then(|(_, texts)| {
        let (_, rest) = texts.split_once_str(HEADER)?;
        let mut numbers =
            rest.split_str(".").map(|number| number.to_str().ok()?.parse::<u32>().ok());
        numbers.next()?.zip(numbers.next()?)
    });
    let Some((major, minor)) = numbers else { return Some(("PHP".into(), None)) };
    let layout = Layout::of(minor).filter(|_| major == 8).zip(image.code_start()).map(
        |(layout, (code, _))| Layout {
            globals: globals.wrapping_sub(code) as i32,
            is_thread_safe: shared.is_none().into(),
            ..layout
        },
    );
    Some((format!("PHP {major}.{minor}"), layout))
}
