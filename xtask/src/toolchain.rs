//! Finds or installs what building eBPF on stable Rust needs: bpf-linker and the library's sources.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{packages, shell};

const LINKER_VERSION: &str = "0.13.0";
const SOURCES_IN_SYSROOT: &str = "lib/rustlib/src/rust/library";

/// The path of a bpf-linker that is built on the same LLVM as rustc.
pub fn linker() -> Result<PathBuf> {
    let llvm = llvm_major()?;
    let root = shell::tool_cache()?.join(format!("bpf-linker-{LINKER_VERSION}-llvm-{llvm}"));
    let linker = root.join("bin/bpf-linker");
    packages::install(&[&format!("llvm-{llvm}"), &format!("llvm-{llvm}-dev")])?;
    if !linker.exists() {
        eprintln!("xtask: building bpf-linker, which takes about a minute");
        let path = format!("/usr/lib/llvm-{llvm}/bin:{}", env::var("PATH").unwrap_or_default());
        let mut install = shell::cargo();
        install.args(["install", "bpf-linker", "--version", LINKER_VERSION, "--locked"]);
        install.args(["--no-default-features", "--features", &format!("llvm-{llvm}")]);
        // Its work is done inside LLVM, so optimising it would only prolong this step.
        install.arg("--debug");
        shell::run(install.arg("--root").arg(&root).env("PATH", path))?;
    }
    Ok(linker)
}

/// The sources of `core`, which has no prebuilt copy for eBPF.
pub fn library_sources() -> Result<PathBuf> {
    let sysroot = shell::output(Command::new("rustc").args(["--print", "sysroot"]))?;
    let in_sysroot = Path::new(sysroot.trim()).join(SOURCES_IN_SYSROOT);
    let version = rustc_says("release: ")?;
    let prefix = shell::tool_cache()?.join(format!("rust-src-{version}"));
    let in_cache = prefix.join(SOURCES_IN_SYSROOT);
    if let Some(found) = [&in_sysroot, &in_cache].into_iter().find(|path| path.exists()) {
        return Ok(found.clone());
    }
    if shell::run(Command::new("rustup").args(["component", "add", "rust-src"])).is_ok() {
        return Ok(in_sysroot);
    }
    ensure!(
        shell::is_on_path("micromamba"),
        "rustup cannot add rust-src. Install your system's rust-src package, or micromamba"
    );
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge"]);
    shell::run(create.arg("--prefix").arg(&prefix).arg(format!("rust-src={version}")))?;
    Ok(in_cache)
}

/// The path of one of LLVM's programs.
pub fn llvm_tool(name: &str) -> Result<PathBuf> {
    let debians = PathBuf::from(format!("/usr/lib/llvm-{}/bin/{name}", llvm_major()?));
    Ok(if debians.exists() { debians } else { name.into() })
}

fn llvm_major() -> Result<String> {
    Ok(rustc_says("LLVM version: ")?.split('.').take(1).collect())
}

fn rustc_says(label: &str) -> Result<String> {
    let details = shell::output(Command::new("rustc").arg("-vV"))?;
    let value = details.lines().find_map(|line| line.strip_prefix(label));
    value.map(str::to_owned).with_context(|| format!("`rustc -vV` has no line \"{label}\""))
}
