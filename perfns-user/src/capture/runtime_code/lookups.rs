//! Has the fetcher look up sampled addresses in a runtime's own tables, and keeps what it has found.
//!
//! A lookup comes after its sample. So code that can be freed names a sample only if one lookup before
//! that sample and one after it have both found it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::capture::asking::protocol::{Fetcher, Request};
use crate::capture::asking::requests::Requests;
use crate::capture::task_proc::ThreadRef;
use crate::model::{Address, Mapping};
use crate::runtimes::{CodeQuery, Described, FoundCode, RuntimeId};
use crate::sys::clock::{SECOND, Time};
use crate::sys::{Pid, clock};

const PATIENCE: Time = 2 * SECOND;
/// About how much of the recorder's memory one process's code may take.
const MAX_BYTES: usize = 16 << 20;
/// A program that is younger than this may be about to exit, and take its tables with it.
const YOUTH: Time = 5 * SECOND;
const ENTRY_BYTES: usize = 256;
const MAX_ADDRESSES_PER_REQUEST: usize = 8192;

/// A process, and when its address space began.
pub type Program = (Pid, Time);

/// Where a program's code can be looked up.
pub struct Source<'a> {
    pub thread: ThreadRef,
    pub described: &'a Arc<Described>,
    /// Of the runtime's own code.
    pub mapping: &'a Mapping,
}

#[derive(Default)]
pub struct Lookups {
    programs: FxHashMap<Program, Known>,
    unsent: FxHashMap<Program, Unsent>,
    /// By their numbers.
    requests: Requests<u64, Program, PATIENCE>,
    last_number: u64,
    hurries_until: Time,
}

#[derive(Default)]
struct Known {
    /// By its start. Each has the time in which it was certainly there.
    code: BTreeMap<Address, (FoundCode, Range<Time>)>,
    bytes: usize,
    is_used: bool,
}

struct Unsent {
    number: u64,
    thread: ThreadRef,
    described: Arc<Described>,
    bias: u64,
    /// By the start of their mapping.
    places: BTreeMap<Address, (Arc<Mapping>, BTreeSet<Address>)>,
}

impl Lookups {
    /// The code that was at this address at this time.
    pub fn find(&self, program: Program, address: Address, time: Time) -> Option<&FoundCode> {
        let (code, seen) = self.programs.get(&program)?.at(address)?;
        (!code.is_reusable || seen.contains(&time)).then_some(code)
    }

    /// What was last found at this address, and whether a new lookup could tell more about that time.
    pub fn latest(
        &self,
        program: Program,
        address: Address,
        time: Time,
    ) -> (Option<&FoundCode>, bool) {
        let found = self.programs.get(&program).and_then(|known| known.at(address));
        (
            found.map(|(code, _)| code),
            found.is_none_or(|(code, seen)| code.is_reusable && time >= seen.end),
        )
    }

    /// Returns the number of the request that will tell more about the address, if one is needed.
    pub fn want(
        &mut self,
        program: Program,
        source: &Source<'_>,
        (mapping, address): (&Arc<Mapping>, Address),
        time: Time,
    ) -> Option<u64> {
        self.programs.entry(program).or_default().is_used = true;
        if !self.latest(program, address, time).1 {
            return None;
        }
        self.hurries_until = self.hurries_until.max(program.1 + YOUTH);
        let unsent = self.unsent.entry(program).or_insert_with(|| {
            self.last_number += 1;
            self.requests.add(self.last_number, program);
            let (described, bias) = (source.described.clone(), source.mapping.load_bias());
            Unsent {
                number: self.last_number,
                thread: source.thread,
                described,
                bias,
                places: BTreeMap::new(),
            }
        });
        let (_, addresses) = unsent
            .places
            .entry(mapping.start)
            .or_insert_with(|| (mapping.clone(), BTreeSet::new()));
        if addresses.len() < MAX_ADDRESSES_PER_REQUEST {
            addresses.insert(address);
        }
        Some(unsent.number)
    }

    /// Whether samples should be read as they come.
    pub fn is_in_a_hurry(&self) -> bool {
        clock::now() < self.hurries_until
    }

    pub fn is_awaited(&self, number: u64) -> bool {
        self.requests.is_awaited(&number)
    }

    pub(in crate::capture) fn send(&mut self, fetcher: &mut dyn Fetcher) {
        for ((pid, since), Unsent { number, thread, described, bias, places }) in
            self.unsent.drain()
        {
            let named =
                described.looked_up_as.as_ref().and_then(|it| RuntimeId::named(it.as_bytes()));
            let Some(runtime) = named.or(RuntimeId::of_walker(described.walker)) else { continue };
            let places = places
                .into_values()
                .map(|(mapping, all)| (Mapping::clone(&mapping), Vec::from_iter(all)));
            let program = perfns_common::mix(since, &(pid.0 as u64));
            let query = Box::new(CodeQuery {
                program,
                tables: described.tables.clone(),
                bias,
                places: places.collect(),
            });
            fetcher.send(Request::LookUpCode { number, thread, runtime, query });
        }
    }

    pub(in crate::capture) fn arrived(
        &mut self,
        number: u64,
        read: Range<Time>,
        found: Vec<FoundCode>,
    ) {
        let Some(known) = self.requests.close(&number).and_then(|it| self.programs.get_mut(&it))
        else {
            return;
        };
        if known.bytes > MAX_BYTES {
            *known = Known::default();
        }
        found.into_iter().for_each(|code| known.add(code, &read));
    }

    /// Forgets the programs that have had no sample since the last call.
    pub(in crate::capture) fn tidy(&mut self) {
        self.requests.close_overdue();
        self.programs.retain(|_, known| std::mem::take(&mut known.is_used));
    }
}

impl Known {
    fn at(&self, address: Address) -> Option<&(FoundCode, Range<Time>)> {
        let (_, entry) = self.code.range(..=address).next_back()?;
        entry.0.range.contains(&address).then_some(entry)
    }

    fn add(&mut self, code: FoundCode, read: &Range<Time>) {
        let start = code.range.start;
        if let Some((known, seen)) = self
            .code
            .get_mut(&start)
            .filter(|(known, _)| (&known.function, &known.rules) == (&code.function, &code.rules))
        {
            (known.range.end, seen.end) =
                (known.range.end.max(code.range.end), seen.end.max(read.start));
            return;
        }
        let overlaps = |(_, (known, _)): &(_, &(FoundCode, _))| known.range.end > start;
        let replaced = self.code.range(..code.range.end).rev().take_while(overlaps);
        for start in Vec::from_iter(replaced.map(|(&start, _)| start)) {
            self.code.remove(&start);
        }
        let text = code.function.iter().flat_map(|it| [&it.name, &it.file, &it.signature]);
        self.bytes += ENTRY_BYTES
            + size_of_val(&code.lines[..])
            + size_of_val(&code.rules[..])
            + text.map(|it| it.as_bytes().len()).sum::<usize>();
        self.code.insert(start, (code, read.end..read.start));
    }
}
