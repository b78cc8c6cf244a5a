//! Random schedules of work, sleep and restarts, read in random ranges of time by every output.
//!
//! `PERFNS_SEEDS` sets how many schedules.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use perfns_tests::{Cgroup, Recording, Scratch, json_lines};
use serde_json::Value;

use super::{Phase, number, with_schedule};
use crate::dice::Dice;

const FLAGS: &str = "--off-cpu -F 999";
const MILLISECOND: f64 = 1e6;

/// What is known of a recording without perfns.
#[derive(Default)]
struct Truth {
    /// Those that were recorded.
    phases: Vec<Phase>,
    /// Sampling began and ended somewhere between these two.
    surely_recorded: Vec<Range<i64>>,
    perhaps_recorded: Vec<Range<i64>>,
}

#[test]
fn a_recording_has_the_workloads_own_figures() {
    for (scratch, mut dice) in seeds("file") {
        let (schedule, before) = (schedule(&mut dice), now());
        // Idle ends are part of a recording too.
        let script = format!("exec ./schedule nap 400 {schedule} nap 400");
        let phases = Phase::all(&scratch.start_recording(FLAGS, &script).succeed().stdout);
        let mut truth = Truth::default();
        truth.add_run(phases, before..now());
        truth.check(&scratch, &scratch.recording(), &mut dice);
    }
}

#[test]
fn an_agent_that_is_restarted_has_them_too() {
    for (scratch, mut dice) in seeds("folder") {
        let (cgroup, mut truth) = (Cgroup::new(&scratch), Truth::default());
        let run = |schedule: String| {
            scratch.sh(&format!("{}; exec ./schedule {schedule}", cgroup.enter()))
        };
        for restart in 0..2 {
            if restart > 0 {
                run(format!("work 100 nap {}", dice.below(600)));
            }
            let before = now();
            let agent = scratch.start_agent(&cgroup, &format!("{FLAGS} --rotate 1s"));
            let phases = Phase::all(&run(schedule(&mut dice)));
            agent.stop();
            truth.add_run(phases, before..now());
        }
        truth.check(&scratch, &scratch.history(), &mut dice);
    }
}

fn seeds(kind: &str) -> impl Iterator<Item = (Scratch, Dice)> {
    let count = std::env::var("PERFNS_SEEDS").map_or(1, |count| count.parse().unwrap());
    (0..count).map(move |seed| (with_schedule(), Dice::new(&format!("{kind} {seed}"))))
}

/// One nap is long enough to be recorded in parts.
fn schedule(dice: &mut Dice) -> String {
    let long = dice.below(4);
    let pair = |index| {
        let nap = if index == long { 2100 } else { 20 + dice.below(200) };
        format!("work {} nap {nap} ", 50 + dice.below(200))
    };
    (0..4).map(pair).collect()
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64
}

fn overlap(a: &Range<i64>, b: &Range<i64>) -> f64 {
    (a.end.min(b.end) - a.start.max(b.start)).max(0) as f64
}

fn flags(side: &str, range: &Range<i64>) -> String {
    let text = |time: i64| format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000);
    format!("--{side}since {} --{side}until {}", text(range.start), text(range.end))
}

#[track_caller]
fn assert_near(what: &str, found: f64, wanted: f64, slack: f64) {
    assert!((found - wanted).abs() <= slack, "{what} is {found}, and not {wanted} ± {slack}");
}

impl Truth {
    fn add_run(&mut self, phases: Vec<Phase>, at_most: Range<i64>) {
        self.surely_recorded.push(phases[0].time.start..phases.last().unwrap().time.end);
        self.perhaps_recorded.push(at_most);
        self.phases.extend(phases);
    }

