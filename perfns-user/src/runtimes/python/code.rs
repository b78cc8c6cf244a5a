//! Turns the text of a code object into a function and its lines.

use std::sync::Arc;

use super::binary::NAME;
use super::lines;
use crate::model::{RuntimeCode, RuntimeFunction};
use crate::sys::Text;

/// From 3.13, the name and also the file of code that checks what an `__init__` returned.
const SHIM: &[u8] = b"__init__";
const ANONYMOUS: [&str; 5] = ["<lambda>", "<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"];
const TOP_LEVEL: &[u8] = b"<module>";

pub struct CodeText<'a> {
    pub name: Text,
    pub file: Text,
    pub first_line: u32,
    /// Of its lines.
    pub table: &'a [u8],
    pub has_all_lines: bool,
}

impl CodeText<'_> {
    pub fn decode(self, minor: u16) -> RuntimeCode {
        let Self { name, file, first_line, table, has_all_lines } = self;
        let function = (name.as_bytes() != SHIM || file.as_bytes() != SHIM).then(|| {
            let has_column = minor >= lines::FIRST_WITH_COLUMNS && is_anonymous(&name.inert());
            RuntimeFunction {
                language: NAME.into(),
                file,
                first_line,
                column: has_column.then(|| lines::first_column(table)).flatten().unwrap_or(0),
                // The top level's lines change when a definition in the file moves.
                file_digest: if name.as_bytes() == TOP_LEVEL { crc32fast::hash(table) } else { 0 },
                name,
                ..RuntimeFunction::default()
            }
        });
        let lines = lines::decode(minor, table, first_line, has_all_lines);
        RuntimeCode { function: function.map(Arc::new), lines }
    }
}

pub fn is_anonymous(function: &str) -> bool {
    ANONYMOUS.iter().any(|kind| function.ends_with(kind))
}

/// A string has one, two or four bytes for each of its characters. One that was cut ends in `…`.
pub fn string(bytes: &[u8], width: u16, limit: usize) -> Text {
    let mut text = Vec::with_capacity(bytes.len());
    for unit in bytes.chunks_exact(width.clamp(1, 4).into()) {
        match unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte)) {
            // Python keeps a byte of a path that is not UTF-8 in this way.
            escaped @ 0xdc80..=0xdcff => text.push(escaped as u8),
            number => {
                let character = char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
    if bytes.len() >= limit {
        text.extend("…".bytes());
    }
    text.as_slice().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_each_width_become_utf_8() {
        assert_eq!(string(b"caf\xe9", 1, 9), "café".into());
        assert_eq!(string(b"\xbb\x03\xff\xdc", 2, 9).as_bytes(), b"\xce\xbb\xff");
        assert_eq!(string(b"\x0d\xf4\x01\x00", 4, 4), "🐍…".into());
    }
}
