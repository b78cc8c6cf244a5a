//! Drives the merge and the model with a made-up machine, and compares them with what was true.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;

use super::{
    Address, Cause, Channel, Event, Fact, FileId, Identity, Ids, KernelPid, Mapping, Merge, Model,
    NsInfo, RawSample, Thread, ThreadChange, *,
};
use crate::sys::Text;
use crate::sys::clock::{MILLISECOND, Time};
use crate::sys::seeded::seeded;

/// Few, so that they are reused all the time.
const TIDS: std::ops::Range<i32> = 1..7;
const PAGES: u64 = 6;
const STEP: Time = 100 * MILLISECOND;

#[derive(Clone, Debug)]
enum Action {
    Fork {
        as_thread: bool,
    },
    Exec,
    Exit,
    Map {
        first: u64,
        len: u64,
    },
    Unshare,
    RawSample {
        page: u64,
    },
    /// Starts or ends losing the records of a channel.
    Lose(Channel),
}

fn actions(may_lose: bool) -> impl Strategy<Value = Vec<(usize, Action, Time)>> {
    let action = prop_oneof![
        3 => any::<bool>().prop_map(|as_thread| Action::Fork { as_thread }),
        1 => Just(Action::Exec),
        2 => Just(Action::Exit),
        4 => (0..PAGES, 1..4u64).prop_map(|(first, len)| Action::Map { first, len }),
        1 => Just(Action::Unshare),
        6 => (0..PAGES).prop_map(|page| Action::RawSample { page }),
        1 => any::<bool>().prop_map(|which| Action::Lose(if which { Channel::SideBand } else { Channel::Tracker })),
    ];
    let action =
        action.prop_filter("no loss", move |action| may_lose || !matches!(action, Action::Lose(_)));
    vec((any::<usize>(), action, 0..5 * STEP), 0..200)
}

#[derive(Clone, Copy)]
struct TrueThread {
    pid: i32,
    start_time: u64,
    exec_count: u64,
    mount_ns: u64,
}

/// What a sample was really in: the file at its address, and its mount namespace.
type Answer = (Option<Text>, Option<u64>);

#[derive(Default)]
struct Machine {
    now: Time,
    threads: BTreeMap<i32, TrueThread>,
    /// The file at each page of each process, and its leader's start time.
    processes: BTreeMap<i32, (BTreeMap<u64, Text>, u64)>,
    losing: Vec<Channel>,
    /// With the time at which each can be read.
    events: Vec<(Time, Time, Event)>,
    delay: Time,
    truth: Vec<Answer>,
}

impl Machine {
    fn run(actions: &[(usize, Action, Time)]) -> Self {
        let mut machine = Self::default();
        machine.threads.insert(1, TrueThread { pid: 1, start_time: 0, exec_count: 0, mount_ns: 0 });
        machine.processes.insert(1, Default::default());
        machine.report(1, Cause::Existing);
        for (choice, action, delay) in actions {
            (machine.now, machine.delay) = (machine.now + STEP, *delay);
            let tid = *machine.threads.keys().nth(choice % machine.threads.len()).unwrap();
            machine.act(tid, action);
        }
        machine
    }

    fn ids(&self, tid: i32) -> Ids {
        Ids::new(self.threads[&tid].pid, tid)
    }

    fn emit(&mut self, channel: Option<Channel>, event: Event) {
        self.now += 1;
        if channel.is_none_or(|channel| !self.losing.contains(&channel)) {
            self.events.push((self.now + self.delay, self.now, event));
        }
    }

    fn report(&mut self, tid: i32, cause: Cause) {
        let TrueThread { start_time, exec_count, mount_ns, .. } = self.threads[&tid];
        let identity = Some(Identity {
            start_time,
            exec_count,
            kernel_pid: KernelPid(0),
            kernel_tid: KernelPid(0),
        });
        let nsinfo = Arc::new(NsInfo { mount_ns_id: mount_ns, ..NsInfo::default() });
        let change = ThreadChange {
            cause,
            ids: self.ids(tid),
            other_tid: None,
            identity,
            comm: "t".into(),
            nsinfo,
            outcome: None,
        };
        self.emit(Some(Channel::Tracker), Event::Fact(Fact::Thread(change)));
    }

    fn exit(&mut self, tid: i32) {
        self.emit(Some(Channel::SideBand), Event::Exit(self.ids(tid)));
        self.report(tid, Cause::Exit);
        self.threads.remove(&tid);
    }

