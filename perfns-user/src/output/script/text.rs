//! A sample in the layout of `perf script`, which FlameGraph, inferno and speedscope parse.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::Arc;

use super::line::Line;
use super::{Field, Fields};
use crate::model::RuntimeFunction;
use crate::profile::{Function, Functions, NamedFrame, NamedSample, StackCache, names};
use crate::sys::Text;
use crate::sys::clock::SECOND;

pub struct TextWriter {
    fields: Fields,
    hide_call_chains: bool,
    event_width: usize,
    line: Line,
    /// By function id. Escaping is most of the work, so it is done once.
    functions: Vec<Option<Escaped>>,
    last_comm: Option<(Text, String)>,
    chains: StackCache<Box<[u8]>>,
}

struct Escaped {
    name: Option<String>,
    path: String,
}

impl TextWriter {
    /// `event_width` is the length of the longest event name.
    pub fn new(fields: Fields, hide_call_chains: bool, event_width: usize) -> Self {
        let (line, functions, last_comm, chains) = Default::default();
        Self { fields, hide_call_chains, event_width, line, functions, last_comm, chains }
    }

    pub fn write(
        &mut self,
        out: &mut impl Write,
        sample: &NamedSample<'_>,
        functions: &Functions,
    ) -> io::Result<()> {
        let has_frames = [Field::Ip, Field::Sym, Field::Dso, Field::SrcLine]
            .into_iter()
            .any(|field| self.fields.has(field));
        let as_chain = has_frames && sample.event.has_call_chains && !self.hide_call_chains;
        self.add_comm(sample.comm, if as_chain { 0 } else { 16 });
        self.add_head(sample);
        if as_chain {
            self.add_chain(sample, functions);
        } else if let Some(leaf) = sample.frames.first().filter(|_| has_frames) {
            self.line.text(" ");
            self.add_frame(leaf, &functions[leaf.function], leaf.address.0);
        }
        self.line.text("\n").move_to(out)
    }

    fn add_chain(&mut self, sample: &NamedSample<'_>, functions: &Functions) {
        if let Some(chain) = self.chains.get(sample.stack_id) {
            self.line.bytes(chain);
            return;
        }
        let start = self.line.len();
        for frame in sample.frames {
            self.line.text("\n\t");
            // In a call chain, perf gives the offset in the file.
            self.add_frame(frame, &functions[frame.function], frame.offset.0);
        }
        self.line.text("\n");
        if sample.stack_id.may_recur() {
            self.chains.insert(sample.stack_id, self.line.since(start).into());
        }
    }

    fn add_comm(&mut self, comm: &Text, width: usize) {
        if self.fields.has(Field::Comm) {
            self.last_comm.take_if(|(last, _)| last != comm);
            let (_, escaped) =
                self.last_comm.get_or_insert_with(|| (comm.clone(), line_start(comm)));
            self.line.right(escaped, width).text(" ");
        }
    }

    fn add_head(&mut self, sample: &NamedSample<'_>) {
        let (fields, line) = (self.fields, &mut self.line);
        // The layout needs a number, and 0 would make an outsider pass for idle.
        let [pid, tid] = [sample.pid(), sample.tid()].map(|id| id.map_or(-1, |id| id.0));
        match (fields.has(Field::Pid), fields.has(Field::Tid)) {
            (true, true) => line.number(pid, 5).text("/").number_on_left(tid, 5).text(" "),
            (true, false) => line.number(pid, 5).text(" "),
            (false, true) => line.number(tid, 5).text(" "),
            (false, false) => line,
        };
        if let Some(cpu) = sample.cpu.filter(|_| fields.has(Field::Cpu)) {
            line.text("[").zero_padded(cpu, 3).text("] ");
        }
        if fields.has(Field::Time) {
            let (seconds, microseconds) = (sample.time / SECOND, sample.time % SECOND / 1000);
            line.number(seconds, 5).text(".").zero_padded(microseconds, 6).text(": ");
        }
        if fields.has(Field::Period) {
            line.number(sample.period, 10).text(" ");
        }
        if fields.has(Field::Event) {
            line.right(&sample.event.counter.name, self.event_width).text(": ");
        }
        let mut optional = |field, text: &dyn Fn() -> Option<Text>| {
            if fields.has(field) {
                line.text(&text().unwrap_or_else(|| "-".into()).inert()).text(" ");
            }
        };
        optional(Field::NsPid, &|| {
            let nsinfo = sample.nsinfo.as_ref()?;
            Some(format!("{}/{}", nsinfo.ns_pid, nsinfo.ns_tid).into())
        });
        optional(Field::Cgroup, &|| sample.cgroup.as_ref().map(|cgroup| cgroup.path.clone()));
        optional(Field::Container, &|| sample.container().map(|container| container.label()));
        optional(Field::Wait, &|| sample.wait.map(|reason| reason.name().into()));
        optional(Field::WaitsFor, &|| sample.waits_for.map(|kind| kind.name().into()));
        optional(Field::Thread, &|| Some(sample.best_name().clone()));
    }

    fn add_frame(&mut self, frame: &NamedFrame, function: &Function, ip: u64) {
        let (fields, line, index) = (self.fields, &mut self.line, frame.function.0 as usize);
        if index >= self.functions.len() {
            self.functions.resize_with(index + 1, || None);
        }
        let Escaped { name, path } =
            self.functions[index].get_or_insert_with(|| Escaped::new(function));
        if fields.has(Field::Ip) {
            line.hex(ip, 16);
        }
        if fields.has(Field::Sym) {
            line.text(" ").text(name.as_deref().unwrap_or("[unknown]"));
            if name.is_some() && fields.has(Field::SymOff) {
                line.text("+0x").hex(frame.offset.0.wrapping_sub(frame.symbol_start.0), 0);
            }
        }
        if frame.is_inlined {
            line.text(" (inlined)");
        } else if fields.has(Field::DsoOff) {
            line.text(" (").text(path).text("+0x").hex(frame.offset.0, 0).text(")");
        } else if fields.has(Field::Dso) {
            line.text(" (").text(path).text(")");
        }
        if fields.has(Field::SrcLine) {
            let in_file = || format!("{}[{:x}]", function.module.path.file_name(), frame.offset.0);
            line.text("\n  ")
                .text(&frame.line.as_ref().map_or_else(in_file, |line| line.text().to_string()));
        }
    }
}

impl Escaped {
    fn new(function: &Function) -> Self {
        // A sample without a stack shows only this frame, so it says whose code it stands for.
        let says_more = |source: &&Arc<RuntimeFunction>| {
            source.is_inlined_code || !source.enclosing.as_bytes().is_empty()
        };
        let name =
            function.source.as_ref().filter(says_more).map(|_| names::function(function).into());
        Self {
            name: name.as_ref().or(function.name.as_ref().ok()).map(|name| one_frame(name).into()),
            // The collapsers take the last word for the file.
            path: one_frame(&function.module.path).replace(" (deleted)", "").replace(' ', "\\x20"),
        }
    }
}

/// Parsers take a line that starts with a blank for a frame, and with # for a comment.
fn line_start(comm: &Text) -> String {
    let comm = one_frame(comm);
    match comm.chars().next() {
        None => "[unnamed]".into(),
        Some(first @ (' ' | '#')) => format!("\\x{:02x}{}", first as u8, &comm[1..]),
        Some(_) => comm.into(),
    }
}

/// The collapsers end a frame at a semicolon.
fn one_frame(text: &Text) -> Cow<'_, str> {
    let text = text.inert();
    if text.contains(';') { text.replace(';', ":").into() } else { text }
}
