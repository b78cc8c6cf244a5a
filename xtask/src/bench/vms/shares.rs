//! How many stacks are whole, and the hottest functions beside those of the runtime's own profiler,
//! which runs at the same time.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Frame, Run, Sample, Samples, Scratch, Signal};
use serde_json::Value;

use super::Tools;
use super::services::Service;
use crate::bench::table::{self, Unit};

const FLAGS: &str = "-g -F 499";
const MODULE: &str = "java.desktop";
const EXPRESS_SECONDS: u32 = 40;
/// What `--cpu-prof` calls the collector, and the time outside JavaScript.
const COLLECTOR: &str = "(garbage collector)";
const NO_FUNCTION: &str = "(program)";

type Counts = BTreeMap<String, f64>;

pub fn of_javac(scratch: &Scratch, tools: &Tools) -> Result<()> {
    let jdk = &tools.jdk;
    scratch.sh(&format!(
        "unzip -q {jdk}/../lib/src.zip '{MODULE}/*'; find {MODULE} -name '[A-Z]*.java' > sources"
    ));
    let javac = |flags: &str| {
        let script = format!(
            "{jdk}/javac -J-XX:-UsePerfData {flags} -nowarn --patch-module {MODULE}={MODULE} -d classes @sources > log 2>&1"
        );
        scratch.record(FLAGS, &script).samples()
    };
    show_whole("javac", &javac(""));
    let recorder = "-J-XX:StartFlightRecording=filename=flight.jfr,settings=profile,jdk.ExecutionSample#period=10ms";
    let samples =
        javac(&format!("-J-XX:+UnlockDiagnosticVMOptions -J-XX:+DebugNonSafepoints {recorder}"));
    // It samples only threads that are in Java's code, and leaves out what the JVM makes for lambdas.
    let method = |sample: &Sample| {
        let mut frames = sample.frames.iter().take_while(|frame| frame.kind == "jit");
        frames
            .find(|frame| !frame.name().starts_with('[') && !frame.name().contains("$$Lambda"))
            .map(|frame| frame.name().to_owned())
    };
    let events = scratch
        .sh(&format!("{jdk}/jfr print --events jdk.ExecutionSample --stack-depth 1 flight.jfr"));
    let leaves = events
        .split("stackTrace = [")
        .skip(1)
        .filter_map(|stack| Some(stack.split_once('(')?.0.trim().to_owned()));
    compare("javac", "Flight Recorder", count(samples.iter().filter_map(method)), count(leaves));
    Ok(())
}

pub fn of_tsc(scratch: &Scratch, tools: &Tools) -> Result<()> {
    let Tools { node, modules, .. } = tools;
    let tsc = format!("{modules}/typescript/lib/_tsc.js");
    scratch.sh(&format!("cp {tsc} compiler.js"));
    // It checks its own code, and finds fault with it.
    let run = |flags| {
        let script = format!(
            "{node}/node {flags} {tsc} --allowJs --checkJs --noEmit compiler.js > log || true"
        );
        scratch.record(FLAGS, &script).samples()
    };
    show_whole("tsc", &run(""));
    compare_with_cpu_prof("tsc", scratch, &run("--cpu-prof --cpu-prof-name v8.json"))
}

pub fn of_express(scratch: &Scratch, tools: &Tools) -> Result<()> {
    let cgroup = Cgroup::new(scratch);
    let run = |flags| {
        let service = Service::express(scratch, tools, &cgroup, flags);
        scratch.sh(&service.load(2));
        scratch.sh("rm -f perf.data");
        let _load = scratch.shell(&service.load(3600)).start();
        scratch
            .perfns(&format!(
                "record {FLAGS} --duration {EXPRESS_SECONDS}s -p {}",
                service.server.pid()
            ))
            .succeed();
        service.server.signal(Signal::TERM);
        service.server.succeed();
        scratch.recording().samples()
    };
    show_whole("Express", &run(""));
    compare_with_cpu_prof("Express", scratch, &run("--cpu-prof --cpu-prof-name v8.json"))
}

