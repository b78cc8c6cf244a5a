//! The project's tasks: `cargo xtask --help`.

mod demo;
mod ebpf;
mod packages;
mod shell;
mod test;
mod toolchain;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Build the eBPF object that perfns-user embeds, installing the tools that this needs
    BuildEbpf {
        /// Build nothing, and fail if the object is older than its sources
        #[arg(long)]
        check: bool,
    },
    /// Record a short-lived container and print the report
    Demo,
    /// Run all tests, installing the programs that they need
    Test {
        /// Passed to each test program, such as a part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::BuildEbpf { check: true } => ebpf::check(),
        Task::BuildEbpf { check: false } => ebpf::build(),
        Task::Demo => demo::run(),
        Task::Test { arguments } => test::run(&arguments),
    };
    if let Err(error) = outcome {
        eprintln!("xtask: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
