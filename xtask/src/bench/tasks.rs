//! `dump` beside `py-spy dump`, and what it costs to read very many tasks.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Fixture, Run, Running, Scratch, Signal};

use super::profiler::Profiler;
use super::table::{self, Unit, median};
use super::usage::Usage;

const TASKS: u32 = 100_000;
/// The start, and the copies of the files, are over by then.
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(12);

pub fn run(runs: usize) -> Result<()> {
    let scratch = Scratch::new();
    scratch.write("tasks.py", include_str!("../../../tests/workloads/tasks.py"));
    scratch.install("parked", &Fixture::new("go build", "parked.go"));
    let parent = Cgroup::new(&scratch);
    let start = |cgroup: &Cgroup, command: String| -> Running {
        let script = format!("{}; rm -f *.socket; exec {command}", cgroup.enter());
        scratch.shell(&script).start().paused()
    };
    let time = |line: String| {
        median((0..3 * runs).map(|_| {
            let started = Instant::now();
            scratch.sh(&line);
            started.elapsed().as_secs_f64()
        }))
    };
    let programs = [("Python", "/usr/bin/python3 tasks.py"), ("Go", "./parked")];
    let (py_spy, dump) =
        (std::env::var("PERFNS_PY_SPY").context("no py-spy")?, Profiler::Perfns.line("dump"));

    table::start("A dump", &["process", "perfns", "py-spy", "py-spy `--native`", "target"]);
    for ((language, command), tasks) in programs.into_iter().flat_map(|it| [(it, 10), (it, TASKS)])
    {
        let cgroup = parent.child(&format!("dumped-{language}-{tasks}"));
        let process = start(&cgroup, format!("{command} {tasks}"));
        let (pid, is_python) = (process.pid(), language == "Python");
        let ours = time(format!("{dump} -p {pid}"));
        let [plain, native] = ["", "--native"].map(|flag| match is_python {
            true => Unit::Seconds.show(time(format!("{py_spy} dump {flag} -p {pid} || true"))),
            false => "-".into(),
        });
        let target = if tasks < TASKS { Unit::Seconds.at_most(ours, 0.5) } else { "-".into() };
        let name = format!("{language}, {tasks} tasks");
        table::row(&[&name, &Unit::Seconds.show(ours), &plain, &native, &target]);
    }

    table::start(
        &format!("Share of a core, with {TASKS} tasks"),
        &["tasks", "reader", "CPU", "target"],
    );
    for (language, command) in programs {
        let cgroup = parent.child(language);
        let _process = start(&cgroup, format!("{command} {TASKS}"));
        for (reader, flags, target) in
            [("record", "", 0.05), ("agent", "--dir agent --listen 127.0.0.1:0", 0.01)]
        {
            let usage = Usage::new(parent.child(&format!("{language}-{reader}")))?;
            let line = format!(
                "{} --off-cpu --cgroup {} {flags}",
                Profiler::Perfns.line(reader),
                cgroup.name()
            );
            let recorder = scratch.shell(&format!("{}; exec {line}", usage.cgroup.enter())).start();
            sleep(WARM_UP);
            let before = usage.cpu_seconds();
            sleep(MEASURED);
            let share = (usage.cpu_seconds() - before) / MEASURED.as_secs_f64();
            recorder.signal(Signal::INT);
            recorder.succeed();
            table::row(&[
                language,
                reader,
                &Unit::Share.show(share),
                &Unit::Share.at_most(share, target),
            ]);
        }
    }
    Ok(())
}
