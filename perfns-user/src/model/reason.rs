//! Why an address has no name, and what the user can do about it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Reason {
    Stripped,
    OutsideSymbols,
    Gone,
    Mismatch,
    Denied,
    NotElf,
    TooLarge,
    Unreadable,
    TimedOut,
    StoreFailed,
    NotRecorded,
    NoMapping,
    NoJitMap,
    NotInJitMap,
    JitAmbiguous,
    KernelHidden,
    Outsider,
    KernelProvided,
    Unverifiable,
    JitCutOff,
    Interrupted,
    Frameless,
    RuntimeUnknown,
    RuntimeUnread,
    JitSnapshot,
    SourceMapMissing,
    SourceMapDamaged,
    SourceMapMismatch,
    SourceMapTooLarge,
    /// A later perfns gave a reason that this one does not know.
    Unrecognised,
}

impl Reason {
    /// A stable key, the cause, and the fix.
    pub fn explanation(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Stripped => (
                "stripped",
                "the file is stripped",
                "pass --symbol-dir DIR with its debug file or an unstripped copy, or set DEBUGINFOD_URLS",
            ),
            Self::OutsideSymbols => (
                "outside_symbols",
                "no symbol covers the address",
                "pass a debug file or a copy that still has its local symbols with --symbol-dir",
            ),
            Self::Gone => (
                "gone",
                "the file was gone before it could be read",
                "keep the image on a disk that the recorder can see, or pass a copy with --symbol-dir",
            ),
            Self::Mismatch => (
                "mismatch",
                "the file that was found is not the one that was mapped",
                "pass the original with --symbol-dir",
            ),
            Self::Denied => {
                ("denied", "the recorder had no permission to read the file", "record with sudo")
            }
            Self::NotElf => (
                "not_elf",
                "the file is not an ELF object that perfns can parse",
                "if it holds generated code, have its runtime write a perf map",
            ),
            Self::TooLarge => (
                "too_large",
                "the file is larger than 2 GiB or than the store",
                "raise --store-size (for the agent, --max-size), or pass a copy with --symbol-dir",
            ),
            Self::Unreadable => (
                "unreadable",
                "reading the file failed",
                "check its file system, or pass a copy with --symbol-dir",
            ),
            Self::TimedOut => (
                "timed_out",
                "the file's file system did not answer in time",
                "pass a copy with --symbol-dir",
            ),
            Self::StoreFailed => (
                "store_failed",
                "the store could not keep the file",
                "free space for the store, or move it with --store (for the agent, --dir)",
            ),
            Self::NotRecorded => (
                "not_recorded",
                "the recording was cut off before it had these symbols",
                "stop the recorder with Ctrl-C or SIGTERM, or pass the file with --symbol-dir",
            ),
            Self::NoMapping => (
                "no_mapping",
                "the address is in no known mapping",
                "nothing: its process was changing or leaving its memory",
            ),
            Self::NoJitMap => (
                "no_jit_map",
                "the code was generated at run time, and the process wrote no perf map or jitdump",
                "have its runtime write /tmp/perf-PID.map",
            ),
            Self::NotInJitMap => (
                "not_in_jit_map",
                "the process's perf map or jitdump does not list the address",
                "turn the map on from the start of the process",
            ),
            Self::JitAmbiguous => (
                "jit_ambiguous",
                "the code at the address was replaced, and a perf map has no times to tell whose the sample is",
                "use jitdump, which has them",
            ),
            Self::KernelHidden => (
                "kernel_hidden",
                "the kernel's symbols were not available",
                "record as root with kernel.kptr_restrict below 2",
            ),
            Self::Outsider => (
                "outside",
                "the task is outside the recorder's pid namespace",
                "record from the host's pid namespace",
            ),
            Self::KernelProvided => (
                "kernel_provided",
                "the code was made by the kernel (a trampoline, a 32-bit vDSO, or an eBPF program that was soon unloaded) and has no symbol table",
                "nothing: its callers are named",
            ),
            Self::Unverifiable => (
                "unverifiable",
                "perf recorded no build id for the file or the kernel, and none here is provably the same",
                "record with perfns-user, or with perf record --buildid-mmap",
            ),
            Self::JitCutOff => (
                "jit_cut_off",
                "the perf map or jitdump was not read to its end, so its names may be out of date",
                "keep it under a million entries and 64 MiB of names, as node's --perf-basic-prof-only-functions helps to",
            ),
            Self::JitSnapshot => (
                "jit_snapshot",
                "the JVM's perf map is a snapshot from another time, and the code was not seen to stay until then",
                "use jitdump, which has times",
            ),
            Self::SourceMapMissing => (
                "source_map_missing",
                "its source map was not there, or the process had gone before that could be read",
                "pass --symbol-dir DIR with the map",
            ),
            Self::SourceMapDamaged => (
                "source_map_damaged",
                "its source map is damaged",
                "build the map again, and pass --symbol-dir DIR with it",
            ),
            Self::SourceMapMismatch => (
                "source_map_mismatch",
                "its source map is of another build",
                "pass --symbol-dir DIR with the map of this build",
            ),
            Self::SourceMapTooLarge => (
                "source_map_too_large",
                "its source map is too large to be read while recording",
                "pass --symbol-dir DIR with the map",
            ),
            Self::Unrecognised => (
                "unrecognised",
                "a newer perfns made the recording, and gave a reason that this one does not know",
                "read it with the newer perfns",
            ),
            Self::Interrupted => (
                "interrupted",
                "a signal interrupted this function, and frame pointers do not lead to it",
                "record with --call-graph auto",
            ),
            Self::Frameless => (
                "frameless",
                "a function may be missing here, because its callee had no frame pointer and no unwind table",
                "nothing: the callers on both sides are right",
            ),
            Self::RuntimeUnknown => (
                "runtime_unknown",
                "perfns does not know this version or build of the runtime",
                "use a release of CPython from 3.9 to 3.15, JDK 8 or later, Node.js 20, 22, 24 or 26, Ruby 3.1 to 4.0, or PHP 8.1 to 8.5",
            ),
            Self::RuntimeUnread => (
                "runtime_unread",
                "the runtime's frames were changing, damaged, not in memory or too many, it had only just been found, or the ring was full",
                "nothing: the frames that are there are right",
            ),
        }
    }

    pub fn from_io(error: &std::io::Error) -> Self {
        use std::io::ErrorKind::{
            NotADirectory, NotFound, PermissionDenied, StaleNetworkFileHandle,
        };
        match error.kind() {
            PermissionDenied => Self::Denied,
            NotFound | NotADirectory | StaleNetworkFileHandle => Self::Gone,
            _ if error.raw_os_error() == Some(libc::ESRCH) => Self::Gone,
            _ => Self::Unreadable,
        }
    }
}
