//! A ring, and the events that write to it.

use std::io;

use anyhow::{Result, anyhow};
use linux_perf_data::Endianness;
use linux_perf_data::linux_perf_event_reader::{
    PerfEventAttr, RawEventRecord, RecordParseInfo, RecordType,
};
use perf_event_open_sys::bindings as sys;
use rustix::param::page_size;

use super::ring::Ring;
use super::sys::{PerfEvent, Subject, attr_bytes};
use crate::event::Event;
use crate::ids::{CgroupId, Time};
use crate::perf::{self, Attr, Counter};
use crate::wake::{Waker, Watch};

pub struct Stream {
    pub watch: Watch,
    ring: Ring,
    layout: RecordParseInfo,
    /// Each with the cgroup that it is for, if any.
    pub events: Vec<(PerfEvent, Option<CgroupId>)>,
    /// The time of the last record that was read.
    pub last_time: Time,
    /// Records that the kernel has said were lost.
    pub lost: u64,
}

/// Where a ring is, and how it behaves.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    /// The ring hangs up when this subject has exited.
    pub owner: Subject<'a>,
    pub cpu: Option<u32>,
    pub pages: usize,
    /// Use fewer pages if the limit on locked memory is in the way.
    pub may_shrink: bool,
    pub wake_at_once: bool,
}

impl Stream {
    /// Makes a ring for records that are laid out as `attr` says. `None` if the owner has gone.
    pub fn new(attr: &Attr, mut place: Placement<'_>, waker: &Waker) -> Result<Option<Self>> {
        let ring = loop {
            // An event of its own holds the ring, so that it outlives the threads that fill it.
            let mut owner = Counter::dummy().attr();
            owner.set_watermark(1);
            owner.wakeup_watermark =
                if place.wake_at_once { 1 } else { (place.pages * page_size() / 4) as u32 };
            owner.read_format = sys::PERF_FORMAT_TOTAL_TIME_ENABLED.into();
            let Some(owner) =
                unless_gone(PerfEvent::open(&owner, place.owner, place.cpu), "dummy")?
            else {
                return Ok(None);
            };
            match Ring::map(owner, place.pages) {
                Ok(ring) => break ring,
                Err(_) if place.may_shrink && place.pages > 4 => place.pages /= 2,
                Err(error) => {
                    return Err(anyhow!(
                        "cannot map a ring of {} pages ({error}): pass a smaller -m, or raise kernel.perf_event_mlock_kb or `ulimit -l`",
                        place.pages
                    ));
                }
            }
        };
        let (attr, _) = PerfEventAttr::parse::<_, byteorder::LittleEndian>(attr_bytes(attr))?;
        let layout = RecordParseInfo::new(&attr, Endianness::LittleEndian);
        let watch = waker.watch(&ring.owner)?;
        Ok(Some(Self { watch, ring, layout, events: Vec::new(), last_time: 0, lost: 0 }))
    }

    /// Opens an event that writes to this ring. `None` if its subject has gone.
    pub fn add(
        &mut self,
        attr: &Attr,
        name: &str,
        subject: Subject<'_>,
        cpu: Option<u32>,
        cgroup: Option<CgroupId>,
    ) -> Result<Option<&PerfEvent>> {
        let mut counting_loss = *attr;
        counting_loss.read_format = sys::PERF_FORMAT_LOST.into();
        // Kernels before 6.0 cannot count what an event lost.
        let opened = PerfEvent::open(&counting_loss, subject, cpu)
            .or_else(|_| PerfEvent::open(attr, subject, cpu));
        let Some(event) = unless_gone(opened, name)? else { return Ok(None) };
        event.write_to(&self.ring.owner)?;
        self.events.push((event, cgroup));
        Ok(self.events.last().map(|(event, _)| event))
    }

    /// Reads the waiting records, and returns the least room that the ring has had.
    pub fn drain(&mut self, mut emit: impl FnMut(Time, Event)) -> usize {
        self.ring.drain(|kind, misc, body| {
            if let Some((time, event)) =
                perf::decode(&RawEventRecord::new(RecordType(kind), misc, body, self.layout))
            {
                self.last_time = self.last_time.max(time);
                if let Event::LostSamples(count) = event {
                    self.lost += count;
                }
                emit(time, event);
            }
        })
    }

    /// Records lost since the last that got through. The kernel reports those only with the next.
    pub fn take_unreported_loss(&mut self) -> u64 {
        let total: u64 = self.events.iter().filter_map(|(event, _)| event.read_extra()).sum();
        let unreported = total.saturating_sub(self.lost);
        self.lost += unreported;
        unreported
    }

    /// Whether the ring's CPU has been offline, which ends its events for good.
    pub fn has_stopped(&self) -> bool {
        // A running event's time advances between any two reads.
        let enabled_for = || self.ring.owner.read_extra();
        enabled_for() == enabled_for()
    }
}

fn unless_gone(opened: io::Result<PerfEvent>, name: &str) -> Result<Option<PerfEvent>> {
    match opened {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        opened => super::config::explain(opened, name).map(Some),
    }
}
