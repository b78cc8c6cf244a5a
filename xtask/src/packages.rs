//! Installs Debian packages.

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

fn is_installed(package: &str) -> bool {
    let query = Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status}", package]).output();
    query.is_ok_and(|output| output.stdout == b"installed")
}
