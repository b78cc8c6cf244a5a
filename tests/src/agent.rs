//! A running agent, its folder and its HTTP endpoints.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use crate::{Cgroup, Finished, Recording, Run, Running, Scratch, Signal};

const FOLDER: &str = "history";

pub struct Agent<'a> {
    scratch: &'a Scratch,
    process: Running,
}

/// The text of `/metrics` at one moment.
pub struct Metrics(pub String);

impl Scratch {
    /// An agent that samples only `cgroup`, into `history`.
    pub fn agent_command(&self, cgroup: &Cgroup, flags: &str) -> Command {
        self.perfns(&Agent::words(&format!("--cgroup {} {flags}", cgroup.name())))
    }

    #[track_caller]
    pub fn start_agent(&self, cgroup: &Cgroup, flags: &str) -> Agent<'_> {
        Agent::start(self, &mut self.agent_command(cgroup, flags))
    }

    /// The agent's whole folder.
    pub fn history(&self) -> Recording<'_> {
        self.recording_at(FOLDER)
    }

    /// The paths of the finished segments, oldest first.
    pub fn finished_segments(&self) -> Vec<String> {
        self.segments().into_iter().filter(|path| !path.ends_with("--open.data")).collect()
    }

    /// The same, with any that are open.
    pub fn segments(&self) -> Vec<String> {
        let names = fs::read_dir(self.path(FOLDER)).unwrap().flatten().map(|file| file.file_name());
        let paths = names.map(|name| format!("{FOLDER}/{}", name.display()));
        let mut segments: Vec<_> = paths.filter(|path| path.ends_with(".data")).collect();
        segments.sort();
        segments
    }

    /// The size of all files in the agent's folder, the store's included.
    pub fn history_bytes(&self) -> u64 {
        // find fails if the agent removes a file meanwhile.
        let sizes = self.shell(&format!("find {FOLDER} -type f -printf '%s\\n'")).finish().stdout;
        sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
    }
}

impl<'a> Agent<'a> {
    /// The arguments of an agent on `history` and a free port. `flags` must select what to sample.
    pub fn words(flags: &str) -> String {
        let tier = std::env::var("PERFNS_TIER").ok().filter(|tier| !tier.is_empty());
        let tier = tier.map(|tier| format!("--tier {tier}")).unwrap_or_default();
        format!("agent --dir {FOLDER} --listen 127.0.0.1:0 {tier} {flags}")
    }

    /// Starts `command`, and waits until it samples.
    #[track_caller]
    pub fn start(scratch: &'a Scratch, command: &mut Command) -> Self {
        let agent = Self { scratch, process: command.start() };
        agent.wait_for_log("started", 1);
        agent
    }

    /// Waits until `count` lines have a message that starts with `message`.
    #[track_caller]
    pub fn wait_for_log(&self, message: &str, count: usize) {
        let field = format!("msg=\"{message}");
        self.wait_until(message, || {
            let log = self.stderr();
            log.ends_with('\n') && log.matches(&field).count() >= count
        });
    }

    /// As `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        let log = self.stderr();
        let address = log.split_whitespace().find_map(|field| field.strip_prefix("listen="));
        address.expect("the agent logs its address").into()
    }

    /// A request that prints its status code alone, and leaves the body in the file `body`.
    pub fn request(&self, curl_flags: &str, path: &str) -> Command {
        let url = format!("http://{}{path}", self.address());
        self.scratch.shell(&format!("curl -s -o body -w '%{{http_code}}' {curl_flags} '{url}'"))
    }

    /// The body of a request that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        self.scratch.sh(&format!("curl -sSf 'http://{}{path}'", self.address()))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics"))
    }

    #[track_caller]
    pub fn wait_for_segments(&self, count: usize) {
        self.wait_until("finished segments", || self.scratch.finished_segments().len() >= count);
    }

    /// Ends it with SIGTERM, which must succeed.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::TERM);
        self.process.succeed()
    }
}

impl Deref for Agent<'_> {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}

impl Metrics {
    /// The sum of the series called `name`, which may include labels.
    #[track_caller]
    pub fn value(&self, name: &str) -> f64 {
        let is_wanted = |series: &str| series == name || series.starts_with(&format!("{name}{{"));
        let series = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let values = series.filter(|(series, _)| is_wanted(series));
        let sum = values.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|a, b| a + b);
        sum.unwrap_or_else(|| panic!("no {name} in:\n{}", self.0))
    }
}
