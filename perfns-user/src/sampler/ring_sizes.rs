//! How large each CPU's rings are. A machine with many CPUs gets smaller ones, so that their sum is bounded.

use perfns_common::unwind::MAX_STACK_COPY;
use rustix::param::page_size;

use super::Config;
use crate::model::CallGraph;

/// A mapping record with the longest path.
pub const LARGEST_SIDE_BAND_RECORD: usize = 4096 + 128;

/// What all rings may take together, below and from [`HIGH_RATE`].
const BUDGET_AT_A_LOW_RATE: usize = 64 << 20;
const BUDGET_AT_A_HIGH_RATE: usize = 256 << 20;
const HIGH_RATE: u64 = 256;
/// No ring is made smaller than this, or than two of its largest records, to keep to the budget.
const SMALLEST: usize = 32 << 10;
/// A chain of frames, or a function's text, is one record of up to half of this.
const SMALLEST_UNWOUND: usize = 64 << 10;
const USUAL_SIDE_BAND: usize = 256 << 10;
/// For the thousand or so waits that a CPU may sample in a burst.
const USUAL_SPARE_WAITS: usize = 512 << 10;

/// In pages, each a power of two. One that is not used is 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RingSizes {
    pub samples: usize,
    pub side_band: usize,
    pub unwound: usize,
    pub spare_waits: usize,
}

impl RingSizes {
    pub fn new(config: &Config, has_tracker: bool, cpus: usize) -> Self {
        let chain = if config.call_graph == CallGraph::None { 64 } else { 512 };
        let record = chain + config.stack_bytes(has_tracker).unwrap_or(0) as usize;
        let usual = Self::usual(config, has_tracker, record);
        if let Some(chosen) = config.pages {
            let side_band = chosen.min(16 * usual.side_band);
            return Self {
                samples: chosen,
                side_band: side_band.max(pages(3 * LARGEST_SIDE_BAND_RECORD)),
                unwound: chosen,
                ..usual
            };
        }
        let budget =
            if config.rate() < HIGH_RATE { BUDGET_AT_A_LOW_RATE } else { BUDGET_AT_A_HIGH_RATE };
        let smallest = Self {
            samples: pages(SMALLEST.max(2 * record)),
            side_band: pages(SMALLEST),
            unwound: pages(SMALLEST_UNWOUND),
            spare_waits: pages(SMALLEST),
        };
        usual.shrunk_to(budget / page_size() / cpus.max(1), smallest)
    }

    fn usual(config: &Config, has_tracker: bool, record: usize) -> Self {
        let rate = config.rate();
        // It holds the samples of a sixteenth of a second, in which the reader should get its turn.
        let least = if rate < 500 { (128 << 10).max(8 * record) } else { 512 << 10 };
        let samples = pages((rate as usize / 16).saturating_mul(record).clamp(least, 8 << 20));
        // Until its rules are in the kernel, a deep stack is copied whole with each sample. With waits,
        // a pool of threads may wake all at once.
        let copies = (rate / 32).clamp(if config.has_doorbells() { 2 } else { 1 }, 8) as usize;
        let unwound = match has_tracker {
            true if config.adds_leaf_function() => samples,
            true if config.unwinds_in_kernel() => pages(copies * MAX_STACK_COPY),
            _ => 0,
        };
        let spare_waits = if config.has_doorbells() { pages(USUAL_SPARE_WAITS) } else { 0 };
        Self { samples, side_band: pages(USUAL_SIDE_BAND), unwound, spare_waits }
    }

    /// Halves the largest ring until all of them fit. Of equal ones, the later in the list goes first.
    fn shrunk_to(self, most_pages: usize, smallest: Self) -> Self {
        let (mut sizes, smallest) = (self.list(), smallest.list());
        while with_headers(sizes) > most_pages {
            let may_shrink = (0..sizes.len()).filter(|&ring| sizes[ring] > smallest[ring]);
            let Some(largest) = may_shrink.max_by_key(|&ring| sizes[ring]) else { break };
            sizes[largest] /= 2;
        }
        let [unwound, side_band, samples, spare_waits] = sizes;
        Self { samples, side_band, unwound, spare_waits }
    }

    fn list(self) -> [usize; 4] {
        [self.unwound, self.side_band, self.samples, self.spare_waits]
    }
}

fn pages(bytes: usize) -> usize {
    bytes.div_ceil(page_size()).next_power_of_two()
}

/// Each ring has a page for its head and its tail.
fn with_headers(sizes: [usize; 4]) -> usize {
    sizes.iter().filter(|&&size| size > 0).map(|size| size + 1).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Counter, Rate};

    fn config(hertz: u64, call_graph: CallGraph, off_cpu: bool) -> Config {
        let counters = vec![Counter::parse("cpu-clock", Rate::Frequency(hertz)).unwrap()];
        Config {
            counters,
            call_graph,
            pages: None,
            cpus: None,
            off_cpu,
            memory: false,
            allocations: false,
            samples_idle: false,
        }
    }

    #[test]
    fn all_rings_of_a_large_machine_keep_to_the_budget() {
        let dwarf = CallGraph::Dwarf { stack_bytes: 32 << 10 };
        for (config, mebibytes) in [
            (config(19, CallGraph::Auto, false), 64),
            (config(19, CallGraph::Auto, true), 66),
            (config(499, CallGraph::Auto, true), 256),
            (config(4000, CallGraph::Auto, false), 256),
            (config(4000, CallGraph::None, false), 256),
            (config(4000, dwarf, false), 256),
        ] {
            for cpus in [1, 64, 96, 384] {
                let sizes = RingSizes::new(&config, true, cpus);
                let bytes = with_headers(sizes.list()) * page_size() * cpus;
                assert!(bytes <= mebibytes << 20, "{sizes:?} on {cpus} CPUs for {config:?}");
            }
        }
    }

    #[test]
    fn a_small_machine_has_room_for_whole_copies_of_a_stack() {
        let unwound =
            |hertz| RingSizes::new(&config(hertz, CallGraph::Auto, false), true, 32).unwound;
        assert_eq!([19, 4000].map(unwound), [pages(MAX_STACK_COPY), pages(8 * MAX_STACK_COPY)]);
    }
}
