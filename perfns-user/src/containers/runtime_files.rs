//! Reads a container's name, image and pod from the files that its runtime keeps on the host.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::layout;
use crate::model::{CgroupInfo, Container, SYSTEMD, is_long_id};
use crate::sys::{Text, procfs};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_FIELD_BYTES: usize = 512;
const STORAGE_DRIVERS: [&str; 4] = ["overlay", "vfs", "btrfs", "zfs"];

// Where containerd, CRI-O, Docker and nerdctl put each fact, as an annotation or a label.
const NAME_KEYS: [&str; 3] =
    ["io.kubernetes.cri.container-name", "io.kubernetes.container.name", "nerdctl/name"];
const IMAGE_KEYS: [&str; 2] = ["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"];
const POD_KEYS: [&str; 2] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"];
const POD_NAMESPACE_KEYS: [&str; 2] =
    ["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"];

/// Adds what the files say. They may also show that a cgroup of no known layout is a container.
pub fn complete(mut info: CgroupInfo) -> CgroupInfo {
    let user = owner_of(&info.path);
    // The path shows no container, so whatever we have is a guess.
    if layout::container_of(info.path.as_bytes())
        .is_none_or(|container| container.runtime == SYSTEMD)
    {
        info.container = plain_container(&info.path, user).or(info.container);
    }
    if let Some(container) =
        info.container.as_mut().filter(|container| is_long_id(container.id.as_bytes()))
    {
        let id = container.id.to_string();
        let bundles = bundles(&id, user);
        let _ =
            from_docker(container, &id).or_else(|| from_storage(container, &id, user, &bundles));
        if let Some((runtime, spec)) = bundles
            .iter()
            .find_map(|(runtime, bundle)| Some((runtime, json(&bundle.join("config.json"))?)))
        {
            read_labels(container, &spec["annotations"]);
            if container.runtime == "oci" {
                container.runtime = (*runtime).into();
            }
        }
    }
    info
}

/// The user of a rootless container.
fn owner_of(cgroup: &Text) -> Option<u32> {
    cgroup
        .inert()
        .split('/')
        .find_map(|name| name.strip_prefix("user-")?.strip_suffix(".slice")?.parse().ok())
}

/// Where runc and crun keep a folder for each container, and the state file in it.
fn state_roots(user: Option<u32>) -> impl Iterator<Item = (&'static str, PathBuf, &'static str)> {
    let run = ["/run".into()]
        .into_iter()
        .chain(user.map(|uid| PathBuf::from(format!("/run/user/{uid}"))));
    run.flat_map(|run: PathBuf| {
        [("runc", run.join("runc"), "state.json"), ("crun", run.join("crun"), "status")]
    })
}

/// A container of runc or crun alone, whose cgroup is wherever its configuration says.
fn plain_container(cgroup: &Text, user: Option<u32>) -> Option<Container> {
    let inside = cgroup.as_path().strip_prefix("/").ok().filter(|path| *path != Path::new(""))?;
    state_roots(user).find_map(|(runtime, root, file)| {
        children(&root).find_map(|folder| {
            let state = json(&folder.join(file))?;
            let by_runc =
                state["cgroup_paths"].as_object().into_iter().flat_map(|paths| paths.values());
            let mut paths = by_runc.chain([&state["cgroup-path"]]).filter_map(Value::as_str);
            let is_it = paths.any(|path| {
                super::relative_path(Path::new(path)).as_path().strip_prefix("/") == Ok(inside)
            });
            is_it.then(|| Some(layout::named(folder.file_name()?.as_encoded_bytes(), runtime)))?
        })
    })
}

