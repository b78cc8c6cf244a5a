//! How many stacks of real programs are whole, from `record -g` and from the agent with no settings.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use perfns_tests::{Agent, Cgroup, Samples, Scratch};

use super::table::{self, Unit};
use super::{jobs, services};

const LOAD_SECONDS: u64 = 40;
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// An agent's counters at one moment.
struct Counts {
    samples: f64,
    copies: f64,
}

pub fn run(sources: &Path) -> Result<()> {
    let scratch = Scratch::new();
    services::install(&scratch)?;
    jobs::install_sources(&scratch, sources);
    let columns = [
        "workload",
        "`record -g`",
        "the agent",
        "target",
        "no copy, from the start",
        "in the second half",
        "the same at 19 Hz",
    ];
    table::start("Whole stacks, with an empty store", &columns);
    for service in [services::redis, services::nginx, services::postgres] {
        let service = service(LOAD_SECONDS);
        measure(&scratch, service.name, 0.99, |cgroup| service.script(cgroup));
    }
    for (name, job) in
        [("gcc build", jobs::gcc(jobs::LONG_BUILD)), ("`rustc -O`", jobs::rustc(&scratch)?)]
    {
        measure(&scratch, name, 0.98, |cgroup| format!("{}; {job}", cgroup.enter()));
    }
    Ok(())
}

fn measure(scratch: &Scratch, name: &str, target: f64, script: impl Fn(&Cgroup) -> String) {
    scratch.sh("rm -rf history home/.cache");
    let cgroup = Cgroup::new(scratch);
    // Only an agent tells how many copies it has needed so far.
    let elsewhere = Scratch::new();
    let agents = [elsewhere.start_agent(&cgroup, "-F 999"), scratch.start_agent(&cgroup, "")];
    let (flags, script) = (format!("-v -g -F 999 --cgroup {}", cgroup.name()), script(&cgroup));
    let mut counts = [Vec::new(), Vec::new()];
    let recording = thread::scope(|scope| {
        let recorder = scope.spawn(|| scratch.record(&flags, &script));
        while !recorder.is_finished() {
            thread::sleep(LOOK_EVERY);
            counts.iter_mut().zip(&agents).for_each(|(all, agent)| all.push(Counts::of(agent)));
        }
        recorder.join().expect("the recording failed")
    });
    for agent in agents {
        agent.stop();
    }

    let samples = recording.samples();
    let (recorded, of_agent) = (whole(&samples), whole(&scratch.history().samples()));
    let share = |(whole, all): (f64, f64)| format!("{} of {all}", Unit::Share.show(whole / all));
    table::row(&[
        name,
        &share(recorded),
        &share(of_agent),
        &Unit::Share.at_least((recorded.0 / recorded.1).min(of_agent.0 / of_agent.1), target),
        &Unit::Share.show(recording.samples_without_copy() as f64 / samples.len() as f64),
        &without_copy_in_second_half(&counts[0]),
        &without_copy_in_second_half(&counts[1]),
    ]);
}

impl Counts {
    fn of(agent: &Agent) -> Self {
        let metrics = agent.metrics();
        Self {
            samples: metrics.value("perfns_samples_total"),
            copies: metrics.value("perfns_stack_copies_total"),
        }
    }
}

fn without_copy_in_second_half(counts: &[Counts]) -> String {
    let Some(last) = counts.last() else { return String::new() };
    let middle = counts.iter().rfind(|then| then.samples <= last.samples / 2.0);
    let share = |then: &Counts| 1.0 - (last.copies - then.copies) / (last.samples - then.samples);
    middle.map(|middle| Unit::Share.show(share(middle))).unwrap_or_default()
}

/// Those that are whole, and all that have a user stack.
fn whole(samples: &Samples) -> (f64, f64) {
    let count = |value: bool| {
        samples.iter().filter(|sample| sample.json["complete"] == value).count() as f64
    };
    (count(true), count(true) + count(false))
}
