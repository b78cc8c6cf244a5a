//! Reads a perf.data file, ours or stock perf's, as events in time order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use anyhow::{Result, anyhow};
use linux_perf_data::linux_perf_event_reader::SamplingPolicy;
use linux_perf_data::{Feature, PerfFile, PerfFileReader, PerfFileRecord};
use rustc_hash::FxHashMap;

use super::notes::{self, Note};
use super::survey::{Survey, survey};
use super::{Catalog, HEADER_SIZE, RECORD_NOTES, features};
use crate::event::Event;
use crate::ids::{BuildId, Time};
use crate::perf::{self, Counter, Rate};
use crate::sampler::CallGraph;
use crate::text::Text;

#[derive(Clone, Debug)]
pub struct EventDescription {
    pub counter: Counter,
    pub has_call_chains: bool,
}

/// What a file says about itself.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub events: Vec<EventDescription>,
    pub hostname: Option<Text>,
    pub kernel_release: Option<Text>,
    pub arch: Option<Text>,
    pub boot_id: Option<Text>,
    pub writer: Option<Text>,
    pub command_line: Vec<Text>,
    /// What to add to a time to get nanoseconds since 1970.
    pub wall_offset: Option<i64>,
    pub is_compressed: bool,
    /// perf looks these up by path when it finishes, so they need not be of the file that ran.
    pub build_ids: FxHashMap<Text, BuildId>,
}

pub struct Reader {
    file: File,
    shown_header: Vec<u8>,
    end: u64,
    pub header: Header,
    pub catalog: Catalog,
    /// Why only a part of the file can be read.
    pub damage: Option<String>,
}

impl Reader {
    pub fn open(file: File) -> Result<Self> {
        let Survey { header: shown_header, end, catalog, damage } = survey(&file)?;
        let mut reader =
            Self { file, shown_header, end, header: Header::default(), catalog, damage };
        reader.header = describe(&reader.parser()?.perf_file, &reader.catalog);
        Ok(reader)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Passes on every event. Returns what ended it early.
    pub fn events(
        &self,
        each: &mut dyn FnMut(Time, &mut Event) -> Result<()>,
    ) -> Result<Option<String>> {
        const BATCH: usize = 512;
        // Parsing takes about as long as what is done with the events, so it gets a core of its own.
        let (sender, batches) = mpsc::sync_channel(4);
        // Used batches go back, because freeing another thread's memory contends for its lock.
        let (give_back, used) = mpsc::channel::<Vec<(Time, Event)>>();
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().spawn_scoped(scope, move || {
                let mut batch = Vec::with_capacity(BATCH);
                let damage = self.parse(&mut |time, event| {
                    batch.push((time, event));
                    if batch.len() == BATCH {
                        sender.send(std::mem::replace(
                            &mut batch,
                            used.try_recv().unwrap_or_default(),
                        ))?;
                        batch.clear();
                    }
                    Ok(())
                })?;
                sender.send(batch)?;
                Ok(damage)
            })?;
            for mut batch in batches {
                batch.iter_mut().try_for_each(|(time, event)| each(*time, event))?;
                let _ = give_back.send(batch);
            }
            parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn parse(&self, each: &mut dyn FnMut(Time, Event) -> Result<()>) -> Result<Option<String>> {
        let PerfFileReader { mut perf_file, mut record_iter } = self.parser()?;
        // The parser knows no time for a note, and so hands it over before its turn.
        let mut facts = VecDeque::new();
        loop {
            let (attr_index, record) = match record_iter.next_record(&mut perf_file) {
                Ok(Some(PerfFileRecord::EventRecord { attr_index, record })) => {
                    (attr_index, record)
                }
                Ok(Some(PerfFileRecord::UserRecord(record))) => {
                    if record.record_type.record_type().0 == RECORD_NOTES {
                        // The survey has reported any damage.
                        let _ = notes::unpack(&record.data.as_slice(), &mut |note| {
                            if let Note::Fact(time, fact) = note {
                                facts.push_back((time, fact));
                            }
                        });
                    }
                    continue;
                }
                Ok(None) => return Ok(None),
                Err(error) => return Ok(Some(format!("it is damaged: {error}"))),
            };
            let Some((time, mut event)) = perf::decode(&record) else { continue };
            while let Some((time, fact)) = facts.pop_front_if(|(fact_time, _)| *fact_time <= time) {
                each(time, Event::Fact(fact))?;
            }
            if let Event::Sample(sample) = &mut event {
                // A file that was not finished has no list of ids, but ours are the events' numbers.
                sample.event = if self.catalog.start.is_some() {
                    sample.counter.wrapping_sub(1) as usize
                } else {
                    attr_index
                };
                let Some(described) = self.header.events.get(sample.event) else { continue };
                if sample.period == 0 {
                    sample.period =
                        if let Rate::Period(period) = described.counter.rate { period } else { 1 };
                }
            }
            each(time, event)?;
        }
    }

    fn parser(&self) -> Result<PerfFileReader<BufReader<View<'_>>>> {
        let view = BufReader::with_capacity(
            1 << 16,
            View { file: &self.file, header: &self.shown_header, position: 0, end: self.end },
        );
        let is_pipe = (self.shown_header.len() as u64) < HEADER_SIZE;
        let parsed = if is_pipe {
            PerfFileReader::parse_pipe(view)
        } else {
            PerfFileReader::parse_file(view)
        };
        parsed.map_err(|error| {
            anyhow!(
                "its list of events is damaged ({error}): copy the file again, or record it again"
            )
        })
    }
}

/// The file as the survey has corrected it.
struct View<'a> {
    file: &'a File,
    header: &'a [u8],
    position: u64,
    end: u64,
}

