//! How runtimes name their cgroups, with the cgroupfs driver and with the systemd one.

use bstr::ByteSlice;

use crate::model::{CgroupInfo, Container, SYSTEMD, is_long_id};
use crate::sys::Text;

/// `PREFIX-ID`, with `.scope` after it under systemd. The monitors' `PREFIX-conmon-ID` is no match.
const ID_PREFIXES: [(&str, &str); 6] = [
    ("docker", "docker"),
    ("cri-containerd", "containerd"),
    ("nerdctl", "containerd"),
    ("crio", "cri-o"),
    ("libpod", "podman"),
    ("kata", "kata"),
];

/// A name that the user chose, between a prefix and a suffix.
const NAMED: [(&str, &str, &str); 6] = [
    ("lxc.payload.", "", "lxc"),
    ("systemd-nspawn@", ".service", "nspawn"),
    ("machine-", ".scope", "nspawn"),
    ("runc-", ".scope", "runc"),
    ("crun-", ".scope", "crun"),
    ("libpod-payload-", "", "podman"),
];

/// As much as the path alone tells.
pub fn describe_cgroup(path: Text) -> CgroupInfo {
    CgroupInfo { container: container_of(path.as_bytes()), path }
}

/// The innermost container on the path, or else the innermost systemd service.
pub fn container_of(path: &[u8]) -> Option<Container> {
    let names: Vec<_> = path.split_str("/").collect();
    let innermost = (1..names.len()).rev().find_map(|index| {
        let mut container = container_at(names[index - 1], names[index])?;
        // The pod is one of the two levels above, or part of the name itself.
        container.pod =
            names[index.saturating_sub(2)..=index].iter().rev().find_map(|name| pod_uid(name));
        Some(container)
    });
    innermost.or_else(|| {
        let is_service = |name: &&&[u8]| name.ends_with(b".service") && !name.starts_with(b"user@");
        names.iter().rev().find(is_service).map(|unit| named(unit, SYSTEMD))
    })
}

fn container_at(parent: &[u8], name: &[u8]) -> Option<Container> {
    let unnamed = |id: &[u8], runtime: &str| Container {
        id: id.into(),
        runtime: runtime.into(),
        ..Container::default()
    };
    // containerd without the systemd driver keeps systemd's `SLICE:PREFIX:ID` as one name.
    let bare =
        name.strip_suffix(b".scope").unwrap_or(name).replace(":", "-").replace("kata_", "kata-");
    if let Some((before, id)) =
        bare.split_at_checked(bare.len().saturating_sub(64)).filter(|(_, id)| is_long_id(id))
    {
        let prefixed = ID_PREFIXES.iter().find(|(prefix, _)| {
            before.strip_suffix(b"-").is_some_and(|before| before.ends_with_str(prefix))
        });
        match (prefixed, before, parent) {
            (Some((_, runtime)), ..) => return Some(unnamed(id, runtime)),
            (_, b"", b"docker") => return Some(unnamed(id, "docker")),
            // Below a pod or a namespace of containerd's. The runtime's files may say more.
            (_, b"", _) => return Some(unnamed(id, "oci")),
            _ => {}
        }
    }
    if parent == b"lxc" || parent == b"lxc.payload" {
        return Some(named(name, "lxc"));
    }
    NAMED.iter().find_map(|(prefix, suffix, runtime)| {
        let chosen =
            unescape(name.strip_prefix(prefix.as_bytes())?.strip_suffix(suffix.as_bytes())?);
        // libvirt registers its virtual machines in the same way.
        (!chosen.is_empty() && !chosen.starts_with(b"qemu-")).then(|| {
            if is_long_id(&chosen) { unnamed(&chosen, runtime) } else { named(&chosen, runtime) }
        })
    })
}

/// What a container would be called that a user has given this cgroup, of no known layout.
pub fn chosen_id(path: &Text) -> Option<Text> {
    let name = path.file_name();
    let id = match name.as_bytes().rsplit_once_str(".") {
        // The systemd driver makes this of `SLICE:PREFIX:ID`.
        Some((unit, b"scope")) => unit.split_once_str("-")?.1,
        Some((_, b"slice" | b"service")) => return None,
        _ => name.as_bytes(),
    };
    (!id.is_empty()).then(|| id.into())
}

