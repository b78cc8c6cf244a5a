//! Builds the .debs and the tarballs. A script does the packing, so that the tests can run it too.

use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;

use crate::arch::Arch;
use crate::{cross, packages, shell};

pub fn run(only: Option<Arch>) -> Result<()> {
    packages::install(&["binutils", "dpkg-dev"])?;
    let native = cross::build_portable(Arch::HOST)?;
    for &arch in only.as_ref().map_or(Arch::value_variants(), std::slice::from_ref) {
        let binary = if arch == Arch::HOST { native.clone() } else { cross::build_portable(arch)? };
        let mut pack = Command::new(shell::workspace().join("packaging/build.sh"));
        shell::run(pack.arg(binary).arg(shell::target_dir().join("dist")).arg(&native))?;
    }
    Ok(())
}
