//! `agent`: turns the flags and the config file into the agent's settings.

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use ureq::http::Uri;

use super::sampling_flags::{SamplingFlags, parse_size};
use super::selection_flags::{SelectionFlags, TrackerFlags};
use super::{config_file, config_text};
use crate::agent::{self, Limits, PushTarget, Settings, Token, parse_url};
use crate::model::CallGraph;
use crate::recorder::Selection;
use crate::sampler;
use crate::sys::time_text::parse_duration;

/// A prime, so that it does not fall in step with periodic work.
const DEFAULT_FREQUENCY: u64 = 19;
const DEFAULT_DIR: &str = "/var/lib/perfns";
const DEFAULT_LIMITS: Limits = Limits {
    rotate: Duration::from_secs(60),
    max_bytes: 1 << 30,
    max_age: Duration::from_hours(7 * 24),
};

/// Sample the host continuously into a folder of rotating segments
#[derive(Args)]
pub struct Agent {
    /// A TOML file whose keys are the names of the flags, which override it. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the settings that would be used, as a config file, and exit
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    flags: AgentFlags,
}

/// All that the config file can set too.
#[derive(Args, Clone, Debug, Default)]
pub struct AgentFlags {
    /// The folder for segments and the store [default: /var/lib/perfns]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// How long each segment is [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub rotate: Option<Duration>,
    /// The most that the folder may hold, with the store [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_max_size)]
    pub max_size: Option<u64>,
    /// How long segments are kept [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub max_age: Option<Duration>,
    /// Serve the page, profiles, /metrics and /healthz here, such as 127.0.0.1:9464 [default: off]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// A file with the secret that requests for the page and for profiles must carry
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Send each segment as OTLP profiles to this receiver, such as https://collector:4318
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub push: Option<Uri>,
    /// A file of headers to send with them, one `Name: value` a line
    #[arg(long, value_name = "FILE")]
    pub push_headers: Option<PathBuf>,
    #[command(flatten)]
    pub selection: SelectionFlags,
    #[command(flatten)]
    pub sampling: SamplingFlags,
    #[command(flatten)]
    pub tracker: TrackerFlags,
}

pub fn parse_max_size(text: &str) -> Result<u64, String> {
    parse_size(text).and_then(|bytes| {
        if bytes < 64 << 10 {
            Err("give at least 64K, with a unit such as 500M".into())
        } else {
            Ok(bytes)
        }
    })
}

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.ok_or_else(|| "give an address and a port, such as 127.0.0.1:9464".into())
}

impl Agent {
    pub fn run(self) -> Result<()> {
        if self.check {
            return Ok(std::io::stdout().write_all(config_text::of(&self.settings()?).as_bytes())?);
        }
        super::raise_descriptor_limit();
        super::block_on(agent::run(|| self.settings()))
    }

    fn settings(&self) -> Result<Settings> {
        let (flags, file) = (
            self.flags.clone(),
            self.config.as_deref().map(config_file::read).transpose()?.unwrap_or_default(),
        );
        let sampling = flags.sampling.or(file.sampling);
        let selected = flags
            .selection
            .selection(true)?
            .map_or_else(|| file.selection.selection(true), |selection| Ok(Some(selection)))?;
        let (push, headers) = (flags.push.or(file.push), flags.push_headers.or(file.push_headers));
        ensure!(
            push.is_some() || headers.is_none(),
            "push-headers has no use without push: give the receiver's URL"
        );
        Ok(Settings {
            dir: std::path::absolute(flags.dir.or(file.dir).unwrap_or_else(|| DEFAULT_DIR.into()))?,
            limits: Limits {
                rotate: flags.rotate.or(file.rotate).unwrap_or(DEFAULT_LIMITS.rotate),
                max_bytes: flags.max_size.or(file.max_size).unwrap_or(DEFAULT_LIMITS.max_bytes),
                max_age: flags.max_age.or(file.max_age).unwrap_or(DEFAULT_LIMITS.max_age),
            },
            listen: flags.listen.or(file.listen),
            token: flags.token_file.or(file.token_file).as_deref().map(Token::read).transpose()?,
            push: push.map(|url| PushTarget::new(url, headers)).transpose()?,
            selection: selected.unwrap_or(Selection::Machine),
            sampler: sampler::Config {
                samples_idle: false,
                ..sampling.config(DEFAULT_FREQUENCY, CallGraph::Auto)?
            },
            tracking: flags.tracker.or(file.tracker).for_sampling(!sampling.no_ebpf),
        })
    }
}
