//! Builds for another processor, and for an older C library than this machine's.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::{packages, shell, toolchain};

/// It has glibc 2.31. A program runs with the version that it was linked to, and all later ones.
const OLD_RELEASE: &str = "bullseye";
const LIBRARIES: &[&str] = &["libc6", "libc6-dev", "libgcc-s1"];

/// Builds perfns-user as it is shipped, and returns its path.
pub fn build_portable(arch: Arch) -> Result<PathBuf> {
    let mut cargo = if arch == Arch::HOST { native_cargo("rustc") } else { cargo("rustc", arch)? };
    cargo.args(["--package", "perfns-user", "--bin", "perfns-user", "--"]);
    // Only the last step differs from an ordinary build, so the two share all the rest.
    let root = old_libraries(arch)?;
    let folder = root.join("usr/lib").join(arch.triple());
    for (flag, path) in [("--sysroot=", &root), ("-B", &folder), ("-L", &folder)] {
        cargo.arg(format!("-Clink-arg={flag}{}", path.display()));
    }
    shell::run(&mut cargo)?;
    let target =
        if arch == Arch::HOST { shell::target_dir() } else { target_dir().join(arch.in_rust()) };
    Ok(target.join("release/perfns-user"))
}

/// `cargo SUBCOMMAND` for a release build on another processor.
pub fn cargo(subcommand: &str, arch: Arch) -> Result<Command> {
    let (target, compiler) = (arch.in_rust(), format!("{}-gcc", arch.triple()));
    packages::install(&[
        &format!("gcc-{}", arch.triple().replace('_', "-")),
        &format!("libc6-dev-{}-cross", arch.in_debian()),
    ])?;
    let mut cargo = native_cargo(subcommand);
    cargo.args(["--target", &target, "--config", &format!("target.{target}.linker='{compiler}'")]);
    // Building std needs only the sources that the eBPF build has, and no download from rustup.
    cargo.arg("-Zbuild-std").env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain::library_sources()?);
    // Build scripts react to RUSTC_BOOTSTRAP, so a shared folder would be rebuilt back and forth.
    cargo.env("RUSTC_BOOTSTRAP", "1").arg("--target-dir").arg(target_dir());
    Ok(cargo)
}

fn native_cargo(subcommand: &str) -> Command {
    let mut cargo = shell::cargo();
    cargo.args([subcommand, "--locked", "--release"]);
    cargo
}

fn target_dir() -> PathBuf {
    shell::target_dir().join("cross")
}

pub fn old_libraries(arch: Arch) -> Result<PathBuf> {
    let name = format!("libraries-{OLD_RELEASE}-{}", arch.in_debian());
    Archive::Suite(OLD_RELEASE, arch).unpack(&name, LIBRARIES, |root| {
        let links = shell::output(Command::new("find").arg(root).args(["-lname", "/*"]))?;
        // An absolute link would lead to this machine's own library.
        for link in links.lines() {
            let target = root.join(fs::read_link(link)?.strip_prefix("/")?);
            shell::output(Command::new("ln").arg("-sfnr").arg(target).arg(link))?;
        }
        Ok(())
    })
}
