//! What a report is asked for.

use super::call_graph::CallGraphOptions;
use crate::profile::Key;

pub const DEFAULT_KEYS: [Key; 5] = [Key::Comm, Key::Thread, Key::Dso, Key::Symbol, Key::Call];

pub struct Options {
    /// It is for an [`Overview`], which needs none.
    pub omits_sections: bool,
    /// Empty for the default.
    pub keys: Vec<Key>,
    /// The only one to show.
    pub event: Option<usize>,
    /// The filters have left out the time on the CPU.
    pub has_only_waits: bool,
    /// The kinds of wait have been chosen, so idle ones rank like any other.
    pub ranks_idle_waits: bool,
    /// `None` for the event's default.
    pub children: Option<bool>,
    pub call_graph: CallGraphOptions,
    pub percent_limit: f64,
    /// Percentages are of the samples that are shown, not of all.
    pub is_relative: bool,
    pub shows_samples: bool,
}
