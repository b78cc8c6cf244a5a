//! A profile in pprof's format.

mod proto;
pub mod series;

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use crate::model::{Counter, Measure, Rate};
use crate::profile::{
    FunctionId, Functions, Homonyms, Key, Labels, Map, Module, Profile, RARE_CALLERS,
    RARE_CALLERS_NAME, Set, Site, names,
};
use crate::replay::Replay;
use crate::sys::Text;
use crate::sys::clock::{SECOND, Time};

pub const KEYS: [Key; 4] = [Key::Pid, Key::Tid, Key::Address, Key::Srcline];

/// A file stays on its host, so it has a program's labels too.
pub const KEYS_OF_A_FILE: [Key; 5] = [Key::Pid, Key::Tid, Key::Address, Key::Srcline, Key::Labels];
/// Profile stores make a series of each thread's labels.
pub const KEYS_WITHOUT_THREADS: [Key; 3] = [Key::ProcessName, Key::Address, Key::Srcline];

/// What the sums of an agent's history have, which is a line only for a runtime's innermost function.
const KEYS_OF_A_LONG_TIME: [Key; 2] = [Key::ProcessName, Key::Srcline];
/// Up to this, a profile of an agent's history has every thread, address and line.
const LONGEST_DETAILED: Time = 2 * 3600 * SECOND;

const GAVE_WAY: &str = "There were too many stacks to keep, so rare ones have [rare callers] in place \
    of some callers, and may lack threads and lines. Totals and each function's own time are exact. \
    Ask for a shorter time or one container to see them.";

#[derive(Clone, Copy, PartialEq)]
pub enum Reader {
    Person,
    /// It needs a time of day, and knows time on the CPU only as `cpu`.
    Store,
}

/// Has a long stretch of an agent's history read from its sums, and returns the keys for that.
pub fn keys_if_long(replay: &mut Replay) -> Option<&'static [Key]> {
    (replay.known_length()? > LONGEST_DETAILED && replay.use_rollups(&[]))
        .then_some(&KEYS_OF_A_LONG_TIME)
}

/// Writes a profile that has these keys, gzipped. `sites` stand for the profile's own.
pub fn write<'a>(
    profile: &Profile,
    sites: impl Iterator<Item = &'a Site>,
    functions: &Functions,
    reader: Reader,
    out: &mut dyn Write,
) -> Result<()> {
    let mut tables = Tables::default();
    tables.string("");
    let events: Vec<_> = profile.summary.events.iter().map(|event| &event.counter).collect();
    let mut sample_types = vec![tables.value_type("samples", "count")];
    let is_alone = events.iter().filter(|counter| !counter.measure.is_amount()).count() == 1;
    // Profile stores know a CPU profile by its name.
    let cpu = events
        .iter()
        .position(|counter| counter.is_clock())
        .filter(|_| is_alone || reader == Reader::Store);
    sample_types.extend(
        events
            .iter()
            .enumerate()
            .map(|(index, counter)| tables.event_type(counter, Some(index) == cpu)),
    );
    let labels: Vec<_> = profile.labels.iter().map(|labels| tables.labels(labels)).collect();
    let sites: Vec<_> = sites.collect();
    tables.add_mappings(sites.iter().map(|site| &*functions[site.function].module));
    let sources = sites.iter().filter_map(|site| functions[site.function].source.as_ref());
    tables.homonyms = Homonyms::among(sources);

    let mut out = GzEncoder::new(out, Compression::fast());
    let rare_callers_id = sites.len() as u64 + 1;
    for (site, id) in sites.into_iter().zip(1..) {
        tables.add_location(id, site, functions);
        tables.write_new(&mut out)?;
    }
    if profile.has_given_way {
        tables.add_rare_callers(rare_callers_id);
    }
    let location_id =
        |&site: &u32| if site == RARE_CALLERS { rare_callers_id } else { u64::from(site) + 1 };
    for entry in profile.entries() {
        let mut values = vec![0; sample_types.len()];
        let event = profile.labels[entry.labels].event;
        // A sample of a wait or of memory stands for any amount, so their number means nothing.
        values[0] =
            if events[event].measure.is_amount() { 0 } else { clamped(entry.weight.samples) };
        values[1 + event] = clamped(entry.weight.period);
        let (location_ids, labels) =
            (entry.stack.iter().map(location_id).collect(), labels[entry.labels].clone());
        tables.new.samples.push(proto::Sample { location_ids, values, labels });
        tables.write_new(&mut out)?;
    }
    let cover = &profile.summary.cover;
    let has_wall_clock = profile.wall_times.is_some() || reader == Reader::Store;
    let rest = proto::Profile {
        period_type: sample_types.get(1).cloned(),
        period: events.first().map_or(0, |counter| period(counter)),
        default_sample_type: sample_types
            .get(1 + profile.first_event())
            .map_or(0, |event| event.name),
        sample_types,
        mappings: tables.mappings.into_values().collect(),
        time_nanos: cover.span().filter(|_| has_wall_clock).map_or(0, |span| span.start),
        duration_nanos: clamped(cover.elapsed()),
        ..tables.new
    };
    out.write_all(&rest.encode_to_vec())?;
    Ok(out.finish()?.flush()?)
}

fn type_name(counter: &Counter, is_cpu: bool) -> String {
    match counter.measure {
        _ if is_cpu => "cpu".into(),
        Measure::Allocations => "alloc_space".into(),
        Measure::Heap => "inuse_space".into(),
        // Parca and Pyroscope refuse a type that has a dash in its name.
        _ => counter.plain_name(),
    }
}

fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn period(counter: &Counter) -> i64 {
    match counter.rate {
        Rate::Period(period) => clamped(period),
        Rate::Frequency(hertz) if counter.is_clock() => clamped(SECOND / hertz.max(1)),
        Rate::Frequency(_) => 1,
    }
}

#[derive(Default)]
struct Tables<'a> {
    /// What has not been written yet.
    new: proto::Profile,
    /// The places of all strings but functions' names, which are not worth a second copy.
    strings: Map<String, i64>,
    string_count: i64,
    homonyms: Homonyms,
    mappings: Map<&'a Module, proto::Mapping>,
    /// With their source files. An id is a place in this, from 1.
    functions: Set<(FunctionId, i64)>,
}

impl<'a> Tables<'a> {
    /// Messages that follow each other are read as one, so the whole need never be in memory.
    fn write_new(&mut self, out: &mut impl Write) -> Result<()> {
        Ok(out.write_all(&std::mem::take(&mut self.new).encode_to_vec())?)
    }

    fn string(&mut self, text: impl ToString) -> i64 {
        let text = text.to_string();
        self.strings.get(&text).copied().unwrap_or_else(|| {
            let place = self.append_string(text.clone());
            *self.strings.entry(text).or_insert(place)
        })
    }

    fn append_string(&mut self, text: String) -> i64 {
        self.new.strings.push(text);
        self.string_count += 1;
        self.string_count - 1
    }

    fn value_type(&mut self, name: impl ToString, unit: &str) -> proto::ValueType {
        proto::ValueType { name: self.string(name), unit: self.string(unit) }
    }

    /// pprof takes the first for the main program, and Parca wants their ids in order.
    fn add_mappings(&mut self, modules: impl Iterator<Item = &'a Module>) {
        let mut modules = Set::from_iter(modules);
        modules.sort_by_cached_key(|module| {
            (module.kind, module.build_id.is_none(), names::file(module).contains(".so"))
        });
        for (module, id) in modules.into_iter().zip(1..) {
            let mapping = proto::Mapping {
                id,
                memory_limit: 0,
                file_name: self.string(&module.path),
                build_id: module.build_id.map_or(0, |id| self.string(id)),
                // Otherwise pprof would look for names in the host's file of that path.
                has_functions: true,
                has_line_numbers: false,
            };
            self.mappings.insert(module, mapping);
        }
    }

    fn event_type(&mut self, counter: &Counter, is_cpu: bool) -> proto::ValueType {
        let name = type_name(counter, is_cpu);
        self.value_type(Text::from(name), counter.measure.unit())
    }

    fn labels(&mut self, labels: &Labels) -> Vec<proto::Label> {
        let (container, text) =
            (labels.container(), |text: Option<&Text>| text.map(Text::to_string));
        let all = [
            ("container", text(container.map(|container| container.label()).as_ref())),
            ("container_id", text(container.map(|container| &container.id))),
            ("pod", text(container.and_then(|container| container.pod.as_ref()))),
            ("namespace", text(container.and_then(|container| container.pod_namespace.as_ref()))),
            ("pid", labels.pid.map(|pid| pid.to_string())),
            ("tid", labels.tid.map(|tid| tid.to_string())),
            ("process", text(labels.process_name.as_ref())),
            ("thread", labels.text(Key::Thread)),
            ("wait", labels.text(Key::Wait)),
            ("waits_for", labels.text(Key::WaitsFor)),
        ];
        let is_taken = |key: &Text| all.iter().any(|(own, _)| own.as_bytes() == key.as_bytes());
        let of_program = labels.of_program.iter().flat_map(|it| it.all());
        let of_program = Vec::from_iter(of_program.map(|(key, value)| {
            (format!("{}{key}", if is_taken(&key) { "label_" } else { "" }), value.to_string())
        }));
        let own = all.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        // An empty text is the first string, which stands for no value.
        let all = own.chain(of_program).filter(|(key, value)| !key.is_empty() && !value.is_empty());
        all.map(|(key, value)| proto::Label { text: self.string(value), key: self.string(key) })
            .collect()
    }

    /// Processes share locations, so each file counts as mapped at 0 and an address is an offset.
    fn add_location(&mut self, id: u64, site: &Site, functions: &'a Functions) {
        let (function, address) = (&functions[site.function], site.offset.unwrap_or_default().0);
        let (source_file, line) = site.source(functions);
        let file_name = self.string(&source_file);
        let (place, is_new) = self.functions.insert_full((site.function, file_name));
        let function_id = place as u64 + 1;
        if is_new {
            let name = self.append_string(self.homonyms.name(function));
            let start_line = functions.first_line(site.function, &source_file).unwrap_or(0).into();
            self.new.functions.push(proto::Function {
                id: function_id,
                name,
                file_name,
                start_line,
            });
        }

        let mapping = &mut self.mappings[&*function.module];
        mapping.has_line_numbers |= line != 0;
        mapping.memory_limit = mapping.memory_limit.max(address.saturating_add(1));
        let lines = vec![proto::Line { function_id, line }];
        self.new.locations.push(proto::Location { id, mapping_id: mapping.id, address, lines });
    }

    /// It must come after all other locations.
    fn add_rare_callers(&mut self, id: u64) {
        let (name, comment) = (self.string(RARE_CALLERS_NAME), self.string(GAVE_WAY));
        let function_id = self.functions.len() as u64 + 1;
        self.new.functions.push(proto::Function {
            id: function_id,
            name,
            file_name: 0,
            start_line: 0,
        });
        let lines = vec![proto::Line { function_id, line: 0 }];
        self.new.locations.push(proto::Location { id, mapping_id: 0, address: 0, lines });
        self.new.comments.push(comment);
    }
}
