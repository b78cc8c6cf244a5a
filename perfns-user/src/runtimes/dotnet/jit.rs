//! Leads from an address in code that the JIT has compiled to its method.

use bytemuck::Pod;
use perfns_common::unwind::store::Cell;

use super::assembly::{self, Assemblies};
use super::contract::Contract;
use super::pe::Pe;
use super::positions::{self, Positions};
use super::{frames, names};
use crate::model::Mapping;
use crate::runtimes::interface::{FoundCode, Pages};

// The flags of a `RangeSection`.
const IS_COLLECTIBLE: u32 = 1;
const IS_CODE_HEAP: u32 = 2;
const HAS_ONLY_STUBS: u32 = 4;
/// The low bits of a `MethodDesc`'s flags, for a method that was made at run time.
const DYNAMIC: u16 = 7;
/// Among the flags of such a one: the runtime has made it, and keeps it.
const IS_IL_STUB: u32 = 0x8000;
/// The map of ranges has five levels of 256 entries, for chunks of 128 KiB.
const LEVEL_SHIFTS: [u32; 5] = [49, 41, 33, 25, 17];
const MAX_FRAGMENTS: usize = 64;
/// A word of the map of method starts has a nibble for each 32 bytes.
const BYTES_PER_NIBBLE: u64 = 32;
const BYTES_PER_WORD: u64 = 8 * BYTES_PER_NIBBLE;
const OWN_MEMORY: &[u8] = b"/memfd:doublemapper";
const MAX_HANDLERS: u32 = 1024;
const MAX_NAME: usize = 1024;

pub struct Jit<'a, 'b> {
    pub contract: &'a Contract,
    pub memory: &'a mut Pages<'b>,
}

impl Jit<'_, '_> {
    /// Whether it has the structures that this reads.
    pub fn can_read(contract: &Contract) -> bool {
        contract.version("ExecutionManager") == Some(2)
            && contract.version("RuntimeTypeSystem") == Some(1)
    }

    pub fn find(
        &mut self,
        mapping: &Mapping,
        address: u64,
        assemblies: &Assemblies<'_>,
    ) -> Option<FoundCode> {
        let Some(section) = self.range_section(address) else {
            // The runtime does not list such helpers as its write barriers. A method may have been there before.
            let is_its = mapping.path.as_bytes().starts_with(OWN_MEMORY)
                && self.memory.value::<u8>(address).is_some();
            return is_its.then(|| FoundCode { is_reusable: true, ..names::stub(address) });
        };
        let flags: u32 = self.field(section, "RangeSection.Flags")?;
        let stub = || Some(names::stub(address));
        let mut found = if flags & IS_CODE_HEAP != 0 {
            let start = self.method_start(section, address)?;
            match self.memory.word(start.wrapping_sub(8), 0u8)? {
                kind if kind <= self.contract.constant("StubCodeBlockLast")? => stub(),
                header => self.method(header, start, address, assemblies).map(|found| FoundCode {
                    rules: self.rules(header, start).unwrap_or_default(),
                    ..found
                }),
            }
        } else {
            stub().filter(|_| flags & HAS_ONLY_STUBS != 0)
        }?;
        found.is_reusable |= flags & IS_COLLECTIBLE != 0;
        Some(found)
    }

    fn field<T: Pod>(&mut self, structure: u64, name: &str) -> Option<T> {
        self.memory.value(structure.checked_add(self.contract.offset(name)?)?)
    }

    fn range_section(&mut self, address: u64) -> Option<u64> {
        let map = self.contract.variable(self.memory, "ExecutionManagerCodeRangeMapAddress")?;
        let mut next = map.checked_add(self.contract.offset("RangeSectionMap.TopLevelData")?)?;
        // The low bit of a pointer says that what it leads to can be collected.
        for shift in LEVEL_SHIFTS {
            next = self.memory.pointer(next, 8 * (address >> shift & 0xff))? & !1;
        }
        for _ in 0..MAX_FRAGMENTS {
            let range = self.field::<u64>(next, "RangeSectionFragment.RangeBegin")?
                ..self.field(next, "RangeSectionFragment.RangeEndOpen")?;
            if range.contains(&address) {
                return self.field(next, "RangeSectionFragment.RangeSection");
            }
            next = self.field::<u64>(next, "RangeSectionFragment.Next")? & !1;
        }
        None
    }

    /// A nibble says where in its bytes a method begins. A word that one method covers has its start instead.
    fn method_start(&mut self, section: u64, address: u64) -> Option<u64> {
        let heap = self.field(section, "RangeSection.HeapList")?;
        let (base, map): (u64, u64) = (
            self.field(heap, "CodeHeapListNode.MapBase")?,
            self.field(heap, "CodeHeapListNode.HeaderMap")?,
        );
        let offset = address.checked_sub(base)?;
        let own = offset / BYTES_PER_WORD;
        let start = [own, own.saturating_sub(1)].into_iter().find_map(|index| {
            let word = u64::from(self.memory.value::<u32>(map.checked_add(4 * index)?)?);
            if word & 0xf > 8 {
                return Some((word & !0xf) + 4 * ((word & 0xf) - 9));
            }
            let start_in = |nibble: u64| {
                let within = (word >> (28 - 4 * nibble) & 0xf).checked_sub(1)?;
                Some(index * BYTES_PER_WORD + nibble * BYTES_PER_NIBBLE + 4 * within)
            };
            (0..8).rev().filter_map(start_in).find(|&start| start <= offset)
        });
        Some(base + start.filter(|&start| start <= offset)?)
    }

