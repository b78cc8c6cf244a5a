//! Containers for runc, made from a local folder.

use serde_json::{Value, json};

use crate::{Run, Scratch};

/// The container is deleted on drop, in case the test failed while it ran.
pub struct Bundle<'a> {
    scratch: &'a Scratch,
    folder: String,
    id: String,
}

impl<'a> Bundle<'a> {
    /// A bundle that runs `arguments` in `FOLDER/rootfs`, which the caller fills.
    pub fn new(scratch: &'a Scratch, folder: &str, arguments: &[&str]) -> Self {
        scratch.sh(&format!("mkdir -p {folder}/rootfs; runc spec --bundle {folder}"));
        let id = blake3::hash(format!("{}/{folder}", scratch.unique_name()).as_bytes()).to_string();
        let bundle = Self { scratch, folder: folder.into(), id };
        bundle.configure(|config| {
            config["process"]["args"] = json!(arguments);
            config["process"]["terminal"] = json!(false);
            config["process"]["rlimits"] = json!([]);
        });
        bundle
    }

    pub fn configure(&self, change: impl FnOnce(&mut Value)) {
        let file = format!("{}/config.json", self.folder);
        let mut config = serde_json::from_slice(&self.scratch.read(&file)).unwrap();
        change(&mut config);
        self.scratch.write(&file, config.to_string());
    }

    /// 64 hexadecimal digits, as container engines use.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A shell command that runs the container in the foreground.
    pub fn run(&self) -> String {
        format!("runc --root runc-state run --bundle {} {}", self.folder, self.id)
    }
}

impl Drop for Bundle<'_> {
    fn drop(&mut self) {
        self.scratch.shell(&format!("runc --root runc-state delete --force {}", self.id)).finish();
    }
}
