//! Turns the ring buffer's bytes into records.

use std::sync::Arc;

use perfns_common::memory::{FreedRecord, KillRecord, Victim};
use perfns_common::{
    FILE_HEAD_SIZE, Header, MappingRecord, PathRecord, RangeRecord, Task, ThreadRecord, kind,
};
use rustc_hash::FxHashMap;

use crate::model::{
    Address, Cause, CgroupId, Event, Fact, FileOffset, Identity, Ids, KernelPid, Mapping,
    MemoryFact, Namespaces, NsInfo, NsPid, OomKill, Outcome, RootIdentity, SeenMapping,
    ThreadChange,
};
use crate::symbols::ElfSummary;
use crate::sys::clock::{self, Time};
use crate::sys::{Pid, Text, split, split_device};

pub enum TrackerRecord {
    Event(Event),
    Mapping(SeenMapping),
}

/// Whether this is the record of a thread that the thread map lacks.
pub fn is_of_untracked_thread(bytes: &[u8]) -> bool {
    split::<ThreadRecord>(bytes)
        .is_some_and(|(record, _)| cause(record.header.kind).is_some() && record.task.reported == 0)
}

pub fn is_announcement(bytes: &[u8]) -> bool {
    split::<Header>(bytes).is_some_and(|(header, _)| header.kind == kind::NEW_CODE)
}

/// The programs that have come ahead of their execs' records, by tid.
pub type Programs = FxHashMap<Pid, (Time, Text)>;

pub fn record(
    bytes: &[u8],
    programs: &mut Programs,
    emit: &mut dyn FnMut(Time, TrackerRecord),
) -> Option<()> {
    let (header, _) = split::<Header>(bytes)?;
    let range = || {
        let (RangeRecord { pid, tid, start, end, .. }, _) = split(bytes)?;
        Some((Ids::new(pid as i32, tid as i32), Address(start), Address(end)))
    };
    let record = match header.kind {
        kind::MAPPING => {
            let ((ids, start, end), (record, rest)) = (range()?, split::<MappingRecord>(bytes)?);
            let (in_layer, rest) = split::<u64>(rest).unwrap_or_default();
            let (head, rest) = rest.split_at_checked(FILE_HEAD_SIZE).unwrap_or_default();
            TrackerRecord::Mapping(SeenMapping {
                ids,
                start,
                end,
                offset: FileOffset(record.file_offset),
                version: record.file,
                path: path(rest),
                in_layer: in_layer != 0,
                build_id: ElfSummary::parse(head).and_then(|elf| elf.build_id),
            })
        }
        kind::ANONYMOUS_CODE | kind::MOVED_CODE => {
            let (ids, start, end) = range()?;
            let mapping = Arc::new(Mapping::anonymous(start, end, header.time));
            TrackerRecord::Event(if header.kind == kind::MOVED_CODE {
                Event::Map { ids, mapping }
            } else {
                Event::Sighting { ids, mapping }
            })
        }
        kind::NEW_MEMORY => {
            let (ids, start, end) = range()?;
            TrackerRecord::Event(Event::NewMemory { ids, range: start..end })
        }
        kind::FREED => {
            let (FreedRecord { id, is_at_exit, .. }, _) = split(bytes)?;
            TrackerRecord::Event(MemoryFact::Freed { id, is_at_exit: is_at_exit != 0 }.into())
        }
        kind::OOM_KILL => {
            let (KillRecord { limit_bytes, .. }, rest) = split(bytes)?;
            let (task, _) = split::<Victim>(rest)?;
            let kill = OomKill {
                ids: Ids::new(task.pid as i32, task.tid as i32),
                comm: Text::until_nul(&task.comm[..15]),
                cgroups: [task.view.cgroup, task.view.legacy_cgroup].map(CgroupId),
                limit_bytes: (limit_bytes != 0).then_some(limit_bytes),
            };
            TrackerRecord::Event(MemoryFact::Killed(kill).into())
        }
        kind::NEW_CODE => return None,
        kind::PROGRAM => {
            let (record, rest) = split::<PathRecord>(bytes)?;
            programs.insert(Pid(record.id as i32), (header.time, path(rest)?));
            return None;
        }
        kind::CGROUP => {
            let (record, rest) = split::<PathRecord>(bytes)?;
            TrackerRecord::Event(Event::Cgroup { id: CgroupId(record.id), path: path(rest)? })
        }
        kind::IDLE | kind::OUTSIDER => {
            let outside = header.kind == kind::OUTSIDER;
            TrackerRecord::Event(Event::Fact(Fact::PidZero { cpu: header.cpu, outside }))
        }
        _ => {
            emit(
                header.time,
                TrackerRecord::Event(Event::Fact(Fact::Thread(thread(bytes, programs)?))),
            );
            TrackerRecord::Event(descent(bytes)?)
        }
    };
    emit(header.time, record);
    Some(())
}

