//! Gives the sample program the rules that a stack copy turned out to need, so that the next sample
//! there needs no copy. Only code that samples reach takes room in the kernel.

use std::sync::Arc;

use perfns_common::unwind::Rule;
use perfns_common::unwind::store::{self, CHUNK_BYTES};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{CodeFile, FileId};
use crate::sys::clock::{self, SECOND, Time};
use crate::tracker::RuleStore;
use crate::unwind::{Found, Lookup, RuleMap};

/// How long a rule is taken to be in the kernel still, without a look.
const TRUST_FOR: Time = SECOND / 4;
const RESCAN_PAUSE: Time = 5 * SECOND;
/// Nearby chunks have their tables in the same pages, so those are not given back after each.
const CHUNKS_PER_RELEASE: usize = 32;

pub struct RuleUploader {
    store: RuleStore,
    /// The keys that have been seen to since `uploaded_since`.
    uploaded: FxHashSet<u64>,
    uploaded_since: Time,
    /// The keys that files have now, where a change such as their deletion gave them another.
    pub new_keys: FxHashMap<FileId, u64>,
    rescan_from: Time,
    /// The file of each chunk that has been made since pages were last released.
    paged_in: Vec<Arc<dyn CodeFile>>,
    /// The sample program has met a file that it has yet to report.
    pub lacks_a_file: bool,
}

impl RuleUploader {
    pub fn new(store: RuleStore) -> Self {
        let (uploaded, new_keys, paged_in) = Default::default();
        Self {
            store,
            uploaded,
            uploaded_since: 0,
            new_keys,
            paged_in,
            rescan_from: 0,
            lacks_a_file: false,
        }
    }

    /// `found` is the rule at `offset` in the code with this key.
    pub fn upload(&mut self, code: u64, offset: u64, lookup: &Lookup, found: Found) {
        let first = offset - offset % CHUNK_BYTES;
        let chunk = first..first.saturating_add(CHUNK_BYTES);
        let cells = || match lookup {
            Lookup::Ready(file) => {
                self.paged_in.push(file.clone());
                RuleMap::of_tables(&**file, chunk.clone()).to_cells()
            }
            _ => RuleMap::uniform(chunk.clone(), found.rule).to_cells(),
        };
        let chunk_key = store::chunk_key(code, offset);
        if self.uploaded.insert(chunk_key) {
            log_failure(self.store.add_chunk(chunk_key, cells));
        }
        if self.paged_in.len() >= CHUNKS_PER_RELEASE {
            self.release_pages();
        }
        if found.is_from_code {
            self.add_rule(store::address_key(code, offset), found.rule);
        }
    }

    /// For a rule that holds at one place alone.
    pub fn add_rule(&mut self, key: u64, rule: Rule) {
        if self.uploaded.insert(key) {
            log_failure(self.store.add_rule(key, rule));
        }
    }

    /// Lets go of the files that rules were read from.
    pub fn tidy(&mut self) {
        self.new_keys.clear();
        self.release_pages();
    }

    fn release_pages(&mut self) {
        self.paged_in.sort_unstable_by_key(|file| Arc::as_ptr(file).addr());
        self.paged_in.dedup_by(|a, b| Arc::ptr_eq(a, b));
        self.paged_in.drain(..).for_each(|file| file.release_pages());
    }

    /// Returns whether every process's mappings should be reported again.
    pub fn maintain(&mut self) -> bool {
        let now = clock::now();
        if now >= self.uploaded_since + TRUST_FOR {
            (self.uploaded, self.uploaded_since) = (FxHashSet::default(), now);
        }
        let wants_rescan = std::mem::take(&mut self.lacks_a_file) && now >= self.rescan_from;
        if wants_rescan {
            self.rescan_from = now + RESCAN_PAUSE;
        }
        wants_rescan
    }
}

fn log_failure(result: anyhow::Result<()>) {
    if let Err(error) = result {
        tracing::debug!("cannot give the kernel an unwind rule, so stacks are copied: {error:#}");
    }
}