    /// It begins and ends within naps, so that it has each phase of work whole or not at all.
    fn random_range(&self, dice: &mut Dice) -> Range<i64> {
        let naps: Vec<_> = self.phases.iter().filter(|phase| phase.is_nap).collect();
        let first = dice.below(naps.len() - 2);
        let last = first + 2 + dice.below(naps.len() - first - 2);
        let [start, end] = [first, last].map(|nap| {
            let time = &naps[nap].time;
            time.start + (time.end - time.start) * dice.below(100) as i64 / 100
        });
        start..end
    }

    fn ran_in(&self, range: &Range<i64>) -> f64 {
        let is_inside = |phase: &&Phase| !phase.is_nap && overlap(&phase.time, range) > 0.0;
        self.phases.iter().filter(is_inside).map(|phase| phase.ran).sum()
    }

    fn napped_in(&self, range: &Range<i64>) -> f64 {
        let naps = self.phases.iter().filter(|phase| phase.is_nap);
        naps.map(|phase| overlap(&phase.time, range)).sum()
    }

    fn check(&self, scratch: &Scratch, recording: &Recording<'_>, dice: &mut Dice) {
        let everything = self.perhaps_recorded[0].start - 1_000_000_000..now();
        let ranges = [everything, self.random_range(dice), self.random_range(dice)];
        let cores = ranges.each_ref().map(|range| {
            let reader = Reader { scratch, recording, range };
            let report = self.check_report(&reader);
            self.check_timeline(&reader, report);
            reader.check_exports(report);
            self.check_waits(&reader);
            report.ran / report.elapsed
        });
        let input = recording.reader("diff").get_args().last().unwrap().display().to_string();
        let words =
            format!("diff {input} --json {} {}", flags("a-", &ranges[1]), flags("b-", &ranges[2]));
        let diff: Value =
            serde_json::from_str(&perfns_tests::Run::succeed(&mut scratch.perfns(&words))).unwrap();
        for (side, cores) in ["a", "b"].into_iter().zip(&cores[1..]) {
            assert_near("diff's cores", number(&diff[side]["cores"]), *cores, 1e-6);
        }
    }

    fn check_report(&self, reader: &Reader<'_>) -> Totals {
        let report = reader.report("");
        let (event, elapsed) = (&report["events"][0], number(&report["elapsed_ns"]));
        let [least, most] = [&self.surely_recorded, &self.perhaps_recorded]
            .map(|runs| runs.iter().map(|run| overlap(run, reader.range)).sum::<f64>());
        assert!(
            (least - MILLISECOND..most + MILLISECOND).contains(&elapsed),
            "{elapsed} ns, not {least} to {most}"
        );
        let (ran, wanted) = (number(&event["period"]), self.ran_in(reader.range));
        assert_near("the time on the CPU", ran, wanted, 0.15 * wanted + 20.0 * MILLISECOND);
        assert_near(
            "report's cores",
            number(&event["containers"][0]["cores"]),
            ran / elapsed,
            1e-6,
        );
        Totals { ran, elapsed }
    }

    fn check_timeline(&self, reader: &Reader<'_>, report: Totals) {
        let steps = reader.timeline("");
        let ran: f64 = steps.iter().map(|step| step.cores * step.recorded).sum();
        assert_near("the timeline's total", ran, report.ran, 4.0 * MILLISECOND);
        for step in steps {
            let within =
                step.time.start.max(reader.range.start)..step.time.end.min(reader.range.end);
            assert!(step.cores * step.recorded <= step.recorded + 5.0 * MILLISECOND, "{step:?}");
            assert!(!step.is_spike || self.may_have_worked_in(&step.time), "{step:?}");
            if self.napped_in(&within) == step.recorded {
                assert!(step.cores * step.recorded < 5.0 * MILLISECOND, "it naps in {step:?}");
            }
        }
    }

    /// A program's start and its end are work too, and no phase has them.
    fn may_have_worked_in(&self, time: &Range<i64>) -> bool {
        self.napped_in(time) < overlap(time, time)
    }

