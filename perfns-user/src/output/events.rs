//! Chooses the event for an output that can show only one.

use anyhow::{Context, Result};

use crate::model::EventDescription;
use crate::sys::Text;

/// The index of the event called `wanted`, with or without modifiers, or else of the first.
pub fn choose(events: &[EventDescription], wanted: Option<&str>) -> Result<usize> {
    let names: Vec<_> = (0..events.len()).map(|index| name(events, index)).collect();
    let Some(wanted) = wanted else {
        if let [first, _, ..] = &names[..] {
            tracing::info!("showing {first}: choose among {} with --event", names.join(", "));
        }
        return Ok(0);
    };
    let with_modifiers = || names.iter().position(|name| name.split(':').next() == Some(wanted));
    let found = names.iter().position(|name| name == wanted).or_else(with_modifiers);
    found.with_context(|| {
        format!("the recording has no event {wanted}: give --event one of {}", names.join(", "))
    })
}

/// Inert, because it comes from the file.
pub fn name(events: &[EventDescription], index: usize) -> String {
    events.get(index).map(|event| Text::from(&*event.counter.name).to_string()).unwrap_or_default()
}
