//! Reads the kernel's BTF, without the cost of parsing all of it.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use aya::{EbpfLoader, Endianness};
use btf_rs::{Backend, Btf, Type};
use rustix::fs::{MemfdFlags, memfd_create};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// Indexes nothing ahead: the library's full index takes ten times as long as all our lookups.
pub fn read() -> Result<Btf> {
    let mapped = |path: &Path| Btf::from_file_with_backend(path, Backend::Mmap);
    // Before Linux 6.16 the kernel's own file cannot be mapped.
    let copied = || -> Result<Btf> {
        let bytes = std::fs::read(BTF_PATH)?;
        let mut copy = File::from(memfd_create("btf", MemfdFlags::CLOEXEC)?);
        copy.write_all(&bytes)?;
        Ok(mapped(&crate::procfs::path_of(&copy)).or_else(|_| Btf::from_bytes(&bytes))?)
    };
    mapped(BTF_PATH.as_ref()).or_else(|_| copied()).with_context(|| {
        format!("cannot read the kernel's BTF at {BTF_PATH}: use a kernel built with CONFIG_DEBUG_INFO_BTF")
    })
}

/// BTF in which these functions have their ids from `kernel`, and every other type is blank.
///
/// To attach to a function, aya wants BTF to find its id in. The whole takes it 20 MB to parse.
pub fn excerpt(kernel: &Btf, functions: &[String]) -> Result<aya::Btf> {
    const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
    const HEADER_SIZE: u32 = 24;
    const POINTER: u32 = 2 << 24;
    const FUNCTION: u32 = 12 << 24;

    // A type is its name's offset, its kind, and the type that it refers to. Ids start at 1.
    let (mut types, mut names) = (Vec::new(), vec![0]);
    for function in functions {
        let is_function = |&id: &u32| matches!(kernel.resolve_type_by_id(id), Ok(Type::Func(_)));
        let Some(id) = kernel.resolve_ids_by_name(function)?.into_iter().find(is_function) else {
            continue;
        };
        types.resize(types.len().max(id as usize), [0, POINTER, 0]);
        types[id as usize - 1] = [names.len() as u32, FUNCTION, 0];
        names.extend(function.bytes().chain([0]));
    }
    let types: &[u8] = bytemuck::cast_slice(&types);
    let (types_size, names_size) = (types.len() as u32, names.len() as u32);
    let header = [MAGIC_AND_VERSION, HEADER_SIZE, 0, types_size, types_size, names_size];
    let bytes = [bytemuck::cast_slice(&header), types, &names].concat();
    Ok(aya::Btf::parse(&bytes, Endianness::default())?)
}

/// aya's loader parses all of the kernel's BTF when it is made, and goes on without if it cannot
/// open it. Our object needs none, so the loader is made on a thread that may open nothing.
pub fn loader_without_btf<'a>() -> EbpfLoader<'a> {
    let refuse_opening = || -> Result<()> {
        let filter = SeccompFilter::new(
            [(libc::SYS_openat, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EPERM as u32),
            std::env::consts::ARCH.try_into()?,
        )?;
        Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
    };
    let made = std::thread::scope(|scope| {
        let make = || refuse_opening().ok().map(|()| EbpfLoader::new());
        std::thread::Builder::new().spawn_scoped(scope, make).ok()?.join().ok()?
    });
    let mut loader = made.unwrap_or_default();
    loader.btf(None);
    loader
}
