//! A process's memory, read a block at a time. One read costs as much as copying a few kilobytes.

use bytemuck::Pod;
use rustc_hash::FxHashMap;

use super::described::Memory;

const BLOCK: usize = 2048;
/// Past this, the copies are dropped.
const MAX_BLOCKS: usize = 2048;
/// How often something that keeps changing is read.
const MAX_READINGS: usize = 4;

pub struct Pages<'a> {
    memory: Memory<'a>,
    blocks: FxHashMap<u64, Option<Box<[u8; BLOCK]>>>,
}

impl<'a> Pages<'a> {
    pub fn new(memory: Memory<'a>) -> Self {
        Self { memory, blocks: FxHashMap::default() }
    }

    /// What follows is read from the process again.
    pub fn forget(&mut self) {
        self.blocks.clear();
    }

    pub fn value<T: Pod>(&mut self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// The word at this offset in a structure.
    pub fn word(&mut self, address: u64, offset: impl Into<u64>) -> Option<u64> {
        self.value(address.wrapping_add(offset.into()))
    }

    /// The same, if it is not null.
    pub fn pointer(&mut self, address: u64, offset: impl Into<u64>) -> Option<u64> {
        self.word(address, offset).filter(|&pointer| pointer != 0)
    }

    /// The caller must have bounded `len`.
    pub fn bytes(&mut self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// The same in one read, for a large table that is needed only once.
    pub fn bytes_at_once(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        (self.memory)(address, &mut bytes).then_some(bytes)
    }

    /// A C string of up to about `limit` bytes.
    pub fn text(&mut self, address: u64, limit: usize) -> Option<String> {
        let mut text = Vec::new();
        while text.len() < limit {
            let rest = self.rest_of_block(address.wrapping_add(text.len() as u64))?;
            let end = rest.iter().position(|&byte| byte == 0);
            text.extend(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() {
                return String::from_utf8(text).ok();
            }
        }
        None
    }

    fn fill(&mut self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        while !into.is_empty() {
            let rest = self.rest_of_block(address)?;
            let len = rest.len().min(into.len());
            into.split_off_mut(..len)?.copy_from_slice(&rest[..len]);
            address = address.wrapping_add(len as u64);
        }
        Some(())
    }

    fn rest_of_block(&mut self, address: u64) -> Option<&[u8]> {
        if self.blocks.len() > MAX_BLOCKS {
            self.forget();
        }
        let within = address as usize % BLOCK;
        let block = self.blocks.entry(address - within as u64).or_insert_with_key(|&start| {
            let mut block = Box::new([0; BLOCK]);
            (self.memory)(start, &mut *block).then_some(block)
        });
        Some(&block.as_ref()?[within..])
    }
}

/// The process keeps running, so only what two readings in a row agree on has been there as a whole.
/// `read` must begin with [`Pages::forget`].
pub fn read_twice<T: PartialEq>(mut read: impl FnMut() -> Option<T>) -> Option<T> {
    let mut last = read()?;
    for _ in 1..MAX_READINGS {
        let earlier = std::mem::replace(&mut last, read()?);
        if earlier == last {
            return Some(last);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_cross_blocks_but_not_into_one_that_is_missing() {
        let memory = |address: u64, into: &mut [u8]| {
            into.fill(1 + (address as usize / BLOCK) as u8);
            address < 2 * BLOCK as u64
        };
        let mut pages = Pages::new(&memory);
        assert_eq!(pages.value(BLOCK as u64 - 2), Some([1_u8, 1, 2, 2]));
        assert_eq!(pages.value::<u32>(2 * BLOCK as u64 - 2), None);
    }

    #[test]
    fn only_a_reading_that_is_repeated_counts() {
        let outcome = |readings: &[u8]| {
            let mut readings = readings.iter().copied();
            read_twice(|| readings.next())
        };
        assert_eq!(outcome(&[1, 2, 2]), Some(2));
        assert_eq!(outcome(&[1, 2, 1, 2, 2]), None);
        assert_eq!(outcome(&[1]), None);
    }
}
