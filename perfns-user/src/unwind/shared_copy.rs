//! A stack copy that waits for a file. A thread's next copy is mostly the same, and shares that part.

use std::io::Read;
use std::sync::Arc;

use perfns_common::unwind::StackMemory;

use crate::model::StackCopy;

const BLOCK_BYTES: usize = 512;
/// So that a copy of an unchanged deep stack takes few pointers too.
const GROUP_BLOCKS: usize = 16;
const GROUP_BYTES: u64 = (BLOCK_BYTES * GROUP_BLOCKS) as u64;

type Block = [u8; BLOCK_BYTES];
type Group = [Option<Arc<Block>>; GROUP_BLOCKS];

#[derive(Clone, Default)]
pub struct SharedCopy {
    /// Each with its address, in groups, and in that order.
    groups: Vec<(u64, Arc<Group>)>,
    /// The memory that it took beyond what it shares.
    pub own_bytes: usize,
}

impl SharedCopy {
    /// Keeps the part of `copy` from `sp` up.
    pub fn new(copy: &StackCopy, sp: u64, earlier: &Self) -> Self {
        let mut shared = Self::default();
        let mut numbers: Vec<_> = (copy.stretches())
            .flat_map(|held| held.start.max(sp) / GROUP_BYTES..held.end.div_ceil(GROUP_BYTES))
            .collect();
        numbers.dedup();
        for number in numbers {
            let before = earlier.group(number);
            let group: Group = std::array::from_fn(|index| {
                let address = number * GROUP_BYTES + (index * BLOCK_BYTES) as u64;
                let mut block = [0; BLOCK_BYTES];
                let used = block.get_mut(sp.saturating_sub(address) as usize..)?;
                if copy.bytes_at(address.max(sp)).read(used).unwrap_or(0) == 0 {
                    return None;
                }
                let same =
                    before.and_then(|group| group[index].as_ref()).filter(|old| ***old == block);
                shared.own_bytes += if same.is_some() { 0 } else { BLOCK_BYTES };
                Some(same.cloned().unwrap_or_else(|| Arc::new(block)))
            });
            let same = before.filter(|old| ***old == group);
            shared.own_bytes +=
                size_of::<[u64; 2]>() + if same.is_some() { 0 } else { size_of::<Group>() };
            shared.groups.push((number, same.cloned().unwrap_or_else(|| Arc::new(group))));
        }
        shared
    }

    fn group(&self, number: u64) -> Option<&Arc<Group>> {
        let index = self.groups.binary_search_by_key(&number, |(number, _)| *number).ok()?;
        Some(&self.groups[index].1)
    }
}

impl StackMemory for SharedCopy {
    fn word(&mut self, address: u64) -> u64 {
        let (group, within) = (self.group(address / GROUP_BYTES), (address % GROUP_BYTES) as usize);
        let block = group.and_then(|group| group[within / BLOCK_BYTES].as_ref());
        block.map_or(0, |block| u64::from_le_bytes(block.as_chunks().0[within % BLOCK_BYTES / 8]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_reads_the_same_and_pays_only_for_what_has_changed() {
        let (start, outer_end) = (0x7000_0128, 0x7001_1000);
        let mut bytes: Vec<_> = (0..60_000_u32).map(|index| (index % 251) as u8).collect();
        let copy_of = |bytes: &[u8]| {
            let mut copy = StackCopy::new(start, bytes);
            copy.push(outer_end, [7; 4096].into());
            copy
        };
        let first = SharedCopy::new(&copy_of(&bytes), start, &SharedCopy::default());
        bytes[30_000] ^= 1;
        let mut copy = copy_of(&bytes);
        let mut second = SharedCopy::new(&copy, start, &first);
        for address in (start - 1024..outer_end + 8192).step_by(8) {
            assert_eq!(second.word(address), copy.word(address), "at {address:x}");
        }
        assert_eq!([second.word(outer_end - 8), second.word(outer_end)], [0, u64::MAX / 255 * 7]);
        assert!(first.own_bytes >= 60_000 && second.own_bytes < 1000, "{}", second.own_bytes);
    }
}
