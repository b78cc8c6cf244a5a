//! The parts of the bpf system call that aya does not offer.

#![expect(unsafe_code, reason = "a raw system call")]

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{
    bpf_attach_type, bpf_btf_info, bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type,
};

use super::Pid;
use super::clock::{self, Time};

/// One of the kernel's eBPF programs, as it runs.
pub struct Program {
    pub loaded_at: Time,
    /// Its first 15 bytes.
    pub name: Vec<u8>,
    pub btf_id: u32,
    pub functions: Vec<Function>,
}

pub struct Function {
    pub addresses: Range<u64>,
    /// The kernel's hash of its instructions.
    pub tag: u64,
    /// Its type in the program's BTF, or 0.
    pub type_id: u32,
}

/// Puts a descriptor of our choice in an array of perf events.
pub fn set_event(array: BorrowedFd<'_>, index: u32, event: BorrowedFd<'_>) -> io::Result<()> {
    let mut values = [index, event.as_raw_fd() as u32];
    let (key, value) = values.split_at_mut(1);
    let mut attr = [array.as_raw_fd() as u64, address(key), address(value), 0];
    // SAFETY: the kernel reads a key and a value of four bytes each.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
}

/// Starts one pass of an iterator, which runs as the result is read. aya's own way needs the whole
/// object, which another thread may be loading a program of.
pub fn iterate(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attr = [program.as_raw_fd() as u32, 0, bpf_attach_type::BPF_TRACE_ITER as u32, 0];
    // SAFETY: there are no pointers, and the descriptor that comes back is new.
    let link = unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_LINK_CREATE, &mut attr)?) };
    open(bpf_cmd::BPF_ITER_CREATE, link.as_raw_fd() as u32)
}

/// How a uprobe's program runs.
#[derive(Clone, Copy)]
pub enum ProbeKind {
    /// `BPF_TRACE_UPROBE_MULTI`
    Entry = 48,
    /// `BPF_TRACE_UPROBE_SESSION`: it runs again at the function's return, if it has returned 0.
    Session = 57,
}

/// Returns the program, and its id. aya can only load one for a single uprobe.
pub fn load_probe(
    code: &[bpf_insn],
    license: &CStr,
    kind: ProbeKind,
) -> io::Result<(OwnedFd, u32)> {
    let mut attr = [0_u64; 9];
    attr[0] = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u64 | (code.len() as u64) << 32;
    attr[1] = code.as_ptr().expose_provenance() as u64;
    attr[2] = license.as_ptr().expose_provenance() as u64;
    attr[6..8].copy_from_slice(&bytemuck::cast::<_, [u64; 2]>(*b"on_allocator\0\0\0\0"));
    attr[8] = (kind as u64) << 32;
    // SAFETY: the kernel reads the instructions and the licence, and the descriptor is new.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_PROG_LOAD, &mut attr)?) };
    // SAFETY: it has only integers, and so no pointers.
    let id = unsafe { describe::<bpf_prog_info>(&program, std::mem::zeroed()) }?.id;
    Ok((program, id))
}

/// Sets uprobes in one process, each at an offset of the file and with a cookie, until the result is closed.
pub fn attach_probes(
    (program, kind): (u32, ProbeKind),
    file: BorrowedFd<'_>,
    pid: Pid,
    probes: impl Iterator<Item = (u64, u64)>,
) -> io::Result<OwnedFd> {
    let program = open(bpf_cmd::BPF_PROG_GET_FD_BY_ID, program)?;
    let mut path = format!("/proc/self/fd/{}\0", file.as_raw_fd()).into_bytes();
    let (mut offsets, mut cookies): (Vec<_>, Vec<_>) = probes.unzip();
    let mut attr = [
        program.as_raw_fd() as u64,
        kind as u64,
        address(&mut path),
        address(&mut offsets),
        0,
        address(&mut cookies),
        offsets.len() as u64,
        pid.0 as u64,
    ];
    // SAFETY: the path ends with a NUL, both arrays have that length, and the descriptor is new.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_LINK_CREATE, &mut attr)?) })
}

