//! Builds and links perfns-user for aarch64. The result is not run.

use anyhow::Result;

use crate::{packages, shell, toolchain};

const TARGET: &str = "aarch64-unknown-linux-gnu";

pub fn run() -> Result<()> {
    packages::install(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    let mut cargo = shell::cargo();
    cargo.args(["build", "--locked", "--package", "perfns-user", "--target", TARGET]);
    // Building std needs only the sources that the eBPF build has, and no download from rustup.
    cargo.arg("-Zbuild-std").env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain::library_sources()?);
    // Build scripts react to RUSTC_BOOTSTRAP, so a shared folder would be rebuilt back and forth.
    cargo.env("RUSTC_BOOTSTRAP", "1").arg("--target-dir").arg(shell::target_dir().join("cross"));
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    shell::run(cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0"))
}
