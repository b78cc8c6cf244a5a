//! Finds a program's separate debug file, where the program's own root keeps it.

use std::io::{BufRead, BufReader, Read, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, fstat};

use super::copy::Candidate;
use super::{in_root, layer, routes};
use crate::capture::protocol::Wanted;
use crate::capture::task_proc::ThreadDir;
use crate::symbols::ElfSummary;
use crate::sys::Text;

const DEBUG_FOLDER: &str = "/usr/lib/debug";
const MAX_CHECKSUMMED_BYTES: u64 = 2 << 30;

pub fn find(
    program: &Candidate,
    wanted: &Wanted,
    thread: Option<&ThreadDir<'_>>,
) -> Option<Candidate> {
    let elf = program
        .elf
        .as_ref()
        .filter(|elf| !elf.has_symtab || (!elf.has_debug_info && elf.debug_link.is_some()))?;
    let places = places(elf, wanted.mapping.path.as_path());
    let search = |root: OwnedFd| {
        let open = |place: &PathBuf| {
            Candidate::open(in_root::resolve(root.as_fd(), place, OFlags::empty()).ok()?).ok()
        };
        places.iter().filter_map(open).find(|candidate| belongs_to(candidate, elf))
    };
    (thread.and_then(|thread| search(thread.root().ok()?)))
        .or_else(|| search(image_root(wanted)?))
        .or_else(|| search(routes::our_root().ok().filter(|_| wanted.shares_our_root)?))
}

/// Where gdb looks.
fn places(elf: &ElfSummary, program: &Path) -> Vec<PathBuf> {
    let mut places = Vec::new();
    if let Some((first, rest)) = elf.build_id_hex().split_at_checked(2) {
        places.push(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug").into());
    }
    let folder = program.parent().unwrap_or(Path::new("/"));
    let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
    // A link is a file's name. One that is a path has no business here.
    let link = elf
        .debug_link
        .as_ref()
        .map(|(name, _)| name)
        .filter(|name| !name.as_bytes().contains(&b'/'));
    if let Some(name) = link.map(|name| name.as_path()) {
        places.extend([folder.join(name), folder.join(".debug").join(name), mirrored.join(name)]);
    }
    places
        .extend(program.file_name().map(|name| mirrored.join(name).with_added_extension("debug")));
    places
}

/// The folder on the host that the thread saw the program under: its layer, or its chroot.
fn image_root(wanted: &Wanted) -> Option<OwnedFd> {
    let real = wanted.real.as_ref()?;
    let inside = wanted.mapping.path.as_bytes();
    let root = Text::from(
        real.path.as_ref()?.as_bytes().strip_suffix(inside).filter(|_| inside.starts_with(b"/"))?,
    );
    let root = layer::by_path(&real.version(), &Path::new("/").join(root.as_path())).ok()?;
    // A volume's path can end the same way, and what is above it is not the container's.
    (real.in_layer || wanted.root_inode == Some(fstat(&root).ok()?.st_ino)).then_some(root)
}

fn belongs_to(candidate: &Candidate, program: &ElfSummary) -> bool {
    let Some(elf) = &candidate.elf else { return false };
    let adds_something = (elf.has_symtab && !program.has_symtab) || elf.has_debug_info;
    adds_something
        && match program.build_id {
            Some(_) => elf.full_build_id == program.full_build_id,
            None => program
                .debug_link
                .as_ref()
                .is_some_and(|(_, crc)| checksum(candidate) == Some(*crc)),
        }
}

fn checksum(candidate: &Candidate) -> Option<u32> {
    let (mut file, mut crc) = (&candidate.file, crc32fast::Hasher::new());
    file.rewind().ok()?;
    let mut reader = BufReader::with_capacity(1 << 16, file.take(MAX_CHECKSUMMED_BYTES));
    while let chunk @ [_, ..] = reader.fill_buf().ok()? {
        crc.update(chunk);
        let len = chunk.len();
        reader.consume(len);
    }
    Some(crc.finalize())
}
