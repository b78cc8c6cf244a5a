//! What samples are told apart by, besides their stacks.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use clap::ValueEnum;

use super::{FunctionId, NamedSample, names};
use crate::model::{CgroupInfo, Container, NsPid, ProgramLabels, WaitReason, WaitsFor};
use crate::sys::{Pid, Text};

/// Something that a profile keeps of each sample, and that a report can be sorted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Key {
    Comm,
    Pid,
    Tid,
    Dso,
    #[value(alias = "sym")]
    Symbol,
    Cpu,
    Srcline,
    Container,
    Pod,
    Cgroup,
    Mntns,
    NsPid,
    Wait,
    WaitsFor,
    Call,
    Thread,
    #[value(skip)]
    ProcessName,
    #[value(skip)]
    Address,
    /// The stack of a wait begins at the program's own function that waited.
    #[value(skip)]
    Waiter,
    /// One of a program's labels.
    #[value(skip)]
    Label(&'static str),
    /// All of those.
    #[value(skip)]
    Labels,
    #[value(skip)]
    Trace,
}

impl Key {
    /// Keys are copied freely, and a program has only the few that its user has typed.
    pub fn of_label(name: &str) -> Self {
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = names.get(name).copied().unwrap_or_else(|| String::from(name).leak());
        names.insert(kept);
        Self::Label(kept)
    }

    /// Whether the sums of an agent's history have it.
    pub fn is_in_rollups(self) -> bool {
        !matches!(
            self,
            Self::Pid
                | Self::Tid
                | Self::Cpu
                | Self::Mntns
                | Self::NsPid
                | Self::Address
                | Self::Srcline
                | Self::Label(_)
                | Self::Labels
                | Self::Trace
        )
    }
}

/// What no [`Key`] asked for is left empty, so that it does not multiply a profile's entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    pub event: usize,
    pub wait: Option<WaitReason>,
    pub waits_for: Option<WaitsFor>,
    pub is_idle_wait: bool,
    /// The function that ended a wait for a lock, if that is known.
    pub released_by: Option<FunctionId>,
    /// What a thread that was asleep had called.
    pub call: Option<Text>,
    pub cgroup: Option<Arc<CgroupInfo>>,
    pub comm: Option<Text>,
    /// As its runtime has it.
    pub thread_name: Option<Text>,
    pub process_name: Option<Text>,
    pub pid: Option<Pid>,
    pub tid: Option<Pid>,
    pub cpu: Option<u32>,
    pub ns_pid: Option<NsPid>,
    /// The id, which tells apart namespaces that had the same inode, and the inode.
    pub mount_ns: Option<(u64, u32)>,
    pub of_program: Option<Arc<ProgramLabels>>,
}

impl Labels {
    pub fn of(sample: &NamedSample<'_>, keys: &[Key]) -> Self {
        let has = |key| keys.contains(&key);
        let nsinfo = |key| sample.nsinfo.filter(|_| has(key));
        let has_thread = has(Key::Tid) || has(Key::Thread);
        Self {
            event: sample.event_index,
            wait: sample.wait,
            waits_for: sample.waits_for,
            is_idle_wait: sample.is_idle_wait,
            released_by: sample.released_by.filter(|_| has(Key::Waiter)),
            call: None,
            of_program: sample.labels.and_then(|labels| kept_by(labels, keys)),
            cgroup: sample.cgroup.cloned(),
            comm: (has(Key::Comm) || has_thread).then(|| sample.comm.clone()),
            thread_name: sample.thread_name.filter(|_| has_thread).cloned(),
            process_name: (has(Key::ProcessName) || has(Key::Pid))
                .then(|| sample.process_name.clone()),
            pid: sample.pid().filter(|_| has(Key::Pid)),
            tid: sample.tid().filter(|_| has(Key::Tid)),
            cpu: sample.cpu.filter(|_| has(Key::Cpu)),
            ns_pid: nsinfo(Key::NsPid).map(|nsinfo| nsinfo.ns_pid).filter(|pid| pid.0 != 0),
            mount_ns: nsinfo(Key::Mntns)
                .map(|nsinfo| (nsinfo.mount_ns_id, nsinfo.namespaces.mnt))
                .filter(|(_, inode)| *inode != 0),
        }
    }

    pub fn container(&self) -> Option<&Container> {
        self.cgroup.as_ref()?.container.as_ref()
    }

    /// `None` if the value is not known, or if `key` is about code.
    pub fn text(&self, key: Key) -> Option<String> {
        let task = |id: Option<Pid>, name: Option<&Text>| {
            Some(format!("{}:{}", id.map_or("-".into(), |id| id.to_string()), name?))
        };
        let thread = self.thread_name.as_ref().or(self.comm.as_ref());
        match key {
            Key::Comm => self.comm.as_ref().map(Text::to_string),
            Key::ProcessName => self.process_name.as_ref().map(Text::to_string),
            Key::Pid => task(self.pid, self.process_name.as_ref()),
            Key::Tid => task(self.tid, thread),
            Key::Thread => thread.map(Text::to_string),
            Key::WaitsFor => self.waits_for.map(|kind| kind.name().into()),
            Key::Cpu => self.cpu.map(|cpu| format!("{cpu:03}")),
            Key::Container => Some(names::container(self.container())),
            Key::Pod => names::pod(self.container()?),
            Key::Cgroup => Some(self.cgroup.as_ref()?.path.to_string()),
            Key::Mntns => self.mount_ns.map(|(_, inode)| inode.to_string()),
            Key::NsPid => self.ns_pid.map(|pid| pid.to_string()),
            Key::Wait => self.wait.map(|reason| reason.name().into()),
            Key::Call => self.call.as_ref().map(Text::to_string),
            Key::Label(name) => self.of_program.as_ref()?.get(name).map(|it| it.to_string()),
            Key::Dso
            | Key::Symbol
            | Key::Srcline
            | Key::Address
            | Key::Waiter
            | Key::Labels
            | Key::Trace => None,
        }
    }
}

fn kept_by(labels: &Arc<ProgramLabels>, keys: &[Key]) -> Option<Arc<ProgramLabels>> {
    if keys.contains(&Key::Labels) {
        return Some(labels.clone());
    }
    let pair = |key: &Key| {
        if let Key::Label(name) = *key { Some((name.into(), labels.get(name)?)) } else { None }
    };
    let kept = ProgramLabels::new(
        keys.iter().filter_map(pair),
        labels.trace.filter(|_| keys.contains(&Key::Trace)),
    );
    (!kept.is_empty()).then(|| kept.into())
}