    fn act(&mut self, tid: i32, action: &Action) {
        let (ids, thread) = (self.ids(tid), self.threads[&tid]);
        match *action {
            Action::Fork { as_thread } => {
                let is_free =
                    |id: &i32| !self.threads.contains_key(id) && !self.processes.contains_key(id);
                let Some(child) = TIDS.into_iter().find(is_free) else { return };
                let pid = if as_thread { thread.pid } else { child };
                self.threads.insert(child, TrueThread { pid, start_time: self.now, ..thread });
                let inherited = (self.processes[&thread.pid].0.clone(), self.now);
                self.processes.entry(pid).or_insert(inherited);
                self.emit(
                    Some(Channel::SideBand),
                    Event::Fork { parent: ids, child: self.ids(child) },
                );
                self.report(child, Cause::Fork);
            }
            Action::Exec => {
                let others = self
                    .threads
                    .iter()
                    .filter(|(other, state)| state.pid == thread.pid && **other != tid);
                others
                    .map(|(other, _)| *other)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|other| self.exit(other));
                let (pages, start_time) = self.processes.get_mut(&thread.pid).unwrap();
                pages.clear();
                self.threads.remove(&tid);
                self.threads.insert(
                    thread.pid,
                    TrueThread {
                        start_time: *start_time,
                        exec_count: thread.exec_count + 1,
                        ..thread
                    },
                );
                self.emit(
                    Some(Channel::SideBand),
                    Event::Comm { ids: self.ids(thread.pid), name: "t".into(), exec: true },
                );
                self.report(thread.pid, Cause::Exec);
            }
            Action::Exit if self.threads.len() > 1 => {
                self.exit(tid);
                self.processes
                    .retain(|pid, _| self.threads.values().any(|thread| thread.pid == *pid));
            }
            Action::Exit => {}
            Action::Map { first, len } => {
                let path = Text::from(format!("/file{}", self.now));
                self.processes
                    .get_mut(&thread.pid)
                    .unwrap()
                    .0
                    .extend((first..first + len).map(|page| (page, path.clone())));
                let mapping = Mapping {
                    start: Address(first),
                    end: Address(first + len),
                    path,
                    ..Mapping::default()
                };
                self.emit(Some(Channel::SideBand), Event::Map { ids, mapping: Arc::new(mapping) });
            }
            Action::Unshare => {
                self.threads.insert(tid, TrueThread { mount_ns: self.now, ..thread });
                self.report(tid, Cause::Unshare);
            }
            Action::RawSample { page } => {
                self.truth.push((
                    self.processes[&thread.pid].0.get(&page).cloned(),
                    Some(thread.mount_ns),
                ));
                self.emit(
                    None,
                    Event::Sample(RawSample {
                        ids,
                        frames: smallvec::smallvec![Address(page)],
                        ..RawSample::default()
                    }),
                );
            }
            Action::Lose(channel) if self.losing.contains(&channel) => {
                self.losing.retain(|other| *other != channel);
                if channel == Channel::Tracker {
                    self.threads
                        .clone()
                        .into_keys()
                        .for_each(|tid| self.report(tid, Cause::Existing));
                }
                self.emit(None, Event::Gap(channel, false));
            }
            Action::Lose(channel) => {
                self.emit(None, Event::Gap(channel, true));
                self.losing.push(channel);
            }
        }
    }

    /// Reads the events in the order in which they arrive, and answers for each sample.
    fn replay(&mut self) -> (Vec<Answer>, Model) {
        let (mut merge, mut model, mut answers) = (Merge::default(), Model::default(), Vec::new());
        self.events.sort_by_key(|(arrival, ..)| *arrival);
        let end = (Time::MAX, self.now + 2 * KEEP_AFTER_EXIT, Event::LostSamples(0));
        for (arrival, time, event) in self.events.drain(..).chain([end]) {
            merge.push(time, event);
            while let Some((time, event)) = merge.pop(arrival.saturating_sub(5 * STEP)) {
                model.apply(time, &event);
                let Event::Sample(sample) = event else { continue };
                let file = model
                    .process(sample.ids.pid)
                    .and_then(|process| process.space.find(sample.frames[0]));
                let mount_ns = model
                    .thread(sample.ids.tid)
                    .and_then(Thread::nsinfo)
                    .map(|nsinfo| nsinfo.mount_ns_id);
                answers.push((
                    file.map(|mapping| mapping.path.clone())
                        .filter(|_| !model.is_in_gap(Channel::SideBand)),
                    mount_ns.filter(|_| !model.is_in_gap(Channel::Tracker)),
                ));
            }
        }
        (answers, model)
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_sample_gets_its_own_state_despite_reordering_and_reuse(actions in actions(false)) {
        let mut machine = Machine::run(&actions);
        let (answers, model) = machine.replay();
        prop_assert_eq!(answers, machine.truth);
        let mut remaining: Vec<_> = model.threads().map(|thread| thread.ids.tid.0).collect();
        remaining.sort_unstable();
        prop_assert_eq!(remaining, machine.threads.into_keys().collect::<Vec<_>>());
        prop_assert_eq!(model.processes().count(), machine.processes.len());
    }

    #[test]
    fn lost_records_make_answers_unknown_and_never_wrong(actions in actions(true)) {
        let mut machine = Machine::run(&actions);
        let (answers, _) = machine.replay();
        prop_assert_eq!(answers.len(), machine.truth.len());
        for ((file, mount_ns), (true_file, true_mount_ns)) in answers.into_iter().zip(machine.truth) {
            prop_assert!(file.is_none() || file == true_file, "{file:?} is not {true_file:?}");
            prop_assert!(mount_ns.is_none() || mount_ns == true_mount_ns);
        }
    }
}

