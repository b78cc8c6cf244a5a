//! Reads many rings side by side, when there is enough in them to be worth threads.

use crate::model::Event;
use crate::sys::clock::Time;

/// Starting a thread costs about as much as reading a tenth of this.
const BYTES_PER_THREAD: usize = 256 << 10;
const MAX_THREADS: usize = 16;

/// A ring of samples, the kernel's or a simulated one.
pub trait SampleRing: Send {
    fn waiting_bytes(&self) -> usize;
    fn read_into(&mut self, out: &mut Vec<(Time, Event)>);
}

/// Appends all that waits in the rings, in runs that are each in time order.
pub fn read_rings<R: SampleRing>(
    rings: &mut [&mut R],
    most_threads: usize,
    out: &mut Vec<(Time, Event)>,
) {
    let waiting: usize = rings.iter().map(|ring| ring.waiting_bytes()).sum();
    let threads =
        (waiting / BYTES_PER_THREAD).min(most_threads).min(MAX_THREADS).min(rings.len() / 2);
    if threads > 1 {
        std::thread::scope(|scope| {
            let groups = rings.chunks_mut(rings.len().div_ceil(threads));
            let readers: Vec<_> = groups
                .filter_map(|group| {
                    std::thread::Builder::new().spawn_scoped(scope, || read_sorted(group)).ok()
                })
                .collect();
            for reader in readers {
                out.extend(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
        });
    }
    // After threads, this finds only what is new, and the rings of any that could not be started.
    for ring in rings {
        ring.read_into(out);
    }
}

/// Sorting here leaves the one thread that merges only a few long runs.
fn read_sorted<R: SampleRing>(rings: &mut [&mut R]) -> Vec<(Time, Event)> {
    let mut events = Vec::new();
    for ring in rings {
        ring.read_into(&mut events);
    }
    events.sort_by_cached_key(|(time, _)| *time);
    events
}

#[cfg(test)]
mod tests {
    use std::thread::{self, ThreadId};

    use super::*;

    struct Ring {
        times: Vec<Time>,
        read_by: Vec<ThreadId>,
    }

    impl SampleRing for Ring {
        fn waiting_bytes(&self) -> usize {
            self.times.len() << 10
        }

        fn read_into(&mut self, out: &mut Vec<(Time, Event)>) {
            self.read_by.extend(self.times.first().map(|_| thread::current().id()));
            out.extend(self.times.drain(..).map(|time| (time, Event::Throttled)));
        }
    }

    #[test]
    fn full_rings_are_read_by_several_threads_and_each_record_once() {
        for (records, expected_threads) in [(2, 1), (200, 8)] {
            let ring = |cpu| Ring {
                times: (0..records).map(|tick| tick * 64 + cpu).collect(),
                read_by: Vec::new(),
            };
            let (mut rings, mut out) = (Vec::from_iter((0..64).map(ring)), Vec::new());
            read_rings(&mut Vec::from_iter(&mut rings), 8, &mut out);
            out.sort_by_key(|(time, _)| *time);
            assert!(out.iter().map(|(time, _)| *time).eq(0..records * 64));
            let threads: std::collections::HashSet<_> =
                rings.iter().flat_map(|ring| &ring.read_by).collect();
            assert_eq!(threads.len(), expected_threads);
        }
    }
}
