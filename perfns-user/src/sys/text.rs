//! Names and paths that a container chose.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Untrusted bytes, such as a thread name, a path or a symbol.
///
/// `Display` escapes control characters and invalid UTF-8, so the result is one inert line.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Text(Arc<[u8]>);

impl Text {
    /// The bytes as the kernel or the file gave them.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn until_nul(bytes: &[u8]) -> Self {
        bytes.split(|&byte| byte == 0).next().unwrap_or_default().into()
    }

    pub(crate) fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// What follows the last slash.
    pub(crate) fn file_name(&self) -> Self {
        self.0.rsplit(|&byte| byte == b'/').next().unwrap_or_default().into()
    }

    /// The escaped form that `Display` prints.
    pub(crate) fn inert(&self) -> Cow<'_, str> {
        self.escaped(is_active)
    }

    /// For a JSON string, whose encoder escapes the ASCII controls without losing them.
    pub(crate) fn for_json(&self) -> Cow<'_, str> {
        self.escaped(|character| character >= ' ' && is_active(character))
    }

    fn escaped(&self, needs_escape: impl Fn(char) -> bool) -> Cow<'_, str> {
        if let Ok(text) = str::from_utf8(&self.0)
            && !text.chars().any(&needs_escape)
        {
            return text.into();
        }
        let mut text = String::new();
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                let _ = match character {
                    _ if !needs_escape(character) => text.write_char(character),
                    '\n' | '\r' | '\t' => write!(text, "{}", character.escape_default()),
                    '\0'..='\x7f' => write!(text, "\\x{:02x}", u32::from(character)),
                    _ => write!(text, "{}", character.escape_unicode()),
                };
            }
            text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
        }
        text.into()
    }
}

/// Whether a character moves the cursor, ends a line, reorders text, or is not allowed in XML.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

impl From<&[u8]> for Text {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Path> for Text {
    fn from(path: &Path) -> Self {
        path.as_os_str().as_bytes().into()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.inert())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{self}\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_invalid_bytes_are_escaped() {
        let text = Text::from(&b"a\n\x1b[2J\xff\xc2\x9b\xc3\xa9"[..]);
        assert_eq!(text.to_string(), r"a\n\x1b[2J\xff\u{9b}é");
        assert_eq!(text.for_json(), "a\n\x1b[2J\\xff\\u{9b}é");
    }
}
