//! The mounts of the recorder's own namespace, and of the host's.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Process;

#[derive(Clone)]
pub struct Mount {
    /// The superblock's major and minor number.
    pub device: (u32, u32),
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub fs_type: String,
    pub fs_options: String,
}

pub fn mounts() -> io::Result<Vec<Mount>> {
    Ok(super::read_at(super::root()?, "self/mountinfo")?.lines().filter_map(parse).collect())
}

/// Those of [`Process::host`], each with a path by which we reach it.
pub fn host_mounts() -> Vec<Mount> {
    let list = Process::host().map(|host| host.text("mountinfo")).unwrap_or_default();
    let reached = |mount: Mount| {
        Some(Mount {
            point: Path::new("/proc/1/root").join(mount.point.strip_prefix("/").ok()?),
            ..mount
        })
    };
    list.lines().filter_map(|line| reached(parse(line.as_bytes())?)).collect()
}

// Paths are bytes, and the usual parsers take them for UTF-8 and leave them escaped.
fn parse(line: &[u8]) -> Option<Mount> {
    let (mount, fs) = line.split_once_str(" - ")?;
    let (mount, fs): (Vec<_>, Vec<_>) =
        (mount.split_str(" ").collect(), fs.split_str(" ").collect());
    let (major, minor) = mount.get(2)?.to_str().ok()?.split_once(':')?;
    Some(Mount {
        device: (major.parse().ok()?, minor.parse().ok()?),
        root: unescape(mount.get(3)?),
        point: unescape(mount.get(4)?),
        fs_type: fs.first()?.to_str_lossy().into(),
        fs_options: fs.last()?.to_str_lossy().into(),
    })
}

fn unescape(path: &[u8]) -> PathBuf {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    let path = escapes.iter().fold(path.to_vec(), |path, (from, to)| path.replace(from, to));
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn paths_are_unescaped() {
        let line = br"36 27 254:16 /a\040b /mnt/\134040 rw shared:1 - ext4 /dev/vdb rw,discard";
        let mount = super::parse(line).unwrap();
        assert_eq!((mount.device, mount.fs_type.as_str()), ((254, 16), "ext4"));
        assert_eq!((mount.root, mount.point), ("/a b".into(), r"/mnt/\040".into()));
    }
}
