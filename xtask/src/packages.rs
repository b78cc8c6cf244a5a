//! Installs packages of Debian and of conda-forge.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::shell;

/// Installs those of `packages` that are missing. Without apt, it only names them.
pub fn install(packages: &[&str]) -> Result<()> {
    if !shell::is_on_path("apt-get") {
        eprintln!("xtask: this step needs your system's equivalents of: {}", packages.join(" "));
        return Ok(());
    }
    let missing: Vec<_> = packages.iter().filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    shell::run(shell::as_root("apt-get").args(["update", "--quiet"]))?;
    let mut apt = shell::as_root("env");
    apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "--yes", "--quiet"]);
    shell::run(apt.arg("--no-install-recommends").args(missing))
}

/// Installs them in the tool cache's folder of this name, and returns that.
pub fn from_conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = shell::tool_cache()?.join(name);
    // Solving takes seconds even if there is nothing to do.
    let (done, wanted) = (prefix.join("installed-by-xtask"), packages.join(" "));
    if !fs::read_to_string(&done).is_ok_and(|installed| installed == wanted) {
        let mut micromamba = Command::new("micromamba");
        micromamba.arg(if prefix.join("conda-meta").exists() { "install" } else { "create" });
        micromamba.args(["--yes", "--quiet", "--channel", "conda-forge", "--prefix"]).arg(&prefix);
        shell::run(micromamba.args(packages))?;
        fs::write(done, wanted)?;
    }
    Ok(prefix)
}

fn is_installed(package: &str) -> bool {
    let query = Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status}", package]).output();
    query.is_ok_and(|output| output.stdout == b"installed")
}
