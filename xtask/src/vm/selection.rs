//! Which tests are for which guests, by the start of their names.

/// The end-to-end tests that depend most on the kernel.
pub const SELECTION: &[&str] = &[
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
    "memory_use::",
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
    "waits::live::a_dump",
    "waits::locks::a_lock",
    "watch::",
    "watch_loss::",
    "whole_stacks::a_deep",
    "whole_stacks::a_signal",
    "whole_stacks::programs_that",
    "whole_stacks::prologues",
];
pub const NEEDS_V2_ALONE: &str = "runtimes::a_crun_container_has_its_name";

/// The tests that one guest's tier, kernel or cgroups matter most to, which each plain one runs.
pub const EVERYWHERE: &[&str] = &[
    "hooks::",
    "neighbours::perf_keeps",
    "runtimes::a_name_follows_a_runc",
    "selectors::a_cgroup",
    "waits::throttling",
];

/// A guest has no package database, and no root that an overlay could show whole. Most have an
/// old kernel.
pub const NEEDS_THE_HOST: &[&str] =
    &["packaging::", crate::test::NEEDS_CONDA, crate::test::NEEDS_A_NEW_KERNEL];
/// Under emulation, samples cover only a third of the CPU time of a thread that naps all the time.
pub const NEEDS_A_REAL_CPU: &[&str] = &["waits::running_and_waiting_add_up", "figures::"];

/// The guest-only tests that need one kind of guest.
pub const NEEDS_ENGINES: &[&str] = &["containerd::", "docker::", NEEDS_CONDA];
pub const NEEDS_AN_OLD_KERNEL: &[&str] = &["old_kernel::"];
pub const NEEDS_ARM: &[&str] = &["arm::", "vms::arm::"];
/// Those of the kubelet and of Compose.
pub const NEEDS_CONDA: &str = "from_conda::";

/// The other tests that those guests run.
pub const ON_AN_OLD_KERNEL: &[&str] = &["doctor::without_ebpf", "whole_stacks::without_ebpf"];
pub const ON_ARM: &[&str] = &[
    "backtraces::php::each_shape",
    "backtraces::ruby::each_shape",
    "containers::",
    "doctor::",
    "dwarf::stacks_are_whole",
    "hooks::watch",
    "memory::a_library",
    "memory::generated_code",
    "ps::",
    "python::a_recording",
    "python::debians",
    "python::scripts_in",
    "symbols::a_stripped_go",
    "threads::",
    "waits::a_python_lock",
    "waits::a_thread_that_never",
    "waits::each_kind",
    "waits::locks::a_stripped",
    "waits::tasks::a_stripped",
    "waits::tasks::pythons",
    "watch::",
    "whole_machine::tasks_older",
    "whole_stacks::a_deep",
    "whole_stacks::a_realigned",
    "whole_stacks::a_signal",
    "whole_stacks::a_threads",
    "whole_stacks::c_that_go",
    "whole_stacks::debug_frame",
    "whole_stacks::programs_that",
    "whole_stacks::prologues",
    "whole_stacks::without_ebpf",
];

/// What `--short` runs. Between them, these load every eBPF program that Linux 6.1 can have.
pub const SHORT: &[&str] = &[
    "hooks::",
    "hotplug::a_cpu_that_goes",
    "memory_use::a_kill",
    "python::a_damaged",
    "vms::java::a_jvm_in_a_container",
    "waits::each_kind",
    "waits::locks::a_lock",
    "whole_stacks::programs_that",
];
