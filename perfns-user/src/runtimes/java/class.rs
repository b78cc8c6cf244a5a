//! Names the class of an object that has been allocated.

use perfns_common::runtime::hotspot::{Layout, NAME_LIMIT};

use super::method::NAME;
use crate::model::RuntimeFunction;
use crate::runtimes::interface::{FoundCode, Pages};

/// The file of such a frame, which is no function.
const FILE: &str = "[class]";
const PRIMITIVES: [(&str, &str); 8] = [
    ("B", "byte"),
    ("C", "char"),
    ("D", "double"),
    ("F", "float"),
    ("I", "int"),
    ("J", "long"),
    ("S", "short"),
    ("Z", "boolean"),
];

/// What [`find`] needs of the layout.
pub fn tables(layout: &Layout) -> Vec<u8> {
    bytemuck::bytes_of(&[layout.class_name, layout.symbol_len, layout.symbol_text]).into()
}

/// `class` is the address of a `Klass`.
pub fn find(tables: &[u8], memory: &mut Pages<'_>, class: u64) -> Option<FoundCode> {
    let [name, len, text]: [u16; 3] = bytemuck::try_pod_read_unaligned(tables).ok()?;
    let symbol = memory.pointer(class, name)?;
    let len = usize::from(memory.value::<u16>(symbol.checked_add(len.into())?)?).min(NAME_LIMIT);
    let bytes = memory.bytes(symbol.checked_add(text.into())?, len)?;
    let whole = simd_cesu8::mutf8::decode_lossy(&bytes);
    // An array is `[B` or `[Ljava/lang/String;`. A hidden class has its address after a plus.
    let item = whole.trim_start_matches('[');
    let primitive = PRIMITIVES.iter().find(|(code, _)| item.len() < whole.len() && *code == item);
    let plain = item.strip_prefix('L').and_then(|it| it.strip_suffix(';')).unwrap_or(item);
    let plain = primitive.map_or(plain.split('+').next()?, |(_, name)| name).replace('/', ".");
    let name = format!("new {plain}{}", "[]".repeat(whole.len() - item.len())).into();
    let function = RuntimeFunction {
        language: NAME.into(),
        name,
        file: FILE.into(),
        ..RuntimeFunction::default()
    };
    // The JDK's own classes are never unloaded.
    let is_reusable = primitive.is_none() && !plain.starts_with("java.");
    Some(FoundCode {
        is_reusable,
        ..FoundCode::lasting(class..class.checked_add(1)?, Some(function))
    })
}
