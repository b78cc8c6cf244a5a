//! Reads the whole names of a JVM's threads, of which the kernel has 15 bytes.
//!
//! The JVM describes its own structures, but not those of Java's classes. So the fields of `Thread`
//! and `String` are found by looking for a name that every JVM has.

use serde::{Deserialize, Serialize};

use super::structs::Structs;
use crate::model::NsPid;
use crate::runtimes::interface::{Inspected, Inspection, Memory, Pages, Symbols, read_twice};
use crate::sys::Text;

const KNOWN_NAME: &str = "Reference Handler";
/// It is among the first threads.
const SEARCHED_THREADS: usize = 4;
const MAX_THREADS: usize = 1 << 14;
const MAX_NAME_BYTES: u32 = 512;
/// Before this version, a string's `coder` comes after its `value`.
const FIRST_WITH_EARLY_CODER: u32 = 15;

#[derive(Serialize, Deserialize)]
struct Threads {
    list: List,
    /// `JavaThread::_threadObj`, and whether that is a handle.
    object: (u16, bool),
    /// The thread's `OSThread`, and the id in that.
    tid: [u16; 2],
    /// The base and the shift of compressed references.
    compression: (u64, u32),
    version: u32,
    strings: Option<Strings>,
}

#[derive(Serialize, Deserialize)]
enum List {
    Array { variable: u64, len: u16, items: u16 },
    Linked { variable: u64, next: u16 },
}

/// Offsets in Java's objects.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Strings {
    is_compressed: bool,
    thread_name: u64,
    value: u64,
    /// It is where an object's header ends.
    array_len: u64,
    array_data: u64,
}

pub fn inspect(inspection: &Inspection, memory: Memory<'_>) -> Option<Inspected> {
    let describe = || {
        let exports: Symbols = postcard::from_bytes(&inspection.globals).ok()?;
        let symbol = |name: &str| Some(exports.find(name)?.0.wrapping_add(inspection.bias));
        Threads::of(&Structs::read(&symbol, memory)?, &mut Pages::new(memory))
    };
    let mut threads: Threads = postcard::from_bytes(&inspection.memo).ok().or_else(describe)?;
    let (mut pages, mut found) = (Pages::new(memory), Inspected::default());
    if inspection.wants_thread_names {
        let all = threads.all(&mut pages).unwrap_or_default();
        threads.strings = threads.strings.or_else(|| threads.search(&mut pages, &all));
        let name = |&thread: &u64| {
            read_twice(|| {
                pages.forget();
                let system_thread = pages.pointer(thread, threads.tid[0])?;
                let tid = pages.value(system_thread.wrapping_add(threads.tid[1].into()))?;
                Some((NsPid(tid), threads.name(&mut pages, thread, threads.strings?)?))
            })
        };
        found.thread_names = all.iter().filter_map(name).collect();
    }
    found.memo = postcard::to_stdvec(&threads).ok()?;
    Some(found)
}

impl Threads {
    fn of(structs: &Structs, pages: &mut Pages<'_>) -> Option<Self> {
        let at = |name| structs.offset(name);
        let (list, version) = match structs.address("ThreadsSMRSupport::_java_thread_list") {
            Some(variable) => {
                let (len, items) = (at("ThreadsList::_length")?, at("ThreadsList::_threads")?);
                (List::Array { variable, len, items }, structs.version?)
            }
            None => {
                let variable = structs.address("Threads::_thread_list")?;
                let is_jdk_8 = structs.address("CodeCache::_heaps").is_none();
                let version = if is_jdk_8 { 8 } else { structs.version? };
                (List::Linked { variable, next: at("JavaThread::_next")? }, version)
            }
        };
        let of_references = |field| {
            let owners =
                ["CompressedOops::", "CompressedOops::_narrow_oop.", "Universe::_narrow_oop."];
            owners.iter().find_map(|owner| structs.address(&format!("{owner}{field}")))
        };
        // The heap is made after the code cache, and before the first thread is listed.
        let (List::Array { variable, .. } | List::Linked { variable, .. }) = list;
        pages.pointer(variable, 0_u64)?;
        let threads = Self {
            list,
            object: (at("JavaThread::_threadObj")?, version >= 16),
            tid: [
                at("JavaThread::_osthread").or_else(|| at("Thread::_osthread"))?,
                at("OSThread::_thread_id")?,
            ],
            compression: (
                pages.value(of_references("_base")?)?,
                pages.value(of_references("_shift")?)?,
            ),
            version,
            strings: None,
        };
        (!threads.all(pages)?.is_empty()).then_some(threads)
    }

