//! The programs that guests have besides, or in place of, the host's. None is installed on the host.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::{packages, shell};

/// What a guest needs to start, and what the tests in `selection::ON_ARM` run.
const ARM_PACKAGES: &[&str] = &[
    "bash",
    "busybox-static",
    "coreutils",
    "curl",
    "dash",
    "default-jdk-headless",
    "diffutils",
    "findutils",
    "gcc",
    "golang-go",
    "grep",
    "gzip",
    "iproute2",
    "kmod",
    "libc-bin",
    "libc6-dev",
    "linux-perf",
    "mount",
    "musl-tools",
    "php-cli",
    "procps",
    "python3",
    "ruby",
    "runc",
    "sed",
    "util-linux",
];
/// Debian 12's Node.js is older than any that is read.
const ARM_IMAGE_PACKAGES: &[&str] =
    &["nodejs", "openjdk-21-jre-headless", "openjdk-25-jre-headless", "php-cli", "ruby"];
const ENGINE_PACKAGES: &[&str] = &["containerd", "docker.io"];
/// The last Compose that speaks to Debian's Docker.
const CONDA_PACKAGES: &[&str] = &["kubernetes-node", "docker-compose=2"];

/// The `/usr` of an aarch64 guest.
pub fn for_arm() -> Result<PathBuf> {
    let archive = Archive::Suite("bookworm", Arch::Aarch64);
    let root = archive.unpack_system("system-arm64", ARM_PACKAGES, |root| {
        // The packages' scripts would do this. Compiled Python is the same for every processor.
        for name in ["jar", "java", "javac"] {
            symlink(
                format!("../lib/jvm/default-java/bin/{name}"),
                root.join("usr/bin").join(name),
            )?;
        }
        fs::create_dir_all(root.join("usr/local"))?;
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-m", "compileall", "-q", "-s"]).arg(root).args(["-p", "/"]);
        shell::run(python.arg(root.join("usr/lib/python3.11")))
    })?;
    Ok(root.join("usr"))
}

/// The root of a container for an aarch64 guest, with Debian 13's runtimes.
pub fn image_for_arm() -> Result<PathBuf> {
    let archive = Archive::Suite("trixie", Arch::Aarch64);
    archive.unpack_system("image-arm64", ARM_IMAGE_PACKAGES, |root| {
        ["dev", "job", "proc", "tmp"]
            .iter()
            .try_for_each(|name| Ok(fs::create_dir_all(root.join(name))?))
    })
}

/// The folders with Docker and containerd. With micromamba, also those with a kubelet and Compose.
pub fn engines() -> Result<Vec<PathBuf>> {
    packages::install(&["ca-certificates", "iptables", "libdevmapper1.02.1", "python3-yaml"])?;
    let root = Archive::Host.unpack("engines", ENGINE_PACKAGES, |_| Ok(()))?;
    let mut folders = vec![root.join("usr/bin"), root.join("usr/sbin")];
    if shell::is_on_path("micromamba") {
        folders.push(packages::from_conda("conda-engines", CONDA_PACKAGES)?.join("bin"));
    }
    Ok(folders)
}
