//! Records a short-lived Python container, deletes its image, prints the overview and draws it.

use std::fs;
use std::path::Path;
use std::process::{self, Command};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{packages, shell};

/// The container has the host's libraries, and a copy of its interpreter.
const LIBRARIES: [&str; 3] = ["/lib", "/lib64", "/usr/lib"];

pub fn run() -> Result<()> {
    packages::install(&["python3", "runc"])?;
    let perfns = shell::build_release()?;
    let folder = TempDir::with_prefix("perfns-demo-")?;
    let (bundle, recording) = (folder.path().join("bundle"), folder.path().join("perf.data"));
    make_bundle(&bundle)?;

    let mut record = shell::as_root(&perfns);
    record.args(["record", "--off-cpu", "--memory", "-F", "999", "-o"]).arg(&recording);
    record.args(["--", "runc", "run", "--bundle"]).arg(&bundle);
    shell::run(record.arg(format!("perfns-demo-{}", process::id())))?;

    eprintln!("xtask: the container has exited; removing its image");
    fs::remove_dir_all(&bundle)?;
    let report = ["report", "--overview", "-i"];
    shell::run(Command::new(&perfns).args(report).arg(&recording))?;

    let flame_graph = shell::target_dir().join("demo.svg");
    shell::run(
        Command::new(&perfns)
            .args(["export", "-e", "cpu-clock", "--comm", "python3", "--percent-limit", "1", "-i"])
            .arg(&recording)
            .arg("-o")
            .arg(&flame_graph),
    )?;
    eprintln!("xtask: open {} in a browser", flame_graph.display());
    Ok(())
}

fn make_bundle(bundle: &Path) -> Result<()> {
    // The mount points are made here, so that root leaves nothing that the user cannot remove.
    let (root, libraries) =
        (bundle.join("rootfs"), LIBRARIES.iter().filter(|path| Path::new(path).exists()));
    for folder in libraries.clone().chain(&["/dev", "/proc", "/sys", "/usr/bin"]) {
        fs::create_dir_all(root.join(&folder[1..]))?;
    }
    fs::copy("/usr/bin/python3", root.join("usr/bin/python3"))?;
    fs::copy(shell::workspace().join("tests/workloads/orders.py"), root.join("orders.py"))?;

    // Debian keeps runc in sbin, which is not on a user's PATH.
    let runc = if shell::is_on_path("runc") { "runc" } else { "/usr/sbin/runc" };
    shell::run(Command::new(runc).args(["spec", "--bundle"]).arg(bundle))?;
    let file = bundle.join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
    config["process"]["args"] = json!(["/usr/bin/python3", "-S", "/orders.py"]);
    let bound = libraries
        .map(|path| json!({ "destination": path, "source": path, "options": ["rbind", "ro"] }));
    config["mounts"].as_array_mut().context("runc's configuration has no mounts")?.extend(bound);
    config["process"]["terminal"] = json!(false);
    Ok(fs::write(file, config.to_string())?)
}
