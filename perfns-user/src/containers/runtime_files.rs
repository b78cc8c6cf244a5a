//! Reads a container's name, image and pod from the files that its runtime keeps.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::engine_folders::{Kind, Shim, data_of_running_docker};
use super::engine_root::EngineRoot;
use super::{layout, pod_labels};
use crate::model::{CgroupInfo, Container, SYSTEMD, is_long_id};
use crate::sys::{Text, procfs};

const MAX_FIELD_BYTES: usize = 512;
const STORAGE_DRIVERS: [&str; 4] = ["overlay", "vfs", "btrfs", "zfs"];
/// The container that holds a pod's namespaces has no name. Kubernetes's own tools call it this.
const SANDBOX: &str = "POD";

// Where containerd, CRI-O, Docker and nerdctl put each fact, as an annotation or a label.
const NAME_KEYS: [&str; 3] =
    ["io.kubernetes.cri.container-name", "io.kubernetes.container.name", "nerdctl/name"];
const IMAGE_KEYS: [&str; 2] = ["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"];
const POD_KEYS: [&str; 2] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"];
const POD_NAMESPACE_KEYS: [&str; 2] =
    ["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"];

/// A folder that may hold a container's OCI configuration, and the runtime that it shows.
type Bundle = (&'static str, PathBuf);

/// One place to look for one cgroup's container.
struct Search<'a> {
    root: &'a EngineRoot,
    cgroup: &'a Text,
    user: Option<u32>,
}

