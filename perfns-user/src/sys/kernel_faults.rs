//! The bugs through which an eBPF program can freeze a kernel or kill a program, and the versions that have them.

use std::sync::LazyLock;

use super::procfs;

/// Set to 1, it says that the kernel's vendor has backported the fixes.
const ASSUME_FIXED: &str = "PERFNS_ASSUME_FIXED_KERNEL";

type Version = [u32; 3];

/// Each fault that a kernel has, as its cause and its fix.
#[derive(Default)]
pub struct KernelFaults {
    /// `bpf_probe_read_user` checks its destination under `vmap_area_lock`, which the interrupted code
    /// may hold.
    pub reading_user_memory: Option<String>,
    /// The ring buffer's lock sleeps, and our programs run where nothing may.
    pub ring_buffer: Option<String>,
    /// A return probe cannot be set for single calls, or makes a system call that seccomp filters kill for.
    pub return_probes: Option<String>,
}

impl KernelFaults {
    pub fn of_this_kernel() -> &'static Self {
        static FAULTS: LazyLock<KernelFaults> = LazyLock::new(|| {
            if std::env::var_os(ASSUME_FIXED).is_some_and(|value| value == "1") {
                return KernelFaults::default();
            }
            let read = |name| procfs::read_text(&format!("sys/kernel/{name}")).unwrap_or_default();
            KernelFaults::of(&read("osrelease"), &read("version"))
        });
        &FAULTS
    }

    /// Takes what `uname -r` and `uname -v` print.
    fn of(release: &str, build: &str) -> Self {
        // Debian's releases are all called 6.1.0, and have their true version in the build's text.
        let of_debian = build.split_once(" Debian ").and_then(|(_, rest)| version(rest));
        let Some(version) = of_debian.or_else(|| version(release)) else { return Self::default() };
        let is_within = |ranges: &[std::ops::Range<Version>]| {
            ranges.iter().any(|range| range.contains(&version))
        };
        let explain = |fault: &str, fixed: &str| {
            let [major, minor, patch] = version;
            format!(
                "on Linux {major}.{minor}.{patch}, {fault} can freeze the machine. Upgrade to {fixed} or later, or set {ASSUME_FIXED}=1 if your vendor has fixed it"
            )
        };
        let is_real_time = build.contains("PREEMPT_RT") || build.contains("PREEMPT RT");
        Self {
            reading_user_memory: is_within(&[[5, 19, 0]..[6, 1, 36], [6, 2, 0]..[6, 3, 10]])
                .then(|| explain("reading a process's memory from eBPF", "6.1.36, 6.3.10")),
            return_probes: (version < [6, 13, 3]).then(|| {
                "before Linux 6.13.3, return probes slow every call down, or kill a program under Docker's seccomp filter. Upgrade, or use --memory".into()
            }),
            ring_buffer: (is_real_time
                && is_within(&[[0; 3]..[6, 1, 115], [6, 2, 0]..[6, 6, 84], [6, 7, 0]..[6, 12, 0]]))
            .then(|| {
                explain("real-time, eBPF's ring buffer (CVE-2024-50138)", "6.1.115, 6.6.84, 6.12")
            }),
        }
    }
}

/// Reads the start of a text such as `6.1.27-1` or `6.12-rc3`.
fn version(text: &str) -> Option<Version> {
    let numbers = text.split(|letter: char| letter != '.' && !letter.is_ascii_digit()).next()?;
    let mut numbers = numbers.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_is_in_its_versions_alone() {
        let (plain, real_time) = ("#1 SMP PREEMPT_DYNAMIC", "#1 SMP PREEMPT_RT");
        for (release, build, expected) in [
            ("6.1.35-65.103.amzn2023.x86_64", plain, [true, false]),
            ("6.1.36", plain, [false, false]),
            ("6.2.0-39-generic", "#40~22.04.1-Ubuntu SMP PREEMPT_DYNAMIC", [true, false]),
            ("6.3.9-arch1-1", plain, [true, false]),
            ("6.3.10\n", plain, [false, false]),
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", [true, false]),
            ("6.1.0-10-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.38-1 (2023-07-14)", [false; 2]),
            ("6.1.0-26-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.1.112-1 (2024-09-30)", [false, true]),
            ("6.1.0-27-rt-amd64", "#1 SMP PREEMPT_RT Debian 6.1.115-1 (2024-11-01)", [false; 2]),
            ("6.6.83-rt52", real_time, [false, true]),
            ("6.6.84-rt52", real_time, [false, false]),
            ("6.8.1-1015-realtime", real_time, [false, true]),
            ("6.12-rc3", real_time, [false, false]),
            ("", "", [false, false]),
        ] {
            let KernelFaults { reading_user_memory, ring_buffer, .. } =
                KernelFaults::of(release, build);
            assert_eq!(
                [reading_user_memory.is_some(), ring_buffer.is_some()],
                expected,
                "{release}"
            );
        }
    }
}
