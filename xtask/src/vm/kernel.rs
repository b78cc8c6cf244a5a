//! Debian's cloud kernels, unpacked into the tool cache. They are never installed on the host.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{packages, shell};

const PACKAGE_PREFIX: &str = "linux-image-";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
}

pub struct Kernel {
    /// What `uname -r` prints.
    pub release: String,
    /// The unpacked package.
    pub root: PathBuf,
}

impl Kernel {
    /// The newest kernel of the series that apt knows of.
    pub fn fetch(series: Series) -> Result<Self> {
        if let Some(cached) = Self::newest(series)?.filter(|kernel| kernel.root.exists()) {
            return Ok(cached);
        }
        // Old lists name packages that have left the archive.
        shell::run(shell::as_root("apt-get").args(["update", "--quiet"]))?;
        let kernel = Self::newest(series)?;
        let kernel = kernel.context("apt has no such cloud kernel: the guests need Debian 12")?;
        if !kernel.root.exists() {
            kernel.unpack()?;
        }
        Ok(kernel)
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

    fn newest(series: Series) -> Result<Option<Self>> {
        let version = match series {
            Series::Linux6_1 => r"6\.1",
            Series::Linux6_12 => r"6\.12",
        };
        let pattern = format!(r"^{PACKAGE_PREFIX}{version}\..*-cloud-amd64$");
        let mut search = Command::new("apt-cache");
        let found = shell::output(search.args(["search", "--names-only", &pattern]))?;
        let cache = shell::tool_cache()?;
        Ok(newest_release(&found).map(|release| Self {
            release: release.into(),
            root: cache.join(format!("linux-{release}")),
        }))
    }

    fn unpack(&self) -> Result<()> {
        packages::unpack(&[&format!("{PACKAGE_PREFIX}{}", self.release)], &self.root, |root| {
            shell::run(Command::new("/sbin/depmod").arg("--basedir").arg(root).arg(&self.release))
        })
    }
}

/// Picks from the output of `apt-cache search`.
fn newest_release(found: &str) -> Option<&str> {
    let numbers = |release: &&str| -> Vec<u32> {
        release.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect()
    };
    let packages = found.lines().filter_map(|line| line.split(' ').next());
    let signed = packages.filter(|package| package.ends_with("-cloud-amd64"));
    signed.filter_map(|package| package.strip_prefix(PACKAGE_PREFIX)).max_by_key(numbers)
}

#[cfg(test)]
mod tests {
    use super::newest_release;

    #[test]
    fn releases_are_ordered_by_number() {
        let found = "linux-image-6.12.95+deb12-cloud-amd64 - Linux 6.12 (signed)\n\
            linux-image-6.12.100+deb12-cloud-amd64 - Linux 6.12 (signed)\n\
            linux-image-6.12.101+deb12-cloud-amd64-unsigned - Linux 6.12\n";
        assert_eq!(newest_release(found), Some("6.12.100+deb12-cloud-amd64"));
        assert_eq!(newest_release(""), None);
    }
}
