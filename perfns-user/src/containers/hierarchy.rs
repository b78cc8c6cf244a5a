//! Finds cgroups' folders on the mounted hierarchies.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use perfns_common::LEGACY_CGROUP;
use rustix::fs::{Mode, OFlags, fstat, fstatfs};

use crate::model::CgroupId;
use crate::sys::{Pid, Text, file_handle, procfs};

const CGROUP2_MAGIC: u32 = 0x6367_7270;
const KERNFS_HANDLE: u32 = 0xfe;

static MOUNTED: LazyLock<Hierarchies> = LazyLock::new(|| {
    let mounts = procfs::mounts().unwrap_or_default();
    let point = |wanted: &dyn Fn(&procfs::Mount) -> bool| {
        mounts
            .iter()
            .filter(|mount| wanted(mount))
            .min_by_key(|mount| mount.root.as_os_str().len())
            .map(|mount| mount.point.clone())
    };
    let legacy = |controller| {
        point(&|it| it.fs_type == "cgroup" && it.fs_options.split(',').any(|it| it == controller))
    };
    Hierarchies {
        unified: point(&|mount| mount.fs_type == "cgroup2"),
        legacy_cpu: legacy("cpu"),
        legacy_memory: legacy("memory"),
        all: mounts
            .iter()
            .filter(|mount| mount.fs_type.starts_with("cgroup"))
            .map(|mount| mount.point.clone())
            .collect(),
    }
});

/// Mount points.
pub struct Hierarchies {
    pub unified: Option<PathBuf>,
    pub legacy_cpu: Option<PathBuf>,
    pub(super) legacy_memory: Option<PathBuf>,
    all: Vec<PathBuf>,
}

impl Hierarchies {
    pub fn mounted() -> &'static Self {
        &MOUNTED
    }

    pub fn require_unified(&self) -> Result<&Path> {
        self.unified.as_deref().context(
            "selecting by cgroup or container needs cgroup v2: mount it, or select with -p",
        )
    }

    /// The folder of a cgroup that the tracker has reported, as `O_PATH`.
    pub(super) fn folder(&self, id: CgroupId, path: &Text) -> Option<OwnedFd> {
        let point = if id.is_legacy() { &self.legacy_cpu } else { &self.unified }.as_ref()?;
        let id = id.0 & !LEGACY_CGROUP;
        // The path is from the hierarchy's root, which a cgroup namespace hides from us.
        file_handle::open(point, KERNFS_HANDLE, &[id as u32, (id >> 32) as u32]).ok().or_else(
            || {
                let folder = point.join(path.as_path().strip_prefix("/").ok()?);
                let folder =
                    rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
                (fstat(&folder).ok()?.st_ino == id).then_some(folder)
            },
        )
    }
}

/// Reads one of the files in a cgroup's folder.
pub(super) fn read(folder: &OwnedFd, name: &str) -> Option<String> {
    String::from_utf8(procfs::read_at(folder.as_fd(), name).ok()?).ok()
}

pub(super) fn first_process(folder: &OwnedFd) -> Option<Pid> {
    read(folder, "cgroup.procs")?.lines().next()?.parse().ok().map(Pid)
}

pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

/// Whether the controller by which perf tells cgroups apart is bound to a v1 hierarchy.
pub fn perf_is_on_v1() -> bool {
    let memberships = procfs::read_text("self/cgroup").unwrap_or_default();
    let mut controllers = memberships.lines().filter_map(|line| line.split(':').nth(1));
    controllers.any(|list| list.split(',').any(|controller| controller == "perf_event"))
}

/// A cgroup's path within its hierarchy, from either that or its full path.
pub fn relative_path(path: &Path) -> Text {
    // A recording may come from a machine that mounts the hierarchy elsewhere.
    let usual = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new);
    let points = MOUNTED.all.iter().map(PathBuf::as_path).chain(usual);
    let inside = points
        .filter_map(|point| path.strip_prefix(point).ok())
        .min_by_key(|rest| rest.as_os_str().len());
    Path::new("/").join(inside.unwrap_or(path)).components().collect::<PathBuf>().as_path().into()
}

/// Opens a v2 cgroup, given by its full path or relative to the mount.
pub fn open_cgroup(path: &Path) -> Result<(CgroupId, OwnedFd)> {
    let point = MOUNTED.require_unified()?;
    let open = |path: &Path| {
        let folder = rustix::fs::open(
            path,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        ensure!(fstatfs(&folder)?.f_type as u32 == CGROUP2_MAGIC, "it is not on the v2 hierarchy");
        Ok((CgroupId(fstat(&folder)?.st_ino), folder))
    };
    let inside = || open(&point.join(path.strip_prefix("/").unwrap_or(path)));
    let opened = if path.is_absolute() {
        open(path).or_else(|error| inside().or(Err(error)))
    } else {
        inside()
    };
    opened.with_context(|| {
        format!("{} is not a cgroup (give a folder under {})", path.display(), point.display())
    })
}
