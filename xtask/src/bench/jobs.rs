//! Real workloads that keep two cores busy, as shell scripts.

use std::env;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use perfns_tests::{Run, Scratch};
use serde_json::Value;

use crate::shell;

/// Paths in zstd's sources, which take about ten seconds of CPU time, and about two.
pub const LONG_BUILD: &str =
    "decompress/*.c compress/zstd_compress*.c compress/huf*.c dictBuilder/*.c common/*.c";
pub const SHORT_BUILD: &str = "dictBuilder/*.c common/*.c";

/// Each round takes two or three milliseconds.
pub fn python(rounds: usize) -> String {
    let round = r"sorted(re.findall(r'\w+', json.dumps({k: [k, i] for k in range(2000)})))";
    let job = format!("python3 -c \"import json, re; all({round} for i in range({rounds}))\"");
    format!("{job} & {job}; wait $!")
}

/// Compiles some of the sources in `src`.
pub fn gcc(files: &str) -> String {
    format!("cd src; printf '%s\\n' {files} | xargs -n 1 -P 2 gcc -O2 -c")
}

pub fn rustc(scratch: &Scratch) -> Result<String> {
    let mut source = String::new();
    for size in 1..=24 {
        writeln!(
            source,
            "pub fn f{size}(v: Vec<([u8; {size}], String)>) -> String {{ format!(\"{{:?}}\", std::collections::BTreeMap::from_iter(v)) }}"
        )?;
    }
    scratch.write("maps.rs", source);
    Ok(format!("'{}' -O --edition 2021 --crate-type lib maps.rs", env::var("PERFNS_RUSTC")?))
}

pub fn install_sources(scratch: &Scratch, sources: &Path) {
    scratch.command("cp").arg("-r").arg(sources).arg("src").succeed();
}

/// zstd's C sources, which cargo has fetched to build perfns, copied to where a guest can read them.
pub fn share_sources() -> Result<PathBuf> {
    let mut cargo = shell::cargo();
    cargo.args(["metadata", "--format-version=1", "--filter-platform=host-tuple"]);
    let metadata: Value = serde_json::from_str(&shell::output(&mut cargo)?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let zstd = packages.find(|package| package["name"] == "zstd-sys");
    let manifest = zstd.and_then(|package| package["manifest_path"].as_str());
    let sources =
        Path::new(manifest.context("zstd-sys is not a dependency")?).with_file_name("zstd/lib");
    let shared = shell::target_dir().join("zstd-sources");
    shell::run(Command::new("cp").arg("-rT").arg(sources).arg(&shared))?;
    Ok(shared)
}
