//! Loads the eBPF object and attaches its programs.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use aya::programs::{BtfTracePoint, FExit, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use perfns_common::runtime::WalkerId;
use perfns_common::{Settings, scope};
use rustix::thread::{CapabilitySet, capabilities};

use super::maps::Plain;
use super::{BTF_PATH, Options, Purpose, Scope, Tier, btf, layout};
use crate::sys::{KernelFaults, allocator, arch, bpf, clock, procfs};

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/perfns.o");
const HOOKS: [(&str, &str); 9] = [
    // Exit comes first, so that no thread enters the map that could not leave it.
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_rename", "task_rename"),
    ("on_cgroup_move", "cgroup_attach_task"),
    (MAPPING_HOOK, "ma_write"),
    ("on_oom_kill", "mark_victim"),
    // Likewise, no page is followed whose end could be missed.
    (FREE_HOOK, "mm_page_free"),
    (PAGE_HOOK, "mm_page_alloc"),
];
const FREE_HOOK: &str = "on_page_free";
const PAGE_HOOK: &str = "on_page_alloc";
/// So many samples of memory are followed, which is 32 GiB of pages at the shortest interval.
const MAX_FOLLOWED: u32 = 1 << 17;
/// An entry that is pushed out costs a sample, or has a call counted twice.
const MAX_ALLOCATING_THREADS: u32 = 1 << 14;

pub(super) const MAPPING_HOOK: &str = "on_mapping_store";
pub(super) const SAMPLE_PROGRAM: &str = "on_sample";
pub(super) const RESUME_PROGRAM: &str = "on_resume";
pub(super) const SCHEDULER_HOOKS: [(&str, &str); 4] = [
    ("on_switch", "sched_switch"),
    ("on_waking", "sched_waking"),
    ("on_wakeup", "sched_wakeup"),
    ("on_migration", "sched_migrate_task"),
];

pub(super) const ITERATOR: &str = "each_task";
pub(super) const WAIT_ITERATOR: &str = "each_waiting_task";

/// Room for a few of the sample program's longest records, whatever the other ring's size.
const SMALLEST_SAMPLE_RING: u32 = 64 << 10;
const FEXIT_CALLS: [&str; 4] = ["unshare", "setns", "chroot", "pivot_root"];

/// The object, and the ids of the functions that its programs attach to.
pub struct Loader {
    pub ebpf: Ebpf,
    btf: OnceLock<Result<Btf, String>>,
}

/// Fails with the cause and the fix if this process plainly cannot load the programs.
fn check_requirements(purpose: Purpose) -> Result<()> {
    // A listing writes to the ring only from the recorder's own thread, which may sleep.
    if let Some(fault) = &KernelFaults::of_this_kernel().ring_buffer
        && purpose != Purpose::Listing
    {
        bail!("{fault}");
    }
    let held = capabilities(None)?.effective;
    if !held.contains(CapabilitySet::SYS_ADMIN)
        && !held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        bail!("eBPF needs root, or CAP_BPF and CAP_PERFMON: run this with sudo");
    }
    File::open(BTF_PATH).map(drop).with_context(|| {
        format!("this kernel has no BTF at {BTF_PATH}: mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF")
    })
}

