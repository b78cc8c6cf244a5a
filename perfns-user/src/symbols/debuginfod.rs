//! Fetches files by build id from the servers in DEBUGINFOD_URLS.

use std::cell::LazyCell;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ureq::Agent;

use crate::sys::{cache_home, http_client};

const MAX_DOWNLOAD_BYTES: u64 = 4 << 30;
/// As in elfutils, whose cache this shares.
const REMEMBER_MISS_FOR: Duration = Duration::from_secs(600);

pub struct Debuginfod {
    servers: Vec<String>,
    /// Those of `file://`, which are laid out as a server is.
    folders: Vec<String>,
    /// A server that has been given up might have had a file.
    has_all_servers: bool,
    agent: LazyCell<Agent>,
}

enum Answer {
    Found(File),
    Missing,
    Refused,
}

impl Debuginfod {
    pub fn from_environment() -> Option<Self> {
        let words = std::env::var("DEBUGINFOD_URLS").ok()?;
        // Fedora's words ask for signatures to be checked. Nothing that we fetch is run.
        let urls = words.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let (folders, servers): (Vec<_>, Vec<_>) = urls
            .map(|url| url.trim_end_matches('/').to_owned())
            .partition(|url| url.starts_with("file://"));
        let is_used = !(folders.is_empty() && servers.is_empty());
        is_used.then(|| Self {
            servers,
            folders,
            has_all_servers: true,
            agent: LazyCell::new(agent),
        })
    }

    /// `kind` is `debuginfo` or `executable`. The caller checks that the file has the build id.
    pub fn fetch(&mut self, build_id: &str, kind: &str) -> Option<File> {
        if !build_id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let path = format!("buildid/{build_id}/{kind}");
        let in_folder =
            |url: &String| File::open(Path::new(url.strip_prefix("file://")?).join(&path)).ok();
        if let Some(file) = self.folders.iter().find_map(in_folder) {
            return Some(file);
        }
        let cached = cache()?.join(build_id).join(kind);
        // An empty file stands for an id that no server had.
        match fs::metadata(&cached) {
            Ok(known) if known.len() > 0 => return File::open(&cached).ok(),
            Ok(miss)
                if miss.modified().ok()?.elapsed().is_ok_and(|age| age < REMEMBER_MISS_FOR) =>
            {
                return None;
            }
            _ => {}
        }
        let mut is_missing = self.has_all_servers && !self.servers.is_empty();
        for server in self.servers.clone() {
            match self.ask(&format!("{server}/{path}"), &cached) {
                Ok(Answer::Found(file)) => return Some(file),
                Ok(Answer::Missing) => {}
                Ok(Answer::Refused) => is_missing = false,
                // One that does not answer would cost its time limit for every file.
                Err(error) => {
                    tracing::warn!("giving up on the debuginfod server {server}: {error:#}");
                    self.servers.retain(|other| *other != server);
                    (is_missing, self.has_all_servers) = (false, false);
                }
            }
        }
        if is_missing {
            let _ = save(io::empty(), &cached);
        }
        None
    }

    fn ask(&self, url: &str, cached: &Path) -> Result<Answer> {
        Ok(match self.agent.get(url).call() {
            Err(ureq::Error::StatusCode(404)) => Answer::Missing,
            Err(ureq::Error::StatusCode(_)) => Answer::Refused,
            response => Answer::Found(save(
                response?.body_mut().with_config().limit(MAX_DOWNLOAD_BYTES).reader(),
                cached,
            )?),
        })
    }
}

fn agent() -> Agent {
    let seconds = std::env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|seconds| seconds.parse().ok());
    let patience = Some(Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(30)));
    let config = http_client().timeout_connect(patience).timeout_recv_response(patience);
    config.timeout_global(Some(Duration::from_secs(1800))).build().into()
}

/// The folder that gdb and perf use too.
fn cache() -> Option<PathBuf> {
    std::env::var_os("DEBUGINFOD_CACHE_PATH")
        .map(PathBuf::from)
        .or_else(|| Some(cache_home()?.join("debuginfod_client")))
}

fn save(mut content: impl io::Read, to: &Path) -> Result<File> {
    let folder = to.parent().context("the cache has no folder")?;
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut content, &mut draft)?;
    Ok(draft.persist(to)?)
}
