//! Gives an ELF file a symbol table of our names, and keeps perf from taking any from elsewhere.

use std::collections::BTreeMap;

use object::elf::{
    self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64, SymbolInfo, SymbolSection,
};
use object::pod::{Pod, bytes_of, bytes_of_slice, from_bytes};
use object::read::elf::{FileHeader, Sym};
use object::{LittleEndian as LE, U16, U32, U64};

/// perf finds these by name, and they lead it to aliases, guessed PLT names and the host's files.
const HIDDEN_SECTIONS: [&[u8]; 5] =
    [b".symtab", b".dynsym", b".gnu_debuglink", b".gnu_debugdata", b".note.gnu.build-id"];

pub struct SampledSymbol {
    pub name: String,
    /// In the file.
    pub offset: u64,
    pub size: u64,
}

/// What to write over the start of a file, and after its end.
#[derive(Default)]
pub struct Patch {
    pub header: Vec<u8>,
    pub appendix: Vec<u8>,
}

struct Symbol<'a> {
    name: &'a [u8],
    section: SymbolSection,
    end: u64,
}

/// By address, and disjoint: perf cannot tell which of two symbols at an address is meant.
type Symbols<'a> = BTreeMap<u64, Symbol<'a>>;

/// `None` unless `file` is a 64-bit ELF file with a section for each of `sampled`.
pub fn add_symbols(file: &[u8], sampled: &[SampledSymbol]) -> Option<Patch> {
    let mut header =
        *FileHeader64::<LE>::parse(file).ok().filter(|header| header.is_little_endian())?;
    let table = header
        .sections(LE, file)
        .ok()
        .filter(|table| table.len() + 2 < usize::from(elf::SHN_LORESERVE))?;
    let mut sections: Vec<_> = table.iter().copied().collect();

    // The file's own functions stay, for the targets of calls in a disassembly.
    let mut symbols = Symbols::new();
    let own = table.symbols(LE, file, elf::SHT_SYMTAB).ok()?;
    for symbol in
        own.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(LE))
    {
        let (name, start) = (own.symbol_name(LE, symbol).unwrap_or_default(), symbol.st_value(LE));
        insert(
            &mut symbols,
            start,
            Symbol {
                name,
                section: symbol.st_shndx(LE),
                end: start.saturating_add(symbol.st_size(LE)),
            },
        );
    }
    let mut sampled: Vec<_> = sampled.iter().collect();
    sampled.sort_by_key(|symbol| std::cmp::Reverse(symbol.size));
    for symbol in sampled {
        let (index, start) = sections.iter().zip(0..).find_map(|(section, index)| {
            let within = symbol
                .offset
                .checked_sub(section.sh_offset.get(LE))
                .filter(|&within| within < section.sh_size.get(LE))?;
            let is_code = section.sh_flags.get(LE).contains(elf::SHF_EXECINSTR);
            is_code.then_some((index, section.sh_addr.get(LE).checked_add(within)?))
        })?;
        insert(
            &mut symbols,
            start,
            Symbol {
                name: symbol.name.as_bytes(),
                section: SymbolSection::new(index),
                end: start.saturating_add(symbol.size),
            },
        );
    }

    // One string table serves the new symbols and all the sections.
    let (mut strings, mut entries) = (vec![0], vec![Sym64::<LE>::default()]);
    let mut string = |text: &[u8]| {
        let at = U32::new(LE, strings.len() as u32);
        strings.extend(text.iter().chain(&[0]));
        at
    };
    for section in &mut sections {
        let name = table.section_name(LE, section).unwrap_or_default();
        section.sh_name = string(if HIDDEN_SECTIONS.contains(&name) { &name[1..] } else { name });
        if section.sh_type.get(LE) == elf::SHT_SYMTAB {
            section.sh_type.set(LE, elf::SHT_PROGBITS);
        }
    }
    entries.extend(symbols.iter().map(|(&start, symbol)| Sym64 {
        st_name: string(symbol.name),
        st_info: SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
        st_shndx: U16::new(LE, symbol.section),
        st_value: U64::new(LE, start),
        st_size: U64::new(LE, symbol.end - start),
        ..Sym64::default()
    }));
    let (symtab_name, strtab_name, strtab_index) =
        (string(b".symtab"), string(b".strtab"), sections.len() as u32 + 1);

    let mut appendix = Vec::new();
    let mut append = |bytes: &[u8]| {
        let at = (file.len() + appendix.len()).next_multiple_of(8);
        appendix.resize(at - file.len(), 0);
        appendix.extend(bytes);
        SectionHeader64 {
            sh_offset: U64::new(LE, at as u64),
            sh_size: U64::new(LE, bytes.len() as u64),
            ..zeroed()
        }
    };
    sections.push(SectionHeader64 {
        sh_name: symtab_name,
        sh_type: U32::new(LE, elf::SHT_SYMTAB),
        sh_link: U32::new(LE, strtab_index),
        sh_info: U32::new(LE, 1),
        sh_entsize: U64::new(LE, size_of::<Sym64<LE>>() as u64),
        ..append(bytes_of_slice(&entries))
    });
    sections.push(SectionHeader64 {
        sh_name: strtab_name,
        sh_type: U32::new(LE, elf::SHT_STRTAB),
        ..append(&strings)
    });
    header.e_shoff = append(bytes_of_slice(&sections)).sh_offset;
    header.e_shnum.set(LE, sections.len() as u16);
    header.e_shstrndx.set(LE, SymbolSection::new(strtab_index));
    Some(Patch { header: bytes_of(&header).to_vec(), appendix })
}

