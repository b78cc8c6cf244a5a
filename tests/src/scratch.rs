//! A folder that is one test's whole world: its working directory, its HOME and its images.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Fixture, Run};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Scratch {
    folder: TempDir,
}

impl Scratch {
    #[expect(clippy::new_without_default, reason = "it makes a folder, and can fail")]
    pub fn new() -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "this test needs root: use `cargo xtask test`"
        );
        let folder = TempDir::with_prefix("perfns-test-").unwrap();
        // Some workloads run as nobody.
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(folder.path().join("home")).unwrap();
        Self { folder }
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// A name that no other test has, for things outside the folder.
    pub fn unique_name(&self) -> String {
        self.root().file_name().unwrap().to_string_lossy().into_owned()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root().join(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> Vec<u8> {
        fs::read(self.path(relative)).unwrap()
    }

    /// A command with a clean environment, in which `$PWD` is this folder.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).env_clear();
        let path =
            std::env::var("PERFNS_PATH").map_or(PATH.into(), |first| format!("{first}:{PATH}"));
        command.env("PATH", path).env("HOME", self.path("home")).env("LC_ALL", "C");
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut shell = self.command("sh");
        shell.args(["-ec", script]);
        shell
    }

    /// Runs a script to a successful end, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.shell(script).succeed()
    }

    pub fn install(&self, relative: &str, fixture: &Fixture) {
        self.copy_in(&fixture.build(), relative);
    }

    /// Installs a static `burn.c` whose chain has this tag.
    pub fn burner(&self, relative: &str, tag: &str) {
        self.install(relative, &Fixture::burner(tag));
    }

    /// Installs `./contain`, the container runtime of `workloads/contain.c`.
    pub fn install_runtime(&self) {
        self.install("contain", &Fixture::c("contain.c").flags("-static"));
    }

    /// Installs `./contain`, and `program` as `image/app` with any libraries that it needs.
    pub fn install_image(&self, program: &Fixture) {
        self.install_runtime();
        self.install("image/app", program);
        self.install_libraries("image", "image/app");
    }

    /// Copies into `image` the loader and the libraries that `program` needs.
    pub fn install_libraries(&self, image: &str, program: &str) {
        self.sh(&format!("ldd {program} | grep -o '/[^ ]*' | xargs -r cp -L --parents -t {image}"));
    }

    /// Another process does the copying. If we had a program open for writing while another test's
    /// thread forked, executing it would fail with ETXTBSY.
    pub(crate) fn copy_in(&self, from: &Path, relative: &str) {
        self.command("install").arg("-D").arg(from).arg(relative).succeed();
    }
}
