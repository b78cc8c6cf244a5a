//! One of perf's memory-mapped ring buffers.

#![expect(unsafe_code, reason = "the ring is memory that the kernel writes concurrently")]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use linux_perf_data::linux_perf_event_reader::RawData;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::param::page_size;

use crate::format::records::{HEADER_SIZE, split_header};
use crate::sys::PerfEvent;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

pub struct Ring {
    memory: MmapRaw,
    size: usize,
    pub owner: PerfEvent,
}

impl Ring {
    /// `pages` must be a power of two.
    pub fn map(owner: PerfEvent, pages: usize) -> io::Result<Self> {
        let size = pages * page_size();
        let memory =
            MmapOptions::new().len(page_size() + size).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self { memory, size, owner })
    }

    /// Passes on each waiting record's type, misc field and body. Returns the least room that the
    /// kernel has had since the last call.
    pub fn drain(&mut self, mut each: impl FnMut(u32, u16, RawData<'_>)) -> usize {
        let (first, head) =
            (self.word(TAIL).load(Ordering::Relaxed), self.word(HEAD).load(Ordering::Acquire));
        let mut position = first;
        while head - position >= HEADER_SIZE as u64 {
            let mut header = [0; HEADER_SIZE];
            let _ = self.slice(position, HEADER_SIZE).read_exact(&mut header);
            let (kind, misc, size) = split_header(header);
            if size < HEADER_SIZE || size as u64 > head - position {
                break;
            }
            each(kind, misc, self.slice(position + HEADER_SIZE as u64, size - HEADER_SIZE));
            position += size as u64;
        }
        self.word(TAIL).store(head, Ordering::SeqCst);
        self.size.saturating_sub((self.word(HEAD).load(Ordering::SeqCst) - first) as usize)
    }

    pub fn waiting_bytes(&self) -> usize {
        (self.word(HEAD).load(Ordering::Relaxed) - self.word(TAIL).load(Ordering::Relaxed)) as usize
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned u64 in the first page, which `self` keeps mapped.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// `len` bytes between the tail and the head.
    fn slice(&self, position: u64, len: usize) -> RawData<'_> {
        // SAFETY: the range is inside the mapping, and the kernel leaves it alone until the tail
        // has moved past it.
        let part = |start, len| unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().add(page_size() + start), len)
        };
        let start = position as usize & (self.size - 1);
        let before_wrap = len.min(self.size - start);
        if before_wrap == len {
            RawData::Single(part(start, len))
        } else {
            RawData::Split(part(start, before_wrap), part(0, len - before_wrap))
        }
    }
}