/// Adds what the files say. They may also show that a cgroup of no known layout is a container.
/// `folder` is the cgroup's, if that is still there. Returns the labels that Docker has for it.
pub fn complete(info: &mut CgroupInfo, folder: Option<&OwnedFd>) -> Value {
    let (roots, cgroup) = (EngineRoot::usual(), &info.path);
    let search = |root| Search { root, cgroup, user: owner_of(cgroup) };
    // The path shows no container, so whatever we have is a guess.
    if layout::container_of(cgroup.as_bytes()).is_none_or(|container| container.runtime == SYSTEMD)
    {
        let found = roots.iter().find_map(|root| search(root).plain_container());
        let is_settled = found.as_ref().is_some_and(|found| !is_long_id(found.id.as_bytes()));
        info.container = found.or(info.container.take());
        if is_settled {
            return Value::Null;
        }
    }
    let may_have_files =
        |found: &&mut Container| ![SYSTEMD, "lxc", "nspawn"].contains(&&*found.runtime);
    let Some(container) = info.container.as_mut().filter(may_have_files) else {
        return Value::Null;
    };
    let id = container.id.to_string();
    let labels =
        roots.iter().find_map(|root| search(root).describe(container, &search(root).bundles(&id)));
    let by_shim = || {
        let Shim { root, runtime, bundle } = Shim::of(folder?, &id)?;
        Search { root: &root, cgroup, user: owner_of(cgroup) }
            .describe(container, &[(runtime, bundle)])
    };
    labels.or_else(by_shim).unwrap_or_default()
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

impl Search<'_> {
    /// A container of runc, crun or containerd alone, whose cgroup is wherever its configuration says.
    fn plain_container(&self) -> Option<Container> {
        let inside =
            self.cgroup.as_path().strip_prefix("/").ok().filter(|path| *path != Path::new(""))?;
        let stated = state_roots(self.user).find_map(|(runtime, root, file)| {
            self.root.children(&root).iter().find_map(|folder| {
                let state = self.root.json(&folder.join(file))?;
                let by_runc =
                    state["cgroup_paths"].as_object().into_iter().flat_map(|paths| paths.values());
                let mut paths = by_runc.chain([&state["cgroup-path"]]).filter_map(Value::as_str);
                let is_it = paths.any(|path| {
                    super::relative_path(Path::new(path)).as_path().strip_prefix("/") == Ok(inside)
                });
                is_it
                    .then(|| Some(layout::named(folder.file_name()?.as_encoded_bytes(), runtime)))?
            })
        });
        stated.or_else(|| {
            let name = layout::chosen_id(self.cgroup)?;
            let tasks = self.tasks(name.as_path());
            let ((runtime, _), _) = self.spec(&name, &tasks)?;
            Some(layout::named(name.as_bytes(), runtime))
        })
    }

    fn tasks(&self, id: &Path) -> Vec<Bundle> {
        let folders = Kind::Tasks.known(self.root);
        let namespaces = folders.iter().flat_map(|tasks| self.root.children(tasks));
        namespaces.map(|namespace| ("containerd", namespace.join(id))).collect()
    }

    fn bundles(&self, id: &str) -> Vec<Bundle> {
        let cri_o = STORAGE_DRIVERS.map(|driver| {
            ("cri-o", format!("/run/containers/storage/{driver}-containers/{id}/userdata").into())
        });
        let stated = state_roots(self.user).filter_map(|(runtime, root, file)| {
            let state = self.root.json(&root.join(id).join(file))?;
            let mut labels = state["config"]["labels"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            let bundle = state["bundle"].as_str();
            Some((
                runtime,
                bundle.or_else(|| labels.find_map(|label| label.strip_prefix("bundle=")))?.into(),
            ))
        });
        self.tasks(Path::new(id)).into_iter().chain(cri_o).chain(stated).collect()
    }

    /// An id that a user chose may be another container's too.
    fn spec<'a>(&self, id: &Text, bundles: &'a [Bundle]) -> Option<(&'a Bundle, Value)> {
        bundles.iter().find_map(|found @ (_, bundle)| {
            let spec = self.root.json(&bundle.join("config.json"))?;
            let place = spec["linux"]["cgroupsPath"].as_str().unwrap_or_default();
            let place = match place.split_once(':') {
                Some((_slice, unit)) => format!("{}.scope", unit.replace(':', "-")),
                None => place.trim_start_matches('/').into(),
            };
            let is_here = !place.is_empty() && self.cgroup.as_path().ends_with(place);
            (is_here || is_long_id(id.as_bytes())).then_some((found, spec))
        })
    }

    /// Returns Docker's labels, or null. `None` if no file here is about the container.
    fn describe(&self, container: &mut Container, bundles: &[Bundle]) -> Option<Value> {
        let spec = self.spec(&container.id, bundles);
        let mut labels = None;
        if is_long_id(container.id.as_bytes()) {
            labels = self.read_dockers(container, spec.as_ref().map(|(_, spec)| spec));
            labels = labels.or_else(|| self.read_storage(container, bundles).map(|()| Value::Null));
        }
        let Some((&(runtime, ref bundle), spec)) = spec else { return labels };
        read_labels(container, &spec["annotations"]);
        if container.pod_labels.is_empty() {
            container.pod_labels =
                pod_labels::by_spec(self.root, &spec, bundle).unwrap_or_default();
        }
        if container.runtime == "oci" || (runtime, &*container.runtime) == ("containerd", "runc") {
            container.runtime = runtime.into();
        }
        Some(labels.unwrap_or_default())
    }

    /// Returns its labels.
    fn read_dockers(&self, container: &mut Container, spec: Option<&Value>) -> Option<Value> {
        let own_folder = Path::new("containers").join(container.id.as_path());
        // Its /etc/hostname is mounted from that folder.
        let mounts = spec.and_then(|spec| spec["mounts"].as_array()).into_iter().flatten();
        let nearby = mounts.filter_map(|mount| {
            let folder = Path::new(mount["source"].as_str()?).parent()?;
            Some(folder.ancestors().nth(2).filter(|_| folder.ends_with(&own_folder))?.into())
        });
        let asks_daemon = container.runtime == "docker" && self.root.is_the_hosts;
        let running =
            std::iter::once_with(|| asks_daemon.then(|| data_of_running_docker(self.root))?);
        let mut folders = nearby.chain(Kind::DockerData.known(self.root)).chain(running.flatten());
        let (data, mut config) = folders.find_map(|data: PathBuf| {
            self.root
                .json(&data.join(&own_folder).join("config.v2.json"))
                .map(|config| (data, config))
        })?;
        if self.user.is_none() {
            Kind::DockerData.learn(self.root, &data);
        }
        container.runtime = "docker".into();
        container.name =
            config["Name"].as_str().and_then(|name| field(name.trim_start_matches('/')));
        container.image = config["Config"]["Image"].as_str().and_then(field);
        read_labels(container, &config["Config"]["Labels"]);
        container.pod_labels = pod_labels::of_docker(self.root, &data, &config["Config"]["Labels"])
            .unwrap_or_default();
        Some(config.pointer_mut("/Config/Labels").map(Value::take).unwrap_or_default())
    }

    /// Podman's list of containers, which is in its storage.
    fn read_storage(&self, container: &mut Container, bundles: &[Bundle]) -> Option<()> {
        let id = container.id.to_string();
        let conf = std::env::var_os("CONTAINERS_STORAGE_CONF")
            .unwrap_or_else(|| "/etc/containers/storage.conf".into());
        let conf = std::path::absolute(conf)
            .ok()
            .and_then(|conf| self.root.text(&conf)?.parse::<toml::Table>().ok());
        let chosen =
            conf.and_then(|conf| Some(conf.get("storage")?.get("graphroot")?.as_str()?.into()));
        let rootless = self.home().map(|home| home.join(".local/share/containers/storage"));
        // A bundle is STORAGE/DRIVER-containers/ID/userdata, and so is the mount of /dev/shm beside it.
        let mounts = procfs::mounts().unwrap_or_default();
        let nearby =
            bundles.iter().map(|(_, bundle)| bundle).chain(mounts.iter().map(|mount| &mount.point));
        let nearby = nearby.filter_map(|path| {
            Some(path.ancestors().find(|folder| folder.ends_with(&id))?.parent()?.parent()?.into())
        });
        let usual = ["/var/lib/containers/storage", "/run/containers/storage"].map(PathBuf::from);
        let roots = nearby.chain(chosen).chain(rootless).chain(usual);
        let lists = roots.flat_map(|root| {
            STORAGE_DRIVERS.map(|driver| root.join(format!("{driver}-containers")))
        });
        let mut lists = lists.flat_map(|folder| {
            ["containers.json", "volatile-containers.json"].map(|file| folder.join(file))
        });
        let entry = lists.find_map(|list| {
            self.root.json(&list)?.as_array()?.iter().find(|entry| entry["id"] == id).cloned()
        })?;
        let metadata: Value = entry["metadata"]
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        container.name = entry["names"][0].as_str().and_then(field);
        container.image = metadata["image-name"].as_str().and_then(field);
        Some(())
    }

    fn home(&self) -> Option<PathBuf> {
        let uid = self.user?;
        self.root.text(Path::new("/etc/passwd"))?.lines().find_map(|line| {
            let fields: Vec<_> = line.split(':').collect();
            (fields.get(2)?.parse() == Ok(uid)).then(|| fields.get(5).map(PathBuf::from))?
        })
    }
}

/// Whether it only holds a pod's namespaces. Kubernetes allows no other container that name.
pub fn is_sandbox(container: &Container) -> bool {
    container.pod.is_some()
        && container.name.as_ref().is_some_and(|name| name.as_bytes() == SANDBOX.as_bytes())
}

fn read_labels(container: &mut Container, labels: &Value) {
    let first = |keys: &[&str]| keys.iter().find_map(|key| labels[key].as_str().and_then(field));
    let Container { name, image, pod, pod_namespace, .. } = container;
    if labels["io.kubernetes.cri.container-type"] == "sandbox" {
        *name = Some(SANDBOX.into());
    }
    for (known, keys) in [
        (name, &NAME_KEYS[..]),
        (image, &IMAGE_KEYS),
        (pod, &POD_KEYS),
        (pod_namespace, &POD_NAMESPACE_KEYS),
    ] {
        *known = first(keys).or(known.take());
    }
}

fn field(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.as_bytes()[..text.len().min(MAX_FIELD_BYTES)].into())
}
