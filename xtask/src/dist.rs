//! Builds the .deb and the tarball. A script does the packing, so that the tests can run it too.

use std::process::Command;

use anyhow::Result;

use crate::{packages, shell};

pub fn run() -> Result<()> {
    packages::install(&["binutils", "dpkg-dev"])?;
    let binary = shell::build_release()?;
    let mut pack = Command::new(shell::workspace().join("packaging/build.sh"));
    shell::run(pack.arg(binary).arg(shell::target_dir().join("dist")))
}
