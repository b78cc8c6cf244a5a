//! The kernel's symbols, from kallsyms.

use std::io::{BufRead, BufReader, Read};

use bstr::ByteSlice;
use object::NativeEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use super::SymbolTable;
use super::table::{Builder, Strength};
use crate::model::{Address, BuildId, FileOffset, Reason};
use crate::sys::procfs;

/// The name and the module of [`Address::OWN_WORK`].
const OWN_WORK_NAME: &[u8] = b"perfns: recording a wait or memory\t[perfns]";

struct Line<'a> {
    address: u64,
    kind: u8,
    name: &'a [u8],
    /// `[name]`, or nothing for the kernel itself.
    module: &'a [u8],
}

fn parse_line(line: &[u8]) -> Option<Line<'_>> {
    let (digits, rest) = line.split_at(line.find_byte(b' ')?);
    let &[_, kind, _, ref rest @ ..] = rest else { return None };
    let (name, module) =
        rest.find_byte(b'\t').map_or((rest, &[][..]), |tab| (&rest[..tab], &rest[tab + 1..]));
    let address = digits
        .iter()
        .try_fold(0, |sum, &digit| Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?)))?;
    Some(Line { address, kind, name, module })
}

/// The address of `_text`, if the kernel shows us addresses.
pub fn kernel_text_start() -> Option<Address> {
    // It is near the top, and the kernel is slow to produce the rest.
    let lines = BufReader::new(procfs::open("kallsyms").ok()?)
        .split(b'\n')
        .take(4096)
        .map_while(Result::ok);
    let mut starts = lines.filter_map(|line| {
        parse_line(&line)
            .filter(|line| line.name == b"_text" || line.name == b"_stext")
            .map(|line| line.address)
    });
    starts.next().filter(|&address| address != 0).map(Address)
}

pub fn symbol_address(kallsyms: &[u8], name: &[u8]) -> Option<Address> {
    ByteSlice::lines(kallsyms)
        .filter_map(parse_line)
        .find(|line| line.name == name && line.address != 0)
        .map(|line| Address(line.address))
}

pub fn kernel_build_id() -> Option<BuildId> {
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let notes = NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, 4, &notes).ok()?;
    let mut notes = notes.map_while(Result::ok);
    BuildId::new(
        notes
            .find(|note| {
                note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID
            })?
            .desc(),
    )
}

pub fn read_kallsyms() -> Result<Vec<u8>, Reason> {
    let mut kallsyms = Vec::new();
    procfs::open("kallsyms")
        .and_then(|mut file| file.read_to_end(&mut kallsyms))
        .map_err(|_| Reason::KernelHidden)?;
    Ok(kallsyms)
}

/// kallsyms has no sizes, so a symbol ends where the next of its module begins. The last of each
/// has no end that we know, and so has no range.
pub(super) fn parse(kallsyms: &[u8], modules: &[String]) -> Result<SymbolTable, Reason> {
    let mut lines: Vec<_> = ByteSlice::lines(kallsyms)
        .filter_map(parse_line)
        .filter(|line| line.address != 0)
        .collect();
    lines.sort_by_key(|line| line.address);
    let text_end =
        lines.iter().find(|line| line.name == b"_etext").map_or(u64::MAX, |line| line.address);
    // Code that the kernel generates, such as eBPF's, is listed too, but comes and goes.
    let is_module = |label: &[u8]| {
        let name = label.get(1..label.len().saturating_sub(1)).unwrap_or_default();
        modules.iter().any(|loaded| loaded.as_bytes() == name)
    };
    let mut builder = Builder::default();
    for run in lines.chunk_by(|a, b| a.module.iter().eq(b.module)) {
        let module = run[0].module;
        if !module.is_empty() && !is_module(module) {
            continue;
        }
        let mut groups = run.chunk_by(|a, b| a.address == b.address).peekable();
        while let (Some(aliases), Some(next)) = (groups.next(), groups.peek()) {
            for line in aliases.iter().filter(|line| !module.is_empty() || line.address < text_end)
            {
                let strength = match line.kind {
                    // The padding before each function, which doubles the count and never runs.
                    _ if line.name.starts_with(b"__pfx_") => continue,
                    b'T' => Strength::Global,
                    b't' => Strength::Local,
                    b'W' | b'w' => Strength::Weak,
                    _ => continue,
                };
                // The module stays with the name, after a tab, as kallsyms has it.
                let name = if module.is_empty() {
                    line.name.into()
                } else {
                    std::borrow::Cow::from([line.name, b"\t", module].concat())
                };
                builder.add(
                    FileOffset(line.address),
                    next[0].address - line.address,
                    &name,
                    strength,
                );
            }
        }
    }
    if builder.len() == 0 {
        return Err(Reason::KernelHidden);
    }
    builder.add(FileOffset(Address::OWN_WORK.0), 1, OWN_WORK_NAME, Strength::Global);
    Ok(builder.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_symbol_reaches_past_its_own_code() {
        let kallsyms = b"1000 T first\n1100 t second\n1200 T _etext\n5000 t ext4_a\t[ext4]\n\
            5100 t ext4_b\t[ext4]\n6000 t bpf_prog_1\t[bpf]\n7000 t bpf_prog_2\t[bpf]\n";
        let table = parse(kallsyms, &["ext4".into()]).unwrap();
        let name = |address| table.find(FileOffset(address)).and_then(|symbol| symbol.name);
        assert_eq!(name(0x11ff), Some("second".into()));
        assert_eq!(name(0x5010), Some("ext4_a\t[ext4]".into()));
        assert_eq!([0xfff, 0x1200, 0x5fff, 0x6010].map(name), [None, None, None, None]);
        assert_eq!(parse(b"0000 T hidden\n0000 T too\n", &[]).err(), Some(Reason::KernelHidden));
    }
}
