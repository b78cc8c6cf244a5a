//! Makes a function of a method's names and its table of lines.

use std::sync::Arc;

use bstr::ByteSlice;
use perfns_common::runtime::hotspot::NAME_LIMIT;

use crate::model::{RuntimeCode, RuntimeFunction};
use crate::sys::Text;

const STUBS_FILE: &str = "[JVM]";
const LONG_ENTRY: u8 = 0xff;
/// A byte of a compressed number that is below this is its last.
const LAST_BYTES: u8 = 192;

pub fn decode(mut text: &[u8], excluded_bytes: u8) -> Option<RuntimeCode> {
    let (method, class, source) = (symbol(&mut text)?, symbol(&mut text)?, symbol(&mut text)?);
    let class = lasting_name(&class);
    let file = match class.rsplit_once('/') {
        // The JVM or a library has generated it.
        _ if source.is_empty() => format!("{}.class", class.split('$').next().unwrap_or(class)),
        Some((package, _)) if !source.contains('/') => format!("{package}/{source}"),
        _ => source,
    };
    let mut starts = line_starts(text, excluded_bytes);
    starts.sort_by_key(|&(start, _)| start);
    let function = RuntimeFunction {
        language: super::NAME.into(),
        name: format!("{}.{method}", class.replace('/', ".")).into(),
        file: file.into(),
        first_line: starts.first().map_or(0, |&(_, line)| line),
        missing: None,
    };
    let ends = starts.iter().skip(1).map(|&(start, _)| start).chain([u32::MAX]);
    let lines = ends.zip(&starts).map(|(end, &(_, line))| (end, line)).collect();
    Some(RuntimeCode { function: Some(Arc::new(function)), lines })
}

/// Its name is missing if the JVM has never had that page of its file in memory.
pub fn stub(text: &[u8]) -> RuntimeCode {
    let name = Text::until_nul(text);
    let function = RuntimeFunction {
        language: super::NAME.into(),
        name: if name.as_bytes().is_empty() { "[stub]".into() } else { format!("[{name}]").into() },
        file: STUBS_FILE.into(),
        ..RuntimeFunction::default()
    };
    RuntimeCode { function: Some(Arc::new(function)), lines: Box::default() }
}

/// One that was cut ends in `…`.
fn symbol(text: &mut &[u8]) -> Option<String> {
    let len = usize::from(u16::from_le_bytes(*text.split_off(..2)?.first_chunk()?));
    let bytes = text.split_off(..len.min(NAME_LIMIT))?;
    let name = simd_cesu8::mutf8::decode_lossy(bytes);
    Some(if len > NAME_LIMIT { format!("{name}…") } else { name.into_owned() })
}

/// A hidden class has its address in its name, and a lambda's also a number that differs between runs.
fn lasting_name(class: &str) -> &str {
    const LAMBDA: &str = "$$Lambda";
    let end = class
        .find(LAMBDA)
        .map(|start| start + LAMBDA.len())
        .or_else(|| class.as_bytes().rfind("+0x"));
    &class[..end.unwrap_or(class.len())]
}

/// The bytecodes at which lines begin. Each entry has the differences from the one before.
fn line_starts(mut table: &[u8], excluded_bytes: u8) -> Vec<(u32, u32)> {
    let mut last = (0_u32, 0_u32);
    let next = || {
        let (bytecodes, lines) = match *table.split_off_first()? {
            0 => return None,
            LONG_ENTRY => {
                (signed(&mut table, excluded_bytes)?, signed(&mut table, excluded_bytes)?)
            }
            short => (i32::from(short >> 3), i32::from(short & 7)),
        };
        last = (last.0.wrapping_add_signed(bytecodes), last.1.wrapping_add_signed(lines));
        Some(last)
    };
    std::iter::from_fn(next).collect()
}

fn signed(table: &mut &[u8], excluded_bytes: u8) -> Option<i32> {
    let mut sum = 0_u32;
    for index in 0..5 {
        let byte = *table.split_off_first()?;
        sum = sum.wrapping_add(u32::from(byte.wrapping_sub(excluded_bytes)) << (6 * index));
        if byte < LAST_BYTES {
            break;
        }
    }
    Some((sum >> 1) as i32 ^ -((sum & 1) as i32))
}
