//! What the recorder tells the programs, and the counters that they keep for it.

use bytemuck::{Pod, Zeroable};

use crate::unwind::RegisterLayout;

/// Constants of one run, patched into the object before it loads.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Settings {
    /// When tracking began, in nanoseconds since boot.
    pub since: u64,
    /// One of [`scope`].
    pub scope: u32,
    /// Nonzero to wake the reader for every record, not just for those that cannot wait.
    pub wake_always: u32,
    /// Nonzero to send log lines.
    pub verbose: u32,
    pub page_shift: u32,
    /// The numbers of unshare, setns, chroot and pivot_root, native and then for 32-bit programs.
    pub syscalls: [u32; 8],
    pub mmap: MmapCall,
    /// Nonzero if the sampling events see every task, and the sample program keeps to the scope.
    pub filters_samples: u32,
    /// How long walks of mappings may take for each sample, where the kernel times it. Otherwise 0.
    pub allowed_ns_per_sample: u32,
    /// Nonzero to wake the recorder for code that it may want to capture at once.
    pub announces_code: u32,
    /// Nonzero if the sample program unwinds each stack, and writes the sample itself.
    pub unwinds: u32,
    pub registers: RegisterLayout,
    /// Nonzero if samples have no stack, and the sample program adds a runtime's innermost frame.
    pub adds_leaf_function: u32,
    /// The shortest interval between samples of waits, as a power of two. 0 if there are none.
    pub wait_bits: u32,
    /// Nonzero to send the program of each exec.
    pub names_programs: u32,
    /// The process at which [`scope::CLIENT`] starts.
    pub client: u32,
    /// Nonzero on aarch64.
    pub is_arm: u32,
    /// 0, or -1 on a kernel where reading user memory is not safe. It goes into each such address.
    pub user_address_spoiler: i32,
    /// The numbers of futex and futex_wake.
    pub futex_calls: [u32; 2],
    /// The time that a CPU's samples of memory are apart in the long run, as a power of two. 0 if
    /// there are none.
    pub memory_bits: u32,
    /// Nonzero if hooks can have a thread unwound, by an interrupt of its CPU.
    pub has_doorbells: u32,
}

/// The number of mmap, and where in `pt_regs` its arguments are.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MmapCall {
    pub number: u32,
    pub address: u32,
    pub length: u32,
    pub flags: u32,
}

impl Settings {
    pub const UNSET: Self = Self {
        since: 0,
        scope: 0,
        wake_always: 0,
        verbose: 0,
        page_shift: 0,
        syscalls: [0; 8],
        mmap: MmapCall { number: 0, address: 0, length: 0, flags: 0 },
        filters_samples: 0,
        allowed_ns_per_sample: 0,
        announces_code: 0,
        unwinds: 0,
        registers: RegisterLayout {
            ip: 0,
            sp: 0,
            fp: 0,
            extra: 0,
            goroutine: 0,
            words: 0,
            address_bits: 0,
        },
        adds_leaf_function: 0,
        wait_bits: 0,
        names_programs: 0,
        client: 0,
        is_arm: 0,
        user_address_spoiler: 0,
        futex_calls: [0; 2],
        memory_bits: 0,
        has_doorbells: 0,
    };
}

/// Which tasks are tracked.
pub mod scope {
    /// Every task in the recorder's pid namespace.
    pub const ALL: u32 = 0;
    /// The selected processes and all that they start.
    pub const PROCESS_TREES: u32 = 1;
    /// The selected threads alone.
    pub const THREADS: u32 = 2;
    /// Tasks in or below the selected cgroups.
    pub const CGROUPS: u32 = 3;
    /// An engine's client, the selected cgroups, and any task that enters a cgroup, each with all that
    /// it starts. The recorder takes out those that are not in one of the client's containers.
    pub const CLIENT: u32 = 4;
}

/// What a pass of the task iterator reports.
pub mod pass {
    pub const NOTHING: u32 = 0;
    pub const CHANGED: u32 = 1;
    pub const ALL: u32 = 2;
    /// The threads whose root another task has moved.
    pub const MOVED: u32 = 3;
}

/// What the recorder changes during a run. No hook writes to it, so no write is lost.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// The recorder's pid namespace. The first pass of the task iterator fills this in.
    pub home_ns: u64,
    pub home_level: u32,
    /// One of [`pass`].
    pub pass: u32,
    /// The recorder raises this to have every process's mappings reported again.
    pub scan_round: u64,
    /// The recorder changes this to have the text of runtimes' functions sent again.
    pub code_seed: u64,
    /// How long a wait must have lasted to be listed. While it is 0, no thread's waits are watched.
    pub listed_wait_ns: u64,
    /// Nonzero while pages are being sampled.
    pub samples_memory: u64,
    /// The id of the cgroup in which a process tree is sampled by each CPU's events in place of its
    /// threads' own, or one of [`shared_events`].
    pub shared_events: u64,
}

pub mod shared_events {
    pub const NOWHERE: u64 = 0;
    pub const EVERYWHERE: u64 = u64::MAX;
}

/// What each CPU keeps for itself.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CpuState {
    pub ring_full: u64,
    pub map_full: u64,
    /// Samples that were dropped, because they or their thread's state could not be sent, and waits
    /// that ended unseen.
    pub dropped_samples: u64,
    /// Samples of memory whose end could not be sent.
    pub unsent_frees: u64,
    /// Calls that were stopped by a uprobe.
    pub probed_calls: u64,
    /// Samples after which a process still had mappings to report.
    pub unfinished_walks: u64,
    /// The time that walks of mappings have taken beyond what they are allowed.
    pub overdrawn_ns: u64,
    /// What pid 0 was last reported to mean on this CPU: 0 for nothing yet, else a record kind.
    pub pid_zero: u64,
    /// The last sample that left nothing to report: its time, and a digest of its task.
    pub checked_at: u64,
    pub checked_digest: u64,
    pub digest_words: DigestWords,
}

/// Working memory for the digest of a task.
pub type DigestWords = [u64; 14];