    fn method(
        &mut self,
        header: u64,
        start: u64,
        address: u64,
        assemblies: &Assemblies<'_>,
    ) -> Option<FoundCode> {
        let range = start..self.code_len(header).map_or(address + 1, |len| start + u64::from(len));
        let method =
            self.field(header, "RealCodeHeader.MethodDesc").filter(|_| range.contains(&address))?;
        if self.field::<u16>(method, "MethodDesc.Flags")? & DYNAMIC == DYNAMIC {
            let name = self.field(method, "DynamicMethodDesc.MethodName")?;
            let function = names::dynamic(&self.memory.text(name, MAX_NAME)?);
            let is_reusable =
                self.field::<u32>(method, "StoredSigMethodDesc.ExtendedFlags")? & IS_IL_STUB == 0;
            return Some(FoundCode { is_reusable, ..FoundCode::lasting(range, Some(function)) });
        }
        let (module, row) = self.definition(method)?;
        let assembly = self.assembly(module, assemblies)?;
        let (function, points) = assembly.method(self.memory, row)?;
        // A later version has the header's first field, and another format for what that leads to.
        let has_known_format =
            self.contract.version("DebugInfo").is_none_or(|version| version == 1);
        let positions = self
            .memory
            .pointer(header, 0u8)
            .filter(|_| has_known_format)
            .and_then(|it| positions::read(self.memory, it));
        let Positions { offsets, has_patchpoints } = positions.unwrap_or_default();
        let lines = offsets
            .into_iter()
            .filter(|_| !points.is_empty())
            .map(|(native, il)| (native, assembly::line_at(&points, il)));
        Some(FoundCode {
            lines: lines.collect(),
            is_replaceable: has_patchpoints,
            ..FoundCode::lasting(range, Some(function))
        })
    }

    /// The method's own code comes first, and then each of its exception handlers.
    fn rules(&mut self, header: u64, start: u64) -> Option<Vec<(u32, Cell)>> {
        let count = self.field::<u32>(header, "RealCodeHeader.NumUnwindInfos")?.min(MAX_HANDLERS);
        let first = header.checked_add(self.contract.offset("RealCodeHeader.UnwindInfos")?)?;
        let base =
            start.checked_sub(self.field::<u32>(first, "RuntimeFunction.BeginAddress")?.into())?;
        let size = self.contract.offset("RuntimeFunction.!")?;
        let rules = |index: u32| {
            frames::of_function(
                self.memory,
                first.wrapping_add(size.wrapping_mul(index.into())),
                base,
                start,
            )
        };
        Some((0..count).map(rules).collect::<Option<Vec<_>>>()?.concat())
    }

    /// With its exception handlers. aarch64's unwind records do not have it.
    fn code_len(&mut self, header: u64) -> Option<u32> {
        let count = u64::from(self.field::<u32>(header, "RealCodeHeader.NumUnwindInfos")?);
        let first = header.checked_add(self.contract.offset("RealCodeHeader.UnwindInfos")?)?;
        let last = first.checked_add(
            count.checked_sub(1)?.checked_mul(self.contract.offset("RuntimeFunction.!")?)?,
        )?;
        self.field::<u32>(last, "RuntimeFunction.EndAddress")?
            .checked_sub(self.field(first, "RuntimeFunction.BeginAddress")?)
    }

    /// The `Module` that defines a method, and its row there.
    fn definition(&mut self, method: u64) -> Option<(u64, u32)> {
        let index = u64::from(self.field::<u8>(method, "MethodDesc.ChunkIndex")?);
        let before = index
            .checked_mul(self.contract.constant("MethodDescAlignment")?)?
            .checked_add(self.contract.offset("MethodDescChunk.!")?)?;
        let chunk = method.checked_sub(before)?;
        // The chunk has the high bits of the row's 24.
        let low_bits = self.contract.constant("MethodDescTokenRemainderBitCount")?.min(16) as u32;
        let low = u32::from(self.field::<u16>(method, "MethodDesc.Flags3AndTokenRemainder")?)
            & ((1 << low_bits) - 1);
        let high =
            u32::from(self.field::<u16>(chunk, "MethodDescChunk.FlagsAndTokenRange")?) << low_bits;
        let table = self.field(chunk, "MethodDescChunk.MethodTable")?;
        Some((self.field(table, "MethodTable.Module")?, (high | low) & 0xff_ffff))
    }

    fn assembly(&mut self, module: u64, assemblies: &Assemblies<'_>) -> Option<assembly::Shared> {
        let file = self.field(module, "Module.PEAssembly")?;
        let Some(image) = self.field(file, "PEAssembly.PEImage").filter(|&image: &u64| image != 0)
        else {
            // Reflection.Emit has made it, and keeps its metadata after their length.
            let saved = self.field::<u64>(module, "Module.DynamicMetadata")?;
            return assemblies.emitted(
                self.memory,
                saved.checked_add(self.contract.offset("DynamicMetadata.Data")?)?,
            );
        };
        let layout = self.field(image, "PEImage.LoadedImageLayout")?;
        let (base, flags): (u64, u32) =
            (self.field(layout, "PEImageLayout.Base")?, self.field(layout, "PEImageLayout.Flags")?);
        let path: u64 = self.field(module, "Module.Path")?;
        let units = (0..MAX_NAME as u64).map_while(|index| {
            self.memory.value::<u16>(path.wrapping_add(2 * index)).filter(|&unit| unit != 0)
        });
        let path = String::from_utf16_lossy(&Vec::from_iter(units));
        let pe = Pe::read(self.memory, base, flags & 1 != 0)?;
        assemblies.get(self.memory, pe, path.as_ref())
    }
}