impl Loader {
    pub fn new(options: &Options) -> Result<Self> {
        check_requirements(options.purpose)?;
        // Each reads the kernel's BTF, which is slow.
        let (layout, mut loader) = std::thread::scope(|scope| {
            let layout =
                std::thread::Builder::new().spawn_scoped(scope, || layout::resolve(&btf::read()?));
            let loader = EbpfLoader::new();
            anyhow::Ok((
                layout?.join().map_err(|_| anyhow!("reading the kernel's BTF failed"))??,
                loader,
            ))
        })?;
        let settings = Settings {
            since: clock::since_boot(),
            scope: match options.scope {
                Scope::All => scope::ALL,
                Scope::ProcessTrees(_) => scope::PROCESS_TREES,
                Scope::Threads(_) => scope::THREADS,
                Scope::Cgroups(_) => scope::CGROUPS,
                Scope::Client(_) => scope::CLIENT,
            },
            wake_always: (options.purpose == Purpose::Watching).into(),
            verbose: tracing::enabled!(tracing::Level::DEBUG).into(),
            page_shift: rustix::param::page_size().trailing_zeros(),
            syscalls: arch::SYSCALLS,
            mmap: arch::MMAP,
            futex_calls: arch::FUTEX_CALLS,
            filters_samples: options.filters_samples.into(),
            announces_code: options.announces_code.into(),
            unwinds: options.unwinds.into(),
            adds_leaf_function: options.adds_leaf_function.into(),
            wait_bits: options.wait_interval.map_or(0, u64::ilog2),
            memory_bits: options.memory_interval.map_or(0, u64::ilog2),
            has_doorbells: options.reads_kills.into(),
            registers: arch::register_layout(),
            is_arm: arch::IS_ARM.into(),
            names_programs: (options.purpose == Purpose::Watching).into(),
            client: if let Scope::Client(pid) = options.scope { pid.0 as u32 } else { 0 },
            user_address_spoiler: match KernelFaults::of_this_kernel().reading_user_memory {
                Some(_) => -1,
                None => 0,
            },
            allowed_ns_per_sample: if options.samples_are_timed {
                allowed_ns_per_sample()
            } else {
                0
            },
        };
        let sample_ring =
            if options.purpose == Purpose::Sampling { options.ring_bytes / 2 } else { 0 };
        let (layout, settings) = (Plain(layout), Plain(settings));
        if !options.unwinds {
            loader.map_max_entries("RULE_INDEX", 1).map_max_entries("RULE_POOL", 1);
        }
        if options.memory_interval.is_some() {
            loader.map_max_entries("FOLLOWED", MAX_FOLLOWED);
            loader.map_max_entries("FOLLOWED_BY_BITS", perfns_common::memory::FOLLOWED_COUNTS);
        }
        if options.probes_allocators {
            loader.map_max_entries("FOLLOWED", 4 * MAX_FOLLOWED);
            loader.map_max_entries("ALLOCATOR_CALLS", MAX_ALLOCATING_THREADS);
        }
        // The object has no relocations, so the BTF that the loader has read can go at once.
        let ebpf = loader.btf(None).verifier_log_level(VerifierLogLevel::STATS)
            .override_global("LAYOUT", &layout, true)
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("THREADS", options.max_threads)
            .map_max_entries("RECORDS", options.ring_bytes)
            .map_max_entries("SAMPLE_RECORDS", sample_ring.max(SMALLEST_SAMPLE_RING))
            .load(OBJECT)
            .context("the kernel refused the eBPF maps: run this as root outside any user namespace, with no seccomp or lockdown rule against bpf")?;
        // Loading has freed 20 MB, which would add to the peak when the BTF is parsed again.
        allocator::release_free_memory();
        Ok(Self { ebpf, btf: OnceLock::new() })
    }

    /// Has the kernel verify the programs that the run needs, side by side: it is slow.
    pub fn load(&mut self, options: &Options) -> Result<()> {
        let btf = &self.btf;
        let names = first_programs(options);
        let load = |name: &str, program: &mut Program| {
            let refused = || format!("the kernel refused the eBPF program {name}");
            let in_scheduler = SCHEDULER_HOOKS.into_iter().find(|(hook, _)| *hook == name);
            match program {
                Program::BtfTracePoint(hook) => hook
                    .load(in_scheduler.unwrap_or_default().1, parsed(btf)?)
                    .with_context(refused),
                Program::Iter(iterator) => {
                    iterator.load("task", parsed(btf)?).with_context(refused)
                }
                _ => load_untyped(name, program),
            }
        };
        std::thread::scope(|scope| {
            let start = |(name, program)| {
                std::thread::Builder::new().spawn_scoped(scope, move || load(name, program))
            };
            let needed =
                self.ebpf.programs_mut().filter(|(name, _)| names.iter().any(|it| it == name));
            let loads: Vec<_> = needed.map(start).collect();
            loads.into_iter().try_for_each(|load| {
                load?.join().map_err(|_| anyhow!("loading an eBPF program failed"))?
            })
        })
    }

    pub fn attach_wait_hooks(&mut self, options: &Options) -> Result<()> {
        if !options.has_doorbells() {
            return Ok(());
        }
        let refused = |tracepoint| format!("the kernel refused to hook {tracepoint}");
        attach_resume_hook(&mut self.ebpf)?;
        for (name, tracepoint) in
            SCHEDULER_HOOKS.into_iter().filter(|_| options.wait_interval.is_some())
        {
            let hook: &mut BtfTracePoint = program(&mut self.ebpf, name)?;
            hook.attach().with_context(|| refused(tracepoint))?;
        }
        Ok(())
    }

    pub fn attach_hooks(&mut self, options: &Options) -> Result<()> {
        for (name, tracepoint) in hooks(options) {
            let hook: &mut RawTracePoint = program(&mut self.ebpf, name)?;
            hook.attach(tracepoint)
                .with_context(|| format!("the kernel refused to hook {tracepoint}"))?;
        }
        Ok(())
    }

    /// Hooks the calls that change namespaces and roots, in the best tier that is allowed.
    pub fn attach_syscalls(&mut self, options: &Options) -> Result<Tier> {
        if options.tier != Some(Tier::Tracepoints) {
            match self.attach_fexit() {
                Ok(()) => return Ok(Tier::Fexit),
                Err(error) if options.tier.is_some() => {
                    return Err(error.context("this kernel refuses fexit: use --tier tracepoints"));
                }
                Err(error) => tracing::debug!("using tracepoints, because fexit failed: {error:#}"),
            }
        }
        let hook: &mut RawTracePoint = program(&mut self.ebpf, "after_any_syscall")?;
        hook.load()
            .and_then(|()| hook.attach("sys_exit"))
            .context("the kernel refused to hook sys_exit")?;
        Ok(Tier::Tracepoints)
    }

