//! One thread at one moment, as far as a walker has read it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytemuck::Zeroable;
use perfns_common::runtime::{CodeRecord, FramesRecord, Records, Sampled, SampledFrame, Walk};
use serde::{Deserialize, Serialize};

use crate::model::{Ids, SentCode};
use crate::runtimes::{CallSite, Code, Described, KnownCode, Process, RuntimeId};

/// Whole blocks are kept, so that a walker may come to read a structure's other fields.
const BLOCK_BYTES: u64 = 256;

#[derive(Serialize, Deserialize)]
pub struct Capture {
    pub described: Described,
    pub snapshots: Vec<Snapshot>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    /// The bytes of a `Start`.
    pub start: Vec<u8>,
    pub blocks: RefCell<BTreeMap<u64, Vec<u8>>>,
    /// Where blocks come from while the snapshot is being taken.
    #[serde(skip)]
    pub live: Option<Arc<File>>,
}

#[derive(Debug)]
pub struct Line {
    pub function: String,
    pub file: String,
    pub number: u32,
}

pub struct Stack {
    /// Innermost first.
    pub calls: Vec<Line>,
    pub is_whole: bool,
}

struct Reader<'a> {
    snapshot: &'a Snapshot,
    published: RefCell<BTreeMap<u64, SentCode>>,
}

struct Known(BTreeMap<u64, Arc<dyn Code>>);

impl Snapshot {
    pub fn walk(&self, described: &Described) -> Stack {
        let runtime = RuntimeId::of_walker(described.walker).unwrap();
        let reader = Reader { snapshot: self, published: RefCell::default() };
        let (walk, frames) = (&mut Walk::zeroed(), &mut FramesRecord::zeroed());
        let (code, compiled) = (&mut CodeRecord::zeroed(), &mut CodeRecord::zeroed());
        walk.start =
            bytemuck::try_pod_read_unaligned(&self.start).expect("run `cargo xtask captures`");
        runtime.walker().unwrap().run(&reader, &mut Records { walk, frames, code, compiled });

        let decode = |(key, sent): (u64, SentCode)| {
            let code = runtime.decode(&sent.head, &sent.text)?;
            let read = |request: Vec<u8>| {
                let process = Process {
                    memory: &|at, to| self.read(at, to),
                    open: &|_| None,
                    find_mapping: &|_| None,
                };
                runtime.read_later(&request, process)
            };
            code.unread().and_then(read).inspect(|answer| code.complete(answer));
            Some((key, code))
        };
        let known = Known(reader.published.take().into_iter().filter_map(decode).collect());
        let (mut calls, spans) = (Vec::new(), &walk.spans.spans[..walk.spans.len as usize]);
        let mut is_whole = spans.last().is_some_and(|span| span.caller.pc != 0);
        for frame in &frames.frames[..frames.head.len as usize] {
            let (instruction, has_callee) = (frame.instruction, !calls.is_empty());
            let site =
                CallSite { instruction, has_callee, known: &known, tables: &described.tables };
            match known.get(frame.code) {
                Some(code) => code.add_calls(&site, &mut calls),
                None => is_whole &= frame.anchor == SampledFrame::NATIVE,
            }
        }
        let lines = calls.iter().filter_map(|call| call.function()).map(|line| {
            let (function, number) = (line.function, line.number);
            Line { function: function.name.to_string(), file: function.file.to_string(), number }
        });
        let lines = Vec::from_iter(lines);
        Stack { is_whole: is_whole && lines.len() == calls.len(), calls: lines }
    }

    /// A copy in which a few words have become other words, or addresses of blocks.
    pub fn with_damage(&self, random: &mut impl FnMut() -> u64) -> Self {
        let mut damaged = self.clone();
        let addresses = Vec::from_iter(damaged.blocks.get_mut().keys().copied());
        for _ in 0..addresses.len().div_ceil(8) {
            let [place, other] = [(); 2].map(|()| addresses[random() as usize % addresses.len()]);
            let word =
                [0, u64::MAX, random(), other + random() % BLOCK_BYTES][random() as usize % 4];
            let (words, _) = damaged.blocks.get_mut().get_mut(&place).unwrap().as_chunks_mut();
            words[random() as usize % words.len()] = word.to_le_bytes();
        }
        damaged
    }

    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let (mut blocks, mut done) = (self.blocks.borrow_mut(), 0);
        while done < into.len() {
            let at = address.wrapping_add(done as u64);
            let (first, within) = (at - at % BLOCK_BYTES, (at % BLOCK_BYTES) as usize);
            let mut block = vec![0; BLOCK_BYTES as usize];
            if self.live.as_ref().is_some_and(|live| live.read_exact_at(&mut block, first).is_ok())
            {
                blocks.insert(first, block);
            }
            let Some(block) = blocks.get(&first) else {
                into.fill(0);
                return false;
            };
            let len = (into.len() - done).min(block.len() - within);
            into[done..][..len].copy_from_slice(&block[within..][..len]);
            done += len;
        }
        true
    }
}

impl Sampled for Reader<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.snapshot.read(address, into)
    }

    fn is_published(&self, key: u64) -> bool {
        self.published.borrow().contains_key(&key)
    }

    fn publish(&self, key: u64, record: &[u8]) -> bool {
        let sent = SentCode::read(Ids::default(), record).unwrap();
        self.published.borrow_mut().entry(key).or_insert(sent);
        true
    }
}

impl KnownCode for Known {
    fn get(&self, key: u64) -> Option<&dyn Code> {
        Some(&**self.0.get(&key)?)
    }
}