fn show_whole(title: &str, samples: &Samples) {
    table::start(&format!("Whole stacks of {title}"), &["samples", "count", "whole", "target"]);
    let is_in_runtime = |sample: &Sample| {
        sample.frames.iter().any(|frame| frame.kind == "jit" || frame.lacks("runtime_unread"))
    };
    let with_stack = samples.matching(|sample| sample.json["complete"].is_boolean());
    for (which, samples) in
        [("with frames of the runtime", &with_stack.matching(is_in_runtime)), ("all", &with_stack)]
    {
        let whole = samples.matching(Sample::is_complete).len() as f64 / samples.len() as f64;
        table::row(&[
            which,
            &samples.len().to_string(),
            &Unit::Share.show(whole),
            &Unit::Share.at_least(whole, 0.95),
        ]);
    }
}

/// It samples the main thread, and has frames of no script for some native functions.
fn compare_with_cpu_prof(title: &str, scratch: &Scratch, samples: &Samples) -> Result<()> {
    let function = |sample: &Sample| {
        let is_collecting = sample.stack().iter().any(|name| name.contains("::CollectGarbage"));
        let innermost =
            sample.frames.iter().find(|frame| frame.kind == "jit" && frame.file != "[V8]");
        match innermost {
            _ if is_collecting => COLLECTOR.into(),
            Some(frame) => name_in(frame.name(), &frame.file),
            None => NO_FUNCTION.into(),
        }
    };
    // It writes its profile as the process exits.
    let is_exit = |frame: &Frame| frame.name() == "exit" && frame.file.ends_with("per_thread");
    let samples = samples.matching(|sample| !sample.frames.iter().any(is_exit));
    let ours = count(
        samples.iter().filter(|sample| sample.json["pid"] == sample.json["tid"]).map(function),
    );

    let profile: Value = serde_json::from_slice(&scratch.read("v8.json"))?;
    let mut names = BTreeMap::new();
    for node in profile["nodes"].as_array().context("the profile has no nodes")? {
        let [name, url] =
            ["functionName", "url"].map(|key| node["callFrame"][key].as_str().unwrap_or_default());
        let own = match (name, url) {
            (COLLECTOR | "(idle)", _) => name.into(),
            (_, "") => {
                names.get(&node["id"].to_string()).cloned().unwrap_or(NO_FUNCTION.to_owned())
            }
            ("", _) => name_in("(anonymous)", url),
            _ => name_in(name, url),
        };
        for id in node["children"].as_array().into_iter().flatten().chain([&node["id"]]) {
            names.insert(id.to_string(), own.clone());
        }
    }
    let ids = profile["samples"].as_array().context("the profile has no samples")?;
    let theirs = ids
        .iter()
        .filter_map(|id| names.get(&id.to_string()).cloned())
        .filter(|name| name != "(idle)");
    compare(title, "`--cpu-prof`", ours, count(theirs));
    Ok(())
}

fn name_in(function: &str, file: &str) -> String {
    format!("{function} in {}", file.rsplit('/').next().unwrap_or(file))
}

fn count(names: impl Iterator<Item = String>) -> Counts {
    let mut counts = Counts::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1.0);
    counts
}

fn compare(title: &str, peer: &str, ours: Counts, theirs: Counts) {
    let totals = [&ours, &theirs].map(|counts| counts.values().sum::<f64>());
    let share = |counts: &Counts, name, total| counts.get(name).map_or(0.0, |count| count / total);
    let mut rows: Vec<_> =
        (ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name))))
            .map(|name| (name, share(&ours, name, totals[0]), share(&theirs, name, totals[1])))
            .collect();
    rows.sort_by(|a, b| b.1.max(b.2).total_cmp(&a.1.max(a.2)));
    table::start(
        &format!("The hottest functions of {title}, of {} and {} samples", totals[0], totals[1]),
        &["function", "perfns", peer],
    );
    for (name, ours, theirs) in rows.into_iter().take(10) {
        table::row(&[&format!("`{name}`"), &Unit::Share.show(ours), &Unit::Share.show(theirs)]);
    }
}