pub fn named(name: &[u8], runtime: &str) -> Container {
    Container {
        id: name.into(),
        name: Some(name.into()),
        runtime: runtime.into(),
        ..Container::default()
    }
}

/// From `podUID` or `kubepods-CLASS-podUID.slice`, in which the uid's dashes are underscores.
fn pod_uid(name: &[u8]) -> Option<Text> {
    let uid = name
        .strip_prefix(b"pod")
        .or_else(|| Some(name.rsplit_once_str("-pod")?.1.split_once_str(".slice")?.0))?;
    let is_uid =
        uid.len() >= 32 && uid.iter().all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(byte));
    is_uid.then(|| uid.replace("_", "-").as_slice().into())
}

/// Undoes the `\xNN` in a systemd unit's name.
fn unescape(name: &[u8]) -> Vec<u8> {
    let mut parts = name.split_str("\\x");
    let mut plain = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits.to_str().ok()?, 16).ok()) {
            Some(byte) => plain.extend([&[byte], &part[2..]].concat()),
            None => plain.extend([b"\\x", part].concat()),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(path: &str) -> String {
        let (id, other, uid) =
            ("ab".repeat(32), "cd".repeat(32), "0f1e2d3c-1111-2222-3333-444455556666");
        let path = path
            .replace("ID2", &other)
            .replace("U_ID", &uid.replace('-', "_"))
            .replace("UID", uid)
            .replace("ID", &id);
        let Some(container) = container_of(path.as_bytes()) else { return "none".into() };
        let pod = container.pod.map(|pod| format!(" in {pod}")).unwrap_or_default();
        format!("{} {}{pod}", container.runtime, container.id)
            .replace(&id, "ID")
            .replace(&other, "ID2")
            .replace(uid, "UID")
    }

    #[test]
    fn every_runtimes_layout_is_read() {
        for (path, expected) in [
            ("/docker/ID", "docker ID"),
            ("/system.slice/docker-ID.scope", "docker ID"),
            ("/default/ID", "oci ID"),
            ("/system.slice/nerdctl-ID.scope", "containerd ID"),
            ("/kubepods/burstable/podUID/ID", "oci ID in UID"),
            ("/kubepods/podUID/crio-ID", "cri-o ID in UID"),
            ("/kubepods.slice/kubepods-podU_ID.slice/crio-ID.scope/container", "cri-o ID in UID"),
            (
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/cri-containerd-ID.scope",
                "containerd ID in UID",
            ),
            (
                "/system.slice/containerd.service/kubepods-podU_ID.slice:cri-containerd:ID",
                "containerd ID in UID",
            ),
            ("/kubepods/podUID/kata_ID", "kata ID in UID"),
            ("/libpod_parent/libpod-ID", "podman ID"),
            (
                "/user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container",
                "podman ID",
            ),
            ("/system.slice/web.service/libpod-payload-ID", "podman ID"),
            ("/lxc.payload.web/system.slice/nginx.service", "lxc web"),
            ("/lxc/101/ns", "lxc 101"),
            (r"/machine.slice/machine-my\x2dbox.scope/payload", "nspawn my-box"),
            ("/machine.slice/systemd-nspawn@box.service/payload/init.scope", "nspawn box"),
            ("/system.slice/runc-job.scope", "runc job"),
            ("/system.slice/sshd.service", "systemd sshd.service"),
        ] {
            assert_eq!(found(path), expected, "{path}");
        }
    }

    #[test]
    fn the_innermost_container_wins() {
        assert_eq!(found("/docker/ID/kubelet/kubepods/podUID/ID2"), "oci ID2 in UID");
        assert_eq!(found("/lxc.payload.ci/system.slice/docker-ID.scope"), "docker ID");
    }

    #[test]
    fn monitors_and_unknown_layouts_are_no_containers() {
        for path in [
            "/",
            "/machine.slice/libpod-conmon-ID.scope",
            "/kubepods.slice/crio-conmon-ID.scope",
            "/lxc.monitor.web",
            r"/machine.slice/machine-qemu\x2d1\x2dvm.scope",
            "/user.slice/user-1000.slice/user@1000.service/init.scope",
            "/batch/job7",
        ] {
            assert_eq!(found(path), "none", "{path}");
        }
    }
}
