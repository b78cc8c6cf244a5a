//! How much of a parallel gcc build is named, once its container and its image are gone.

use std::path::Path;

use anyhow::Result;
use perfns_tests::Scratch;

use super::jobs;
use super::profiler::Profiler;
use super::table::{self, Unit};

/// Either profiler can name the kernel, so only user code is sampled.
const FLAGS: &str = "-e cpu-clock:u -F 999";
/// How far below perf's share on the host the luck of sampling can put an equal one.
const SAMPLING_NOISE: f64 = 0.02;

pub fn run(sources: &Path) -> Result<()> {
    let scratch = Scratch::new();
    scratch.install_runtime();
    jobs::install_sources(&scratch, sources);
    let build = jobs::gcc(jobs::LONG_BUILD);
    let in_container = |profiler: Profiler, flags: &str| {
        install_image(&scratch, &build);
        let script = "./contain -b /dev -b /usr/include image /bin/sh -e /build; rm -r image";
        profiler.record(&scratch, flags, script)
    };
    let row = |measure, (share, samples): (f64, usize), target: &str| {
        table::row(&[measure, &samples.to_string(), &Unit::Share.show(share), target]);
    };

    table::start("Names in a gcc build's user code", &["measure", "samples", "share", "target"]);
    Profiler::Perf.record(&scratch, FLAGS, &build)?;
    let on_host = named(&scratch, Profiler::Perf);
    row("named by perf, on the host", on_host, "");
    in_container(Profiler::Perf, FLAGS)?;
    row("named by perf, in a removed container", named(&scratch, Profiler::Perf), "");
    in_container(Profiler::Perfns, FLAGS)?;
    let ours = named(&scratch, Profiler::Perfns);
    let target =
        table::verdict("perf's on the host, within 2 points", ours.0 >= on_host.0 - SAMPLING_NOISE);
    row("named by perfns, in a removed container", ours, &target);
    Ok(())
}

/// The host's own compiler, at a path that the host lacks, as an image's compiler would be.
fn install_image(scratch: &Scratch, build: &str) {
    scratch.sh("private=image/toolchain/lib/gcc/$(gcc -dumpmachine)/$(gcc -dumpversion)
        mkdir -p image/bin image/usr image/toolchain/bin $private
        cp /bin/sh /usr/bin/xargs image/bin
        cp /usr/bin/gcc /usr/bin/as image/toolchain/bin
        cp -r $(gcc -print-prog-name=cc1) $(gcc -print-file-name=include) $private
        cp -r src image");
    let programs = "image/bin/* image/toolchain/bin/* image/toolchain/lib/gcc/*/*/cc1";
    for program in scratch.sh(&format!("ls {programs}")).lines() {
        scratch.install_libraries("image", program);
    }
    scratch.write("image/build", format!("PATH=/toolchain/bin:/bin; {build}"));
}

fn named(scratch: &Scratch, profiler: Profiler) -> (f64, usize) {
    let leaves = scratch.sh(&format!("{} -F ip,sym", profiler.line("script")));
    share(leaves.lines().map(|leaf| !leaf.contains("[unknown]")))
}

/// The share that is true, and the count of all.
fn share(outcomes: impl Iterator<Item = bool> + Clone) -> (f64, usize) {
    let all = outcomes.clone().count();
    (outcomes.filter(|&holds| holds).count() as f64 / all as f64, all)
}
