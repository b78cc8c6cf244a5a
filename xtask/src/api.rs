//! Lists the library's public items, so that each change to them shows in a diff.

use std::fs;

use anyhow::{Result, ensure};

use crate::shell::{self, workspace};

const LISTING: &str = "perfns-user/public-api.txt";

pub fn run(only_check: bool) -> Result<()> {
    let mut cargo = shell::cargo();
    cargo.args([
        "rustdoc",
        "--locked",
        "--package",
        "perfns-user",
        "--lib",
        "--",
        "-Zunstable-options",
        "--output-format=json",
    ]);
    // rustdoc's JSON is not stable. Naming the crate keeps its dependencies from being built anew.
    shell::run(cargo.env("RUSTC_BOOTSTRAP", "perfns_user"))?;
    let api =
        public_api::Builder::from_rustdoc_json(shell::target_dir().join("doc/perfns_user.json"))
            .omit_blanket_impls(true)
            .build()?;
    // These two follow from private fields, and nothing stable can depend on them.
    let is_stable =
        |line: &String| !line.contains("::Freeze for") && !line.contains("::UnsafeUnpin for");
    let listing: String = api.items().map(|item| format!("{item}\n")).filter(is_stable).collect();
    if !only_check {
        return Ok(fs::write(workspace().join(LISTING), listing)?);
    }
    ensure!(
        fs::read_to_string(workspace().join(LISTING))? == listing,
        "the public API has changed: run `cargo xtask api`, and see that {LISTING} has only gained lines"
    );
    Ok(())
}
