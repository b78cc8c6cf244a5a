//! A pod's labels. Engines keep them with the pod's sandbox, and not with each of its containers.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::bolt;
use super::engine_root::EngineRoot;
use crate::model::is_long_id;
use crate::sys::Text;

const MAX_LABELS: usize = 64;
/// Kubernetes allows no longer key, and only shorter values.
const MAX_TEXT_BYTES: usize = 317;
/// Engines add these to the pod's own.
const FOREIGN_PREFIXES: [&str; 3] = ["io.kubernetes.", "io.cri-containerd.", "annotation."];

pub type PodLabels = BTreeMap<Text, Text>;

/// Of the container with this OCI configuration, whose bundle is the folder `bundle`.
pub fn by_spec(root: &EngineRoot, spec: &Value, bundle: &Path) -> Option<PodLabels> {
    of_containerd(root, spec).or_else(|| of_cri_o(root, spec, bundle))
}

/// Of the container with these labels. `data` is Docker's folder.
pub fn of_docker(root: &EngineRoot, data: &Path, labels: &Value) -> Option<PodLabels> {
    let sandbox = id_in(labels, "io.kubernetes.sandbox.id")?;
    let config = root.json(&data.join("containers").join(sandbox).join("config.v2.json"))?;
    from_json(&config["Config"]["Labels"])
}

fn of_containerd(root: &EngineRoot, spec: &Value) -> Option<PodLabels> {
    let sandbox = id_in(&spec["annotations"], "io.kubernetes.cri.sandbox-id")?;
    // Files such as /etc/hostname are mounted from below containerd's folder, wherever that is.
    let mut sources =
        spec["mounts"].as_array()?.iter().filter_map(|mount| mount["source"].as_str());
    let database = sources.find_map(|source| {
        let (folder, _) = source.split_once("/io.containerd.grpc.v1.cri/sandboxes/")?;
        root.open(&Path::new(folder).join("io.containerd.metadata.v1.bolt/meta.db"))
    })?;
    let read = |kind| bolt::read_bucket(&database, &["v1", "k8s.io", kind, sandbox, "labels"]);
    let pairs = read("containers").or_else(|| read("sandboxes"))?;
    Some(own(pairs.iter().map(|(key, value)| (&key[..], &value[..]))))
}

fn of_cri_o(root: &EngineRoot, spec: &Value, bundle: &Path) -> Option<PodLabels> {
    let sandbox = id_in(&spec["annotations"], "io.kubernetes.cri-o.SandboxID")?;
    // A bundle is ID/userdata.
    let spec = root.json(&bundle.parent()?.with_file_name(sandbox).join("userdata/config.json"))?;
    from_json(
        &serde_json::from_str(spec["annotations"]["io.kubernetes.cri-o.Labels"].as_str()?).ok()?,
    )
}

fn id_in<'a>(labels: &'a Value, key: &str) -> Option<&'a str> {
    labels[key].as_str().filter(|id| is_long_id(id.as_bytes()))
}

fn from_json(labels: &Value) -> Option<PodLabels> {
    let pairs = labels.as_object()?.iter();
    Some(own(pairs.filter_map(|(key, value)| Some((key.as_bytes(), value.as_str()?.as_bytes())))))
}

fn own<'a>(pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> PodLabels {
    let is_own = |(key, value): &(&[u8], &[u8])| {
        key.len().max(value.len()) <= MAX_TEXT_BYTES
            && !FOREIGN_PREFIXES.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
    };
    pairs.filter(is_own).take(MAX_LABELS).map(|(key, value)| (key.into(), value.into())).collect()
}
