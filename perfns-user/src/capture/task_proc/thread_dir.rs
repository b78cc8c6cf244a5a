//! What is read from one verified thread's folder.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use bstr::ByteSlice;
use rustix::fs::{AtFlags, Mode, OFlags, openat, readlinkat, statat};
use rustix::process::{PidfdFlags, pidfd_open};

use super::guard::start_time;
use super::{Guard, ThreadRef};
use crate::model::{Address, Claim, FileOffset, Mapping, Namespaces, NsInfo, NsPid};
use crate::sys::clock::{self, Shift};
use crate::sys::procfs::{numbers, read_at};
use crate::sys::{Text, procfs};

pub struct ThreadDir<'a> {
    guard: &'a Guard,
    thread: ThreadRef,
    dir: OwnedFd,
}

/// Who a process is, from the inside.
pub struct Credentials {
    pub ns_pid: NsPid,
    pub ns_tid: NsPid,
    /// The real, effective, saved and file system user ids.
    pub uids: Vec<u32>,
}

impl Guard {
    /// Opens the thread's folder. A tracked thread that has exited causes no access to /proc.
    pub fn enter(&self, thread: ThreadRef) -> io::Result<ThreadDir<'_>> {
        self.ask_tracker(thread, false)?;
        // This is the thread's own view, as PID/task/TID is, but it has map_files too.
        let dir = procfs::open_task_dir(&thread.ids.tid.to_string())?;
        self.confirm(thread, dir.as_fd(), false)?;
        Ok(ThreadDir { guard: self, thread, dir })
    }
}

impl ThreadDir<'_> {
    /// The thread's root directory as it is now, as an `O_PATH` descriptor.
    pub fn root(&self) -> io::Result<OwnedFd> {
        // A thread that changes its mount namespace meanwhile is looked at again.
        for _ in 0..3 {
            let (mnt_ns, root) = (self.namespace("mnt")?, self.open_link("root")?);
            if self.namespace("mnt")? == mnt_ns {
                return Ok(root);
            }
        }
        Err(io::ErrorKind::Interrupted.into())
    }

    /// The file mapped at exactly this range, as an `O_PATH` descriptor.
    pub fn mapped_file(&self, start: Address, end: Address) -> io::Result<OwnedFd> {
        self.open_link(&format!("map_files/{:x}-{:x}", start.0, end.0))
    }

    /// The program, as an `O_PATH` descriptor. This needs less privilege than a mapped file.
    pub fn program(&self) -> io::Result<OwnedFd> {
        self.open_link("exe")
    }

    /// A descriptor that becomes readable when the thread's whole process has exited.
    pub fn pidfd(&self) -> io::Result<OwnedFd> {
        let pid =
            rustix::process::Pid::from_raw(self.thread.ids.pid.0).ok_or(io::ErrorKind::NotFound)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        self.confirm(false)?;
        Ok(pidfd)
    }

    /// The process's memory, to read. After an exec it reads as empty.
    pub fn memory(&self) -> io::Result<File> {
        let memory = openat(&self.dir, "mem", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        self.confirm(true)?;
        Ok(memory.into())
    }

    /// The process's arguments and its environment, each with a NUL after every item.
    pub fn invocation(&self) -> io::Result<[Vec<u8>; 2]> {
        let dir = self.dir.as_fd();
        let both = [read_at(dir, "cmdline")?, read_at(dir, "environ").unwrap_or_default()];
        self.confirm(true)?;
        Ok(both)
    }

    /// The executable mappings, with their paths under the thread's root.
    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let (maps, root) = (read_at(self.dir.as_fd(), "maps")?, self.root_path()?);
        self.confirm(true)?;
        let time = clock::now();
        let mappings = maps.lines().filter_map(|line| parse_mapping(line, root.as_bytes()));
        Ok(mappings.map(|mapping| Mapping { time, ..mapping }).collect())
    }

    /// The start of the first mapping of any kind whose name has this in it.
    pub fn mapping_called(&self, name: &str) -> io::Result<Option<u64>> {
        let maps = read_at(self.dir.as_fd(), "maps")?;
        self.confirm(true)?;
        let start =
            |line: &[u8]| u64::from_str_radix(line.split_once_str("-")?.0.to_str().ok()?, 16).ok();
        Ok(maps.lines().find(|line| line.contains_str(name)).and_then(start))
    }

    pub fn credentials(&self) -> io::Result<Credentials> {
        let status = read_at(self.dir.as_fd(), "status")?;
        let status = status.to_str_lossy();
        let innermost = |label| NsPid(numbers(&status, label).pop().unwrap_or(0));
        Ok(Credentials {
            ns_pid: innermost("NStgid:"),
            ns_tid: innermost("NSpid:"),
            uids: numbers(&status, "Uid:"),
        })
    }

    /// When the thread's process started, in nanoseconds since boot, rounded down.
    pub fn process_start_time(&self) -> io::Result<u64> {
        let leader = self.open_link(&format!("task/{}", self.thread.ids.pid))?;
        start_time(leader.as_fd())
    }

    /// That of the process's first thread, which stays after that has exited.
    pub fn process_name(&self) -> io::Result<Text> {
        self.name_in(&format!("task/{}/comm", self.thread.ids.pid))
    }

    pub fn clock_shift(&self) -> Shift {
        Shift::parse(
            &read_at(self.dir.as_fd(), "timens_offsets").unwrap_or_default().to_str_lossy(),
        )
    }

    /// The thread's name, its nsinfo but for the cgroup, and the path of its v2 cgroup.
    pub fn describe(&self) -> io::Result<(Text, NsInfo, Option<Text>)> {
        let Credentials { ns_pid, ns_tid, .. } = self.credentials()?;
        let namespaces =
            Namespaces::from_array(Namespaces::NAMES.map(|name| self.namespace(name).unwrap_or(0)));
        let nsinfo =
            NsInfo { ns_pid, ns_tid, namespaces, root: self.root_path().ok(), ..NsInfo::default() };
        let cgroups = read_at(self.dir.as_fd(), "cgroup")?;
        let cgroup = cgroups.lines().find_map(|line| line.strip_prefix(b"0::")).map(Text::from);
        Ok((self.name_in("comm")?, nsinfo, cgroup))
    }

    fn name_in(&self, file: &str) -> io::Result<Text> {
        let line = read_at(self.dir.as_fd(), file)?;
        self.confirm(true)?;
        Ok(line.strip_suffix(b"\n").unwrap_or(&line).into())
    }

    fn root_path(&self) -> io::Result<Text> {
        Ok(readlinkat(&self.dir, "root", Vec::new())?.as_bytes().into())
    }

    fn namespace(&self, name: &str) -> io::Result<u32> {
        Ok(statat(&self.dir, format!("ns/{name}"), AtFlags::empty())?.st_ino as u32)
    }

    fn open_link(&self, name: &str) -> io::Result<OwnedFd> {
        let target = openat(&self.dir, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        self.confirm(false)?;
        Ok(target)
    }

    fn confirm(&self, same_program: bool) -> io::Result<()> {
        self.guard.confirm(self.thread, self.dir.as_fd(), same_program)
    }
}