pub fn program_ids() -> impl Iterator<Item = u32> {
    let next = |&after: &u32| {
        let mut attr = [after, 0];
        // SAFETY: there are no pointers.
        unsafe { bpf(bpf_cmd::BPF_PROG_GET_NEXT_ID, &mut attr) }.ok().map(|_| attr[1])
    };
    std::iter::successors(next(&0), next)
}

/// It has no functions if it is interpreted, or if the kernel hides its addresses.
pub fn program(id: u32) -> io::Result<Program> {
    let program = open(bpf_cmd::BPF_PROG_GET_FD_BY_ID, id)?;
    // SAFETY: it has only integers.
    let empty: bpf_prog_info = unsafe { std::mem::zeroed() };
    // SAFETY: there are no pointers.
    let count = unsafe { describe(&program, empty) }?.nr_jited_ksyms;
    let len = count as usize;
    let (mut starts, mut lens) = (vec![0_u64; len], vec![0_u32; len]);
    let (mut tags, mut types) = (vec![[0_u8; 8]; len], vec![[0_u32; 2]; len]);
    let wanted = bpf_prog_info {
        nr_jited_ksyms: count,
        jited_ksyms: address(&mut starts),
        nr_jited_func_lens: count,
        jited_func_lens: address(&mut lens),
        nr_prog_tags: count,
        prog_tags: address(&mut tags),
        nr_func_info: count,
        func_info_rec_size: size_of::<[u32; 2]>() as u32,
        func_info: address(&mut types),
        ..empty
    };
    // SAFETY: each array has room for `count` items of the size that the kernel writes.
    let info = unsafe { describe(&program, wanted) }?;
    let function = |index: usize| Function {
        addresses: starts[index]..starts[index] + u64::from(lens[index]),
        tag: u64::from_be_bytes(tags[index]),
        type_id: types[index][1],
    };
    let name = bytemuck::bytes_of(&info.name).iter().copied();
    Ok(Program {
        loaded_at: clock::from_boot_clock(info.load_time),
        name: name.take_while(|&byte| byte != 0).collect(),
        btf_id: info.btf_id,
        functions: (0..len).filter(|&index| starts[index] != 0).map(function).collect(),
    })
}

/// How often the kernel did not run a program, because it was running on that CPU already.
pub fn skipped_runs(program: BorrowedFd<'_>) -> io::Result<u64> {
    // SAFETY: it has only integers.
    let empty: bpf_prog_info = unsafe { std::mem::zeroed() };
    // SAFETY: there are no pointers.
    Ok(unsafe { describe(&program, empty) }?.recursion_misses)
}

pub fn btf(id: u32) -> io::Result<Vec<u8>> {
    let btf = open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, id)?;
    // SAFETY: it has only integers.
    let empty: bpf_btf_info = unsafe { std::mem::zeroed() };
    // SAFETY: there are no pointers.
    let btf_size = unsafe { describe(&btf, empty) }?.btf_size;
    let mut bytes = vec![0_u8; btf_size as usize];
    // SAFETY: the buffer has that size.
    unsafe { describe(&btf, bpf_btf_info { btf: address(&mut bytes), btf_size, ..empty }) }?;
    Ok(bytes)
}

fn open(command: bpf_cmd, id: u32) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers, and the descriptor that comes back is new.
    unsafe { bpf(command, &mut [id, 0, 0]).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
/// `info` must be the kernel's type for this object, with pointers that are valid for it.
unsafe fn describe<T>(object: &impl AsRawFd, info: T) -> io::Result<T> {
    let mut info = [info];
    let mut attr = [object.as_raw_fd() as u64 | (size_of::<T>() as u64) << 32, address(&mut info)];
    // SAFETY: the caller's.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr) }?;
    let [info] = info;
    Ok(info)
}

fn address<T>(items: &mut [T]) -> u64 {
    items.as_mut_ptr().expose_provenance() as u64
}

/// # Safety
/// `attr` must be laid out as the command takes it, with pointers that are valid for it.
unsafe fn bpf<T>(command: bpf_cmd, attr: &mut [T]) -> io::Result<i32> {
    let size = size_of_val(attr);
    // SAFETY: the caller's.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as i32, attr.as_mut_ptr(), size) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
