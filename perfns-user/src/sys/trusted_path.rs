//! Opens the folders that we write to. We are root, so another user must not be able to steer us.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid, fchown, fstat, mkdirat, openat,
    readlinkat, statat,
};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::Text;

const MAX_LINKS: u32 = 16;

/// The user who ran sudo.
pub fn invoking_user() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse().ok().filter(|&id| id != u32::MAX);
    geteuid().is_root().then_some((Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?)))
}

/// Whether a file belongs to root, to us, or to the user who ran sudo.
pub fn is_trusted(stat: &Stat) -> bool {
    let owner = Uid::from_raw(stat.st_uid);
    owner.is_root() || owner == geteuid() || invoking_user().is_some_and(|(user, _)| user == owner)
}

/// Gives what we made to the user who ran sudo. Not every file system can.
pub fn hand_over(file: impl AsFd) {
    if let Some((user, group)) = invoking_user() {
        let _ = fchown(file, Some(user), Some(group));
    }
}

/// Opens a folder as `O_PATH`, following no symlink of another user's.
pub fn open_folder(path: &Path) -> Result<OwnedFd> {
    walk(CWD, path, false, 0)
}

/// Opens a folder that only we can write to, making it if it is missing.
pub fn open_private_folder(path: &Path) -> Result<OwnedFd> {
    let folder = walk(CWD, path, true, 0)?;
    let stat = fstat(&folder)?;
    ensure!(stat.st_uid == geteuid().as_raw(), "it belongs to another user (uid {})", stat.st_uid);
    ensure!(stat.st_mode & 0o022 == 0, "other users can write to it: run chmod go-w on it");
    Ok(openat(&folder, ".", OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

fn walk(start: BorrowedFd<'_>, path: &Path, create: bool, links: u32) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = openat(start, if path.has_root() { "/" } else { "." }, flags, Mode::empty())?;
    let mut names = path
        .components()
        .filter(|part| *part != Component::RootDir)
        .map(Component::as_os_str)
        .peekable();
    while let Some(name) = names.next() {
        if create && statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).err() == Some(Errno::NOENT) {
            make_folder(folder.as_fd(), name, names.peek().is_some())?;
        }
        let next = openat(&folder, name, flags, Mode::empty())?;
        let stat = fstat(&next)?;
        folder = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => next,
            FileType::Symlink if !is_trusted(&stat) => {
                bail!("{name:?} is a symlink that another user owns")
            }
            FileType::Symlink if links < MAX_LINKS => {
                let target = Text::from(readlinkat(&next, "", Vec::new())?.as_bytes());
                walk(folder.as_fd(), target.as_path(), false, links + 1)?
            }
            _ => bail!("{name:?} is not a folder"),
        };
    }
    Ok(folder)
}

fn make_folder(parent: BorrowedFd<'_>, name: &OsStr, is_on_the_way: bool) -> Result<()> {
    match mkdirat(parent, name, Mode::RWXU) {
        Err(Errno::EXIST) => return Ok(()),
        made => made.with_context(|| format!("cannot make the folder {name:?}"))?,
    }
    // sudo may have kept the user's HOME, whose .cache must stay the user's.
    if is_on_the_way
        && invoking_user()
            .is_some_and(|(user, _)| fstat(parent).is_ok_and(|stat| stat.st_uid == user.as_raw()))
    {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        hand_over(openat(parent, name, flags, Mode::empty())?);
    }
    Ok(())
}
