//! Turns the tracker's reports of a thread's state into what has changed, and why.

use std::sync::Arc;

use crate::model::{
    Cause, Change, Event, Fact, Identity, Model, NsInfo, RootIdentity, ThreadChange, ThreadState,
};
use crate::sys::Pid;
use crate::sys::clock::Time;

/// Advances the model by one report.
pub fn apply(model: &mut Model, time: Time, report: &ThreadChange) -> Vec<Change> {
    let now = ThreadState {
        ids: report.ids,
        identity: report.identity,
        comm: report.comm.clone(),
        nsinfo: report.nsinfo.clone(),
    };
    let start_time = |identity: Option<Identity>| identity.map(|identity| identity.start_time);
    let live = |tid: Pid| model.thread(tid).filter(|thread| thread.exited_at.is_none());
    let before = match report.cause {
        Cause::Fork | Cause::Exec => report.other_tid.and_then(live),
        _ => live(report.ids.tid)
            .filter(|thread| start_time(thread.identity) == start_time(report.identity)),
    }
    .and_then(ThreadState::of);
    model.apply(time, &Event::Fact(Fact::Thread(report.clone())));

    let visible = before.as_ref().and_then(|before| likely_cause(before, &now));
    let cause = match report.cause {
        Cause::Left => Some(Cause::CgroupMove),
        cause @ (Cause::Fork | Cause::Exec | Cause::Exit) => Some(cause),
        Cause::Existing | Cause::Noticed => visible,
        // Unsharing the file system attributes or the descriptors changes nothing that we show.
        cause => (visible.is_some() || before.is_none()).then_some(cause),
    };
    let mut changes = Vec::from_iter(cause.map(|cause| Change {
        cause,
        now: now.clone(),
        before: before.clone(),
        outcome: report.outcome.clone(),
    }));
    if let (Cause::Chroot | Cause::PivotRoot, Some(before)) = (report.cause, before) {
        changes.extend(move_others(model, time, report, &before.nsinfo));
    }
    changes
}

/// What would explain the difference, for a change that no hook saw being made.
fn likely_cause(before: &ThreadState, now: &ThreadState) -> Option<Cause> {
    let (old, new) = (&before.nsinfo, &now.nsinfo);
    if (old.namespaces, old.mount_ns_id) != (new.namespaces, new.mount_ns_id) {
        Some(Cause::Setns)
    } else if !same_root(old, new) {
        // A pivot_root puts the new root in the old one's place.
        Some(if old.root == new.root { Cause::PivotRoot } else { Cause::Chroot })
    } else if (old.cgroup, old.legacy_cgroup) != (new.cgroup, new.legacy_cgroup) {
        Some(Cause::CgroupMove)
    } else {
        (before.comm != now.comm).then_some(Cause::Rename)
    }
}

fn same_root(a: &NsInfo, b: &NsInfo) -> bool {
    a.root_identity.is_same_place(b.root_identity)
}

/// A chroot moves every thread that shares the caller's file system attributes, and a pivot_root
/// every thread that had the caller's root. No hook runs in those threads.
fn move_others(model: &mut Model, time: Time, caller: &ThreadChange, old: &NsInfo) -> Vec<Change> {
    let new = &caller.nsinfo;
    let is_moved = |other: &NsInfo| {
        let shares = if caller.cause == Cause::Chroot {
            other.root_identity.fs_group == new.root_identity.fs_group
        } else {
            other.mount_ns_id == new.mount_ns_id
        };
        shares && same_root(other, old) && !same_root(old, new)
    };
    let others = model
        .threads()
        .filter(|thread| thread.exited_at.is_none() && thread.nsinfo().is_some_and(is_moved));
    let mut others: Vec<_> = others.filter_map(ThreadState::of).collect();
    others.sort_by_key(|state| state.ids.tid);
    let mut changes = Vec::new();
    for before in others {
        let identity = before.identity;
        let root_identity =
            RootIdentity { fs_group: before.nsinfo.root_identity.fs_group, ..new.root_identity };
        let nsinfo = Arc::new(NsInfo {
            root: new.root.clone(),
            root_identity,
            ..NsInfo::clone(&before.nsinfo)
        });
        let (ids, comm, cause) = (before.ids, before.comm.clone(), caller.cause);
        let moved = ThreadChange {
            cause,
            ids,
            other_tid: None,
            identity,
            comm: comm.clone(),
            nsinfo: nsinfo.clone(),
            outcome: None,
        };
        model.apply(time, &Event::Fact(Fact::Thread(moved)));
        changes.push(Change {
            cause,
            now: ThreadState { ids, identity, comm, nsinfo },
            before: Some(before),
            outcome: None,
        });
    }
    changes
}
