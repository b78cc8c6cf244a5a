//! Finds a program's separate debug file, where the program's own root keeps it.

use std::io::{BufRead, BufReader, Read, Seek};
use std::iter::once_with;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, fstat};

use super::copy::Candidate;
use super::layer;
use crate::capture::asking::protocol::Wanted;
use crate::capture::task_proc::ThreadDir;
use crate::symbols::{ElfSummary, debug_folder};
use crate::sys::{Text, in_root};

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
    roots(wanted, thread).find_map(search)
}

/// The ways to the program's root. Each is opened only when it is tried.
pub fn roots(wanted: &Wanted, thread: Option<&ThreadDir<'_>>) -> impl Iterator<Item = OwnedFd> {
    once_with(move || thread?.root().ok())
        .chain(once_with(|| image_root(wanted)))
        .chain(once_with(|| in_root::our_root().ok().filter(|_| wanted.shares_our_root)))
        .flatten()
}

/// Where gdb looks.
fn places(elf: &ElfSummary, program: &Path) -> Vec<PathBuf> {
    let mut places = Vec::from_iter(debug_folder::by_build_id(&elf.build_id_hex()));
    let folder = program.parent().unwrap_or(Path::new("/"));
    let mirrored = debug_folder::mirror(folder);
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
    let root =
        layer::by_path(&real.version(), wanted.mapping.time, &Path::new("/").join(root.as_path()))
            .ok()?;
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
