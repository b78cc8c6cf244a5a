//! Finds CRuby in a program or a library, and works out where its walker must look.

use bstr::ByteSlice;
use object::ReadRef;
use perfns_common::runtime::WalkerId;
use perfns_common::runtime::ruby::Layout;

use super::code::NAME;
use crate::model::{CodeFile, Interpreter, JitFrames};
use crate::runtimes::interface::{Described, Image, Recognised, stripped};

/// Three numbers, of which the first two are the version's.
const VERSION: &str = "ruby_api_version";
const DESCRIPTION: &str = "ruby_description";
/// It calls the interpreter's loop or generated code, and stays on the stack meanwhile.
const LOOP: &str = "rb_vm_exec";
/// From 3.3 that is not exported, but this ends with a call of it.
const CALLER_OF_LOOP: &str = "rb_iseq_eval";

pub fn describe<'a>(image: &Image<'a, impl ReadRef<'a>>) -> Option<Described> {
    let (title, layout) = version(image)?;
    let mut found = Described::new(WalkerId::Ruby, title);
    if let Some((mut layout, (code, landmark))) = layout.zip(image.code_start()) {
        layout.symbols =
            symbol_table(image, &layout).map_or(0, |table| table.wrapping_sub(code) as i32);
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
    let exports = image.exports(&[LOOP, CALLER_OF_LOOP]);
    let function = (exports.range(LOOP))
        .or_else(|| image.all_symbols(&[LOOP]).range(LOOP))
        .or_else(|| stripped::main_callee(code, &exports.range(CALLER_OF_LOOP)?));
    let interpreter = Interpreter {
        language: NAME,
        title,
        layout: layout.map(|_| 0),
        loops: function.map(|it| stripped::parts_in_file(code, it)).unwrap_or_default(),
        has_counted_calls: true,
        jit: Some(JitFrames::Called),
        ..Interpreter::default()
    };
    Some(Recognised { interpreter, names: Vec::new(), foreign_code: None })
}

/// The title, and the layout if it is known.
fn version<'a>(image: &Image<'a, impl ReadRef<'a>>) -> Option<(String, Option<Layout>)> {
    let exports = image.exports(&[VERSION, DESCRIPTION]);
    let [major, minor]: [u32; 2] = image.value(exports.find(VERSION)?.0)?;
    // Layouts still change in the previews of a version.
    let text =
        exports.find(DESCRIPTION).and_then(|(address, len)| image.bytes(address, len.min(24)));
    let is_preview =
        text.is_some_and(|text| text.contains_str("dev") || text.contains_str("preview"));
    Some((format!("Ruby {major}.{minor}"), Layout::of(major, minor).filter(|_| !is_preview)))
}

/// The address of `ruby_global_symbols`. In the file, it has a number and then zeros.
fn symbol_table<'a>(image: &Image<'a, impl ReadRef<'a>>, layout: &Layout) -> Option<u64> {
    /// A later release of a version may have a few more symbols.
    const LEEWAY: u64 = 4;
    let (start, data) = image.section(".data")?;
    let (words, expected) = (data.as_chunks::<8>().0, u64::from(layout.builtin_symbols));
    let candidates =
        words.array_windows().zip((start..).step_by(8)).filter_map(|(words, address)| {
            let [count, 0, 0] = words.map(u64::from_le_bytes) else { return None };
            Some((count.abs_diff(expected), address)).filter(|(distance, _)| *distance <= LEEWAY)
        });
    Some(candidates.min()?.1)
}
