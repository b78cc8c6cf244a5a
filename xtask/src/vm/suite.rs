//! Runs the test programs in each guest, and adds up the results.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Result, ensure};

use super::Options;
use super::guest::{Cgroups, Guest, quote};
use super::plan::{NEEDS_V2_ALONE, Setup};
use crate::{packages, shell, test};

/// Only a guest that hangs may reach these. A busy host makes one twice as slow.
const SELECTION_TIME_LIMIT: Duration = Duration::from_mins(30);
const FULL_TIME_LIMIT: Duration = Duration::from_hours(3);

/// A guest has no package database, and no root that an overlay could show whole.
const NEEDS_THE_HOST: [&str; 2] = ["packaging::", test::NEEDS_CONDA];

struct Suite {
    binary: PathBuf,
    fixtures: PathBuf,
    guest_only: Program,
    end_to_end: Program,
    runs_selection: bool,
}

struct Program {
    path: PathBuf,
    /// Those that match the filters.
    tests: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let suite = Suite::build(options)?;
    if suite.runs_selection {
        super::plan::check_selection(
            &[&suite.guest_only.tests[..], &suite.end_to_end.tests].concat(),
        )?;
    }
    let (mut lines, mut failures) = (Vec::new(), 0);
    for setup in Setup::chosen_by(options) {
        let time_limit = if suite.runs_selection { SELECTION_TIME_LIMIT } else { FULL_TIME_LIMIT };
        let mut guest = Guest::new(setup.series, time_limit)?;
        guest.cgroups = setup.cgroups;
        let (release, tier) = (&guest.kernel.release, setup.tier.name());
        let title = format!("Linux {release}, {tier}, {} cgroups", setup.cgroups.name());
        eprintln!("xtask: booting {title}");

        let started = Instant::now();
        let result = suite.run_in(guest, setup);
        failures += usize::from(result.is_err());
        let verdict = match result {
            Ok(passed) => format!("ok. {passed} passed"),
            Err(error) => format!("FAILED. {error:#}"),
        };
        lines.push(format!("{title}, {} s: {verdict}", started.elapsed().as_secs()));
    }
    println!("{}", lines.join("\n"));
    ensure!(failures == 0, "{failures} of {} guests failed", lines.len());
    Ok(())
}

impl Suite {
    fn build(options: &Options) -> Result<Self> {
        test::install_packages()?;
        packages::install(&["squashfs-tools"])?;
        Ok(Self {
            binary: binary_without_debug_info()?,
            fixtures: test::fixtures()?,
            guest_only: Program::build("guest", &options.filters)?,
            end_to_end: Program::build("e2e", &options.filters)?,
            runs_selection: !options.all && options.filters.is_empty(),
        })
    }

    /// Returns the number of tests, all of which have passed.
    fn run_in(&self, mut guest: Guest, setup: Setup) -> Result<usize> {
        let Self { binary, fixtures, guest_only, end_to_end, runs_selection } = self;
        let (mut own, mut common) = (guest_only.tests.clone(), end_to_end.tests.clone());
        if *runs_selection {
            (own, common) = (setup.part_of_guest_only(&own), setup.part_of_end_to_end(&common));
        }
        // It is marked as ignored, because a host with hybrid cgroups cannot run it.
        let has_v2_alone = matches!(setup.cgroups, Cgroups::Unified);
        let on_v2 = Vec::from_iter(
            common.iter().find(|test| has_v2_alone && *test == NEEDS_V2_ALONE).cloned(),
        );
        common.retain(|test| {
            test != NEEDS_V2_ALONE && !NEEDS_THE_HOST.iter().any(|start| test.starts_with(start))
        });
        let expected = own.len() + common.len() + on_v2.len();
        ensure!(expected > 0, "no test matches");

        // What a guest has had to compile, slowly, stays for the next one.
        guest.share_writable(fixtures);
        let script = [
            format!("export PERFNS_BIN={} PERFNS_FIXTURES={}", quote(binary), quote(fixtures)),
            format!("export PERFNS_TIER={} failed=0", setup.tier.name()),
            guest_only.command("--ignored --test-threads=1", &own),
            end_to_end.command("", &common),
            end_to_end.command("--ignored", &on_v2),
            "exit $failed".into(),
        ];
        let outcome = guest.run(&script.join("\n"))?;
        let passed = count_passed(&outcome.output);
        ensure!(outcome.succeeded && passed == expected, "{passed} of {expected} passed");
        Ok(passed)
    }
}

impl Program {
    fn build(name: &str, filters: &[String]) -> Result<Self> {
        let path = test::build_program(name)?;
        Ok(Self { tests: test::list(&path, filters)?, path })
    }

    fn command(&self, flags: &str, tests: &[String]) -> String {
        // With no names, it would run them all.
        if tests.is_empty() {
            return String::new();
        }
        // Failures show at once, in case the guest does not reach the end.
        format!("{} {flags} --nocapture --exact {} || failed=1", quote(&self.path), tests.join(" "))
    }
}

/// `record -a` samples and copies the recorder too, and five sixths of that would be debug info.
fn binary_without_debug_info() -> Result<PathBuf> {
    let binary = match env::var_os("PERFNS_BIN") {
        Some(binary) => binary.into(),
        None => shell::build_release()?,
    };
    let folder = shell::target_dir().join("guest");
    fs::create_dir_all(&folder)?;
    let copy = folder.join("perfns-user");
    shell::run(Command::new("strip").arg("--strip-debug").arg(binary).arg("-o").arg(&copy))?;
    Ok(copy)
}

/// Adds up the lines `test result: ok. 12 passed; 0 failed; ...`.
fn count_passed(output: &str) -> usize {
    let results = output.lines().filter_map(|line| line.strip_prefix("test result: "));
    results.filter_map(|result| result.split(' ').nth(1)?.parse::<usize>().ok()).sum()
}
