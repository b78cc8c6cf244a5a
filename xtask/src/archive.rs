//! Unpacks Debian's packages into the tool cache, also those of other releases and processors.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::arch::Arch;
use crate::shell;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

#[derive(Clone, Copy)]
pub enum Archive {
    /// What this machine's apt offers.
    Host,
    /// A suite on the same mirror, with lists of its own. The machine's apt is left as it is.
    Suite(&'static str, Arch),
}

impl Archive {
    pub fn update(self) -> Result<()> {
        let Self::Suite(suite, arch) = self else {
            return shell::run(shell::as_root("apt-get").args(["update", "--quiet"]));
        };
        let state = state_folder(suite, arch)?;
        for folder in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(state.join(folder))?;
        }
        // With nothing installed, a package brings all that it depends on.
        fs::write(state.join("status"), "")?;
        let source = format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror()?);
        fs::write(state.join("sources.list"), source)?;
        shell::run(self.apt("apt-get")?.args(["update", "--quiet"]))
    }

    /// The packages whose names match, as of the last update.
    pub fn search(self, pattern: &str) -> Result<Vec<String>> {
        if let Self::Suite(suite, arch) = self
            && !state_folder(suite, arch)?.exists()
        {
            return Ok(Vec::new());
        }
        let found =
            shell::output(self.apt("apt-cache")?.args(["search", "--names-only", pattern]))?;
        Ok(found.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect())
    }

    /// A folder with the files of `packages` and the work of `finish`. It is made only once.
    pub fn unpack(
        self,
        name: &str,
        packages: &[&str],
        finish: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        self.unpack_by(name, finish, |folder| {
            shell::run(
                self.apt("apt-get")?
                    .args(["download", "--quiet"])
                    .args(packages)
                    .current_dir(folder),
            )
        })
    }

    /// The same, with all that they depend on.
    pub fn unpack_system(
        self,
        name: &str,
        packages: &[&str],
        finish: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let name = format!("{name}-{:.8}", blake3::hash(packages.join(" ").as_bytes()).to_hex());
        self.unpack_by(&name, finish, |folder| {
            let mut apt = self.apt("apt-get")?;
            apt.arg(format!("-oDir::Cache::archives={}", folder.display()));
            apt.args(["install", "--download-only", "--no-install-recommends", "--yes", "-qq"]);
            shell::run(apt.args(packages))
        })
    }

    fn unpack_by(
        self,
        name: &str,
        finish: impl FnOnce(&Path) -> Result<()>,
        download: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let cache = shell::tool_cache()?;
        let root = cache.join(name);
        if root.exists() {
            return Ok(root);
        }
        // Old lists name packages that have left the archive.
        self.update()?;
        fs::create_dir_all(&cache)?;
        // An interrupted download must not look like a whole one.
        let draft = TempDir::new_in(cache)?;
        download(draft.path())?;
        let files = draft.path().join("root");
        for folder in ["bin", "lib", "lib64", "sbin"] {
            fs::create_dir_all(files.join("usr").join(folder))?;
            symlink(Path::new("usr").join(folder), files.join(folder))?;
        }
        let extract = "for package in *.deb; do
            dpkg-deb --fsys-tarfile $package | tar --extract --keep-directory-symlink -C root
        done";
        shell::output(Command::new("sh").args(["-ec", extract]).current_dir(&draft))?;
        finish(&files)?;
        fs::rename(files, &root)?;
        Ok(root)
    }

    fn apt(self, program: &str) -> Result<Command> {
        let mut apt = Command::new(program);
        if let Self::Suite(suite, arch) = self {
            let state = state_folder(suite, arch)?;
            for (option, file) in [
                ("State", ""),
                ("State::status", "status"),
                ("Cache", ""),
                ("Etc::sourcelist", "sources.list"),
                ("Etc::sourceparts", "none"),
            ] {
                apt.arg(format!("-oDir::{option}={}", state.join(file).display()));
            }
            apt.arg(format!("-oAPT::Architecture={}", arch.in_debian()));
            apt.arg(format!("-oAPT::Architectures={}", arch.in_debian()));
        }
        Ok(apt)
    }
}

fn state_folder(suite: &str, arch: Arch) -> Result<PathBuf> {
    Ok(shell::tool_cache()?.join(format!("apt-{suite}-{}", arch.in_debian())))
}

fn mirror() -> Result<String> {
    let mut apt = Command::new("apt-get");
    let all =
        shell::output(apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]))?;
    let first = all.lines().next().map(String::from);
    first.context("apt knows no mirror of Debian: run `apt-get update` on Debian")
}
