//! One executable range of a process.

use std::ops::Range;

use perfns_common::FileVersion;
use serde::{Deserialize, Serialize};

use crate::model::{Address, BuildId, FileId, FileOffset, Ids};
use crate::sys::Text;
use crate::sys::clock::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub start: Address,
    pub end: Address,
    pub offset: FileOffset,
    /// Under the thread's root when it made the mapping. Only a hint of where the file is.
    pub path: Text,
    pub claim: Claim,
    /// The file was mapped at or before this time.
    pub time: Time,
    pub file: Option<FileId>,
    /// The real inode, if the tracker has seen this mapping. `file` is then certain.
    pub sighted_inode: Option<u64>,
    /// To the kernel this is anonymous memory. It was found to hold a copy of the file.
    pub is_copy: bool,
    /// It is known only from perf's own record.
    pub is_writable: bool,
}

/// What perf or /proc says that the mapped file is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Claim {
    #[default]
    None,
    BuildId(BuildId),
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backing {
    File,
    Anonymous,
    Vdso,
    /// Another range that the kernel provides, or one that is not known to be mapped.
    Other,
}

/// An executable file mapping of a process that was sampled.
pub struct SeenMapping {
    pub ids: Ids,
    pub start: Address,
    pub end: Address,
    pub offset: FileOffset,
    pub version: FileVersion,
    /// The path within the file system. It and the rest come only with a version's first sight.
    pub path: Option<Text>,
    pub in_layer: bool,
    /// As the process's memory has it.
    pub build_id: Option<BuildId>,
}

impl Mapping {
    /// The path of a range that a recording declares unknown.
    pub const UNKNOWN_PATH: &str = "[unknown]";
    /// What stands for the folder of a file whose path was lost.
    pub const LOST_FOLDER: &str = "/[unknown]/";

    pub fn anonymous(start: Address, end: Address, time: Time) -> Self {
        Self {
            start,
            end,
            offset: FileOffset(start.0),
            path: "//anon".into(),
            time,
            ..Self::default()
        }
    }

    pub fn range(&self) -> Range<Address> {
        self.start..self.end
    }

    /// The part that is within `range`.
    pub fn clipped(&self, range: &Range<Address>) -> Self {
        self.part(self.start.max(range.start), self.end.min(range.end))
    }

    pub fn has_lost_path(&self) -> bool {
        self.path.as_bytes().starts_with(Self::LOST_FOLDER.as_bytes())
    }

    /// The inode that perf or /proc gave.
    pub fn claimed_inode(&self) -> Option<u64> {
        if let Claim::Inode { inode, .. } = self.claim { Some(inode) } else { None }
    }

    pub fn contains(&self, address: Address) -> bool {
        (self.start..self.end).contains(&address)
    }

    pub fn offset_of(&self, address: Address) -> FileOffset {
        FileOffset(address.0.wrapping_sub(self.load_bias()))
    }

    /// Where offset 0 of the file would be. It is the same for every part of one mapping.
    pub fn load_bias(&self) -> u64 {
        self.start.0.wrapping_sub(self.offset.0)
    }

    /// The part from `start` to `end`.
    pub fn part(&self, start: Address, end: Address) -> Self {
        Self { start, end, offset: self.offset_of(start), ..self.clone() }
    }

    pub fn build_id(&self) -> Option<BuildId> {
        if let Claim::BuildId(id) = self.claim { Some(id) } else { None }
    }

    pub fn backing(&self) -> Backing {
        const ANONYMOUS: [&[u8]; 7] =
            [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"[heap]", b"[stack", b"[anon"];
        match self.path.as_bytes() {
            b"[vdso]" => Backing::Vdso,
            path if ANONYMOUS.iter().any(|prefix| path.starts_with(prefix)) => Backing::Anonymous,
            [b'/', ..] => Backing::File,
            _ => Backing::Other,
        }
    }

    /// Whether it is anonymous memory that is a file to the kernel, as shared memory is.
    pub fn is_shared_memory(&self) -> bool {
        let path = self.path.as_bytes();
        self.backing() == Backing::Anonymous && path.starts_with(b"/") && !path.starts_with(b"//")
    }

    /// Whether it is a library in Windows's format, as .NET has its precompiled code in.
    pub fn is_portable_executable(&self) -> bool {
        let path = self.path.as_bytes();
        path.strip_suffix(b" (deleted)").unwrap_or(path).ends_with(b".dll")
    }

    /// Whether its code may be a runtime's, which no ELF file describes.
    pub fn lacks_tables(&self) -> bool {
        self.may_hold_generated_code() || self.is_portable_executable()
    }

    /// Whether a JIT may have put code here, which it does in anonymous and in unlinked memory.
    pub fn may_hold_generated_code(&self) -> bool {
        let is_unlinked = || self.path.as_bytes().ends_with(b" (deleted)");
        self.backing() == Backing::Anonymous || (self.build_id().is_none() && is_unlinked())
    }

    /// Whether this is how a JIT tells profilers of its jitdump file.
    pub fn is_jitdump(&self) -> bool {
        let name = self.path.file_name();
        name.as_bytes().starts_with(b"jit-") && name.as_bytes().ends_with(b".dump")
    }
}
