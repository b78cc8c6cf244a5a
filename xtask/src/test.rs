//! Builds the tests as the user, and runs those that need the kernel as root.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{packages, shell};

/// The compilers, runtimes and peer tools that the end-to-end tests run.
const PACKAGES: &[&str] = &[
    "binutils",
    "bsdutils",
    "btrfs-progs",
    "chromium",
    "crun",
    "curl",
    "debuginfod",
    "default-jdk-headless",
    "dpkg-dev",
    "e2fsprogs",
    "g++",
    "gcc",
    "golang-go",
    "iproute2",
    "libc6-dev",
    "linux-perf",
    "lld",
    "mold",
    "mount",
    "musl-tools",
    "nodejs",
    "podman",
    "procps",
    "runc",
    "strace",
    "systemd",
    "util-linux",
    "xfsprogs",
    "xz-utils",
];

pub fn run(arguments: &[String]) -> Result<()> {
    install_packages()?;
    let binary = shell::build_release()?;
    let end_to_end = build_program("e2e")?;

    let mut unit = shell::cargo();
    unit.args(["test", "--locked", "--workspace"]);
    unit.args([
        "--exclude",
        "perfns-ebpf",
        "--exclude",
        "perfns-fuzz",
        "--exclude",
        "perfns-tests",
    ]);
    shell::run(unit.arg("--").args(arguments))?;

    let mut root = shell::as_root("env");
    root.args([assignment("PERFNS_BIN", &binary), assignment("PERFNS_FIXTURES", &fixtures()?)]);
    root.args(env::var("PERFNS_TIER").map(|tier| format!("PERFNS_TIER={tier}")));
    shell::run(root.arg(end_to_end).args(arguments))
}

pub fn install_packages() -> Result<()> {
    packages::install(PACKAGES)
}

/// Builds the test program `tests/tests/NAME`, and returns its path.
pub fn build_program(name: &str) -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    cargo.args(["test", "--locked", "--no-run", "--package", "perfns-tests", "--test", name]);
    let messages = shell::output(cargo.arg("--message-format=json-render-diagnostics"))?;
    (messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no test program called {name}"))
}

/// The cache of compiled workloads. The user makes it, so that `cargo clean` can empty it.
pub fn fixtures() -> Result<PathBuf> {
    let folder = env::var_os("PERFNS_FIXTURES").unwrap_or_else(|| "perfns-fixtures".into());
    let folder = shell::target_dir().join(folder);
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

fn assignment(variable: &str, path: &Path) -> OsString {
    [variable.as_ref(), path.as_os_str()].join("=".as_ref())
}
