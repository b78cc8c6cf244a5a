//! Finds the code at an address in the kernel's own tree of mappings, so that the recorder need not
//! tell us about any process.

use perfns_common::mix;
use perfns_common::unwind::store;

use crate::kernel::{Address, at, opaque, setting, vma};
use crate::maps;
use crate::maps::scratch::{REGION_SLOTS, Region, RegionFinder};
use crate::tracking::{files, mappings};

/// Addresses that differ only in these bits share a slot in the cache.
const SLOT_BITS: u32 = 17;

pub enum Found {
    Code,
    NoCode,
    /// Only the recorder can tell.
    Uncertain,
}

impl Region {
    #[inline(always)]
    fn has(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

impl RegionFinder {
    /// The kernel reuses an `mm`, but `anonymous_code` is this program's alone.
    #[inline(always)]
    pub fn begin(&mut self, mm: Address, anonymous_code: u64) {
        (self.mm, self.anonymous_code) = (mm, anonymous_code);
        self.space = mix(mappings::version(mm), &anonymous_code);
        self.found.len = 0;
    }

    #[inline(always)]
    pub fn find(&mut self, address: u64) -> Found {
        if self.found.has(address) {
            return Found::Code;
        }
        let Some(regions) = maps::regions() else { return Found::Uncertain };
        let slot = (self.space >> 32).wrapping_add(address >> SLOT_BITS) as usize % REGION_SLOTS;
        let cached = &mut regions[slot];
        if cached.space == self.space && cached.has(address) {
            self.found = *cached;
            return Found::Code;
        }
        // The version changes just before the tree does.
        let was_changing = mappings::is_changing(self.mm);
        let found = self.look_up(address);
        let is_settled = !was_changing && !mappings::is_changing(self.mm);
        match found {
            Found::Code if is_settled => *cached = self.found,
            Found::NoCode if !is_settled => return Found::Uncertain,
            _ => {}
        }
        found
    }

    #[inline(never)]
    fn look_up(&mut self, address: u64) -> Found {
        let mm = self.mm;
        if !self.tree.seek(mm, address) {
            return Found::Uncertain;
        }
        let vma = opaque(&self.tree.entry);
        if vma.is_null() || !vma::is_code(vma) {
            return Found::NoCode;
        }
        let found = &mut self.found;
        (found.space, found.start) = (self.space, vma.read(at!(vma_start)));
        found.len = vma.read::<u64>(at!(vma_end)).wrapping_sub(found.start);
        if vma.follow(at!(vma_mm)) != mm || !found.has(address) {
            return Found::Uncertain;
        }
        let file = vma.follow(at!(vma_file));
        if !file.is_null() && vma::is_shared(vma) && vma::may_be_generated(vma) {
            (found.code, found.bias) = (store::shared_code(self.anonymous_code), u64::MAX);
        } else if !file.is_null() {
            let Some(process) = maps::current_process() else { return Found::Uncertain };
            files::read_version(&mut self.file, file, process.task.view.mnt_ns_id);
            let offset = vma.read::<u64>(at!(vma_page_offset)) << (setting!(page_shift) & 63);
            (found.code, found.bias) = (self.file.sent_key(), found.start.wrapping_sub(offset));
        } else if found.start == mm.read::<u64>(at!(mm_vdso)) && address > u32::MAX.into() {
            // A 32-bit process has another one.
            (found.code, found.bias) = (store::VDSO, found.start);
        } else {
            // A program may have copied its own text to huge pages.
            let program = mm.read::<u64>(at!(mm_code_start))..mm.read(at!(mm_code_end));
            if program.contains(&address) || !vma::is_anonymous(vma) {
                return Found::Uncertain;
            }
            (found.code, found.bias) = (self.anonymous_code, u64::MAX);
        }
        Found::Code
    }
}
