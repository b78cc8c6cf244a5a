//! Names the stubs through which a program calls into libraries, as `name@plt`.

use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::sys::{MappedFile, arch};

/// Calls `add` with each stub's address, size and name.
pub fn stubs(file: &object::File<'_>, source: &MappedFile, mut add: impl FnMut(u64, u64, &[u8])) {
    let Some(relocations) = file.dynamic_relocations() else { return };
    let stubs: Vec<_> = [".plt", ".plt.sec", ".plt.got"]
        .iter()
        .filter_map(|name| file.section_by_name(name))
        .flat_map(|section| {
            let code = section.data().unwrap_or_default();
            // Linkers leave the entry size out. Only bfd has short entries, aligned to their size.
            arch::plt_stubs(code, section.address(), section.align())
        })
        .collect();
    let by_slot: FxHashMap<_, _> =
        stubs.iter().map(|&(start, size, slot)| (slot, (start, size))).collect();
    let symbols = file.dynamic_symbol_table();
    for (slot, relocation) in source.stream(relocations) {
        let Some(&(start, size)) = by_slot.get(&slot) else { continue };
        let name = match (relocation.target(), &symbols) {
            (RelocationTarget::Symbol(index), Some(symbols)) => symbols
                .symbol_by_index(index)
                .and_then(|symbol| symbol.name_bytes())
                .unwrap_or_default()
                .to_vec(),
            // The target is chosen at run time, by the resolver at this address. objdump names it so.
            _ => format!("*ABS*+{:#x}", relocation.addend()).into_bytes(),
        };
        if !name.is_empty() {
            add(start, size, &[&name[..], b"@plt"].concat());
        }
    }
}
