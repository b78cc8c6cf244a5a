//! Finds a file's exported functions as the loader does, which needs no section headers.

use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{Dyn, GnuHashTable, HashTable, ProgramHeader, Sym};
use object::{Endianness, ReadRef, StringTable};

use super::elf::loaded_from;
use super::table::Strength;

type Elf = FileHeader64<Endianness>;

/// Calls `add` with each function's address, size, name and binding.
pub fn functions(
    file: &object::File<'_>,
    mut add: impl FnMut(u64, u64, &[u8], Strength),
) -> Option<()> {
    let object::File::Elf64(elf) = file else { return None };
    let endian = elf.endian();
    let entries = (elf.elf_program_headers().iter())
        .find_map(|header| header.dynamic(endian, elf.data()).ok()?)?;
    let table = |tag| {
        loaded_from(file, entries.iter().find(|entry| entry.d_tag(endian) == tag)?.d_val(endian))
    };

    // Only the hash tables tell how many symbols there are.
    let by_old_table =
        || Some(HashTable::<Elf>::parse(endian, table(elf::DT_HASH)?).ok()?.symbol_table_length());
    let count = by_old_table().or_else(|| {
        GnuHashTable::<Elf>::parse(endian, table(elf::DT_GNU_HASH)?)
            .ok()?
            .symbol_table_length(endian)
    })?;
    let symbols: &[Sym64<Endianness>] =
        table(elf::DT_SYMTAB)?.read_slice_at(0, count as usize).ok()?;
    let names = table(elf::DT_STRTAB)?;
    let names = StringTable::new(names, 0, names.len() as u64);

    for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(endian)) {
        if let (elf::STT_FUNC | elf::STT_GNU_IFUNC, Ok(name)) =
            (symbol.st_type(), symbol.name(endian, names))
        {
            let strength = if symbol.is_weak() { Strength::Weak } else { Strength::Global };
            add(symbol.st_value(endian), symbol.st_size(endian), name, strength);
        }
    }
    Some(())
}