// The usual parsers give up on the whole file at a path that is not UTF-8.
pub fn parse_mapping(line: &[u8], root: &[u8]) -> Option<Mapping> {
    let fields: Vec<_> = line.splitn_str(6, " ").collect();
    let text = |index: usize| fields.get(index)?.to_str().ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    if !text(1)?.contains('x') {
        return None;
    }
    let ((start, end), (major, minor)) = (text(0)?.split_once('-')?, text(3)?.split_once(':')?);
    let path = match fields.get(5).map(|path| path.trim_ascii_start()).unwrap_or_default() {
        b"" => b"//anon",
        path => path.strip_prefix(root).filter(|rest| rest.starts_with(b"/")).unwrap_or(path),
    };
    let (major, minor, inode) = (hex(major)? as u32, hex(minor)? as u32, text(4)?.parse().ok()?);
    Some(Mapping {
        start: Address(hex(start)?),
        end: Address(hex(end)?),
        offset: FileOffset(hex(text(2)?)?),
        path: path.into(),
        claim: Claim::Inode { major, minor, inode, generation: 0 },
        ..Mapping::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_executable_mappings_are_listed_and_under_their_root() {
        let line = b"400000-401000 r-xp 00002000 fe:01 77      /jail/my \xff app";
        let mapping = parse_mapping(line, b"/jail").unwrap();
        assert_eq!(mapping.path.as_bytes(), b"/my \xff app");
        assert_eq!(mapping.offset_of(Address(0x40_0010)), FileOffset(0x2010));
        assert_eq!(parse_mapping(line, b"/j").unwrap().path.as_bytes(), b"/jail/my \xff app");
        assert_eq!(parse_mapping(b"400000-401000 rw-p 00000000 00:00 0 ", b"/"), None);
    }
}
