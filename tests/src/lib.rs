//! The harness of the end-to-end tests, which run the real binary on the real kernel, as root.
//!
//! A test makes a [`Scratch`] folder, installs [`Fixture`]s in it, records a shell script, and
//! checks the [`Samples`]. Tests record only what they start, and wait on conditions, not clocks.
//!
//! | Variable | Meaning | Default |
//! |---|---|---|
//! | `PERFNS_BIN` | the binary under test | `target/release/perfns-user` |
//! | `PERFNS_TIER` | `fexit` or `tracepoints`, for `--tier` | the binary's choice |
//! | `PERFNS_FIXTURES` | where compiled workloads are kept | `perfns-fixtures` in the target folder |
//! | `PERFNS_EMULATED` | set in a guest, for [`real_or_emulated`] | unset |
//! | `PERFNS_PATH` | folders to search for programs before the usual ones | none |

mod agent;
mod browser;
mod bundle;
mod cgroup;
mod collector;
mod fixture;
mod history;
mod mount;
mod perfns;
mod recording;
mod running;
mod samples;
mod scratch;
mod variants;
mod wait;

pub use agent::{Agent, Metrics};
pub use bundle::Bundle;
pub use cgroup::Cgroup;
pub use collector::{Collected, Collector};
pub use fixture::Fixture;
pub use mount::Mount;
pub use perfns::{AS_NOBODY, NOBODY, binary};
pub use recording::Recording;
pub use running::{Finished, Run, Running};
pub use rustix::process::Signal;
pub use samples::{Frame, Sample, Samples, json_lines};
pub use scratch::Scratch;
pub use variants::Variants;
pub use wait::{wait_for, wait_until};

/// Chooses a threshold. An emulated CPU spends its time otherwise, and must not lower the host's.
pub fn real_or_emulated<T>(real: T, emulated: T) -> T {
    if std::env::var_os("PERFNS_EMULATED").is_some() { emulated } else { real }
}

/// Asserts that a text contains another, and shows both if not.
#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no `{wanted}` in:\n{text}");
}
