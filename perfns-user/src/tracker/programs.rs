//! Loads the eBPF object and attaches its programs.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use aya::programs::{FExit, Iter, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader, VerifierLogLevel};
use perfns_common::{Settings, scope};
use rustix::thread::{CapabilitySet, capabilities};

use super::maps::Plain;
use super::{BTF_PATH, Options, Purpose, Scope, Tier, btf, layout};
use crate::sys::{arch, clock, procfs};

pub(super) static OBJECT: &[u8] = aya::include_bytes_aligned!("../../ebpf/perfns.o");
const HOOKS: [(&str, &str); 6] = [
    // Exit comes first, so that no thread enters the map that could not leave it.
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_rename", "task_rename"),
    ("on_cgroup_move", "cgroup_attach_task"),
    ("on_mapping_store", "ma_write"),
];

/// Room for a few of the sample program's longest records, whatever the other ring's size.
const SMALLEST_SAMPLE_RING: u32 = 64 << 10;
const FEXIT_CALLS: [&str; 4] = ["unshare", "setns", "chroot", "pivot_root"];

/// The object, and the ids of the functions that its programs attach to.
pub struct Loader {
    pub ebpf: Ebpf,
    btf: OnceLock<Result<Btf, String>>,
}

/// Fails with the cause and the fix if this process plainly cannot load the programs.
fn check_requirements() -> Result<()> {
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
        check_requirements()?;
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
            },
            wake_always: (options.purpose == Purpose::Watching).into(),
            verbose: tracing::enabled!(tracing::Level::DEBUG).into(),
            page_shift: rustix::param::page_size().trailing_zeros(),
            syscalls: arch::SYSCALLS,
            mmap: arch::MMAP,
            filters_samples: options.filters_samples.into(),
            announces_code: options.announces_code.into(),
            allowed_ns_per_sample: if options.samples_are_timed {
                allowed_ns_per_sample()
            } else {
                0
            },
        };
        let sample_ring =
            if options.purpose == Purpose::Sampling { options.ring_bytes / 2 } else { 0 };
        let (layout, settings) = (Plain(layout), Plain(settings));
        // The object has no relocations, so the BTF that the loader has read can go at once.
        let ebpf = loader.btf(None).verifier_log_level(VerifierLogLevel::STATS)
            .override_global("LAYOUT", &layout, true)
            .override_global("SETTINGS", &settings, true)
            .map_max_entries("THREADS", options.max_threads)
            .map_max_entries("RECORDS", options.ring_bytes)
            .map_max_entries("SAMPLE_RECORDS", sample_ring.max(SMALLEST_SAMPLE_RING))
            .load(OBJECT)
            .context("the kernel refused the eBPF maps: run this as root outside any user namespace, with no seccomp or lockdown rule against bpf")?;
        Ok(Self { ebpf, btf: OnceLock::new() })
    }

    /// Has the kernel verify the programs that the run needs, side by side: it is slow.
    pub fn load(&mut self, options: &Options) -> Result<()> {
        let btf = &self.btf;
        let load = |name: &str, program: &mut Program| {
            let is_needed = hooks(options).any(|(hook, _)| hook == name);
            match program {
                Program::Iter(iterator) => iterator.load("task", parsed(btf)?),
                Program::PerfEvent(hook) if options.purpose == Purpose::Sampling => hook.load(),
                Program::RawTracePoint(hook) if is_needed => hook.load(),
                _ => Ok(()),
            }
            .with_context(|| format!("the kernel refused the eBPF program {name}"))
        };
        std::thread::scope(|scope| {
            let start = |(name, program)| {
                std::thread::Builder::new().spawn_scoped(scope, move || load(name, program))
            };
            let loads: Vec<_> = self.ebpf.programs_mut().map(start).collect();
            loads.into_iter().try_for_each(|load| {
                load?.join().map_err(|_| anyhow!("loading an eBPF program failed"))?
            })
        })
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
        // A recording finds changes at each sample, and spares the machine a hook on every syscall.
        if options.purpose == Purpose::Watching {
            let hook: &mut RawTracePoint = program(&mut self.ebpf, "after_any_syscall")?;
            hook.load()
                .and_then(|()| hook.attach("sys_exit"))
                .context("the kernel refused to hook sys_exit")?;
        }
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

/// The hooks that a run needs, each with its tracepoint.
fn hooks(options: &Options) -> impl Iterator<Item = (&'static str, &'static str)> {
    HOOKS.into_iter().filter(|&(hook, _)| match (options.purpose, hook) {
        (Purpose::Listing, _) | (Purpose::Watching, "on_mapping_store") => false,
        // A cgroup move cannot change what else is selected, and the thread's next sample finds it.
        (Purpose::Sampling, "on_cgroup_move") => matches!(options.scope, Scope::Cgroups(_)),
        _ => true,
    })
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

/// Runs the task iterator over every task.
pub fn visit_tasks(ebpf: &mut Ebpf) -> Result<()> {
    let iterator: &mut Iter = program(ebpf, "each_task")?;
    let link = iterator.attach()?;
    let mut pass = iterator.take_link(link)?.into_file()?;
    // The kernel pauses a long pass with EAGAIN.
    while let Err(error) = io::copy(&mut pass, &mut io::sink()) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error).context("the eBPF task iterator failed");
        }
    }
    Ok(())
}
