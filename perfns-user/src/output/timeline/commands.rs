//! The commands that show what a spike was.

use std::ops::Range;
use std::path::Path;

use super::{Spike, Timeline};
use crate::output::command_line::{self, PROGRAM};
use crate::sys::time_text::exact_time;

impl Timeline {
    /// `flags` are the user's own, which the commands need too.
    pub(super) fn commands(&self, spike: &Spike, input: &Path, flags: &str) -> Vec<String> {
        let (input, Range { start, end }) = (command_line::path(input), spike.time.clone());
        let container = self.container(spike.container);
        let namesakes = self
            .load
            .containers
            .values()
            .flatten()
            .filter(|other| Some(&other.name) == container.map(|own| &own.name));
        let only_it = command_line::container_flag(container, namesakes.count() > 1);
        let range = |side: &str, time: &Range<i64>| {
            format!(
                "--{side}since {} --{side}until {}",
                exact_time(time.start),
                exact_time(time.end)
            )
        };
        let report =
            format!("{PROGRAM} report -i {input}{only_it}{flags} {}", range("", &spike.time));

        // diff needs samples on both sides, and the container may have had none before.
        let length = end.saturating_sub(start);
        let neighbours = [start.saturating_sub(length)..start, end..end.saturating_add(length)];
        let has_samples = |time: &&Range<i64>, only: Option<u32>| {
            self.load.steps.sums.keys().any(|(step, place)| {
                only.is_none_or(|only| only == place.container)
                    && time.contains(&self.load.steps.start_of(*step))
            })
        };
        let own = neighbours
            .iter()
            .find(|time| has_samples(time, Some(spike.container)))
            .map(|time| (time, &*only_it));
        let baseline =
            own.or_else(|| Some((neighbours.iter().find(|time| has_samples(time, None))?, "")));
        let diff = baseline.map(|(before, only)| {
            format!(
                "{PROGRAM} diff {input}{only}{flags} --by-cores {} {}",
                range("a-", before),
                range("b-", &spike.time)
            )
        });
        [report].into_iter().chain(diff).collect()
    }
}
