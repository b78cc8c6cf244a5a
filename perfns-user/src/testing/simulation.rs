//! Times the recorder on the rings of more CPUs than a test machine has.
//!
//! The records are real ones in perf's layout, and go through the real decoder, merge, model and
//! recording. Only the kernel is left out. Times are CPU time, so they hold on few cores too.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use linux_perf_data::Endianness;
use linux_perf_data::linux_perf_event_reader::{
    PerfEventAttr, RawData, RawEventRecord, RecordParseInfo, RecordType,
};
use rustix::time::{ClockId, clock_gettime};

use super::script::{self, ScriptedFetcher};
use crate::format::records::{self, Encoder, HEADER_SIZE, SAMPLE_TYPE, SampleFields, split_header};
use crate::format::store::StoreConfig;
use crate::model::{Address, CallGraph, Event, Ids};
use crate::output::recording::{RecordingWriter, Verbosity};
use crate::profile::Sink;
use crate::sampler::{SampleRing, read_rings};
use crate::sys::attr_bytes;
use crate::sys::clock::{self, Time};

const SAMPLES: u64 = 4_000_000;
const PERIOD: Time = 250_000;
/// A twentieth of a second at 4 kHz.
const SAMPLES_PER_READ: u64 = 200;
const PROCESSES: u64 = 16;
const STACKS_PER_PROCESS: u64 = 256;
const DEPTH: u64 = 20;

/// The CPU time that one sample takes.
pub struct Cost {
    /// On the recorder's own thread, which limits the rate.
    pub serial: Duration,
    /// On the threads that read rings, together.
    pub parallel: Duration,
}

struct SimulatedRing {
    bytes: Vec<u8>,
    layout: RecordParseInfo,
}

impl SampleRing for SimulatedRing {
    fn waiting_bytes(&self) -> usize {
        self.bytes.len()
    }

    fn read_into(&mut self, out: &mut Vec<(Time, Event)>) {
        let mut rest = &self.bytes[..];
        while let Some(&header) = rest.first_chunk() {
            let (kind, misc, size) = split_header(header);
            let body = RawData::Single(&rest[HEADER_SIZE..size]);
            out.extend(records::decode(&RawEventRecord::new(
                RecordType(kind),
                misc,
                body,
                self.layout,
            )));
            rest = &rest[size..];
        }
        self.bytes.clear();
    }
}

/// With `threads` at 1, nothing is read in parallel.
pub fn simulate(cpus: u64, threads: usize, folder: &Path) -> Result<Cost> {
    let store = StoreConfig { path: folder.join("store").as_path().into(), max_bytes: 1 << 20 };
    let mut recorder =
        script::recorder(&store, ScriptedFetcher::default(), CallGraph::FramePointers)?;
    let run = recorder.metadata().header().run.clone().context("there is no run")?;
    let mut attr = run.counters[0].attr();
    attr.sample_type = (SAMPLE_TYPE | perf_event_open_sys::bindings::PERF_SAMPLE_CALLCHAIN).into();
    let (attr, _) = PerfEventAttr::parse::<_, byteorder::LittleEndian>(attr_bytes(&attr))?;
    let layout = RecordParseInfo::new(&attr, Endianness::LittleEndian);
    let mut rings = Vec::from_iter((0..cpus).map(|_| SimulatedRing { bytes: Vec::new(), layout }));
    let mut recording = RecordingWriter::new(
        File::create(folder.join("perf.data"))?,
        run,
        None,
        Verbosity::EveryTask,
    )?;
    for pid in 1..=PROCESSES {
        recorder.source.exec(4 * pid, pid as i32, "job");
        recorder.source.map(4 * pid + 2, pid as i32, 0x10_0000..0x100_0000, "/job", pid);
    }

    let (reads, mut spent) = (SAMPLES / (cpus * SAMPLES_PER_READ), [0; 2]);
    let cpu_times = || {
        [ClockId::ThreadCPUTime, ClockId::ProcessCPUTime]
            .map(|id| clock::nanoseconds(clock_gettime(id)) as u64)
    };
    for read in 0..reads {
        let ticks = 1 + read * SAMPLES_PER_READ..1 + (read + 1) * SAMPLES_PER_READ;
        for (cpu, ring) in (0..).zip(&mut rings) {
            fill(&mut ring.bytes, cpu, ticks.clone());
        }
        let before = cpu_times();
        read_rings(&mut Vec::from_iter(&mut rings), threads, &mut recorder.source.batch.samples);
        recorder.source.complete_until = ticks.end * PERIOD;
        recorder.poll(&mut recording)?;
        recording.flush(recorder.metadata())?;
        let after = cpu_times();
        spent = [0, 1].map(|clock| spent[clock] + after[clock] - before[clock]);
    }
    let samples = reads * cpus * SAMPLES_PER_READ;
    ensure!(
        recording.samples() == samples,
        "{} of {samples} samples were written",
        recording.samples()
    );
    let each = |total: u64| Duration::from_nanos(total / samples);
    Ok(Cost { serial: each(spent[0]), parallel: each(spent[1].saturating_sub(spent[0])) })
}

fn fill(ring: &mut Vec<u8>, cpu: u64, ticks: Range<u64>) {
    let encoder = Encoder { has_call_chains: true, weighted_events: Vec::new(), ns_device: 0 };
    // Each CPU runs a thread of its own, and its timer has a phase of its own.
    let (ids, phase) =
        (Ids::new((1 + cpu % PROCESSES) as i32, (1000 + cpu) as i32), cpu * 7919 % PERIOD);
    for tick in ticks {
        let stack = (tick * 31 + cpu * 17) % STACKS_PER_PROCESS;
        let frames = Vec::from_iter(
            (0..DEPTH)
                .map(|depth| Address(0x10_0000 + (depth << 16) + (stack >> (depth / 2) << 6))),
        );
        encoder.sample(
            ring,
            tick * PERIOD + phase,
            &SampleFields {
                ids,
                cpu: cpu as u32,
                period: PERIOD,
                frames: &frames,
                ..SampleFields::default()
            },
        );
    }
}
