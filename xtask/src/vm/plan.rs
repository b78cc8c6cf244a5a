//! Which guests are booted, and which tests each one runs by default.

use anyhow::{Result, ensure};

use super::Options;
use super::guest::Cgroups;
use super::kernel::Series;

/// The end-to-end tests that depend most on the kernel, by the start of their names. Emulation is
/// too slow to run all the others in CI too.
const SELECTION: &[&str] = &[
    "containers::a_chroot_inside",
    "containers::a_root",
    "containers::a_runc",
    "containers::an_image",
    "containers::attaching",
    "dwarf::stacks_are_whole",
    "file_identity::a_program_in_a_memfd",
    "file_identity::a_program_without_build_id",
    "file_identity::plugins",
    "kernel_programs::",
    "memory::a_library",
    "memory::an_entry",
    "memory::generated_code",
    "memory::what_one",
    "nested_recorder::a_task_outside",
    "nested_recorder::in_a_time_namespace_it",
    "ps::each_thread",
    "python::a_damaged",
    "python::scripts_in",
    NEEDS_V2_ALONE,
    "selectors::a_tid",
    "short_lived::a_layer",
    "threads::a_thread",
    "vms::java::a_jvm_in_a_container",
    "waits::a_python_lock",
    "waits::a_thread_that_never",
    "waits::each_kind",
    "watch::",
    "watch_loss::",
    "whole_stacks::a_deep",
    "whole_stacks::a_signal",
    "whole_stacks::programs_that",
    "whole_stacks::prologues",
];
pub const NEEDS_V2_ALONE: &str = "runtimes::a_crun_container_has_its_name";

/// The tests that one guest's tier, kernel or cgroups matter most to, which every guest runs.
const EVERYWHERE: &[&str] = &[
    "hooks::",
    "neighbours::perf_keeps",
    "runtimes::a_name_follows_a_runc",
    "selectors::a_cgroup",
    "waits::throttling",
];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Tier {
    Fexit,
    Tracepoints,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub series: Series,
    pub tier: Tier,
    pub cgroups: Cgroups,
    /// Which of every two selected tests it runs.
    half: usize,
}

/// Each half of the selection meets both kernels and both tiers.
const SETUPS: [Setup; 4] = [
    Setup { series: Series::Linux6_1, tier: Tier::Fexit, cgroups: Cgroups::Unified, half: 0 },
    Setup { series: Series::Linux6_1, tier: Tier::Tracepoints, cgroups: Cgroups::Hybrid, half: 1 },
    Setup { series: Series::Linux6_12, tier: Tier::Fexit, cgroups: Cgroups::Unified, half: 1 },
    Setup {
        series: Series::Linux6_12,
        tier: Tier::Tracepoints,
        cgroups: Cgroups::Unified,
        half: 0,
    },
];

impl Tier {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fexit => "fexit",
            Self::Tracepoints => "tracepoints",
        }
    }
}

impl Setup {
    pub fn chosen_by(options: &Options) -> impl Iterator<Item = Self> {
        SETUPS.into_iter().filter(|setup| {
            options.kernel.is_none_or(|series| series == setup.series)
                && options.tier.is_none_or(|tier| tier == setup.tier)
        })
    }

    pub fn part_of_guest_only(self, tests: &[String]) -> Vec<String> {
        self.part_of(tests, |_| true)
    }

    pub fn part_of_end_to_end(self, tests: &[String]) -> Vec<String> {
        self.part_of(tests, |test| is_among(test, SELECTION))
    }

    fn part_of(self, tests: &[String], is_selected: impl Fn(&String) -> bool) -> Vec<String> {
        let (mut part, others): (Vec<_>, Vec<_>) =
            tests.iter().cloned().partition(|test| is_among(test, EVERYWHERE));
        part.extend(others.into_iter().filter(is_selected).skip(self.half).step_by(2));
        part
    }
}

/// Fails if a test has been renamed out of the plan.
pub fn check_selection(tests: &[String]) -> Result<()> {
    for start in [SELECTION, EVERYWHERE].concat() {
        ensure!(
            tests.iter().any(|test| test.starts_with(start)),
            "no test's name starts with {start}: correct xtask/src/vm/plan.rs"
        );
    }
    Ok(())
}

fn is_among(test: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| test.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::{SETUPS, Setup};

    #[test]
    fn every_selected_test_meets_both_kernels_and_both_tiers() {
        let tests = ["watch::a", "watch::b", "watch_loss::c"].map(String::from);
        for test in &tests {
            let runs_it = |setup: &Setup| setup.part_of_end_to_end(&tests).contains(test);
            let setups: Vec<_> = SETUPS.into_iter().filter(runs_it).collect();
            let [one, other] = setups[..] else { panic!("{test} does not run twice") };
            assert!(one.series != other.series && one.tier != other.tier, "{test}");
        }
    }
}
