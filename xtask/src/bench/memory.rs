//! What `--memory` and `--allocations` cost, and what they find, beside heaptrack and memray.

use std::env;

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Scratch};

use super::profiler::Profiler;
use super::table::{self, Unit, median};
use crate::packages;

/// Each prints the seconds that its work took.
const FAULTS: &str = "import mmap, time
start = time.perf_counter()
for _ in range(20):
    with mmap.mmap(-1, 128 << 20, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_NOHUGEPAGE)
        pages[::4096] = bytes(32 << 10)
print('took', time.perf_counter() - start)";
/// The extra reference keeps the leak past Python's own end, where heaptrack counts.
const REQUESTS: &str = "import ctypes, shop, time
client, kept = shop.app.test_client(), []
ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
start = time.perf_counter()
for _ in range(1500):
    kept.append(client.get('/basket/20').data * 40)
print('took', time.perf_counter() - start)";

/// Returns the setting that tells `run` where Python is, with memray.
pub fn fetch() -> Result<String> {
    packages::install(&["heaptrack"])?;
    let prefix = packages::from_conda("conda-memray", &["flask", "memray", "python=3.12"])?;
    Ok(format!("PERFNS_MEMRAY={}/bin/python", prefix.display()))
}

pub fn run(runs: usize) -> Result<()> {
    let scratch = Scratch::new();
    scratch.write("shop.py", include_str!("../../../tests/workloads/shop.py"));
    scratch.write("faults.py", FAULTS);
    scratch.write("requests.py", REQUESTS);
    let (python, other) = (env::var("PERFNS_MEMRAY")?, Cgroup::new(&scratch));
    let record =
        |flags: &str| format!("{} -F 99 {flags} -- {python}", Profiler::Perfns.line("record"));
    let time = |line: String| -> Result<f64> {
        let output = scratch.sh(&line);
        Ok(output
            .lines()
            .find_map(|line| line.strip_prefix("took "))
            .context("no time")?
            .parse()?)
    };
    // Each is the median of the time that it adds to a run without it in the same turn.
    let added = |script: &str, wrappers: &[String], turns: usize| -> Result<Vec<f64>> {
        let mut shares = vec![Vec::new(); wrappers.len()];
        for _ in 0..turns {
            let plain = time(format!("{python} {script}"))?;
            for (shares, wrapper) in shares.iter_mut().zip(wrappers) {
                shares.push(time(format!("{wrapper} {script}"))? / plain - 1.0);
            }
        }
        Ok(shares.into_iter().map(median).collect())
    };
    let row = |name: &str, share: f64, target: Option<f64>| {
        let target = target.map_or("-".into(), |limit| Unit::Share.at_most(share, limit));
        table::row(&[name, &Unit::Share.show(share), &target]);
    };

    table::start("A loop of page faults", &["profiler", "time added", "target"]);
    let wrappers = [record("--memory"), record(&format!("--memory --cgroup {}", other.name()))];
    let shares = added("faults.py", &wrappers, 3 * runs)?;
    row("`--memory`", shares[0], Some(0.03));
    row("the same, for another cgroup", shares[1], Some(0.02));

    table::start("A Flask service that leaks", &["profiler", "time added", "target"]);
    let wrappers = [
        format!("heaptrack -o heaptrack {python}"),
        format!("{python} -m memray run -f -q -o memray.bin"),
        record("--memory"),
        record("--allocations"),
    ];
    let shares = added("requests.py", &wrappers, runs)?;
    let half_of_the_best = shares[0].min(shares[1]) / 2.0;
    for (index, name) in ["heaptrack", "memray", "`--memory`", "`--allocations`"].iter().enumerate()
    {
        row(name, shares[index], (index == 3).then_some(half_of_the_best));
    }

    table::start("Its heap", &["profiler", "bytes"]);
    let export = Profiler::Perfns.line("export --event heap --format folded -o -");
    let readers = [
        ("perfns, not freed", format!("{export} | awk '{{ sum += $NF }} END {{ print sum }}'")),
        ("heaptrack, not freed", "heaptrack_print heaptrack.* | awk '/^total memory leaked/ { print $4 }' | numfmt --from=si".into()),
        ("memray, at the peak", format!("{python} -m memray stats --json -f -o stats memray.bin >&2; awk '/peak_memory/ {{ print $2 + 0 }}' stats")),
    ];
    for (name, line) in readers {
        table::row(&[name, &Unit::Bytes.show(scratch.sh(&line).trim().parse()?)]);
    }
    Ok(())
}
