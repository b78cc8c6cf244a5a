//! Builds the tests as the user, and runs those that need the kernel as root.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arch::Arch;
use crate::{cross, packages, shell};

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
    "dwz",
    "e2fsprogs",
    "g++",
    "gcc",
    "golang-go",
    "iproute2",
    "libc6-dev",
    "libexpat1-dev",
    "libfcgi-bin",
    "libjemalloc2",
    "libmimalloc-dev",
    "libtcmalloc-minimal4",
    "linux-perf",
    "lld",
    "mold",
    "mount",
    "musl-tools",
    "nodejs",
    "openssl",
    "patchelf",
    "php-cli",
    "php-fpm",
    "podman",
    "procps",
    "python3-dev",
    "python3-pip",
    "ruby",
    "runc",
    "strace",
    "systemd",
    "tmux",
    "util-linux",
    "xfsprogs",
    "xz-utils",
    "zlib1g-dev",
];

/// What Debian lacks, and the tests that need it. Without micromamba, those count as ignored.
pub const CONDA_PACKAGES: &[&str] = &["dotnet-sdk=10", "esbuild", "go-nocgo>=1.26"];
/// Each gets a folder of its own. Those with a `t` are free-threaded.
const CONDA_PYTHONS: &[&str] =
    &["3.8", "3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15", "3.15t"];
const CONDA_VMS: [(&str, &[&str]); 5] = [
    ("openjdk", &["8", "11", "21", "25"]),
    ("nodejs", &["18", "20", "22", "24", "26"]),
    ("ruby", &["3.2", "3.3", "3.4", "4.0"]),
    ("php", &["8.1", "8.5"]),
    ("dotnet-runtime", &["8", "9"]),
];
pub const NEEDS_CONDA: &str = "conda::";
const NEED_A_PEER: [(&str, &str); 2] =
    [("PERFNS_PARCA", "agent::stores::parca_"), ("PERFNS_COLLECTOR", "agent::stores::collector_")];
/// These need Linux 6.13.3, and are skipped on an older one.
pub const NEEDS_A_NEW_KERNEL: &str = "allocations::";
/// The version of Node.js that every run tests. Debian's own is too old to be read, while its Python
/// and its JDK serve for theirs.
const USUAL_NODE: u32 = 22;

pub fn run(all_versions: bool, arguments: &[String]) -> Result<()> {
    install_packages()?;
    let binary = shell::build_release()?;
    let end_to_end = build_program("e2e")?;

    shell::run(unit_tests().arg("--").args(arguments))?;

    let as_root = |settings: &[OsString]| -> Result<Command> {
        let mut root = shell::as_root("env");
        root.args([assignment("PERFNS_BIN", &binary), assignment("PERFNS_FIXTURES", &fixtures()?)]);
        root.args(env::var("PERFNS_TIER").map(|tier| format!("PERFNS_TIER={tier}")));
        root.args(settings).arg(&end_to_end);
        Ok(root)
    };
    let skipped = ["--skip", NEEDS_A_NEW_KERNEL].into_iter().filter(|_| !has_a_new_kernel());
    shell::run(as_root(&[])?.args(arguments).args(skipped))?;

    for (setting, tests) in NEED_A_PEER {
        if let Some(path) = env::var_os(setting) {
            shell::run(as_root(&[assignment(setting, path.as_ref())])?.args(["--ignored", tests]))?;
        }
    }
    let mut of_conda = list(&end_to_end, arguments)?;
    of_conda.retain(|test| test.starts_with(NEEDS_CONDA));
    of_conda.retain(|test| all_versions || !is_of_another_version(test));
    if of_conda.is_empty() || !shell::is_on_path("micromamba") {
        return Ok(());
    }
    let prefix = assignment("PERFNS_CONDA", &install_conda_packages(all_versions)?);
    shell::run(as_root(&[prefix])?.args(["--ignored", "--exact"]).args(of_conda))
}

fn has_a_new_kernel() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let numbers = release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    numbers.ge([6, 13, 3])
}

fn is_of_another_version(test: &str) -> bool {
    ["conda::python::", "conda::vms::"].iter().any(|module| test.starts_with(module))
        && !test.contains(&format!("node_{USUAL_NODE}_"))
}

/// This also builds the examples, which some end-to-end tests run.
fn unit_tests() -> Command {
    let mut cargo = shell::cargo();
    cargo.args(["test", "--locked", "--workspace"]);
    for package in ["perfns-ebpf", "perfns-fuzz", "perfns-tests"] {
        cargo.args(["--exclude", package]);
    }
    cargo
}

/// The names of a test program's tests that match `filters`.
pub fn list(program: &Path, filters: &[String]) -> Result<Vec<String>> {
    let list = shell::output(Command::new(program).arg("--list").args(filters))?;
    Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
}

/// Returns the folder that has them, which is also how the name of each runtime's folder begins.
fn install_conda_packages(all_versions: bool) -> Result<PathBuf> {
    if all_versions {
        install_every_version()?;
    }
    conda_vm("nodejs", USUAL_NODE)?;
    packages::from_conda("conda", CONDA_PACKAGES)
}

fn install_every_version() -> Result<()> {
    for version in CONDA_PYTHONS {
        let package = match version.strip_suffix('t') {
            Some(number) => format!("python-freethreading={number}"),
            None => format!("python={version}"),
        };
        packages::from_conda(&format!("conda-python-{version}"), &[&package])?;
    }
    packages::from_conda("conda-kotlin", &["kotlin"])?;
    packages::from_conda("conda-nuitka", &["nuitka", "python=3.12"])?;
    for (package, versions) in CONDA_VMS {
        versions.iter().try_for_each(|&version| conda_vm(package, version).map(drop))?;
    }
    Ok(())
}

/// Installs that version of a package, and returns its folder.
pub fn conda_vm(package: &str, version: impl Display) -> Result<PathBuf> {
    packages::from_conda(&format!("conda-{package}-{version}"), &[&format!("{package}={version}")])
}

pub fn install_packages() -> Result<()> {
    packages::install(PACKAGES)
}

/// Builds the test program `tests/tests/NAME`, and returns its path.
pub fn build_program(name: &str) -> Result<PathBuf> {
    shell::run(unit_tests().args(["--no-run", "--quiet"]))?;
    built_by(shell::cargo().args(["test", "--locked"]), name)
}

/// The same for another processor.
pub fn cross_build_program(name: &str, arch: Arch) -> Result<PathBuf> {
    let mut cargo = cross::cargo("test", arch)?;
    built_by(cargo.args(["--config", "profile.release.package.perfns-tests.opt-level=0"]), name)
}

fn built_by(cargo: &mut Command, name: &str) -> Result<PathBuf> {
    cargo.args(["--no-run", "--package", "perfns-tests", "--test", name]);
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
