//! Version 2, in which a note is a tag, a length, and then its fields.
//!
//! A reader skips a note whose tag it does not know, and whatever follows the fields that it knows.
//! So a later perfns adds notes and appends fields, and needs no new version.

use std::sync::Arc;

use serde::Serialize;

use super::wire::{Wire, take, take_appended};
use super::{FrameDetails, Note};
use crate::model::{
    CgroupInfo, Description, Fact, JitChange, Losses, MemoryFact, MemoryUsage, OomKill, Renewal,
    Rewrite, RunInfo, RuntimeFunction, ThreadChange, ThreadKey, Usage,
};

const START: u32 = 0;
const END: u32 = 1;
const LOSSES: u32 = 2;
const THREAD: u32 = 3;
const THREAD_UNKNOWN: u32 = 4;
const BIND: u32 = 5;
const PROCESS_JIT: u32 = 6;
const PID_ZERO: u32 = 7;
const FILE: u32 = 8;
const OBJECT: u32 = 9;
const SYMBOL: u32 = 10;
const SIGNAL_RETURN: u32 = 11;
const JIT_FOUND: u32 = 12;
const JIT_ENTRY: u32 = 13;
const JIT_RENEWED: u32 = 14;
const JIT_CUT_OFF: u32 = 15;
const JIT_INHERITED: u32 = 16;
const RUNTIME_FUNCTION: u32 = 17;
const RUNTIME_FRAMES: u32 = 18;
const CGROUP: u32 = 19;
const USAGE: u32 = 20;
const JIT_SNAPSHOT: u32 = 21;
const SOURCES: u32 = 22;
const RECORDED: u32 = 23;
const JIT_REWRITTEN: u32 = 24;
const JIT_LACKS_FRAME_POINTERS: u32 = 25;
const THREAD_NAME: u32 = 26;
const MEMORY_USAGE: u32 = 27;
const OOM_KILL: u32 = 28;
const FREED: u32 = 29;
const MEMORY_BEGAN: u32 = 30;
const CONTAINER_LIFE: u32 = 31;

