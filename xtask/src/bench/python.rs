//! A Flask service under gunicorn in a container, attached to beside py-spy.

use std::collections::BTreeMap;
use std::env;

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Run, Running, Scratch, binary};

use super::table::{self, Unit};
use super::throughput;
use super::usage::Usage;
use crate::packages;

const PACKAGES: &[&str] = &["iproute2", "procps", "python3-flask", "python3-gunicorn", "wrk"];
const URL: &str = "http://127.0.0.1:8080/basket/20";
const SHARE_SECONDS: u32 = 60;
const COST_SECONDS: u32 = 10;

/// Returns the setting that tells `run` where py-spy is.
pub fn fetch() -> Result<String> {
    packages::install(PACKAGES)?;
    let prefix = packages::from_conda("conda-py-spy", &["py-spy"])?;
    Ok(format!("PERFNS_PY_SPY={}/bin/py-spy", prefix.display()))
}

struct Shop<'a> {
    scratch: &'a Scratch,
    cgroup: Cgroup,
    server: Running,
    worker: String,
    py_spy: String,
}

pub fn run(runs: usize) -> Result<()> {
    let scratch = Scratch::new();
    scratch.install_runtime();
    scratch.write("image/shop.py", include_str!("../../../tests/workloads/shop.py"));
    scratch.sh("mkdir image/tmp");
    // py-spy fails to unwind native frames in the container.
    Shop::start(&scratch, "env -C image")?.compare_costs()?;
    let shop = Shop::start(&scratch, "./contain -b /dev -b /usr -b /lib -b /lib64 image")?;
    shop.compare_shares()?;
    throughput::measure("Flask", &scratch, &shop.cgroup, &|seconds| shop.load(seconds), runs)
}

impl<'a> Shop<'a> {
    fn start(scratch: &'a Scratch, wrapper: &str) -> Result<Self> {
        let cgroup = Cgroup::new(scratch);
        let gunicorn = "/usr/bin/python3 -m gunicorn -b 127.0.0.1:8080 shop:app";
        let script = format!("ip link set lo up; exec {wrapper} {gunicorn}");
        let server = scratch
            .shell(&format!("{}; exec unshare --net sh -ec '{script}'", cgroup.enter()))
            .start();
        let ask = format!("nsenter -n -t {} curl -sf {URL}", server.pid());
        server.wait_until("a worker", || server.stderr().contains("Booting worker"));
        scratch.sh(&ask);
        let worker = scratch.sh(&format!("pgrep --newest --cgroup /{}", cgroup.name()));
        Ok(Self {
            scratch,
            cgroup,
            server,
            worker: worker.trim().into(),
            py_spy: env::var("PERFNS_PY_SPY")?,
        })
    }

    fn load(&self, seconds: u32) -> String {
        format!("exec nsenter -n -t {} wrk -t1 -c4 -d{seconds} {URL}", self.server.pid())
    }

    fn perfns(&self, hertz: u32, seconds: u32) -> String {
        let (program, pid) = (binary(), &self.worker);
        format!("'{}' record -g -F {hertz} --duration {seconds}s -p {pid}", program.display())
    }

    /// Without `--idle`, it counts only threads that run.
    fn py_spy(&self, flags: &str, hertz: u32, seconds: u32) -> String {
        let Self { py_spy, worker, .. } = self;
        format!("{py_spy} record {flags} -f raw -o spy.txt -r {hertz} -d {seconds} -p {worker}")
    }

    /// Each function's own share, with all native code that it calls. py-spy's names are not qualified.
    fn compare_shares(&self) -> Result<()> {
        let scratch = self.scratch;
        let _load = scratch.shell(&self.load(3600)).start();
        // One after the other, because py-spy stops the process for each sample.
        scratch.sh(&self.perfns(199, SHARE_SECONDS));
        scratch.sh(&self.py_spy("--nolineno", 199, SHARE_SECONDS));
        let key = |name: &str, file: &str| {
            let last =
                |text: &str, separator| text.rsplit(separator).next().unwrap_or("").to_owned();
            format!("`{}` in `{}`", last(name, '.'), last(file, '/'))
        };
        let mut counts = BTreeMap::<String, [f64; 2]>::new();
        for sample in scratch.recording().samples().iter() {
            let function = sample.frames.iter().find(|frame| frame.kind == "jit");
            let function = function.map_or("none".into(), |frame| key(frame.name(), &frame.file));
            counts.entry(function).or_default()[0] += 1.0;
        }
        for line in scratch.sh("cat spy.txt").lines() {
            let (stack, count) = line.rsplit_once(' ').context("py-spy gave no count")?;
            let leaf =
                stack.rsplit(';').next().and_then(|leaf| leaf.strip_suffix(')')?.split_once(" ("));
            let function = leaf.map_or("none".into(), |(name, file)| key(name, file));
            counts.entry(function).or_default()[1] += count.parse::<f64>()?;
        }
        let totals = [0, 1].map(|side| counts.values().map(|both| both[side]).sum::<f64>());
        let shares = |(name, [ours, spy]): (_, [f64; 2])| (name, ours / totals[0], spy / totals[1]);
        let mut rows: Vec<_> = counts.into_iter().map(shares).collect();
        rows.sort_by(|a, b| b.1.max(b.2).total_cmp(&a.1.max(a.2)));
        table::start(
            &format!("The hottest Python functions, of {} and {} samples", totals[0], totals[1]),
            &["function", "perfns", "py-spy", "difference"],
        );
        for (name, ours, spy) in rows.into_iter().take(10) {
            let target = Unit::Share.at_most((ours - spy).abs(), 0.03);
            table::row(&[&name, &Unit::Share.show(ours), &Unit::Share.show(spy), &target]);
        }
        Ok(())
    }

    fn compare_costs(&self) -> Result<()> {
        let _load = self.scratch.shell(&self.load(3600)).start();
        let further = |low: (f64, f64), high: (f64, f64)| (high.0 - low.0) / (high.1 - low.1);
        let ours = |hertz| self.cost(&self.perfns(hertz, COST_SECONDS), " samples,");
        let spy = |hertz| self.cost(&self.py_spy("--native", hertz, COST_SECONDS), " Errors:");
        let (ours, spy) = (further(ours(99)?, ours(999)?), further(spy(20)?, spy(200)?));
        table::start(
            "CPU for each further sample",
            &["perfns", "`py-spy record --native`", "ratio", "target"],
        );
        let [ours_text, spy_text] = [ours, spy].map(|seconds| format!("{:.0} µs", seconds * 1e6));
        table::row(&[
            &ours_text,
            &spy_text,
            &Unit::Ratio.show(ours / spy),
            &Unit::Ratio.at_most(ours / spy, 0.2),
        ]);
        Ok(())
    }

    /// The CPU seconds of a profiler with its eBPF programs, and the count that it prints before `after`.
    fn cost(&self, command: &str, after: &str) -> Result<(f64, f64)> {
        let parent = Cgroup::new(&Scratch::new());
        let usage = Usage::new(parent.child("profiler"))?;
        let profiler =
            self.scratch.shell(&format!("{}; exec {command} 2>&1", usage.cgroup.enter())).start();
        let mut ebpf_seconds = 0.0_f64;
        profiler.wait_until("its end", || {
            ebpf_seconds = ebpf_seconds.max(usage.ebpf_seconds().unwrap_or(0.0));
            profiler.stdout().contains(after)
        });
        let output = profiler.succeed().stdout;
        let count = output
            .split_once(after)
            .and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
        Ok((usage.cpu_seconds() + ebpf_seconds, count.context(output)?))
    }
}
