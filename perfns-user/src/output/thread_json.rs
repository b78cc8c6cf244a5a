//! The JSON fields that `ps`, `watch` and `script` have in common.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::model::{CgroupInfo, Namespaces, NsInfo};
use crate::sys::{Pid, Text};

/// What is not known is null.
#[derive(serde::Serialize)]
pub struct ThreadJson<'a> {
    pid: Option<Pid>,
    tid: Option<Pid>,
    ns_pid: Option<u32>,
    ns_tid: Option<u32>,
    comm: Cow<'a, str>,
    ns: NamespacesJson,
    root: Option<Cow<'a, str>>,
    chrooted: Option<bool>,
    cgroup: Option<Cow<'a, str>>,
    container: Option<Cow<'a, str>>,
    container_name: Option<Cow<'a, str>>,
    runtime: Option<&'a str>,
    image: Option<Cow<'a, str>>,
    pod: Option<Cow<'a, str>>,
    pod_namespace: Option<Cow<'a, str>>,
    /// Only `ps` writes these, since they would be most of each sample's line.
    #[serde(skip)]
    pub pod_labels: Option<&'a BTreeMap<Text, Text>>,
}

struct NamespacesJson(Namespaces);

impl Serialize for NamespacesJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.0.named().try_for_each(|(name, inode)| map.serialize_entry(name, &known(inode)))?;
        map.end()
    }
}

fn known(number: u32) -> Option<u32> {
    (number != 0).then_some(number)
}

impl<'a> ThreadJson<'a> {
    pub fn new(
        pid: Option<Pid>,
        tid: Option<Pid>,
        comm: &'a Text,
        nsinfo: Option<&'a NsInfo>,
        cgroup: Option<&'a CgroupInfo>,
    ) -> Self {
        let container = cgroup.and_then(|cgroup| cgroup.container.as_ref());
        let text = |text: Option<&'a Text>| text.map(Text::for_json);
        Self {
            pid,
            tid,
            ns_pid: nsinfo.and_then(|nsinfo| known(nsinfo.ns_pid.0)),
            ns_tid: nsinfo.and_then(|nsinfo| known(nsinfo.ns_tid.0)),
            comm: comm.for_json(),
            ns: NamespacesJson(nsinfo.map(|nsinfo| nsinfo.namespaces).unwrap_or_default()),
            root: text(nsinfo.and_then(|nsinfo| nsinfo.root.as_ref())),
            chrooted: nsinfo.and_then(NsInfo::is_chrooted),
            cgroup: text(cgroup.map(|cgroup| &cgroup.path)),
            container: text(container.map(|container| &container.id)),
            container_name: text(container.and_then(|container| container.name.as_ref())),
            runtime: container.map(|container| container.runtime.as_str()),
            image: text(container.and_then(|container| container.image.as_ref())),
            pod: text(container.and_then(|container| container.pod.as_ref())),
            pod_namespace: text(container.and_then(|container| container.pod_namespace.as_ref())),
            pod_labels: container.map(|container| &container.pod_labels),
        }
    }
}

pub fn write_line(out: &mut impl Write, json: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, json)?;
    out.write_all(b"\n")
}