/// perf's own record of a fork says all of this, but for the sharing.
fn descent(bytes: &[u8]) -> Option<Event> {
    let (ThreadRecord { header, task, parent_pid, shares_memory, .. }, _) = split(bytes)?;
    let shares_memory = shares_memory != 0;
    (parent_pid != 0 && (shares_memory || header.kind != kind::FORK)).then(|| Event::Descent {
        child: Ids::new(task.pid as i32, task.tid as i32),
        parent: Pid(parent_pid as i32),
        forked_at: clock::from_boot_clock(task.start_time),
        shares_memory,
    })
}

pub fn identity(task: &Task) -> Identity {
    Identity {
        start_time: task.start_time,
        exec_count: task.exec_id,
        kernel_pid: KernelPid(task.kernel_pid),
        kernel_tid: KernelPid(task.kernel_tid),
    }
}

fn thread(bytes: &[u8], programs: &mut Programs) -> Option<ThreadChange> {
    let (ThreadRecord { header, task, other_tid, exit_code, .. }, rest) = split(bytes)?;
    let outcome = match (header.kind, exit_code as u8 & 0x7f) {
        (kind::EXEC, _) => {
            let sent = programs.remove(&Pid(task.tid as i32));
            sent.filter(|(time, _)| *time == header.time).map(|(_, path)| Outcome::Program(path))
        }
        (kind::EXIT, 0) => Some(Outcome::Status((exit_code >> 8) as u8)),
        (kind::EXIT, signal) => Some(Outcome::Signal(signal)),
        _ => None,
    };
    let view = task.view;
    let nsinfo = NsInfo {
        ns_pid: NsPid(task.ns_pid),
        ns_tid: NsPid(task.ns_tid),
        namespaces: Namespaces {
            mnt: view.mnt_ns,
            pid: task.pid_ns,
            net: view.net_ns,
            user: view.user_ns,
            uts: view.uts_ns,
            ipc: view.ipc_ns,
            cgroup: view.cgroup_ns,
            time: view.time_ns,
            pid_for_children: view.child_pid_ns,
            time_for_children: view.child_time_ns,
        },
        mount_ns_id: view.mnt_ns_id,
        root: Some(path(rest).unwrap_or_else(|| "/".into())),
        cgroup: CgroupId(view.cgroup),
        legacy_cgroup: CgroupId(view.legacy_cgroup),
        root_identity: RootIdentity {
            mount: view.root_mount,
            inode: view.root_inode,
            device: split_device(view.root_device),
            fs_group: view.fs_group,
        },
    };
    Some(ThreadChange {
        cause: cause(header.kind)?,
        ids: Ids::new(task.pid as i32, task.tid as i32),
        other_tid: (other_tid != 0).then_some(Pid(other_tid as i32)),
        identity: Some(identity(&task)),
        comm: Text::until_nul(&task.comm[..15]),
        nsinfo: Arc::new(nsinfo),
        outcome,
    })
}

fn cause(kind: u32) -> Option<Cause> {
    Some(match kind {
        kind::EXISTING => Cause::Existing,
        kind::FORK => Cause::Fork,
        kind::EXEC => Cause::Exec,
        kind::EXIT => Cause::Exit,
        kind::UNSHARE => Cause::Unshare,
        kind::SETNS => Cause::Setns,
        kind::CHROOT => Cause::Chroot,
        kind::PIVOT_ROOT => Cause::PivotRoot,
        kind::RENAME => Cause::Rename,
        kind::CGROUP_MOVE => Cause::CgroupMove,
        kind::NOTICED => Cause::Noticed,
        kind::LEFT => Cause::Left,
        _ => return None,
    })
}

/// Reads a `ReversedPath`. One that was too long starts with `...`.
fn path(bytes: &[u8]) -> Option<Text> {
    let ([len, complete], names) = split::<[u32; 2]>(bytes)?;
    let mut path = if complete == 0 { b"...".to_vec() } else { Vec::new() };
    for name in names.get(..len as usize)?.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty())
    {
        path.push(b'/');
        path.extend(name);
    }
    Some(if path.is_empty() { "/".into() } else { path.as_slice().into() })
}
