//! Reads the kernel's BTF, without the cost of parsing all of it.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use btf_rs::{Backend, Btf};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::sys::procfs;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// Indexes nothing ahead: the library's full index takes ten times as long as all our lookups.
pub fn read() -> Result<Btf> {
    let mapped = |path: &Path| Btf::from_file_with_backend(path, Backend::Mmap);
    // Before Linux 6.16 the kernel's own file cannot be mapped.
    let copied = || -> Result<Btf> {
        let bytes = std::fs::read(BTF_PATH)?;
        let mut copy = File::from(memfd_create("btf", MemfdFlags::CLOEXEC)?);
        copy.write_all(&bytes)?;
        Ok(mapped(&procfs::path_of(&copy)).or_else(|_| Btf::from_bytes(&bytes))?)
    };
    mapped(BTF_PATH.as_ref()).or_else(|_| copied()).with_context(|| {
        format!("cannot read the kernel's BTF at {BTF_PATH}: use a kernel built with CONFIG_DEBUG_INFO_BTF")
    })
}
