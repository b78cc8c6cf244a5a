//! Chooses the event for an output that can show only one.

use anyhow::{Context, Result, ensure};

use crate::model::EventDescription;
use crate::profile::running_event;
use crate::sys::Text;

/// What `--event` takes for running and waiting time together.
pub const WALL_CLOCK: &str = "wall";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shown {
    Event(usize),
    WallClock,
}

/// The index of the event called `wanted`, with or without modifiers, or else `default`.
pub fn choose(events: &[EventDescription], wanted: Option<&str>, default: usize) -> Result<usize> {
    let shown = events.iter().take_while(|event| event.counter.is_shown()).count();
    let names: Vec<_> = (0..shown).map(|index| name(events, index)).collect();
    let Some(wanted) = wanted else {
        if let (Some(shown), 2..) = (names.get(default), names.len()) {
            tracing::info!("showing {shown}: choose among {} with --event", names.join(", "));
        }
        return Ok(default);
    };
    let with_modifiers = || names.iter().position(|name| name.split(':').next() == Some(wanted));
    let found = names.iter().position(|name| name == wanted).or_else(with_modifiers);
    found.with_context(|| {
        format!("the recording has no event {wanted}: give --event one of {}", names.join(", "))
    })
}

/// The same, for an output that can show the wall clock too.
pub fn choose_or_wall_clock(
    events: &[EventDescription],
    wanted: Option<&str>,
    default: usize,
) -> Result<Shown> {
    if wanted != Some(WALL_CLOCK) {
        return choose(events, wanted, default).map(Shown::Event);
    }
    ensure!(
        has_wall_clock(events),
        "the wall clock takes waits and time on the CPU: record with --off-cpu, and with cpu-clock among the events"
    );
    Ok(Shown::WallClock)
}

pub fn has_wall_clock(events: &[EventDescription]) -> bool {
    events.iter().any(|event| event.counter.is_off_cpu()) && running_event(events).is_some()
}

/// Inert, because it comes from the file.
pub fn name(events: &[EventDescription], index: usize) -> String {
    events.get(index).map(|event| Text::from(&*event.counter.name).to_string()).unwrap_or_default()
}
