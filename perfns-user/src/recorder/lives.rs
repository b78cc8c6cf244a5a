//! Notices when a container gets its first thread, and when it loses its last.

use rustc_hash::FxHashMap;

use crate::containers::Cgroups;
use crate::model::{Cause, CgroupId, Channel, Event, Fact, Merge, Model, ThreadChange};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

#[derive(Default)]
pub struct Lives {
    cgroup_of: FxHashMap<Pid, CgroupId>,
    populated: FxHashMap<CgroupId, Population>,
}

struct Population {
    threads: usize,
    /// Its first thread has been seen to come, and it is not yet known to be a container's.
    is_unannounced: bool,
}

impl Lives {
    /// `model` has taken the event already.
    pub fn see(
        &mut self,
        time: Time,
        event: &Event,
        model: &Model,
        cgroups: &Cgroups,
        merge: &mut Merge<Event>,
    ) {
        let mut facts = Vec::new();
        match event {
            Event::Fact(Fact::Thread(change)) => self.change(change, model, cgroups, &mut facts),
            // The exits that were lost have no time, so they make no mark.
            Event::Gap(Channel::Tracker, false) => {
                let has_gone =
                    |tid: &&Pid| model.thread(**tid).is_none_or(|it| it.exited_at.is_some());
                for tid in Vec::from_iter(self.cgroup_of.keys().filter(has_gone).copied()) {
                    let cgroup = self.cgroup_of.remove(&tid);
                    self.leave(cgroup, cgroups);
                }
            }
            _ => {}
        }
        if !model.is_in_gap(Channel::Tracker) {
            facts.into_iter().for_each(|fact| merge.push(time, Event::Fact(fact)));
        }
    }

    fn change(
        &mut self,
        change: &ThreadChange,
        model: &Model,
        cgroups: &Cgroups,
        facts: &mut Vec<Fact>,
    ) {
        let (tid, cgroup) = (change.ids.tid, cgroups.id_of(&change.nsinfo));
        if matches!(change.cause, Cause::Exit | Cause::Left) {
            let left = self.cgroup_of.remove(&tid);
            return facts.extend(self.leave(left, cgroups));
        }
        // A thread that forks another in its own cgroup was there before, even if it is listed later.
        let is_arrival = match change.cause {
            Cause::Existing => false,
            Cause::Fork => change.other_tid.is_none_or(|parent| {
                model.thread(parent).is_none()
                    || self.cgroup_of.get(&parent).is_some_and(|&it| it != cgroup)
            }),
            _ => true,
        };
        let new = Population { threads: 0, is_unannounced: is_arrival };
        let population = self.populated.entry(cgroup).or_insert(new);
        population.threads += 1;
        if population.is_unannounced && container_of(cgroup, cgroups).is_some() {
            population.is_unannounced = false;
            facts.extend(
                self.is_alone(cgroup, cgroups).then_some(Fact::Life { cgroup, has_started: true }),
            );
        }
        let left = self.cgroup_of.insert(tid, cgroup);
        facts.extend(self.leave(left, cgroups));
        // A thread that runs exec takes its leader's tid.
        if let Some(old) = change.other_tid.filter(|&old| change.cause == Cause::Exec && old != tid)
        {
            let left = self.cgroup_of.remove(&old);
            facts.extend(self.leave(left, cgroups));
        }
    }

    fn leave(&mut self, cgroup: Option<CgroupId>, cgroups: &Cgroups) -> Option<Fact> {
        let cgroup = cgroup?;
        let population = self.populated.get_mut(&cgroup)?;
        population.threads -= 1;
        if population.threads > 0 {
            return None;
        }
        self.populated.remove(&cgroup);
        self.is_alone(cgroup, cgroups).then_some(Fact::Life { cgroup, has_started: false })
    }

    /// Whether it is a container's, and no other cgroup of that container has threads.
    fn is_alone(&self, cgroup: CgroupId, cgroups: &Cgroups) -> bool {
        container_of(cgroup, cgroups).is_some_and(|container| {
            let mut others = self.populated.keys().filter(|&&other| other != cgroup);
            !others.any(|&other| container_of(other, cgroups) == Some(container))
        })
    }
}

/// systemd's services are left out, since timers start and end them all day.
fn container_of(cgroup: CgroupId, cgroups: &Cgroups) -> Option<&Text> {
    let container = cgroups.get(cgroup)?.container.as_ref()?;
    (!container.is_systemd_service()).then_some(&container.id)
}