pub fn write(note: &Note, out: &mut Vec<u8>) {
    macro_rules! put {
    ($tag:expr $(, $field:expr)*) => {
        put_fields($tag, &($($field.to_wire(),)*), out)
    };
}
    match note {
        Note::Start(run) => put!(START, run, run.is_of_command),
        Note::End => put!(END),
        Note::Losses(losses) => put!(LOSSES, losses, losses.skipped_hooks, losses.samples_in_gaps),
        Note::Recorded(time) => put!(RECORDED, time.start, time.end),
        Note::Fact(time, Fact::Thread(ThreadChange { ids, identity, comm, nsinfo, .. })) => {
            put!(THREAD, time, ids, identity, comm, nsinfo)
        }
        Note::Fact(time, Fact::ThreadUnknown(ids)) => put!(THREAD_UNKNOWN, time, ids),
        Note::Fact(time, Fact::Bind { pid, address, file }) => put!(BIND, time, pid, address, file),
        Note::Fact(time, Fact::Jit { pid, jit }) => put!(PROCESS_JIT, time, pid, jit),
        Note::Fact(time, Fact::PidZero { cpu, outside }) => put!(PID_ZERO, time, cpu, outside),
        Note::Fact(time, Fact::Life { cgroup, has_started }) => {
            put!(CONTAINER_LIFE, time, cgroup, has_started)
        }
        Note::Fact(time, Fact::Memory(fact)) => match &**fact {
            MemoryFact::Usage(id, MemoryUsage { total, parts, limit, pressure_us }) => {
                let [heap, page_cache, tmpfs, kernel, sockets] = parts;
                put!(
                    MEMORY_USAGE,
                    time,
                    id,
                    total,
                    heap,
                    page_cache,
                    tmpfs,
                    kernel,
                    sockets,
                    limit,
                    pressure_us
                )
            }
            MemoryFact::Killed(OomKill { ids, comm, cgroups: [unified, legacy], limit_bytes }) => {
                put!(OOM_KILL, time, ids, comm, unified, legacy, limit_bytes)
            }
            MemoryFact::Freed { id, is_at_exit } => put!(FREED, time, id, is_at_exit),
            MemoryFact::Began => put!(MEMORY_BEGAN, time),
        },
        Note::File(file, outcome) => put!(FILE, file, outcome),
        Note::Object(object, origin, description) => {
            put!(
                OBJECT,
                object,
                origin,
                description,
                description.interprets,
                description.foreign_code
            )
        }
        Note::Symbol(object, symbol) => put!(SYMBOL, object, symbol),
        Note::Sources(object, offset, frames) => put!(SOURCES, object, offset, frames),
        Note::SignalReturn(object, start) => put!(SIGNAL_RETURN, object, start),
        Note::JitFound(jit) => put!(JIT_FOUND, jit),
        Note::Jit(jit, entry) => put!(JIT_ENTRY, jit, entry),
        Note::JitChange(jit, JitChange::Renewed(Renewal { range, time, replaced_code, .. })) => {
            put!(JIT_RENEWED, jit, range.start, range.end, time, replaced_code)
        }
        Note::JitChange(jit, JitChange::Rewritten(Rewrite { range, not_before, by, had_run })) => {
            put!(JIT_REWRITTEN, jit, range.start, range.end, not_before, by, had_run)
        }
        Note::JitChange(jit, JitChange::LacksFramePointers) => put!(JIT_LACKS_FRAME_POINTERS, jit),
        Note::JitChange(jit, JitChange::Snapshot) => put!(JIT_SNAPSHOT, jit),
        Note::JitChange(jit, JitChange::CutOff(time)) => put!(JIT_CUT_OFF, jit, time),
        Note::JitChange(jit, JitChange::Inherited(from, until)) => {
            put!(JIT_INHERITED, jit, from, until)
        }
        Note::RuntimeFunction(number, function) => {
            let RuntimeFunction { first_line, missing, column, signature, file_digest, .. } =
                &**function;
            put!(
                RUNTIME_FUNCTION,
                number,
                function,
                first_line,
                missing,
                column,
                signature,
                file_digest,
                function.is_inlined_code,
                function.line_file,
                function.unused_source_map,
                function.enclosing
            )
        }
        Note::RuntimeFrames(number, frames, FrameDetails { replacing, inlined, columns }) => {
            put!(RUNTIME_FRAMES, number, frames, replacing, inlined, columns)
        }
        Note::ThreadName(ThreadKey { tid, start_time, exec_count }, time, name) => {
            put!(THREAD_NAME, tid, start_time, exec_count, time, name)
        }
        Note::Cgroup(id, info) => {
            let pod_labels =
                info.container.as_ref().map(|it| it.pod_labels.clone()).unwrap_or_default();
            put!(CGROUP, id, info, pod_labels)
        }
        Note::Usage(id, time, usage) => {
            put!(USAGE, id, time, usage, usage.io_pressure_us, usage.level)
        }
    }
}

fn put_fields(tag: u32, fields: &impl Serialize, out: &mut Vec<u8>) {
    let framed = postcard::to_stdvec(fields)
        .and_then(|body| postcard::to_io(&(tag, bstr::BStr::new(&body)), out));
    framed.expect("wire types hold nothing that postcard refuses");
}

fn read_memory_fact(tag: u32, body: &mut &[u8]) -> postcard::Result<MemoryFact> {
    Ok(match tag {
        MEMORY_USAGE => {
            let (id, total) = (take(body)?, take(body)?);
            let parts = [take(body)?, take(body)?, take(body)?, take(body)?, take(body)?];
            MemoryFact::Usage(
                id,
                MemoryUsage { total, parts, limit: take(body)?, pressure_us: take(body)? },
            )
        }
        OOM_KILL => MemoryFact::Killed(OomKill {
            ids: take(body)?,
            comm: take(body)?,
            cgroups: [take(body)?, take(body)?],
            limit_bytes: take(body)?,
        }),
        FREED => MemoryFact::Freed { id: take(body)?, is_at_exit: take(body)? },
        _ => MemoryFact::Began,
    })
}