#[test]
fn attachments_go_at_exec_and_removal_and_are_not_inherited() {
    let (mut model, parent, child) = (Model::default(), Ids::new(1, 1), Ids::new(2, 2));
    let value = Arc::new(());
    let has_it =
        |model: &mut Model, ids| model.entry(ids).0.attachments().get::<Arc<()>>().is_some();
    model.entry(parent).0.attachments().get_or_insert_with(|| value.clone());
    model.apply(1, &Event::Fork { parent, child });
    model.apply(2, &Event::Comm { ids: parent, name: "renamed".into(), exec: false });
    assert!(has_it(&mut model, parent) && !has_it(&mut model, child));

    model.apply(3, &Event::Comm { ids: parent, name: "new".into(), exec: true });
    assert_eq!(Arc::strong_count(&value), 1);

    model.entry(child).0.attachments().get_or_insert_with(|| value.clone());
    model.apply(4, &Event::Exit(child));
    assert_eq!(Arc::strong_count(&value), 2, "the thread is still sampled while it exits");
    model.apply(5 + KEEP_AFTER_EXIT, &Event::LostSamples(0));
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn a_sighting_confirms_the_same_mapping_and_replaces_another() {
    let (mut model, ids) = (Model::default(), Ids::new(1, 1));
    let mapping = |path: &str, inode: Option<u64>| {
        let (file, path) = (inode.map(|inode| FileId(inode as u32)), path.into());
        Arc::new(Mapping {
            start: Address(0),
            end: Address(9),
            path,
            file,
            sighted_inode: inode,
            ..Mapping::default()
        })
    };
    let mut after = |event| {
        model.apply(0, &event);
        model
            .process(ids.pid)
            .unwrap()
            .space
            .find(Address(1))
            .map(|found| (found.path.to_string(), found.file))
            .unwrap()
    };
    after(Event::Map { ids, mapping: mapping("/app", None) });
    assert_eq!(
        after(Event::Sighting { ids, mapping: mapping("/?", Some(7)) }),
        ("/app".into(), Some(FileId(7)))
    );
    assert_eq!(
        after(Event::Sighting { ids, mapping: mapping("/?", Some(8)) }),
        ("/?".into(), Some(FileId(8)))
    );
}

#[test]
fn a_file_that_is_sighted_while_it_is_replaced_keeps_its_path() {
    let (mut model, ids) = (Model::default(), Ids::new(1, 1));
    let mapping = |path: &str| {
        let (path, file) = (path.into(), Some(FileId(7)));
        Arc::new(Mapping { end: Address(9), path, file, ..Mapping::default() })
    };
    model.apply(0, &Event::Map { ids, mapping: mapping("/app") });
    model.apply(1, &Event::NewMemory { ids, range: Address(0)..Address(9) });
    model.apply(2, &Event::Sighting { ids, mapping: mapping("/?") });
    let found = model.process(ids.pid).unwrap().space.find(Address(1)).unwrap();
    assert_eq!(found.path.to_string(), "/app");
}

#[test]
fn outsiders_leave_nothing_with_the_idle_task() {
    let (mut model, ids) = (Model::default(), Ids::new(0, 0));
    model.apply(
        0,
        &Event::Map { ids, mapping: Arc::new(Mapping { end: Address(9), ..Mapping::default() }) },
    );
    model.apply(1, &Event::Fork { parent: ids, child: ids });
    assert_eq!((model.threads().len(), model.processes().count()), (0, 0));
}
