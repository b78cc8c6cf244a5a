//! Reads version 1, in which a note is a tag and then its fields, with no length.

use postcard::Error::DeserializeBadEnum;

use super::Note;
use super::wire::take;
use crate::model::{Address, Fact, JitChange, JitEntry, JitId, Renewal, Symbol};
use crate::sys::Pid;

pub fn read(bytes: &mut &[u8]) -> postcard::Result<Note> {
    Ok(match take::<u32>(bytes)? {
        0 => Note::Start(take(bytes)?),
        1 => Note::Fact(take(bytes)?, fact(bytes)?),
        2 => Note::File(take(bytes)?, take(bytes)?),
        3 => Note::Object(take(bytes)?, take(bytes)?, take(bytes)?),
        4 => match (take(bytes)?, take::<Symbol>(bytes)?) {
            (object, symbol) if symbol.start == symbol.end => {
                Note::SignalReturn(object, symbol.start)
            }
            (object, symbol) => Note::Symbol(object, symbol),
        },
        5 => Note::JitFound(take(bytes)?),
        6 => match (take(bytes)?, take::<JitEntry>(bytes)?) {
            (jit, entry) if entry.size == 0 => Note::JitChange(jit, change_in(&entry)?),
            (jit, entry) => Note::Jit(jit, entry),
        },
        7 => Note::Cgroup(take(bytes)?, take(bytes)?),
        8 => Note::Usage(take(bytes)?, take(bytes)?, take(bytes)?),
        9 => Note::Losses(take(bytes)?),
        10 => Note::End,
        _ => return Err(DeserializeBadEnum),
    })
}

fn fact(bytes: &mut &[u8]) -> postcard::Result<Fact> {
    Ok(match take::<u32>(bytes)? {
        0 => {
            let (_cause, ids, _other_tid): (u32, _, Option<Pid>) =
                (take(bytes)?, take(bytes)?, take(bytes)?);
            Fact::thread(ids, take(bytes)?, take(bytes)?, take(bytes)?)
        }
        1 => Fact::ThreadUnknown(take(bytes)?),
        2 => Fact::Bind { pid: take(bytes)?, address: take(bytes)?, file: take(bytes)? },
        3 => Fact::Jit { pid: take(bytes)?, jit: take(bytes)? },
        4 => Fact::PidZero { cpu: take(bytes)?, outside: take(bytes)? },
        _ => return Err(DeserializeBadEnum),
    })
}

/// An entry of no size stands for a change, whose kind is in its serial.
fn change_in(entry: &JitEntry) -> postcard::Result<JitChange> {
    let JitEntry { serial, start, not_before: end, by: time, .. } = *entry;
    Ok(match serial {
        0 | 1 => JitChange::Renewed(Renewal {
            replaced_code: serial == 1,
            ..Renewal::new(start..Address(end), time)
        }),
        2 => JitChange::CutOff(time),
        3 => JitChange::Inherited(JitId(start.0 as u32), time),
        _ => return Err(DeserializeBadEnum),
    })
}