    fn attach_fexit(&mut self) -> Result<()> {
        for call in FEXIT_CALLS {
            let hook: &mut FExit = program(&mut self.ebpf, &format!("after_{call}"))?;
            hook.load(&syscall_function(call), parsed(&self.btf)?)?;
            hook.attach()?;
        }
        Ok(())
    }
}

/// Parsed at its first use, while the other programs are being verified.
fn parsed(btf: &OnceLock<Result<Btf, String>>) -> Result<&Btf> {
    let parsed = btf.get_or_init(|| Btf::from_sys_fs().map_err(|error| error.to_string()));
    parsed.as_ref().map_err(|error| anyhow!("cannot read the kernel's BTF at {BTF_PATH}: {error}"))
}

pub(super) fn attach_resume_hook(object: &mut Ebpf) -> Result<()> {
    let hook: &mut RawTracePoint = program(object, RESUME_PROGRAM)?;
    let refused = || format!("the kernel refused to hook {}", arch::SELF_INTERRUPT);
    hook.attach(arch::SELF_INTERRUPT).map(drop).with_context(refused)
}

/// The programs that a run needs from its start.
pub(super) fn first_programs(options: &Options) -> Vec<String> {
    let has_doorbells = options.has_doorbells();
    let mut names = Vec::from_iter(hooks(options).map(|(hook, _)| hook).chain([ITERATOR]));
    names.extend((options.purpose == Purpose::Sampling).then_some(SAMPLE_PROGRAM));
    names.extend(has_doorbells.then_some(RESUME_PROGRAM));
    if options.wait_interval.is_some() {
        names.extend(SCHEDULER_HOOKS.map(|(hook, _)| hook));
        names.push(WAIT_ITERATOR);
    }
    let walkers = options
        .walkers_at_start()
        .flat_map(|id| of_walker(id).into_iter().take(1 + usize::from(has_doorbells)));
    names.into_iter().map(String::from).chain(walkers).collect()
}

/// The names of a walker's programs for samples and for waits.
pub(super) fn of_walker(id: WalkerId) -> [String; 2] {
    ["walk", "wait_in"].map(|start| format!("{start}_{}", id.name()))
}

/// Loads a program of a kind that does not depend on the kernel's BTF.
pub(super) fn load_untyped(name: &str, program: &mut Program) -> Result<()> {
    match program {
        Program::PerfEvent(program) => program.load(),
        Program::RawTracePoint(program) => program.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    }
    .with_context(|| format!("the kernel refused the eBPF program {name}"))
}

/// The hooks that a run needs, each with its tracepoint.
fn hooks(options: &Options) -> impl Iterator<Item = (&'static str, &'static str)> {
    HOOKS.into_iter().filter(|&(hook, _)| match (options.purpose, hook) {
        (_, FREE_HOOK | PAGE_HOOK) => options.memory_interval.is_some(),
        (Purpose::Listing, _) | (Purpose::Watching, MAPPING_HOOK) => false,
        // A cgroup move cannot change what else is selected, and the thread's next sample finds it.
        (Purpose::Sampling, "on_cgroup_move") => {
            matches!(options.scope, Scope::Cgroups(_) | Scope::Client(_))
        }
        _ => true,
    })
}

/// Whether the program follows threads or mappings, rather than samples or waits.
pub(super) fn is_tracking_hook(name: &str) -> bool {
    let is_of_pages = [FREE_HOOK, PAGE_HOOK].contains(&name);
    name.starts_with("after_") || (HOOKS.iter().any(|(hook, _)| *hook == name) && !is_of_pages)
}

/// A third of what the kernel allows a sample, before it lowers the machine's highest rate.
fn allowed_ns_per_sample() -> u32 {
    let rate = procfs::sysctl("perf_event_max_sample_rate").unwrap_or(100_000);
    let percent = procfs::sysctl("perf_cpu_time_max_percent").filter(|&percent| percent > 0);
    (10_000_000 * percent.unwrap_or(100) / rate.max(1) / 3).max(1) as u32
}

fn syscall_function(call: &str) -> String {
    format!("{}{call}", arch::SYSCALL_PREFIX)
}

pub fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    let program =
        ebpf.program_mut(name).with_context(|| format!("the eBPF object has no program {name}"))?;
    Ok(program.try_into()?)
}

/// Of a program that has been loaded.
pub fn descriptor(ebpf: &Ebpf, name: &str) -> Result<OwnedFd> {
    let program =
        ebpf.program(name).with_context(|| format!("the eBPF object has no program {name}"))?;
    Ok(program.fd()?.as_fd().try_clone_to_owned()?)
}

/// Runs an iterator over every task, and returns what it has written.
pub fn visit_tasks(iterator: BorrowedFd<'_>) -> Result<Vec<u8>> {
    let (mut pass, mut written) = (File::from(bpf::iterate(iterator)?), Vec::new());
    // The kernel pauses a long pass with EAGAIN.
    while let Err(error) = pass.read_to_end(&mut written) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error).context("the eBPF task iterator failed");
        }
    }
    Ok(written)
}
