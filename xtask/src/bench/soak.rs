//! Whether the agent levels off, and names everything, under a stream of short containers.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use perfns_tests::{Agent, Cgroup, Samples, Scratch};

use super::churn::{CONTAINERS_A_ROUND, Churn, EXECS_A_ROUND, ROUNDS_A_MINUTE};
use super::table::{self, Unit};

/// Five times the default, for more evidence. The folder is small, so that it fills early.
const FLAGS: &str = "-F 99 --rotate 5s --max-size 16M";
const LEAST_NAMED: f64 = 0.99;
const ROWS: usize = 10;
const FAULTS_SHOWN: usize = 5;

/// Something that must not keep growing.
struct Level {
    name: &'static str,
    unit: Unit,
    /// How far its peak in the last third may be over its peak in the middle third.
    noise: f64,
}

const LEVELS: [Level; 5] = [
    Level { name: "resident memory", unit: Unit::Bytes, noise: 2e6 },
    Level { name: "descriptors", unit: Unit::Count, noise: 8.0 },
    Level { name: "thread map entries", unit: Unit::Count, noise: 16.0 },
    Level { name: "modelled threads", unit: Unit::Count, noise: 3.0 * EXECS_A_ROUND as f64 },
    Level { name: "disk", unit: Unit::Bytes, noise: 1e6 },
];

type Reading = [f64; LEVELS.len()];

/// The samples that have one right answer.
#[derive(Default)]
struct Names {
    segments: BTreeSet<String>,
    right: usize,
    wrong: usize,
    absent: usize,
}

pub fn run_on_cgroup(minutes: usize) -> Result<()> {
    run(minutes, |workload| format!("--cgroup {}", workload.name()))
}

/// Under emulation, a minute's work takes several.
pub fn run_on_whole_guest(minutes: usize) -> Result<()> {
    super::ensure_guest()?;
    run(minutes, |_| String::new())
}

fn run(minutes: usize, selection: impl Fn(&Cgroup) -> String) -> Result<()> {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    let flags = format!("{} {FLAGS} --max-age {}s", selection(&cgroup), minutes * 15);
    let agent = Agent::start(&scratch, &mut scratch.perfns(&Agent::words(&flags)));
    let (mut churn, started) = (Churn::new(&scratch, &cgroup), Instant::now());
    let (mut readings, mut names, mut busy_mounts) = (Vec::new(), Names::default(), 0);
    let rounds = minutes * ROUNDS_A_MINUTE;

    let columns: Vec<_> = ["time"].into_iter().chain(LEVELS.map(|level| level.name)).collect();
    let (containers, execs) = (rounds * CONTAINERS_A_ROUND, rounds * EXECS_A_ROUND);
    table::start(
        &format!("Soak: {execs} execs, {containers} containers, {rounds} images"),
        &columns,
    );
    for _ in 0..minutes {
        let is_free = churn.minute(|| {
            let reading = read_levels(&scratch, &agent);
            readings.push(reading);
            if readings.len().is_multiple_of(rounds / ROWS) {
                let cells = LEVELS.iter().zip(reading).map(|(level, at)| level.unit.show(at));
                let time = format!("{} s", started.elapsed().as_secs());
                table::row(&[&time, &cells.collect::<Vec<_>>().join(" | ")]);
            }
            names.check_new_segments(&scratch);
        });
        busy_mounts += usize::from(!is_free);
    }
    let lost = agent.metrics().value("perfns_lost_total");
    agent.stop();
    names.check_new_segments(&scratch);

    table::start("Soak: verdict", &["measure", "result", "target"]);
    let mut is_sound = true;
    for (index, level) in LEVELS.iter().enumerate() {
        is_sound &= level.judge(&readings.iter().map(|all| all[index]).collect::<Vec<_>>());
    }
    let samples = names.right + names.wrong + names.absent;
    let (named, share) = (names.right as f64 / samples as f64, Unit::Share);
    let measure = format!("named, of the workload's {samples} samples");
    table::row(&[&measure, &share.show(named), &share.at_least(named, LEAST_NAMED)]);
    for (measure, count) in [("wrong names", names.wrong), ("mounts left busy", busy_mounts)] {
        table::row(&[measure, &count.to_string(), &table::verdict("none", count == 0)]);
        is_sound &= count == 0;
    }
    table::row(&["samples and records lost", &Unit::Count.show(lost), ""]);
    ensure!(is_sound && named >= LEAST_NAMED, "the soak missed a target");
    Ok(())
}

fn read_levels(scratch: &Scratch, agent: &Agent) -> Reading {
    let metrics = agent.metrics();
    [
        metrics.value("process_resident_memory_bytes"),
        metrics.value("process_open_fds"),
        metrics.value("perfns_thread_map_entries"),
        metrics.value("perfns_threads"),
        scratch.history_bytes() as f64,
    ]
}

impl Level {
    /// Prints its row, and returns whether it levelled off.
    fn judge(&self, values: &[f64]) -> bool {
        let third = values.len() / 3;
        // The agent forgets a file after a minute unused, so in a short run its tables still fill.
        let allowance = if third < 2 * ROUNDS_A_MINUTE { 3.0 } else { 1.0 };
        let peak = |start: usize| values[start..][..third].iter().copied().fold(0.0, f64::max);
        let (last, limit) = (peak(2 * third), peak(third) + allowance * self.noise);
        let peaks = [0, third, 2 * third].map(|start| self.unit.show(peak(start))).join(", ");
        let measure = format!("{}: peak in each third", self.name);
        table::row(&[&measure, &peaks, &table::verdict("levels off", last <= limit)]);
        last <= limit
    }
}

impl Names {
    /// Reads each segment alone, before it is pruned.
    fn check_new_segments(&mut self, scratch: &Scratch) {
        for segment in scratch.finished_segments() {
            if !self.segments.insert(segment.clone()) {
                continue;
            }
            // Parsing the other samples too would take most of an emulated machine's time.
            let all = scratch.recording_at(&segment).read("script --json");
            let tagged = all.split_inclusive('\n').filter(|line| line.contains(r#""comm":"t:"#));
            for sample in Samples::parse(&tagged.collect::<String>()).iter() {
                let Some(tag) = sample.comm.strip_prefix("t:") else { continue };
                match sample.user_frames().next().and_then(|leaf| leaf.symbol.as_ref()) {
                    Some(name) if *name == format!("hot_{tag}") => {
                        self.right += 1;
                        continue;
                    }
                    Some(_) => self.wrong += 1,
                    None => self.absent += 1,
                }
                if self.wrong + self.absent <= FAULTS_SHOWN {
                    eprintln!("xtask: not hot_{tag}: {:?}", sample.user_frames().next());
                }
            }
        }
    }
}
