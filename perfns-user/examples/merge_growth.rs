//! Times the merge on the streams of more CPUs than a test machine has.

#[path = "../src/merge.rs"]
mod merge;

mod ids {
    pub type Time = u64;
}

use std::hint::black_box;
use std::time::Instant;

use merge::{Merge, Ranked};

const RECORDS: u64 = 10_000_000;
const SAMPLE_PERIOD_NS: u64 = 250_000;
/// The rings are read every 50 ms.
const SAMPLES_A_READ: u64 = 200;
const SLACK_NS: u64 = 10_000_000;

/// About the size of an event.
struct Record([u64; 12]);

impl Ranked for Record {
    fn rank(&self) -> u8 {
        self.0[0] as u8
    }
}

fn main() {
    println!("| CPUs | time for each record | share of one core at 4 kHz |\n|---|---|---|");
    for cpus in [2, 16, 256] {
        let (mut merge, started, mut passed) = (Merge::default(), Instant::now(), 0);
        for read in 0..RECORDS / (cpus * SAMPLES_A_READ) {
            let samples = read * SAMPLES_A_READ..(read + 1) * SAMPLES_A_READ;
            for cpu in 0..cpus {
                // Each CPU's timer has a phase of its own.
                let phase = cpu * 7919 % SAMPLE_PERIOD_NS;
                samples.clone().for_each(|index| {
                    merge.push(index * SAMPLE_PERIOD_NS + phase, Record([0; 12]))
                });
            }
            while let Some(record) = merge.pop(samples.end * SAMPLE_PERIOD_NS - SLACK_NS) {
                black_box(record);
                passed += 1;
            }
        }
        let each = started.elapsed().as_nanos() as f64 / (passed + merge.waiting().len()) as f64;
        println!(
            "| {cpus} | {each:.0} ns | {:.2}% |",
            100.0 * each * cpus as f64 / SAMPLE_PERIOD_NS as f64
        );
    }
}
