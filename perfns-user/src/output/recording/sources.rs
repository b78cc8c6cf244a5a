//! Writes the source lines and inlined functions of a recording's samples into it.

use std::path::Path;

use super::file_symbols::{FileSymbols, SampledFile};
use crate::format::notes::Note;
use crate::model::CodeSegment;
use crate::profile::{FileSearch, Need};

pub fn write(files: &FileSymbols, search: &mut FileSearch, write: &mut dyn FnMut(&Note)) {
    for SampledFile { object, stored, description, offsets } in files.sampled_files() {
        let mut elf_files = search.in_store(stored);
        if let Some(id) = description.build_id {
            search.complete(&mut elf_files, id, &description.build_id_hex, Need::Lines, false);
        }
        // What lay beside the program is in the store by now.
        let Some(lines) = search.lines(&elf_files, Path::new("/"), Some(stored)) else { continue };
        for offset in offsets {
            let address = CodeSegment::address_of(&description.segments, offset);
            write(&Note::Sources(
                object,
                offset,
                address.map(|address| lines.at(address)).unwrap_or_default(),
            ));
        }
    }
}
