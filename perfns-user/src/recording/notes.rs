//! What perfns adds to perf.data, and how it is packed into records.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::RECORD_NOTES;
use crate::capture::Origin;
use crate::containers::{CgroupInfo, Usage};
use crate::event::Fact;
use crate::ids::{Address, CgroupId, FileId, JitId, Time};
use crate::model::Renewal;
use crate::perf::{Counter, Record};
use crate::sampler::CallGraph;
use crate::symbols::{Description, JitChange, JitEntry, Reason, Symbol};
use crate::text::Text;

/// Raise it with any change to the types that a note holds, and keep reading the earlier ones.
pub const FORMAT_VERSION: u16 = 1;
const MAGIC: [u8; 4] = *b"PFNS";
const IS_COMPRESSED: u16 = 1;
const MAX_PAYLOAD: usize = 60 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    Start(Start),
    /// Takes its place among the kernel's records. Every other note holds for the whole file.
    Fact(Time, Fact),
    /// A later note on the same file replaces an earlier one.
    File(FileId, Result<u32, Reason>),
    Object(u32, Origin, Description),
    /// One of no length marks the code that a signal handler returns to.
    Symbol(u32, Symbol),
    /// The process has a perf map or a jitdump.
    JitFound(JitId),
    /// One of no size is a [`JitChange`].
    Jit(JitId, JitEntry),
    Cgroup(CgroupId, CgroupInfo),
    Usage(CgroupId, Time, Usage),
    /// Totals so far. Lost samples are in perf's own records.
    Losses(Losses),
    /// The recorder finished the file.
    End,
}

// The serial of an entry that is a change.
const RENEWED: u32 = 0;
const REPLACED: u32 = 1;
const CUT_OFF: u32 = 2;
const INHERITED: u32 = 3;

impl Note {
    pub fn of_change(jit: JitId, change: JitChange) -> Self {
        let (serial, start, end, by) = match change {
            JitChange::Renewed(Renewal { range, time, replaced_code, .. }) => {
                (if replaced_code { REPLACED } else { RENEWED }, range.start.0, range.end.0, time)
            }
            JitChange::CutOff(time) => (CUT_OFF, 0, 0, time),
            JitChange::Inherited(from, until) => (INHERITED, from.0.into(), 0, until),
        };
        Self::Jit(
            jit,
            JitEntry {
                serial,
                start: Address(start),
                size: 0,
                name: Text::default(),
                not_before: end,
                by,
            },
        )
    }
}

/// The change that an entry of no size stands for.
pub fn change_in(entry: &JitEntry) -> Option<JitChange> {
    let JitEntry { serial, start, not_before: end, by: time, .. } = *entry;
    match serial {
        RENEWED | REPLACED => Some(JitChange::Renewed(Renewal {
            replaced_code: serial == REPLACED,
            ..Renewal::new(start..Address(end), time)
        })),
        CUT_OFF => Some(JitChange::CutOff(time)),
        INHERITED => Some(JitChange::Inherited(JitId(start.0 as u32), time)),
        _ => None,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub counters: Vec<Counter>,
    pub call_graph: CallGraph,
    pub time: Time,
    /// What to add to a time to get nanoseconds since 1970.
    pub wall_offset: i64,
    pub boot_id: String,
    pub hostname: Text,
    pub kernel_release: Text,
    pub arch: String,
    pub perfns_version: String,
    pub has_tracker: bool,
    /// No task is outside the recorder's pid namespace.
    pub sees_every_task: bool,
    pub store: Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    pub side_band: u64,
    pub tracker_ring: u64,
    pub tracker_map: u64,
}

impl Losses {
    pub fn add(&mut self, more: Self) {
        self.side_band = self.side_band.saturating_add(more.side_band);
        self.tracker_ring = self.tracker_ring.saturating_add(more.tracker_ring);
        self.tracker_map = self.tracker_map.saturating_add(more.tracker_map);
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            side_band: self.side_band.saturating_sub(earlier.side_band),
            tracker_ring: self.tracker_ring.saturating_sub(earlier.tracker_ring),
            tracker_map: self.tracker_map.saturating_sub(earlier.tracker_map),
        }
    }

    /// A list of what was lost, or `None` if nothing was.
    pub fn describe(self, samples: u64, throttles: u64) -> Option<String> {
        let counts = [
            (samples, "samples"),
            (self.side_band, "side-band records"),
            (self.tracker_ring.saturating_add(self.tracker_map), "tracker records"),
        ];
        let throttled = (throttles > 0).then(|| {
            format!("samples each of the {throttles} times that the kernel throttled sampling")
        });
        let lost: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"))
            .chain(throttled)
            .collect();
        (!lost.is_empty()).then(|| lost.join(", "))
    }
}

/// Packs notes into as few records as will hold them.
#[derive(Default)]
pub struct Packer {
    payload: Vec<u8>,
}

impl Packer {
    pub fn add(&mut self, note: &Note, compress: bool, out: &mut Vec<u8>) {
        let before = self.payload.len();
        self.payload = postcard::to_extend(note, std::mem::take(&mut self.payload))
            .expect("notes hold nothing that postcard refuses");
        if self.payload.len() > MAX_PAYLOAD {
            let overflow = self.payload.split_off(before);
            self.flush(compress, out);
            // Every name and path in a note has a limit far below this.
            if overflow.len() <= MAX_PAYLOAD {
                self.payload = overflow;
            }
        }
    }

    pub fn flush(&mut self, compress: bool, out: &mut Vec<u8>) {
        if self.payload.is_empty() {
            return;
        }
        let packed = (compress && self.payload.len() > 256)
            .then(|| zstd::bulk::compress(&self.payload, 3).ok())
            .flatten();
        let (flags, payload) =
            packed.as_ref().map_or((0, &self.payload), |packed| (IS_COMPRESSED, packed));
        let mut record = Record::new(out, RECORD_NOTES, 0);
        record.bytes(&MAGIC).bytes(&FORMAT_VERSION.to_le_bytes()).bytes(&flags.to_le_bytes());
        record.bytes(&(payload.len() as u32).to_le_bytes()).bytes(payload).align();
        self.payload.clear();
    }
}

/// The recording needs a later perfns. Unlike damage, this is not read past.
#[derive(Debug)]
pub struct NewerVersion(u16);

impl std::error::Error for NewerVersion {}

impl std::fmt::Display for NewerVersion {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "it has format version {}, and this perfns reads up to {FORMAT_VERSION}: use a newer perfns",
            self.0
        )
    }
}

/// Passes on the notes in a record's body. A record of this type that is not ours has none.
pub fn unpack(body: &[u8], each: &mut dyn FnMut(Note)) -> Result<()> {
    let Some(&[v0, v1, f0, f1, l0, l1, l2, l3, ref rest @ ..]) = body.strip_prefix(&MAGIC) else {
        return Ok(());
    };
    match u16::from_le_bytes([v0, v1]) {
        FORMAT_VERSION => {}
        0 => bail!("a note has no format version"),
        newer => bail!(NewerVersion(newer)),
    }
    let payload =
        rest.get(..u32::from_le_bytes([l0, l1, l2, l3]) as usize).context("a note is cut short")?;
    let unpacked = (u16::from_le_bytes([f0, f1]) & IS_COMPRESSED != 0)
        .then(|| zstd::bulk::decompress(payload, MAX_PAYLOAD))
        .transpose()?;
    let mut rest = unpacked.as_deref().unwrap_or(payload);
    while !rest.is_empty() {
        let note;
        (note, rest) = postcard::take_from_bytes(rest).context("a note is malformed")?;
        each(note);
    }
    Ok(())
}
