//! Makes the profile that an HTTP request asks for.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{clock, procfs};

pub const MAX_SECONDS: u64 = 300;
const MAX_BYTES: usize = 64 << 20;
/// By then the last samples are in the folder.
const WRITE_DELAY: Duration = super::TICK
    .saturating_add(crate::recording::SYMBOL_WAIT)
    .saturating_add(Duration::from_millis(100));
const EXPORT_TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    #[serde(default = "default_seconds")]
    pub seconds: u64,
    container: Option<String>,
    pod: Option<String>,
    cgroup: Option<String>,
}

/// As in Go's own endpoint.
fn default_seconds() -> u64 {
    30
}

/// Waits out the period, and then exports it from the folder.
///
/// A process of its own does that, so that its memory is not the agent's to keep.
pub async fn collect(folder: &Path, query: &Query) -> Result<Vec<u8>> {
    let since = jiff::Timestamp::from_nanosecond(clock::to_wall_clock(clock::now()).into())?;
    let period = Duration::from_secs(query.seconds);
    tokio::time::sleep(period + WRITE_DELAY).await;

    let mut export = Command::new(procfs::own_program());
    export.args(["export", "--format=pprof", "--output=-", "--input"]).arg(folder);
    export.args([format!("--since={since}"), format!("--until={}", since + period)]);
    let filters = [("container", &query.container), ("pod", &query.pod), ("cgroup", &query.cgroup)];
    export.args(
        filters.iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?))),
    );
    // A request must not make the agent contact other servers.
    export.env_remove("DEBUGINFOD_URLS").stdin(Stdio::null());
    let output = tokio::time::timeout(
        EXPORT_TIME_LIMIT,
        tokio::process::Command::from(export).kill_on_drop(true).output(),
    );
    let output =
        output.await.context("the profile took too long to make: ask for fewer seconds")??;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    ensure!(
        output.stdout.len() <= MAX_BYTES,
        "the profile is over {} MiB: ask for fewer seconds, or one container",
        MAX_BYTES >> 20
    );
    Ok(output.stdout)
}
