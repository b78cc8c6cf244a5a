//! Fetches files by build id from the servers in DEBUGINFOD_URLS.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::sys::cache_home;

const MAX_DOWNLOAD_BYTES: u64 = 4 << 30;

pub struct Debuginfod {
    servers: Vec<String>,
    agent: Agent,
}

impl Debuginfod {
    pub fn from_environment() -> Option<Self> {
        let servers: Vec<_> = std::env::var("DEBUGINFOD_URLS")
            .ok()?
            .split_whitespace()
            .map(|url| url.trim_end_matches('/').to_owned())
            .collect();
        servers.first()?;
        let seconds = std::env::var("DEBUGINFOD_TIMEOUT")
            .ok()
            .and_then(|seconds| seconds.parse().ok())
            .filter(|&seconds| seconds > 0);
        let patience = Some(Duration::from_secs(seconds.unwrap_or(30)));
        #[expect(deprecated, reason = "rustls's other provider is a large C build")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .timeout_connect(patience)
            .timeout_recv_response(patience);
        Some(Self {
            servers,
            agent: config.timeout_global(Some(Duration::from_secs(1800))).build().into(),
        })
    }

    /// `kind` is `debuginfo` or `executable`. The caller checks that the file has the build id.
    pub fn fetch(&mut self, build_id: &str, kind: &str) -> Option<File> {
        if !build_id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let cached = cache()?.join(build_id).join(kind);
        // Other clients leave an empty file for an id that no server had.
        if let Some(file) = File::open(&cached)
            .ok()
            .filter(|file| file.metadata().is_ok_and(|found| found.len() > 0))
        {
            return Some(file);
        }
        let mut found = None;
        self.servers.retain(|server| {
            if found.is_some() {
                return true;
            }
            let outcome =
                download(&self.agent, &format!("{server}/buildid/{build_id}/{kind}"), &cached);
            // One that does not answer would cost its time limit for every file.
            outcome
                .map(|file| found = file)
                .inspect_err(|error| {
                    tracing::warn!("giving up on the debuginfod server {server}: {error:#}")
                })
                .is_ok()
        });
        found
    }
}

/// The folder that gdb and perf use too.
fn cache() -> Option<PathBuf> {
    std::env::var_os("DEBUGINFOD_CACHE_PATH")
        .map(PathBuf::from)
        .or_else(|| Some(cache_home()?.join("debuginfod_client")))
}

fn download(agent: &Agent, url: &str, to: &std::path::Path) -> Result<Option<File>> {
    let mut response = match agent.get(url).call() {
        Err(ureq::Error::StatusCode(_)) => return Ok(None),
        response => response?,
    };
    let folder = to.parent().context("the cache has no folder")?;
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(
        &mut response.body_mut().with_config().limit(MAX_DOWNLOAD_BYTES).reader(),
        &mut draft,
    )?;
    Ok(Some(draft.persist(to)?))
}
