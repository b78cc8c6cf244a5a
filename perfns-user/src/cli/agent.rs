//! `agent`: turns the flags and the config file into the agent's settings.

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use ureq::http::Uri;

use super::config_file::{self, Setting};
use super::config_text;
use super::sampling_flags::{SamplingFlags, parse_size};
use super::selection_flags::{SelectionFlags, TrackerFlags};
use crate::agent::{self, Limits, Protocol, PushReceiver, PushTarget, Settings, Token, parse_url};
use crate::model::CallGraph;
use crate::recorder::Selection;
use crate::sampler;
use crate::sys::time_text::parse_duration;

/// A prime, so that it does not fall in step with periodic work.
const DEFAULT_FREQUENCY: u64 = 19;

/// Sample the host continuously into a folder of rotating segments
#[derive(Args)]
pub struct Agent {
    /// A TOML file whose keys are the names of the flags, which override it. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the settings that would be used, as a config file, try the receiver of --push, and exit
    #[arg(long)]
    check: bool,
    /// With --check, do not try the receiver
    #[arg(long, requires = "check")]
    offline: bool,
    #[command(flatten)]
    flags: TypedFlags,
}

/// The [`AgentFlags`] that are on the command line, as they were typed.
struct TypedFlags(Vec<Setting>);

impl FromArgMatches for TypedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |flag: &Arg| {
            let id = flag.get_id().as_str();
            let values = matches.get_raw(id)?.map(Into::into).collect();
            (matches.value_source(id)? == ValueSource::CommandLine)
                .then(|| Setting { flag: flag.clone(), values })
        };
        Ok(Self(AgentFlags::command().get_arguments().filter_map(typed).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|typed| *self = typed)
    }
}

impl Args for TypedFlags {
    fn augment_args(command: Command) -> Command {
        AgentFlags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        AgentFlags::augment_args_for_update(command)
    }
}

/// All that the config file can set too.
#[derive(Args)]
pub struct AgentFlags {
    /// The folder for segments and the store
    #[arg(long, default_value = "/var/lib/perfns")]
    pub dir: PathBuf,
    /// How long each segment is
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "60s")]
    pub rotate: Duration,
    /// The most that the folder may hold, with the store
    #[arg(long, value_name = "SIZE", value_parser = parse_max_size, default_value = "1G")]
    pub max_size: u64,
    /// How long segments are kept
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
    pub max_age: Duration,
    /// Serve the page, profiles, /metrics and /healthz here, such as 127.0.0.1:9464 [default: off]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// A file with the secret that requests for the page and for profiles must carry
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Send each segment to this receiver, such as https://collector:4318
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub push: Option<Uri>,
    /// What that receiver speaks
    #[arg(long, value_name = "PROTOCOL", default_value = "otlp", ignore_case = true)]
    pub push_protocol: Protocol,
    /// The keys of pods' and programs' labels that are sent too. No others leave the host
    #[arg(long, value_name = "KEYS", value_delimiter = ',')]
    pub push_label: Vec<String>,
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

impl AgentFlags {
    /// A parser of these flags alone.
    pub fn command() -> Command {
        let plain = Command::new("agent").no_binary_name(true).disable_help_flag(true);
        let mut command = Self::augment_args(plain.args_override_self(true));
        command.build();
        command
    }
}

/// Whether a flag on the command line takes the place of a key in the file.
fn overrides(typed: &Setting, key: &Setting, flags: &Command) -> bool {
    let is_selection = |setting: &Setting| setting.flag.get_help_heading() == Some("Selection");
    typed.flag == key.flag
        || typed.conflicts_with(key, flags)
        || (is_selection(typed) && is_selection(key))
        || (typed.flag.get_short() == Some('g') && key.flag.get_long() == Some("call-graph"))
}

fn parse_max_size(text: &str) -> Result<u64, String> {
    parse_size(text).and_then(|bytes| {
        if bytes < 64 << 10 {
            Err("give at least 64K, with a unit such as 500M".into())
        } else {
            Ok(bytes)
        }
    })
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    address.ok_or_else(|| "give an address and a port, such as 127.0.0.1:9464".into())
}

impl Agent {
    pub fn run(self) -> Result<()> {
        if self.check {
            let settings = self.settings()?;
            std::io::stdout().write_all(config_text::of(&settings).as_bytes())?;
            let Some(target) = settings.push.filter(|_| !self.offline) else { return Ok(()) };
            let url = target.url.clone();
            return PushReceiver::new(target)
                .check()
                .with_context(|| format!("cannot push to {url}"));
        }
        super::runtime::raise_descriptor_limit();
        super::runtime::block_on(agent::run(|| self.settings()))
    }

    fn flags(&self) -> Result<AgentFlags> {
        let (command, TypedFlags(typed)) = (AgentFlags::command(), &self.flags);
        let read = |path| config_file::read(path, &command);
        let mut keys = self.config.as_deref().map(read).transpose()?.unwrap_or_default();
        keys.retain(|key| !typed.iter().any(|flag| overrides(flag, key, &command)));
        let words = keys.iter().chain(typed).flat_map(Setting::words);
        Ok(AgentFlags::from_arg_matches(&command.try_get_matches_from(words)?)?)
    }

    fn settings(&self) -> Result<Settings> {
        let flags = self.flags()?;
        ensure!(
            flags.push.is_some() || flags.push_headers.is_none(),
            "push-headers has no use without push: give the receiver's URL"
        );
        let push =
            flags.push.map(|url| PushTarget::new(url, flags.push_protocol, flags.push_headers));
        Ok(Settings {
            dir: std::path::absolute(flags.dir)?,
            limits: Limits {
                rotate: flags.rotate,
                max_bytes: flags.max_size,
                max_age: flags.max_age,
            },
            listen: flags.listen,
            token: flags.token_file.as_deref().map(Token::read).transpose()?,
            push: push.transpose()?.map(|target| PushTarget { labels: flags.push_label, ..target }),
            selection: flags.selection.selection(true)?.unwrap_or(Selection::Machine),
            sampler: sampler::Config {
                samples_idle: false,
                ..flags.sampling.config(DEFAULT_FREQUENCY, CallGraph::Auto)?
            },
            tracking: flags.tracker.for_sampling(!flags.sampling.no_ebpf),
        })
    }
}
