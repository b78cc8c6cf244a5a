//! Debian's cloud kernels, unpacked into the tool cache. They are never installed on the host.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::shell;

const PACKAGE_PREFIX: &str = "linux-image-";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Series {
    #[value(name = "5.10")]
    Linux5_10,
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
    #[value(name = "6.18")]
    Linux6_18,
}

impl Series {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    fn archive(self, arch: Arch) -> Archive {
        match (self, arch) {
            (Self::Linux6_1 | Self::Linux6_12, Arch::X86_64) => Archive::Host,
            (Self::Linux5_10, _) => Archive::Suite("bullseye", arch),
            (Self::Linux6_1, _) => Archive::Suite("bookworm", arch),
            (Self::Linux6_12, _) => Archive::Suite("trixie", arch),
            (Self::Linux6_18, _) => Archive::Suite("trixie-backports", arch),
        }
    }
}

pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    /// The unpacked package.
    pub root: PathBuf,
}

impl Kernel {
    /// The newest kernel of the series that apt knows of.
    pub fn fetch(series: Series, arch: Arch) -> Result<Self> {
        let (archive, cache) = (series.archive(arch), shell::tool_cache()?);
        let version = series.name().replace('.', r"\.");
        let pattern = format!(r"^{PACKAGE_PREFIX}{version}\..*-cloud-{}$", arch.in_debian());
        let newest = || anyhow::Ok(newest_release(&archive.search(&pattern)?));
        let folder = |release: &String| format!("linux-{release}");
        let mut release = newest()?.filter(|release| cache.join(folder(release)).exists());
        if release.is_none() {
            archive.update()?;
            release = newest()?;
        }
        let release = release.context("apt has no such cloud kernel: the guests need Debian 12")?;
        let root = archive.unpack(
            &folder(&release),
            &[&format!("{PACKAGE_PREFIX}{release}")],
            |root| {
                shell::run(Command::new("/sbin/depmod").arg("--basedir").arg(root).arg(&release))
            },
        )?;
        Ok(Self { release, root })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The files of `modules` and of what they need, in the order to load them.
    pub fn module_files(&self, modules: &[&str]) -> Result<Vec<PathBuf>> {
        let mut modprobe = Command::new("/sbin/modprobe");
        modprobe.arg("--dirname").arg(&self.root).args(["--set-version", &self.release]);
        let steps = shell::output(modprobe.args(["--show-depends", "--all"]).args(modules))?;
        let mut files = Vec::new();
        for file in steps.lines().filter_map(|step| step.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}

fn newest_release(packages: &[String]) -> Option<String> {
    let numbers = |release: &&str| -> Vec<u32> {
        release.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect()
    };
    // A search also finds the unsigned ones, which provide the same names.
    let signed = packages.iter().filter(|package| !package.ends_with("-unsigned"));
    signed
        .filter_map(|package| package.strip_prefix(PACKAGE_PREFIX))
        .max_by_key(numbers)
        .map(String::from)
}

#[cfg(test)]
mod tests {
    use super::newest_release;

    #[test]
    fn releases_are_ordered_by_number() {
        let found =
            ["95+deb12-cloud-amd64", "100+deb12-cloud-amd64", "101+deb12-cloud-amd64-unsigned"]
                .map(|end| format!("linux-image-6.12.{end}"));
        assert_eq!(newest_release(&found).unwrap(), "6.12.100+deb12-cloud-amd64");
        assert_eq!(newest_release(&[]), None);
    }
}