/// Adds `new`, cutting it out of whatever it overlaps.
fn insert<'a>(symbols: &mut Symbols<'a>, start: u64, new: Symbol<'a>) {
    // perf would stretch a symbol of no size over its unnamed neighbours.
    if new.end <= start {
        return;
    }
    while let Some((&old_start, old)) =
        symbols.range_mut(..new.end).next_back().filter(|(_, old)| old.end > start)
    {
        let after = (old.end > new.end).then_some(Symbol { ..*old });
        old.end = start;
        if old_start >= start {
            symbols.remove(&old_start);
        }
        symbols.extend(after.map(|after| (new.end, after)));
    }
    symbols.insert(start, new);
}

/// A file whose one section spans every offset and has no bytes, so that none are disassembled.
pub fn without_code() -> Vec<u8> {
    const SPAN: u64 = 1 << 47;
    const NAMES: &[u8] = b"\0.text\0";
    let (mut header, mut segment, mut sections) = (
        zeroed::<FileHeader64<LE>>(),
        zeroed::<ProgramHeader64<LE>>(),
        [zeroed::<SectionHeader64<LE>>(); 3],
    );
    let (header_size, segment_size) = (size_of_val(&header), size_of_val(&segment));
    let ident = &mut header.e_ident;
    (ident.magic, ident.class, ident.data, ident.version) =
        (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EV_CURRENT);
    header.e_type.set(LE, elf::ET_DYN);
    header
        .e_machine
        .set(LE, if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 });
    header.e_version.set(LE, 1);
    header.e_ehsize.set(LE, header_size as u16);
    header.e_phoff.set(LE, header_size as u64);
    header.e_phentsize.set(LE, segment_size as u16);
    header.e_phnum.set(LE, 1);
    header.e_shoff.set(LE, (header_size + segment_size) as u64);
    header.e_shentsize.set(LE, size_of_val(&sections[0]) as u16);
    header.e_shnum.set(LE, sections.len() as u16);
    header.e_shstrndx.set(LE, SymbolSection::new(2));
    segment.p_type.set(LE, elf::PT_LOAD);
    segment.p_flags.set(LE, elf::PF_R | elf::PF_X);
    segment.p_memsz.set(LE, SPAN);
    let names_at = header_size + segment_size + size_of_val(&sections);
    let [_, text, names] = &mut sections;
    text.sh_name.set(LE, 1);
    text.sh_type.set(LE, elf::SHT_NOBITS);
    text.sh_flags.set(LE, elf::SHF_ALLOC | elf::SHF_EXECINSTR);
    text.sh_size.set(LE, SPAN);
    names.sh_type.set(LE, elf::SHT_STRTAB);
    names.sh_offset.set(LE, names_at as u64);
    names.sh_size.set(LE, NAMES.len() as u64);
    [bytes_of(&header), bytes_of(&segment), bytes_of_slice(&sections), NAMES].concat()
}

fn zeroed<T: Pod>() -> T {
    *from_bytes(&[0; 64]).expect("no ELF header is larger, and none needs alignment").0
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSymbol};

    use super::*;

    #[test]
    fn a_function_inside_another_is_cut_out_of_it() {
        let symbol = |name: &str, offset, size| SampledSymbol { name: name.into(), offset, size };
        let empty = without_code();
        let patch = add_symbols(
            &empty,
            &[symbol("inner", 110, 10), symbol("outer", 100, 50), symbol("no_size", 200, 0)],
        )
        .unwrap();
        let bytes = [&patch.header, &empty[patch.header.len()..], &patch.appendix].concat();
        let file = object::File::parse(&bytes[..]).unwrap();
        let found: Vec<_> = file
            .symbols()
            .map(|symbol| (symbol.name().unwrap(), symbol.address(), symbol.size()))
            .collect();
        assert_eq!(found, [("outer", 100, 10), ("inner", 110, 10), ("outer", 120, 30)]);
    }
}
