//! Source lines and inlined functions, from DWARF.

use std::sync::Arc;

use gimli::{EndianArcSlice, LittleEndian};

use super::object::section_data;
use crate::sys::Text;

const MAX_INLINE_DEPTH: usize = 128;

pub struct SourceLines(addr2line::Context<EndianArcSlice<LittleEndian>>);

pub struct SourceFrame {
    pub function: Option<Text>,
    /// `FILE:LINE`, with the file's name alone, as perf shows it.
    pub line: Option<Text>,
}

impl SourceLines {
    /// `None` if the file has no debug information of its own. No file that it names is opened.
    pub fn parse(elf: &[u8]) -> Option<Self> {
        let file = object::File::parse(elf).ok()?;
        let section = |id: gimli::SectionId| {
            let bytes: Arc<[u8]> = section_data(&file, id.name()).unwrap_or_default().into();
            Ok::<_, ()>(EndianArcSlice::new(bytes, LittleEndian))
        };
        object::Object::section_by_name(&file, ".debug_info")?;
        addr2line::Context::from_dwarf(gimli::Dwarf::load(section).ok()?).ok().map(Self)
    }

    /// Innermost first. The last is the function that the others were inlined into.
    pub fn at(&self, address: u64) -> Vec<SourceFrame> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let describe = |frame: addr2line::Frame<'_, _>| SourceFrame {
            function: frame
                .function
                .and_then(|function| function.raw_name().ok().map(|name| Text::from(&*name))),
            line: frame.location.and_then(|place| {
                Some(format!("{}:{}", place.file?.rsplit('/').next()?, place.line?).into())
            }),
        };
        std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINE_DEPTH).map(describe).collect()
    }
}
