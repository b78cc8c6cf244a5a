//! Finds the thread-local variable that points to OpenTelemetry's thread context.

use bytemuck::{Zeroable, pod_read_unaligned};
use object::ReadRef;
use perfns_common::runtime::labels::{Layout, access, shape};

use crate::runtimes::interface::Image;
use crate::sys::arch;

const VARIABLE: &str = "otel_thread_ctx_v1";
/// The types of the relocations that lead to a thread-local variable, on x86-64 and on aarch64.
const RELOCATIONS: [([u32; 2], u8); 3] = [
    ([36, 1031], access::BY_DESCRIPTOR),
    ([18, 1030], access::BY_OFFSET),
    ([16, 1028], access::BY_MODULE),
];
/// Of a relocation, and also of a symbol.
const ENTRY_BYTES: usize = 24;
/// On aarch64, the program's variables follow a control block of this size.
const CONTROL_BLOCK_BYTES: u64 = 16;

pub fn layout_of<'a>(image: &Image<'a, impl ReadRef<'a>>) -> Option<Layout> {
    let (size, alignment) = image.thread_locals()?;
    let (offset, _) = image.exports(&[VARIABLE]).find(VARIABLE)?;
    let in_program = || {
        let place = match arch::IS_ARM {
            true => offset.checked_add(CONTROL_BLOCK_BYTES.checked_next_multiple_of(alignment)?)?,
            false => offset.wrapping_sub(size.checked_next_multiple_of(alignment)?),
        };
        image.section_range(".interp").map(|_| (access::AT_FIXED_OFFSET, place))
    };
    let (access, place) = in_program().or_else(|| in_library(image, offset))?;
    Some(Layout {
        shape: shape::THREAD_CONTEXT,
        access,
        is_musl: (!image.has_text(".dynstr", "GLIBC_")).into(),
        place: (place as i64).try_into().ok()?,
        offset: offset.try_into().ok()?,
        ..Layout::zeroed()
    })
}

/// The kind of the entry in the GOT, and where that is from the start of the code.
fn in_library<'a>(image: &Image<'a, impl ReadRef<'a>>, offset: u64) -> Option<(u8, u64)> {
    let ((_, symbols), (code, _)) = (image.section(".dynsym")?, image.code_start()?);
    let tables = [".rela.plt", ".rela.dyn"].into_iter().filter_map(|name| image.section(name));
    tables.flat_map(|(_, table)| table.chunks_exact(ENTRY_BYTES)).find_map(|relocation| {
        let [address, kind_and_symbol, addend]: [u64; 3] = pod_read_unaligned(relocation);
        let is_its = |(types, _): &&([u32; 2], u8)| {
            types[usize::from(arch::IS_ARM)] == kind_and_symbol as u32
        };
        let (&(_, access), index) =
            (RELOCATIONS.iter().find(is_its)?, (kind_and_symbol >> 32) as usize);
        let [name_and_section, value, _]: [u64; 3] =
            pod_read_unaligned(symbols.chunks_exact(ENTRY_BYTES).nth(index)?);
        // Without a symbol, it is about the library's own variables.
        let is_own = index == 0 || name_and_section >> 48 != 0;
        let is_it = access == access::BY_MODULE || value.wrapping_add(addend) == offset;
        (is_own && is_it).then(|| (access, address.wrapping_sub(code)))
    })
}
