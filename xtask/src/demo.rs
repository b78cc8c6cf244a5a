//! Records a short-lived container, deletes its image, prints the report and draws it.

use std::fs;
use std::path::Path;
use std::process::{self, Command};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{packages, shell};

const BURN_MILLISECONDS: &str = "300";

pub fn run() -> Result<()> {
    packages::install(&["gcc", "libc6-dev", "runc"])?;
    let perfns = shell::build_release()?;
    let folder = TempDir::with_prefix("perfns-demo-")?;
    let (bundle, recording) = (folder.path().join("bundle"), folder.path().join("perf.data"));
    make_bundle(&bundle)?;

    let mut record = shell::as_root(&perfns);
    // libc has no frame pointers.
    record.args(["record", "-g", "-o"]).arg(&recording);
    record.args(["--", "runc", "run", "--bundle"]).arg(&bundle);
    shell::run(record.arg(format!("perfns-demo-{}", process::id())))?;

    eprintln!("xtask: the container has exited; removing its image");
    fs::remove_dir_all(&bundle)?;
    let report = ["report", "--stdio", "--no-children", "--percent-limit", "2", "-i"];
    shell::run(Command::new(&perfns).args(report).arg(&recording))?;

    let flame_graph = shell::target_dir().join("demo.svg");
    shell::run(
        Command::new(&perfns)
            .args(["export", "--percent-limit", "1", "-i"])
            .arg(&recording)
            .arg("-o")
            .arg(&flame_graph),
    )?;
    eprintln!("xtask: open {} in a browser", flame_graph.display());
    Ok(())
}

fn make_bundle(bundle: &Path) -> Result<()> {
    // The mount points are made here, so that root leaves nothing that the user cannot remove.
    for mount_point in ["dev", "proc", "sys"] {
        fs::create_dir_all(bundle.join("rootfs").join(mount_point))?;
    }
    let mut gcc = Command::new("gcc");
    gcc.args(["-O1", "-static", "-fno-omit-frame-pointer", "-DTAG=in_container", "-o"]);
    gcc.arg(bundle.join("rootfs/app")).arg(shell::workspace().join("tests/workloads/burn.c"));
    shell::run(&mut gcc)?;

    // Debian keeps runc in sbin, which is not on a user's PATH.
    let runc = if shell::is_on_path("runc") { "runc" } else { "/usr/sbin/runc" };
    shell::run(Command::new(runc).args(["spec", "--bundle"]).arg(bundle))?;
    let file = bundle.join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
    config["process"]["args"] = json!(["/app", BURN_MILLISECONDS]);
    config["process"]["terminal"] = json!(false);
    Ok(fs::write(file, config.to_string())?)
}