    /// The oldest first.
    fn all(&self, pages: &mut Pages<'_>) -> Option<Vec<u64>> {
        match self.list {
            List::Array { variable, len, items } => {
                let list = pages.pointer(variable, 0_u64)?;
                let len: u32 = pages.value(list.wrapping_add(len.into()))?;
                let items = pages.pointer(list, items)?;
                (0..len.into()).take(MAX_THREADS).map(|it: u64| pages.word(items, 8 * it)).collect()
            }
            List::Linked { variable, next } => {
                let first = pages.pointer(variable, 0_u64);
                let all = std::iter::successors(first, |&thread| pages.pointer(thread, next));
                Some(Vec::from_iter(all.take(MAX_THREADS)).into_iter().rev().collect())
            }
        }
    }

    fn search(&self, pages: &mut Pages<'_>, all: &[u64]) -> Option<Strings> {
        let fields = |end: u64| (8..end).step_by(4);
        let arrays = [(12, 16), (8, 12), (16, 20), (16, 24)];
        let names =
            [true, false].into_iter().flat_map(|it| fields(160).map(move |name| (it, name)));
        let mut candidates = names.flat_map(|(is_compressed, thread_name)| {
            fields(32).flat_map(move |value| {
                arrays.map(|(array_len, array_data)| Strings {
                    is_compressed,
                    thread_name,
                    value,
                    array_len,
                    array_data,
                })
            })
        });
        candidates.find(|&strings| {
            let name = |&thread| self.name(pages, thread, strings);
            all.iter().take(SEARCHED_THREADS).filter_map(name).any(|it| it == KNOWN_NAME.into())
        })
    }

    fn name(&self, pages: &mut Pages<'_>, thread: u64, strings: Strings) -> Option<Text> {
        let (field, is_handle) = self.object;
        let mut object = pages.pointer(thread, field)?;
        if is_handle {
            object = pages.pointer(object, 0_u64)?;
        }
        let mut follow = |object: u64, field: u64| match (strings.is_compressed, self.compression) {
            (true, (base, shift)) => {
                let reference: u32 =
                    pages.value(object.wrapping_add(field)).filter(|&it| it != 0)?;
                Some(base.wrapping_add(u64::from(reference).checked_shl(shift)?))
            }
            (false, _) => pages.pointer(object, field),
        };
        let string = follow(object, strings.thread_name)?;
        let array = follow(string, strings.value)?;
        let len: u32 = pages.value(array.wrapping_add(strings.array_len))?;
        let coder = match self.version {
            FIRST_WITH_EARLY_CODER.. => strings.array_len + 4,
            _ => strings.value + if strings.is_compressed { 8 } else { 12 },
        };
        let (len, is_wide) = match self.version {
            8 => (len.checked_mul(2)?, true),
            _ => (len, pages.value::<u8>(string.wrapping_add(coder)).filter(|&it| it <= 1)? == 1),
        };
        let data = array.wrapping_add(strings.array_data);
        let bytes =
            (1..=MAX_NAME_BYTES).contains(&len).then(|| pages.bytes(data, len as usize))??;
        let text = match is_wide {
            true => {
                let units = bytes.as_chunks().0.iter().map(|unit| u16::from_le_bytes(*unit));
                char::decode_utf16(units).collect::<Result<String, _>>().ok()?
            }
            false => bytes.into_iter().map(char::from).collect(),
        };
        // Memory that the collector has used again is unlikely to pass for a name.
        (!text.contains(char::is_control)).then(|| text.into())
    }
}
