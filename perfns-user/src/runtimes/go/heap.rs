//! Reads the heap profile that a program keeps if it links Go's profiler. That is as of its last collection.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::variables::find;
use crate::model::Address;
use crate::runtimes::interface::{Image, Inspected, Memory, Pages, TaskStack, Tasks};
use crate::sys::arch;

/// `MemProfileRate`, as the file has it.
const DEFAULT_RATE: u64 = 512 << 10;
const MAX_RATE_PLACES: usize = 16;
/// `memProfile`, the `typ` of a `bucket`.
const OF_MEMORY: u64 = 1;
const MAX_BUCKETS: usize = 1 << 18;
/// A stack has at most the first of these numbers of frames up to Go 1.22, and then the second.
const DEPTH_LIMITS: [usize; 2] = [32, 128];
const MAX_DEPTH: u64 = 1100;

/// Where `MemProfileRate` may be, since a stripped program has no symbol for it.
#[derive(Default, Serialize, Deserialize)]
pub struct RatePlaces(Vec<u64>);

/// The sampled objects of one size from one stack.
struct Bucket {
    /// `allnext`
    next: u64,
    size: u64,
    stack: Vec<u64>,
    live: u64,
}

impl RatePlaces {
    pub fn of<'a>(image: &Image<'a, &'a [u8]>) -> Self {
        let (start, data) = image.section(".noptrdata").unwrap_or_default();
        let words = (start..).step_by(8).zip(data.as_chunks::<8>().0);
        let places = words.filter(|(_, word)| u64::from_le_bytes(**word) == DEFAULT_RATE);
        Self(places.map(|(address, _)| address).take(MAX_RATE_PLACES).collect())
    }

    /// `None` if the program keeps no profile, or if more than one of the places has changed.
    fn read(&self, bias: u64, pages: &mut Pages<'_>) -> Option<u64> {
        let rates = self.0.iter().map(|place| pages.word(*place, bias));
        let mut changed = rates.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
        changed.retain(|&rate| rate != DEFAULT_RATE);
        match changed[..] {
            [] => Some(DEFAULT_RATE),
            [rate] => (rate as i64 > 0).then_some(rate),
            _ => None,
        }
    }
}

/// Each stack's count is its bytes. `memo` has the address of `mbuckets`, once that has been found.
pub fn inspect(
    (rate, bss): (&RatePlaces, &Range<u64>),
    bias: u64,
    memo: &[u8],
    memory: Memory<'_>,
) -> Option<Inspected> {
    let mut pages = Pages::new(memory);
    let rate = rate.read(bias, &mut pages)?;
    let known = memo.try_into().ok().map(u64::from_le_bytes);
    let mut search = || find(bss, bias, memory, |&[head]| read_bucket(&mut pages, head).map(drop));
    let list = known.or_else(|| Some(search()?.0))?;
    let mut found = Inspected::default();
    found.memo = list.to_le_bytes().into();
    let (mut next, mut after_calls) = (pages.word(list, 0_u64)?, FxHashMap::default());
    for _ in 0..MAX_BUCKETS {
        if next == 0 {
            return Some(found);
        }
        // Buckets are never freed, so a failure means that the process has gone.
        let Bucket { size, stack, live, next: after } = read_bucket(&mut pages, next)?;
        next = after;
        if live == 0 {
            continue;
        }
        // The profile has an entry for each inlined call too, which naming would give a second time.
        let mut is_real = |&(index, &address): &(usize, &u64)| {
            [0, stack.len() - 1].contains(&index)
                || *after_calls.entry(address).or_insert_with(|| follows_a_call(memory, address))
        };
        let addresses = stack.iter().enumerate().filter(&mut is_real).map(|(_, it)| Address(*it));
        let is_whole = stack.len() != DEPTH_LIMITS[0] && stack.len() < DEPTH_LIMITS[1];
        let stack = TaskStack { addresses: addresses.collect(), is_whole, ..TaskStack::default() };
        let chance = if rate == 1 { 1.0 } else { -(-(size as f64) / rate as f64).exp_m1() };
        found.add(stack, Tasks { count: (live as f64 * size as f64 / chance) as u64, since: None });
        pages.forget();
    }
    None
}

/// Its hash shows that it is one.
fn read_bucket(pages: &mut Pages<'_>, address: u64) -> Option<Bucket> {
    (address != 0 && address.is_multiple_of(8)).then_some(())?;
    let [_, next, kind, hash, size, depth]: [u64; 6] = pages.value(address)?;
    (kind == OF_MEMORY && depth <= MAX_DEPTH).then_some(())?;
    // The stack follows, and then the numbers of objects that were allocated and freed.
    let bytes = pages.bytes(address.checked_add(48)?, 8 * (depth as usize + 2))?;
    let mut stack = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
    let (freed, allocated) = (stack.pop()?, stack.pop()?);
    let is_one = hash_of(&stack, size) == hash;
    is_one.then(|| Bucket { next, size, stack, live: allocated.saturating_sub(freed) })
}

/// Jenkins's one-at-a-time hash, over words.
fn hash_of(stack: &[u64], size: u64) -> u64 {
    let step = |hash: u64, left: u32, right: u32| {
        let sum = hash.wrapping_add(hash << left);
        sum ^ sum >> right
    };
    let words = stack.iter().chain([&size]);
    step(words.fold(0, |hash: u64, &word| step(hash.wrapping_add(word), 10, 6)), 3, 11)
}

fn follows_a_call(memory: Memory<'_>, address: u64) -> bool {
    let mut before = [0; 5];
    memory(address.wrapping_sub(5), &mut before)
        && match before {
            // The entry of an inlined call is one byte into an instruction.
            _ if arch::IS_ARM => address.is_multiple_of(4),
            [0xe8, .., 0..=0x0f | 0xf0..=0xff] | [.., 0xff, 0xd0..=0xd7] => true,
            _ => false,
        }
}
