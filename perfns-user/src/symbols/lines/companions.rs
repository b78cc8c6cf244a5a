//! The files that a program's DWARF refers to: what dwz has moved out, and split units.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use gimli::{DwarfFileType, DwarfSections, DwoId, EndianSlice, LittleEndian, Reader, SectionId};
use object::{Object, ObjectSection, ReadRef};

use crate::model::ContentHash;
use crate::symbols::debug_folder::{by_build_id, mirror};
use crate::sys::Text;

const MAX_UNITS: usize = 8192;
/// A file whose units are split has little left in the sections that list them.
const MAX_SECTION_BYTES: u64 = 32 << 20;

pub struct Companion {
    pub kind: Kind,
    /// As the program gives it. A package has none.
    path: Text,
}

pub enum Kind {
    /// With its build id, or its checksum.
    Supplement(Vec<u8>),
    /// All split units in one file.
    Package,
    Unit(DwoId),
}

impl Companion {
    /// A package comes before the units that it would hold.
    pub fn all_of(elf: &[u8]) -> Vec<Self> {
        let Ok(file) = object::File::parse(elf) else { return Vec::new() };
        let supplement =
            supplement(&file).map(|(path, id)| Self { kind: Kind::Supplement(id), path });
        let units = file.section_by_name(".debug_addr").map(|_| split_units(&file, false));
        let units = units.unwrap_or_default();
        let package =
            (!units.is_empty()).then(|| Self { kind: Kind::Package, path: Text::default() });
        supplement.into_iter().chain(package).chain(units).collect()
    }

    pub fn is_package(&self) -> bool {
        matches!(self.kind, Kind::Package)
    }

    /// What a store knows it by. Ids can be forged, so it holds for one program alone.
    pub fn key(&self, program: ContentHash) -> blake3::Hash {
        let id = match &self.kind {
            Kind::Supplement(id) => [b"s", &id[..]].concat(),
            Kind::Package => b"p".into(),
            Kind::Unit(id) => [b"u", &id.0.to_le_bytes()[..]].concat(),
        };
        blake3::keyed_hash(&program.0, &id)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        if let Kind::Supplement(id) = &self.kind { Some(id) } else { None }
    }

    /// Where it may be, for a program at this path.
    pub fn places(&self, program: &Path) -> Vec<PathBuf> {
        let (given, folder) = (self.path.as_path(), program.parent().unwrap_or(Path::new("/")));
        match &self.kind {
            Kind::Package => {
                [program, &mirror(program)].map(|path| path.with_added_extension("dwp")).into()
            }
            Kind::Unit(_) => vec![folder.join(given), folder.join(self.path.file_name().as_path())],
            Kind::Supplement(id) => {
                let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
                // A relative path starts at the debug file, and distributions keep all in one folder.
                let in_dwz: PathBuf = given.iter().skip_while(|part| *part != ".dwz").collect();
                [folder.join(given), mirror(&in_dwz)].into_iter().chain(by_build_id(&hex)).collect()
            }
        }
    }

    /// A package is checked later, for each unit that is taken from it.
    pub fn is<'a>(&self, found: impl ReadRef<'a>) -> bool {
        let Ok(file) = object::File::parse(found) else { return false };
        match &self.kind {
            Kind::Supplement(id) => {
                file.build_id() == Ok(Some(id))
                    || supplement(&file)
                        .is_some_and(|(path, own)| path == Text::default() && own == *id)
            }
            Kind::Package => file.section_by_name(".debug_cu_index").is_some(),
            Kind::Unit(id) => split_units(&file, true)
                .iter()
                .any(|unit| matches!(unit.kind, Kind::Unit(own) if own == *id)),
        }
    }
}

fn small_section<'a, R: ReadRef<'a>>(
    file: &object::File<'a, R>,
    name: &str,
) -> Option<Cow<'a, [u8]>> {
    let section =
        file.section_by_name(name).filter(|section| section.size() <= MAX_SECTION_BYTES)?;
    let data = section.compressed_data().ok()?;
    (data.uncompressed_size <= MAX_SECTION_BYTES).then(|| data.decompress().ok())?
}

/// Its path and its id, in GNU's form or in that of DWARF 5.
fn supplement<'a, R: ReadRef<'a>>(file: &object::File<'a, R>) -> Option<(Text, Vec<u8>)> {
    const VERSION_AND_FLAG: usize = 3;
    const MAX_ID_BYTES: usize = 64;
    let gnu = small_section(file, ".gnu_debugaltlink");
    let is_gnu = gnu.is_some();
    let section = gnu.or_else(|| small_section(file, ".debug_sup"))?;
    let start = if is_gnu { 0 } else { VERSION_AND_FLAG };
    let mut rest = EndianSlice::new(section.get(start..)?, LittleEndian);
    let path = rest.read_null_terminated_slice().ok()?;
    let len = if is_gnu { rest.len() } else { rest.read_uleb128().ok()? as usize };
    let id = rest.get(..len).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()))?;
    Some((path.slice().into(), id.into()))
}

/// Those that a program refers to, or with `is_split` those that a .dwo file has.
fn split_units<'a, R: ReadRef<'a>>(file: &object::File<'a, R>, is_split: bool) -> Vec<Companion> {
    use SectionId::{
        DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr, DebugStrOffsets,
    };
    let needed =
        [DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr, DebugStrOffsets];
    let Ok(sections) = DwarfSections::load(|id| {
        let name = if is_split { id.dwo_name() } else { Some(id.name()) };
        let name = name.filter(|_| needed.contains(&id));
        Ok::<_, std::convert::Infallible>(
            name.and_then(|name| small_section(file, name)).unwrap_or_default(),
        )
    });
    let mut dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    dwarf.file_type = if is_split { DwarfFileType::Dwo } else { DwarfFileType::Main };
    let mut headers = dwarf.units();
    let companion = |header| {
        let unit = dwarf.unit(header).ok()?;
        let kind = Kind::Unit(unit.dwo_id?);
        let name = unit.dwo_name().ok()?.and_then(|name| dwarf.attr_string(&unit, name).ok());
        let [folder, name] = [unit.comp_dir, name]
            .map(|text| text.map(|text| Text::from(text.slice())).unwrap_or_default());
        Some(Companion { kind, path: folder.as_path().join(name.as_path()).as_path().into() })
    };
    std::iter::from_fn(|| headers.next().ok()?).take(MAX_UNITS).filter_map(companion).collect()
}