/// The folders that may hold the container's OCI configuration, each with the runtime it shows.
fn bundles(id: &str, user: Option<u32>) -> Vec<(&'static str, PathBuf)> {
    let containerd = ["/run/containerd", "/run/k3s/containerd", "/run/k0s/containerd"]
        .into_iter()
        .flat_map(|state| {
            children(&Path::new(state).join("io.containerd.runtime.v2.task"))
                .map(|namespace| ("containerd", namespace.join(id)))
        });
    let cri_o = STORAGE_DRIVERS.map(|driver| {
        ("cri-o", format!("/run/containers/storage/{driver}-containers/{id}/userdata").into())
    });
    let stated = state_roots(user).filter_map(|(runtime, root, file)| {
        let state = json(&root.join(id).join(file))?;
        let mut labels =
            state["config"]["labels"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Some((
            runtime,
            state["bundle"]
                .as_str()
                .or_else(|| labels.find_map(|label| label.strip_prefix("bundle=")))?
                .into(),
        ))
    });
    containerd.chain(cri_o).chain(stated).collect()
}

fn from_docker(container: &mut Container, id: &str) -> Option<()> {
    let chosen = json(Path::new("/etc/docker/daemon.json"))
        .and_then(|daemon| daemon["data-root"].as_str().map(PathBuf::from));
    let mut roots = chosen
        .into_iter()
        .chain(["/var/lib/docker".into(), "/var/snap/docker/common/var-lib-docker".into()]);
    let config =
        roots.find_map(|root| json(&root.join("containers").join(id).join("config.v2.json")))?;
    container.runtime = "docker".into();
    container.name = config["Name"].as_str().and_then(|name| field(name.trim_start_matches('/')));
    container.image = config["Config"]["Image"].as_str().and_then(field);
    read_labels(container, &config["Config"]["Labels"]);
    Some(())
}

/// Podman's list of containers, which is in its storage.
fn from_storage(
    container: &mut Container,
    id: &str,
    user: Option<u32>,
    bundles: &[(&str, PathBuf)],
) -> Option<()> {
    let conf = std::env::var_os("CONTAINERS_STORAGE_CONF")
        .unwrap_or_else(|| "/etc/containers/storage.conf".into());
    let conf = fs::read_to_string(conf).ok().and_then(|text| text.parse::<toml::Table>().ok());
    let chosen =
        conf.and_then(|conf| Some(conf.get("storage")?.get("graphroot")?.as_str()?.into()));
    let rootless = user.and_then(home_of).map(|home| home.join(".local/share/containers/storage"));
    // A bundle is STORAGE/DRIVER-containers/ID/userdata, and so is the mount of /dev/shm beside it.
    let mounts = procfs::mounts().unwrap_or_default();
    let nearby =
        bundles.iter().map(|(_, bundle)| bundle).chain(mounts.iter().map(|mount| &mount.point));
    let nearby = nearby.filter_map(|path| {
        Some(path.ancestors().find(|folder| folder.ends_with(id))?.parent()?.parent()?.into())
    });
    let usual = ["/var/lib/containers/storage", "/run/containers/storage"].map(PathBuf::from);
    let roots = nearby.chain(chosen).chain(rootless).chain(usual);
    let lists = roots
        .flat_map(|root| STORAGE_DRIVERS.map(|driver| root.join(format!("{driver}-containers"))));
    let mut lists = lists.flat_map(|folder| {
        ["containers.json", "volatile-containers.json"].map(|file| folder.join(file))
    });
    let entry = lists.find_map(|list| {
        json(&list)?.as_array()?.iter().find(|entry| entry["id"] == id).cloned()
    })?;
    let metadata: Value = entry["metadata"]
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    container.name = entry["names"][0].as_str().and_then(field);
    container.image = metadata["image-name"].as_str().and_then(field);
    Some(())
}

fn read_labels(container: &mut Container, labels: &Value) {
    let first = |keys: &[&str]| keys.iter().find_map(|key| labels[key].as_str().and_then(field));
    let Container { name, image, pod, pod_namespace, .. } = container;
    for (known, keys) in [
        (name, &NAME_KEYS[..]),
        (image, &IMAGE_KEYS),
        (pod, &POD_KEYS),
        (pod_namespace, &POD_NAMESPACE_KEYS),
    ] {
        *known = first(keys).or(known.take());
    }
}

fn home_of(uid: u32) -> Option<PathBuf> {
    fs::read_to_string("/etc/passwd").ok()?.lines().find_map(|line| {
        let fields: Vec<_> = line.split(':').collect();
        (fields.get(2)?.parse() == Ok(uid)).then(|| fields.get(5).map(PathBuf::from))?
    })
}

fn field(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.as_bytes()[..text.len().min(MAX_FIELD_BYTES)].into())
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A rootless runtime's files are its user's, so they may be anything.
fn json(path: &Path) -> Option<Value> {
    fs::symlink_metadata(path).ok().filter(|found| found.is_file())?;
    let mut bytes = Vec::new();
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
        .ok()?;
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}
