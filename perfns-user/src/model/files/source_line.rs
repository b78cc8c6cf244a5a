//! A place in a source file.

use std::path::{Component, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::sys::Text;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: Text,
    pub number: u32,
}

impl SourceLine {
    /// Compilers reach one header by many ways, which are made one here.
    pub fn in_compiled_file(path: &[u8], number: u32) -> Self {
        let mut direct = PathBuf::new();
        for part in Text::from(path).as_path().components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if direct.file_name().is_some() => drop(direct.pop()),
                part => direct.push(part),
            }
        }
        Self { file: Text::from(&*direct), number }
    }

    /// `PATH:LINE`, as people and recordings write it.
    pub fn text(&self) -> Text {
        [self.file.as_bytes(), format!(":{}", self.number).as_bytes()].concat().as_slice().into()
    }

    /// The reverse of [`Self::text`].
    pub fn parse(text: &[u8]) -> Self {
        let (file, number) = text.rsplit_once_str(":").unwrap_or((text, b""));
        let number = number.to_str().ok().and_then(|digits| digits.parse().ok());
        Self { file: file.into(), number: number.unwrap_or(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_folders_and_loses_its_detours() {
        for (path, expected) in [
            ("/src/a/../b/./util.c", "/src/b/util.c:7"),
            ("./malloc/../sysdeps/x.h", "sysdeps/x.h:7"),
            ("../../x.c", "../../x.c:7"),
        ] {
            assert_eq!(
                SourceLine::in_compiled_file(path.as_bytes(), 7).text().to_string(),
                expected
            );
        }
    }
}
