//! A dump for people.

use std::io::{self, Write};

use console::Style;

use super::{Dump, Group, Process, Stack};
use crate::model::{WaitReason, WaitsFor};
use crate::output::screen::Screen;
use crate::profile::{NamedFrame, names};
use crate::sys::clock::{SECOND, Time};
use crate::sys::time_text::rounded_duration;

/// Of one group. `--json` has all.
const MAX_NAMED_THREADS: usize = 8;
/// A shorter wait says nothing of a hang.
const SHORTEST_TOLD_WAIT: Time = SECOND / 10;

impl Dump<'_> {
    pub fn write(&self, screen: &mut Screen) -> io::Result<()> {
        for process in &self.processes {
            screen.line(&heading(process), &Style::new().bold().underlined())?;
            for group in &process.groups {
                let style = if group.stack.is_idle { Style::new() } else { Style::new().bold() };
                writeln!(screen)?;
                screen.line(&format!("{}: {}", who(group), what(group)), &style)?;
                if let Some(labels) = &group.stack.labels {
                    let pairs =
                        Vec::from_iter(labels.all().map(|(key, value)| format!("{key}={value}")));
                    screen.line(&format!("  {}", pairs.join(" ")), &Style::new().dim())?;
                }
                for frame in &group.stack.frames {
                    writeln!(screen, "    {}", self.place(frame))?;
                }
                if !group.stack.is_complete {
                    writeln!(screen, "    [frames are missing]")?;
                }
            }
            writeln!(screen)?;
        }
        if !self.unread_tasks.is_empty() {
            writeln!(screen, "Not read: {}.", self.unread_tasks.join("; "))?;
        }
        screen.flush()
    }

    fn place(&self, frame: &NamedFrame) -> String {
        let function = &self.functions[frame.function];
        let name = names::function(function);
        match &frame.line {
            Some(line) => format!("{name}  {}", line.text()),
            None if function.name.is_ok() => format!("{name}  {}", names::file(&function.module)),
            None => name,
        }
    }
}

fn heading(Process { pid, name, cgroup, .. }: &Process) -> String {
    let container = cgroup.as_ref().and_then(|cgroup| cgroup.container.as_ref());
    let place = container.map(|container| format!(", in {}", names::container(Some(container))));
    format!("Process {pid} {name}{}", place.unwrap_or_default())
}

fn who(Group { stack, count, threads, .. }: &Group) -> String {
    let noun = if stack.is_of_tasks { "task" } else { "thread" };
    let names = threads.iter().take(MAX_NAMED_THREADS).map(|it| format!("{} {}", it.tid, it.name));
    let more = (threads.len() > MAX_NAMED_THREADS).then(|| "…".into());
    let names = Vec::from_iter(names.chain(more)).join(", ");
    match (count, names.is_empty()) {
        (1, true) => "1 task".into(),
        (1, false) => format!("Thread {names}"),
        (_, true) => format!("{count} {noun}s"),
        (_, false) => format!("{count} {noun}s ({names})"),
    }
}

fn what(Group { stack, count, longest_wait, .. }: &Group) -> String {
    let Stack { wait, waits_for, task_reason, .. } = stack;
    let state = match (wait, waits_for) {
        (Some(WaitReason::Runqueue), _) => "waiting for a CPU",
        (Some(WaitReason::Throttled), _) => "throttled",
        (Some(WaitReason::Io), Some(WaitsFor::Other)) => "in an uninterruptible sleep",
        (_, None) => "running",
        (_, Some(WaitsFor::Lock)) => "waiting for a lock",
        (_, Some(WaitsFor::Gil)) => "waiting for the GIL",
        (_, Some(WaitsFor::Condition)) => "waiting for a condition",
        (_, Some(WaitsFor::Socket)) => "waiting for a socket",
        (_, Some(WaitsFor::Pipe)) => "waiting for a pipe",
        (_, Some(WaitsFor::Poll)) => "polling",
        (_, Some(WaitsFor::Timer)) => "waiting for a timer",
        (_, Some(WaitsFor::Child)) => "waiting for a child",
        (_, Some(WaitsFor::Disk)) => "waiting for a disk",
        (_, Some(WaitsFor::Other)) => "waiting",
    };
    let reason = task_reason.as_ref().map(|reason| format!(" [{reason}]")).unwrap_or_default();
    let whose = if *count > 1 { "the longest " } else { "" };
    let time = longest_wait.filter(|&time| time >= SHORTEST_TOLD_WAIT);
    let time = time.map(|time| format!(", {whose}for at least {}", rounded_duration(time)));
    format!("{state}{reason}{}", time.unwrap_or_default())
}
