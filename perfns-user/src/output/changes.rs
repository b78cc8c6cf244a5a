//! What `watch` prints: one line for each change, with the old values and the new.

use std::io::{self, Write};

use nix::sys::signal::Signal;
use serde::Serialize;
use serde_json::{Map, Value};

use super::differences::{Difference, differences, finer_differences, finer_places, plain};
use super::thread_json::{ThreadJson, write_line};
use crate::model::{Cause, Change, MemoryFact, OomKill, Outcome, ThreadState};
use crate::profile::memory::Kill;
use crate::profile::{Item, Metadata, Sink};
use crate::sys::clock::{SECOND, Time};
use crate::sys::{Pid, Text};

pub struct ChangePrinter<W> {
    out: W,
    as_json: bool,
    pub events: u64,
    pub lost: u64,
}

impl<W: Write> ChangePrinter<W> {
    pub fn new(out: W, as_json: bool) -> Self {
        Self { out, as_json, events: 0, lost: 0 }
    }
}

impl<W: Write> Sink for ChangePrinter<W> {
    fn accept(&mut self, item: Item<'_>, metadata: &mut dyn Metadata) -> anyhow::Result<()> {
        match item {
            Item::Change(time, change) => {
                self.events += 1;
                write_change(&mut self.out, self.as_json, time, change, metadata)?;
            }
            Item::Event(time, event) => {
                if let Some(MemoryFact::Killed(victim)) = event.memory() {
                    self.events += 1;
                    write_kill(&mut self.out, self.as_json, &Kill::new(time, victim, metadata))?;
                }
            }
            Item::Gap(time) => {
                let losses = metadata.losses();
                let before = std::mem::replace(
                    &mut self.lost,
                    losses.tracker_records() + losses.skipped_hooks,
                );
                // An earlier line may have counted this gap's losses too.
                if self.lost > before {
                    write_loss(&mut self.out, self.as_json, time, self.lost - before)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self, _: &mut dyn Metadata) -> anyhow::Result<()> {
        Ok(self.out.flush()?)
    }
}

#[derive(Serialize)]
struct ChangeJson<'a> {
    time_ns: Time,
    event: &'static str,
    #[serde(flatten)]
    thread: ThreadJson<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_tid: Option<Pid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    #[serde(flatten)]
    details: Map<String, Value>,
    old: Map<String, Value>,
}

pub fn thread_json<'a>(state: &'a ThreadState, metadata: &'a dyn Metadata) -> ThreadJson<'a> {
    let cgroup = metadata.cgroup_of(&state.nsinfo).map(|cgroup| &**cgroup);
    ThreadJson::new(
        Some(state.ids.pid),
        Some(state.ids.tid),
        &state.comm,
        Some(&state.nsinfo),
        cgroup,
    )
}

fn field_of(outcome: &Outcome) -> (&'static str, Value) {
    match outcome {
        Outcome::Program(path) => ("program", path.for_json().into()),
        Outcome::Status(status) => ("status", (*status).into()),
        Outcome::Signal(signal) => ("signal", (*signal).into()),
    }
}

fn write_change(
    out: &mut impl Write,
    as_json: bool,
    time: Time,
    change: &Change,
    metadata: &dyn Metadata,
) -> io::Result<()> {
    let Change { cause, now, before, outcome } = change;
    let mut changed =
        before.as_ref().map(|before| differences(before, now, metadata)).unwrap_or_default();
    if let Some(before) = before {
        changed.extend(finer_differences(before, now, &changed, metadata));
        let field = |name, old: Value, new: Value| {
            (old != new).then_some(Difference { name, is_namespace: false, old, new })
        };
        changed.extend(field("comm", before.comm.for_json().into(), now.comm.for_json().into()));
        changed.extend(
            field("tid", before.ids.tid.0.into(), now.ids.tid.0.into())
                .filter(|_| *cause == Cause::Exec),
        );
    }
    let parent_tid = before.as_ref().filter(|_| *cause == Cause::Fork).map(|parent| parent.ids.tid);
    if as_json {
        let mut old = Map::new();
        for Difference { name, is_namespace, old: value, .. } in changed {
            if is_namespace {
                old.entry("ns").or_insert(Value::Null)[name] = value;
            } else {
                old.insert(name.into(), value);
            }
        }
        let details = finer_places(now, metadata).into_iter().chain(outcome.as_ref().map(field_of));
        return write_line(
            out,
            &ChangeJson {
                time_ns: time,
                event: name(*cause),
                thread: thread_json(now, metadata),
                parent_tid,
                count: None,
                details: details.map(|(name, value)| (name.into(), value)).collect(),
                old,
            },
        );
    }
    write!(
        out,
        "{} {:10} {:>7}/{:<7} {:15}",
        seconds(time),
        name(*cause),
        now.ids.pid,
        now.ids.tid,
        now.comm
    )?;
    if let Some(container) =
        metadata.cgroup_of(&now.nsinfo).and_then(|cgroup| cgroup.container.as_ref())
    {
        write!(out, " [{}]", container.label())?;
    }
    if let Some(parent) = parent_tid {
        write!(out, " parent {parent}")?;
    }
    if let (Cause::CgroupMove, None, Some(cgroup)) =
        (cause, before, metadata.cgroup_of(&now.nsinfo))
    {
        write!(out, "  cgroup - -> {}", cgroup.path)?;
    }
    if let Some((name, value)) = outcome.as_ref().map(field_of) {
        write!(out, "  {name} {}", plain(&value))?;
    }
    if let Some(Outcome::Signal(number)) = outcome
        && let Ok(signal) = Signal::try_from(i32::from(*number))
    {
        write!(out, " ({signal})")?;
    }
    changed.iter().filter(|field| field.old != field.new).try_for_each(|field| {
        write!(out, "  {} {} -> {}", field.name, plain(&field.old), plain(&field.new))
    })?;
    writeln!(out)
}

fn write_kill(out: &mut impl Write, as_json: bool, kill: &Kill) -> io::Result<()> {
    const EVENT: &str = "oom_kill";
    let OomKill { ids, comm, limit_bytes, .. } = &kill.victim;
    if !as_json {
        let (time, what) = (seconds(kill.time), kill.describe());
        return writeln!(out, "{time} {EVENT:10} {:>7}/{:<7} {comm:15} {what}", ids.pid, ids.tid);
    }
    let json = ChangeJson {
        time_ns: kill.time,
        event: EVENT,
        thread: ThreadJson::new(Some(ids.pid), Some(ids.tid), comm, None, kill.cgroup.as_deref()),
        parent_tid: None,
        count: None,
        details: Map::from_iter([("limit_bytes".into(), (*limit_bytes).into())]),
        old: Map::new(),
    };
    write_line(out, &json)
}

fn write_loss(out: &mut impl Write, as_json: bool, time: Time, count: u64) -> io::Result<()> {
    if !as_json {
        return writeln!(
            out,
            "{} {:10} {count} records; what follows is resynchronised",
            seconds(time),
            "lost"
        );
    }
    let nobody = Text::default();
    let thread = ThreadJson::new(None, None, &nobody, None, None);
    write_line(
        out,
        &ChangeJson {
            time_ns: time,
            event: "lost",
            thread,
            parent_tid: None,
            count: Some(count),
            details: Map::new(),
            old: Map::new(),
        },
    )
}

fn seconds(time: Time) -> String {
    format!("{:5}.{:06}", time / SECOND, time % SECOND / 1000)
}

fn name(cause: Cause) -> &'static str {
    match cause {
        Cause::Fork => "fork",
        Cause::Exec => "exec",
        Cause::Exit => "exit",
        Cause::Unshare => "unshare",
        Cause::Setns | Cause::Existing | Cause::Noticed => "setns",
        Cause::Chroot => "chroot",
        Cause::PivotRoot => "pivot_root",
        Cause::Rename => "rename",
        Cause::CgroupMove | Cause::Left => "cgroup",
    }
}
