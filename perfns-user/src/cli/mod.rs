//! The command line. Each subcommand has a file, which holds its flags and runs it.

mod agent;
mod agent_log;
mod child;
mod config_file;
mod config_text;
mod diff;
mod doctor;
mod dump;
mod export;
mod input_flags;
mod live;
mod logging;
mod manuals;
mod perf_habits;
mod ps;
mod record;
mod report;
mod runtime;
mod sampling_flags;
mod script;
mod selection_flags;
mod stop;
mod timeline;
mod top;
mod watch;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgAction, CommandFactory, Parser, Subcommand};

use crate::capture::fetcher;
use crate::tracker::ThreadMap;

/// A CPU profiler for containers: every sample gets the right name, even after the container is gone
#[derive(Parser)]
#[command(name = "perfns-user", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Say what is going on, including the eBPF programs' log
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Record),
    Report(report::Report),
    Timeline(timeline::Timeline),
    Script(script::Script),
    Export(export::Export),
    Diff(diff::Diff),
    Dump(dump::Dump),
    Top(top::Top),
    Ps(ps::Ps),
    Watch(watch::Watch),
    Agent(agent::Agent),
    Doctor(doctor::Doctor),
    /// Print completions for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write the man pages to a folder
    ManPages {
        dir: std::path::PathBuf,
    },
    #[command(name = fetcher::COMMAND, hide = true)]
    Fetcher,
}

/// Runs the program.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into());
        match perf_habits::advice(&error, arguments) {
            Some(advice) => clap::Error::raw(error.kind(), advice + "\n").exit(),
            None => error.exit(),
        }
    });
    logging::init(cli.verbose, matches!(cli.command, Command::Agent(_)));
    let failure =
        if let Command::Diff(diff) = &cli.command { diff.failure() } else { ExitCode::FAILURE };
    match run(cli.command) {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}{}", descriptor_advice(&error));
            failure
        }
    }
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Record(record) => return record.run(),
        Command::Report(report) => report.run()?,
        Command::Timeline(timeline) => timeline.run()?,
        Command::Script(script) => script.run()?,
        Command::Export(export) => export.run()?,
        Command::Diff(diff) => return diff.run(),
        Command::Dump(dump) => dump.run()?,
        Command::Top(top) => top.run()?,
        Command::Ps(ps) => ps.run()?,
        Command::Watch(watch) => return watch.run(),
        Command::Agent(agent) => agent.run()?,
        Command::Doctor(doctor) => return doctor.run(),
        Command::Completions { shell } => manuals::print_completions(Cli::command(), shell)?,
        Command::ManPages { dir } => manuals::write_man_pages(Cli::command(), &dir)?,
        Command::Fetcher => fetcher::serve(ThreadMap::from_fd)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Whoever was reading has seen enough, as `head` does.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        cause
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    })
}

/// Any call can be the one that runs out of descriptors, and libraries word that as they like.
fn descriptor_advice(error: &anyhow::Error) -> String {
    use rustix::process::{Resource, getrlimit};
    let text = format!("{error:#}");
    if !text.contains(&format!("os error {}", libc::EMFILE)) {
        return String::new();
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(0);
    format!(
        ". The limit of {limit} open files is in the way: raise `ulimit -n`, or LimitNOFILE in a service"
    )
}

#[cfg(any(test, feature = "testing"))]
pub fn check_config_syntax(bytes: &[u8]) {
    // A host name in `listen` would be looked up.
    if !bstr::ByteSlice::contains_str(bytes, "listen") {
        let _ = config_file::parse(bytes, &agent::AgentFlags::command());
    }
}