impl Read for View<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = self.end.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let len = match self.header.get(self.position as usize..) {
            Some(mut header @ [_, ..]) => header.read(&mut buffer[..room])?,
            _ => self.file.read_at(&mut buffer[..room], self.position)?,
        };
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for View<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.end.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

fn describe(file: &PerfFile, catalog: &Catalog) -> Header {
    let section = |feature| file.feature_section_data(feature).unwrap_or_default();
    let string = |feature| take_string(&mut section(feature));
    let mut arguments = section(Feature::CMDLINE).get(4..).unwrap_or_default();
    let clocks = section(Feature::CLOCK_DATA).as_chunks::<8>().0;
    let mut header = Header {
        events: file.event_attributes().iter().map(describe_event).collect(),
        hostname: string(Feature::HOSTNAME),
        kernel_release: string(Feature::OSRELEASE),
        arch: string(Feature::ARCH),
        // The bit is not settled, so whatever is there must look like a boot id.
        boot_id: string(Feature(features::BOOT_ID)).filter(|id| id.as_bytes().len() == 36),
        writer: string(Feature::VERSION),
        command_line: std::iter::from_fn(|| take_string(&mut arguments)).collect(),
        wall_offset: clocks
            .get(1)
            .zip(clocks.get(2))
            .map(|(wall, own)| i64::from_le_bytes(*wall).wrapping_sub(i64::from_le_bytes(*own))),
        is_compressed: file.features().has_feature(Feature::COMPRESSED),
        build_ids: build_ids(section(Feature::BUILD_ID)),
    };
    if let Some(start) = &catalog.start {
        let has_call_chains = start.call_graph != CallGraph::None;
        header.events = start
            .counters
            .iter()
            .map(|counter| EventDescription { counter: counter.clone(), has_call_chains })
            .collect();
        (header.hostname, header.kernel_release) =
            (Some(start.hostname.clone()), Some(start.kernel_release.clone()));
        (header.arch, header.boot_id) =
            (Some(start.arch.as_str().into()), Some(start.boot_id.as_str().into()));
        (header.writer, header.wall_offset) =
            (Some(format!("perfns {}", start.perfns_version).into()), Some(start.wall_offset));
    }
    // An event's name is printed as it is.
    header
        .events
        .iter_mut()
        .for_each(|event| event.counter.name = Text::from(event.counter.name.as_str()).to_string());
    header
}

fn describe_event(event: &linux_perf_data::AttributeDescription) -> EventDescription {
    use linux_perf_data::linux_perf_event_reader::{AttrFlags, SampleFormat};
    let attr = &event.attr;
    let rate = match attr.sampling_policy {
        SamplingPolicy::Frequency(hertz) => Rate::Frequency(hertz),
        SamplingPolicy::Period(period) => Rate::Period(period.get()),
        SamplingPolicy::NoSampling => Rate::Period(1),
    };
    let name = event.name.clone().unwrap_or_else(|| "event".into());
    let known = Counter::parse(&name, rate).unwrap_or(Counter { name, rate, ..Counter::dummy() });
    let counter =
        Counter { counts_kernel: !attr.flags.contains(AttrFlags::EXCLUDE_KERNEL), ..known };
    EventDescription {
        counter,
        has_call_chains: attr
            .sample_format
            .intersects(SampleFormat::CALLCHAIN | SampleFormat::STACK_USER),
    }
}

fn take_string(rest: &mut &[u8]) -> Option<Text> {
    let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..len as usize).map(Text::until_nul)
}

/// The parser keys these by a guess at the kind of file, and we need them by path.
fn build_ids(mut section: &[u8]) -> FxHashMap<Text, BuildId> {
    const HAS_SIZE: u16 = 1 << 15;
    let mut next = || {
        let (_, misc, size) = perf::split_header(*section.first_chunk()?);
        let (id, path) = section.split_off(..size)?.get(12..)?.split_at_checked(24)?;
        let len = if misc & HAS_SIZE == 0 { 20 } else { usize::from(id[20]).min(20) };
        Some((Text::until_nul(path), BuildId::new(&id[..len])))
    };
    std::iter::from_fn(&mut next).filter_map(|(path, id)| Some((path, id?))).collect()
}