/// `None` for a note that a later perfns has added.
pub fn read(bytes: &mut &[u8]) -> postcard::Result<Option<Note>> {
    let ((tag, mut body), rest) = postcard::take_from_bytes::<(u32, &[u8])>(bytes)?;
    let body = &mut body;
    *bytes = rest;
    Ok(Some(match tag {
        START => {
            let run = take(body)?;
            Note::Start(RunInfo { is_of_command: take_appended(body)?, ..run })
        }
        END => Note::End,
        LOSSES => {
            let losses = take(body)?;
            let (skipped_hooks, samples_in_gaps) = (take_appended(body)?, take_appended(body)?);
            Note::Losses(Losses { skipped_hooks, samples_in_gaps, ..losses })
        }
        RECORDED => Note::Recorded(take(body)?..take(body)?),
        THREAD => Note::Fact(
            take(body)?,
            Fact::thread(take(body)?, take(body)?, take(body)?, take(body)?),
        ),
        THREAD_UNKNOWN => Note::Fact(take(body)?, Fact::ThreadUnknown(take(body)?)),
        BIND => Note::Fact(
            take(body)?,
            Fact::Bind { pid: take(body)?, address: take(body)?, file: take(body)? },
        ),
        PROCESS_JIT => Note::Fact(take(body)?, Fact::Jit { pid: take(body)?, jit: take(body)? }),
        PID_ZERO => {
            Note::Fact(take(body)?, Fact::PidZero { cpu: take(body)?, outside: take(body)? })
        }
        CONTAINER_LIFE => {
            Note::Fact(take(body)?, Fact::Life { cgroup: take(body)?, has_started: take(body)? })
        }
        MEMORY_USAGE..=MEMORY_BEGAN => {
            Note::Fact(take(body)?, Fact::Memory(Box::new(read_memory_fact(tag, body)?)))
        }
        FILE => Note::File(take(body)?, take(body)?),
        OBJECT => {
            let (object, origin, described) = (take(body)?, take(body)?, take(body)?);
            Note::Object(
                object,
                origin,
                Description {
                    interprets: take_appended(body)?,
                    foreign_code: take_appended(body)?,
                    ..described
                },
            )
        }
        SYMBOL => Note::Symbol(take(body)?, take(body)?),
        SOURCES => Note::Sources(take(body)?, take(body)?, take(body)?),
        SIGNAL_RETURN => Note::SignalReturn(take(body)?, take(body)?),
        JIT_FOUND => Note::JitFound(take(body)?),
        JIT_ENTRY => Note::Jit(take(body)?, take(body)?),
        JIT_RENEWED => {
            let (jit, renewal) = (take(body)?, Renewal::new(take(body)?..take(body)?, take(body)?));
            Note::JitChange(
                jit,
                JitChange::Renewed(Renewal { replaced_code: take(body)?, ..renewal }),
            )
        }
        JIT_REWRITTEN => {
            let (jit, range) = (take(body)?, take(body)?..take(body)?);
            let (not_before, by, had_run) = (take(body)?, take(body)?, take(body)?);
            Note::JitChange(jit, JitChange::Rewritten(Rewrite { range, not_before, by, had_run }))
        }
        JIT_LACKS_FRAME_POINTERS => Note::JitChange(take(body)?, JitChange::LacksFramePointers),
        JIT_CUT_OFF => Note::JitChange(take(body)?, JitChange::CutOff(take(body)?)),
        JIT_SNAPSHOT => Note::JitChange(take(body)?, JitChange::Snapshot),
        JIT_INHERITED => {
            Note::JitChange(take(body)?, JitChange::Inherited(take(body)?, take(body)?))
        }
        RUNTIME_FUNCTION => {
            let (number, function) = (take(body)?, take(body)?);
            let function = RuntimeFunction {
                first_line: take_appended(body)?,
                missing: take_appended(body)?,
                column: take_appended(body)?,
                signature: take_appended(body)?,
                file_digest: take_appended(body)?,
                is_inlined_code: take_appended(body)?,
                line_file: take_appended(body)?,
                unused_source_map: take_appended(body)?,
                enclosing: take_appended(body)?,
                ..function
            };
            Note::RuntimeFunction(number, Arc::new(function))
        }
        RUNTIME_FRAMES => Note::RuntimeFrames(
            take(body)?,
            take(body)?,
            FrameDetails {
                replacing: take_appended(body)?,
                inlined: take_appended(body)?,
                columns: take_appended(body)?,
            },
        ),
        THREAD_NAME => {
            let (tid, start_time, exec_count) = (take(body)?, take(body)?, take(body)?);
            Note::ThreadName(ThreadKey { tid, start_time, exec_count }, take(body)?, take(body)?)
        }
        CGROUP => {
            let (id, mut info): (_, CgroupInfo) = (take(body)?, take(body)?);
            if let Some(container) = &mut info.container {
                container.pod_labels = take_appended(body)?;
            }
            Note::Cgroup(id, info)
        }
        USAGE => {
            let (id, time, usage) = (take(body)?, take(body)?, take(body)?);
            let (io_pressure_us, level) = (take_appended(body)?, take_appended(body)?);
            Note::Usage(id, time, Usage { io_pressure_us, level, ..usage })
        }
        _ => return Ok(None),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Address, FileId, FileOffset, JitId, Reason};

    fn read_all(mut bytes: &[u8]) -> Vec<Note> {
        let notes = std::iter::from_fn(|| (!bytes.is_empty()).then(|| read(&mut bytes).unwrap()));
        notes.flatten().collect()
    }

    #[test]
    fn what_a_later_release_adds_is_skipped() {
        let mut bytes = Vec::new();
        put_fields(900, &("a new kind of note", 7), &mut bytes);
        put_fields(JIT_FOUND, &(3_u32, "a new field"), &mut bytes);
        put_fields(FILE, &(4_u32, Err::<u32, u32>(500)), &mut bytes);
        assert_eq!(
            read_all(&bytes),
            [Note::JitFound(JitId(3)), Note::File(FileId(4), Err(Reason::Unrecognised))]
        );
    }

    #[test]
    fn the_notes_that_version_1_lacks_keep_their_bytes() {
        let renewal = Renewal { replaced_code: true, ..Renewal::new(Address(2)..Address(3), 4) };
        let function = RuntimeFunction {
            language: "l".into(),
            name: "n".into(),
            file: "f".into(),
            first_line: 5,
            column: 6,
            signature: "s".into(),
            file_digest: 7,
            is_inlined_code: true,
            line_file: "g".into(),
            enclosing: "e".into(),
            ..RuntimeFunction::default()
        };
        let notes = [
            Note::SignalReturn(1, FileOffset(2)),
            Note::JitChange(JitId(1), JitChange::Renewed(renewal)),
            Note::JitChange(JitId(1), JitChange::CutOff(2)),
            Note::JitChange(JitId(1), JitChange::Inherited(JitId(2), 3)),
            Note::RuntimeFunction(1, Arc::new(function)),
            Note::RuntimeFrames(
                1,
                vec![(2, 3, 4)],
                FrameDetails { replacing: vec![0], inlined: vec![], columns: vec![5] },
            ),
        ];
        let mut bytes = Vec::new();
        notes.iter().for_each(|note| write(note, &mut bytes));
        let expected: [&[u8]; 6] = [
            &[11, 2, 1, 2],
            &[14, 5, 1, 2, 3, 4, 1],
            &[15, 2, 1, 2],
            &[16, 3, 1, 2, 3],
            b"\x11\x13\x01\x01l\x01n\x01f\x05\0\x06\x01s\x07\x01\x01g\0\x01e",
            &[18, 10, 1, 1, 2, 3, 4, 1, 0, 0, 1, 5],
        ];
        assert_eq!(bytes, expected.concat());
        assert_eq!(read_all(&bytes), notes);
    }
}
