//! Writes the agent's settings as a config file that gives the same ones.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use toml::Value;

use crate::agent::Settings;
use crate::containers::Names;
use crate::model::Rate;
use crate::recorder::Selection;
use crate::sys::Pid;

pub fn of(settings: &Settings) -> String {
    let Settings { dir, limits, listen, token, push, selection, sampler, tracking } = settings;
    let path = |path: &PathBuf| Value::from(path.display().to_string());
    let duration =
        |duration: Duration| Value::from(humantime::format_duration(duration).to_string());
    let pids = |pids: &[Pid]| Value::from(Vec::from_iter(pids.iter().map(|pid| pid.0)));
    let pods = match selection {
        Selection::Containers(Names { containers, pods })
            if !containers.is_empty() && !pods.is_empty() =>
        {
            Some(("pod", pods.clone().into()))
        }
        _ => None,
    };
    let selection = match selection {
        Selection::Machine => ("all-cpus", true.into()),
        Selection::Command { pid, .. } | Selection::Client { pid, .. } => ("pid", pids(&[*pid])),
        Selection::Processes { pids: processes, .. } => ("pid", pids(processes)),
        Selection::Threads(tids) => ("tid", pids(tids)),
        Selection::Cgroups(paths) => ("cgroup", Vec::from_iter(paths.iter().map(path)).into()),
        Selection::Containers(names) if names.containers.is_empty() => {
            ("pod", names.pods.clone().into())
        }
        Selection::Containers(names) => ("container", names.containers.clone().into()),
    };
    let rate = sampler.counters.first().map(|counter| match counter.rate {
        Rate::Frequency(hertz) => ("freq", Value::from(hertz as i64)),
        Rate::Period(period) => ("count", Value::from(period as i64)),
    });
    let cpus = |cpus: &Vec<u32>| Vec::from_iter(cpus.iter().map(u32::to_string)).join(",");
    let tier =
        tracking.tier.and_then(|tier| tier.to_possible_value()).filter(|_| tracking.use_ebpf);
    let entries = [
        Some(("dir", path(dir))),
        Some(("rotate", duration(limits.rotate))),
        Some(("max-size", size(limits.max_bytes))),
        Some(("max-age", duration(limits.max_age))),
        listen.map(|address| ("listen", address.to_string().into())),
        token.as_ref().map(|token| ("token-file", path(&token.file))),
        push.as_ref().map(|push| ("push", push.url.to_string().into())),
        push.as_ref().and_then(|push| {
            Some(("push-protocol", push.protocol.to_possible_value()?.get_name().into()))
        }),
        push.as_ref()
            .filter(|it| !it.labels.is_empty())
            .map(|it| ("push-label", it.labels.clone().into())),
        push.as_ref().and_then(|push| Some(("push-headers", path(push.headers_file.as_ref()?)))),
        Some(selection),
        pods,
        Some((
            "event",
            Vec::from_iter(sampler.counters.iter().map(|counter| &*counter.name)).into(),
        )),
        rate,
        Some(("call-graph", sampler.call_graph.to_string().into())),
        Some(("off-cpu", sampler.off_cpu.into())),
        Some(("memory", sampler.memory.into())),
        sampler.cpus.as_ref().map(|list| ("cpu", cpus(list).into())),
        sampler.pages.map(|pages| ("mmap-pages", (pages as i64).into())),
        Some(("no-ebpf", (!tracking.use_ebpf).into())),
        tier.map(|tier| ("tier", tier.get_name().into())),
        Some(("max-threads", tracking.max_threads.into())),
        Some(("tracker-buffer", size(tracking.ring_bytes.into()))),
    ];
    entries.into_iter().flatten().map(|(key, value)| format!("{key} = {value}\n")).collect()
}

/// In the largest unit that gives it exactly.
fn size(bytes: u64) -> Value {
    let power = (bytes.trailing_zeros() / 10).min(4);
    format!("{}{}", bytes >> (10 * power), ["", "K", "M", "G", "T"][power as usize]).into()
}