    fn check_waits(&self, reader: &Reader<'_>) {
        // A nap's end is time in the queue, of which a busy machine has much.
        let only = "--wait sleep,runqueue --comm resting,schedule";
        let report = reader.report(only);
        let rows = report["events"].as_array().unwrap().iter();
        let waited: f64 =
            rows.filter(|it| it["event"] == "offcpu-time").map(|it| number(&it["period"])).sum();
        let wanted = self.napped_in(reader.range);
        assert_near("the time asleep", waited, wanted, 0.03 * wanted + 60.0 * MILLISECOND);
        let steps = reader.timeline(only);
        for phase in self.phases.iter().filter(|phase| phase.is_nap) {
            let inside =
                |step: &&Step| overlap(&step.time, &phase.time) == overlap(&step.time, &step.time);
            for step in steps.iter().filter(inside) {
                let slack = 3.0 * MILLISECOND;
                assert_near("a step of a nap", step.cores * step.recorded, step.recorded, slack);
            }
        }
        let in_steps: f64 = steps.iter().map(|step| step.cores * step.recorded).sum();
        assert_near("the timeline's waits", in_steps, waited, 5.0 * MILLISECOND);
    }
}

#[derive(Clone, Copy)]
struct Totals {
    ran: f64,
    elapsed: f64,
}

#[derive(Debug)]
struct Step {
    time: Range<i64>,
    recorded: f64,
    cores: f64,
    is_spike: bool,
}

/// Reads one range of a recording.
struct Reader<'a> {
    scratch: &'a Scratch,
    recording: &'a Recording<'a>,
    range: &'a Range<i64>,
}

impl Reader<'_> {
    fn read(&self, words: &str) -> String {
        self.recording.read(&format!("{words} {}", flags("", self.range)))
    }

    fn report(&self, filter: &str) -> Value {
        serde_json::from_str(&self.read(&format!("report --json -g none {filter}"))).unwrap()
    }

    fn timeline(&self, filter: &str) -> Vec<Step> {
        let step = |row: Value| {
            let start = row["wall_time_ns"].as_i64().unwrap();
            Step {
                time: start..start + row["step_ns"].as_i64().unwrap(),
                recorded: number(&row["recorded_ns"]),
                cores: number(&row["cores"]),
                is_spike: row["spike"] == true,
            }
        };
        let rows = json_lines(&self.read(&format!("timeline --json --step 200ms {filter}")));
        rows.into_iter().map(step).collect()
    }

    fn check_exports(&self, report: Totals) {
        let folded = self.read("export --format folded --event cpu-clock --weight period -o -");
        let weights =
            folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        assert_eq!(weights.sum::<f64>(), report.ran, "folded");

        let samples = json_lines(&self.read("script --json"));
        let running = samples.iter().filter(|sample| sample["event"] == "cpu-clock");
        assert_eq!(
            running.map(|sample| number(&sample["period"])).sum::<f64>(),
            report.ran,
            "script"
        );

        self.read("export -o out.pprof");
        let top = self.scratch.sh("go tool pprof -top -unit=ns -sample_index=cpu out.pprof");
        perfns_tests::assert_contains(&top, &format!("of {}ns total", report.ran));

        let page = self.read("export --format html -o -");
        let data = &page[page.find("{\"frames\"").unwrap()..];
        let data: Value =
            serde_json::Deserializer::from_str(data).into_iter().next().unwrap().unwrap();
        let sum = |list: &Value| list.as_array().unwrap().iter().map(number).sum::<f64>();
        for (cells, stretches) in [("stacks", "blocks"), ("loads", "steps")] {
            let cells = &data["series"][0][cells];
            assert_eq!(sum(&cells["amounts"]) * number(&cells["unit"]), report.ran, "the page");
            let recorded = data[stretches].as_array().unwrap().iter().map(|it| number(&it[2]));
            assert_near(
                "the page's time",
                recorded.sum::<f64>() * MILLISECOND,
                report.elapsed,
                1000.0,
            );
        }
    }
}
