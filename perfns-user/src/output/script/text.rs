//! A sample in the layout of `perf script`, which FlameGraph, inferno and speedscope parse.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::{Field, Fields};
use crate::ids::{Address, FileOffset, SECOND};
use crate::replay::{Frame, FunctionId, Functions, Resolved};
use crate::text::Text;

const MAX_REMEMBERED_FRAMES: usize = 1 << 16;

pub struct TextWriter {
    fields: Fields,
    hide_call_chains: bool,
    event_width: usize,
    /// Most frames recur, and formatting them is most of the work.
    frames: FxHashMap<(FunctionId, Address, FileOffset, bool), Vec<u8>>,
}

impl TextWriter {
    /// `event_width` is the length of the longest event name.
    pub fn new(fields: Fields, hide_call_chains: bool, event_width: usize) -> Self {
        Self { fields, hide_call_chains, event_width, frames: FxHashMap::default() }
    }

    pub fn write(
        &mut self,
        out: &mut impl Write,
        sample: &Resolved<'_>,
        functions: &Functions,
    ) -> io::Result<()> {
        let has_frames = [Field::Ip, Field::Sym, Field::Dso, Field::SrcLine]
            .into_iter()
            .any(|field| self.fields.has(field));
        let as_chain = has_frames && sample.event.has_call_chains && !self.hide_call_chains;
        self.write_head(out, sample, as_chain)?;
        let shown = if as_chain { sample.frames } else { &sample.frames[..has_frames.into()] };
        if as_chain {
            out.write_all(b"\n")?;
        }
        if self.frames.len() > MAX_REMEMBERED_FRAMES {
            self.frames.clear();
        }
        for frame in shown {
            let key = (frame.function, frame.address, frame.offset, as_chain);
            let fields = self.fields;
            // Generated code of one name can be at one address with two starts.
            if frame.line.is_some() || functions[frame.function].entry != frame.symbol_start {
                write_frame(out, fields, frame, functions, as_chain)?;
                continue;
            }
            out.write_all(self.frames.entry(key).or_insert_with(|| {
                let mut text = Vec::new();
                let _ = write_frame(&mut text, fields, frame, functions, as_chain);
                text
            }))?;
        }
        out.write_all(b"\n")
    }

    fn write_head(
        &self,
        out: &mut impl Write,
        sample: &Resolved<'_>,
        as_chain: bool,
    ) -> io::Result<()> {
        let has = |field| self.fields.has(field);
        if has(Field::Comm) {
            // Parsers take a line that starts with a blank for a frame, and with # for a comment.
            let comm = one_frame(&sample.comm);
            let comm = match comm.chars().next() {
                None => "[unnamed]".into(),
                Some(first @ (' ' | '#')) => format!("\\x{:02x}{}", first as u8, &comm[1..]).into(),
                Some(_) => comm,
            };
            write!(out, "{comm:>width$} ", width = if as_chain { 0 } else { 16 })?;
        }
        // The layout needs a number, and 0 would make an outsider pass for idle.
        let (pid, tid) =
            (sample.pid().map_or(-1, |pid| pid.0), sample.tid().map_or(-1, |tid| tid.0));
        match (has(Field::Pid), has(Field::Tid)) {
            (true, true) => write!(out, "{pid:5}/{tid:<5} ")?,
            (true, false) => write!(out, "{pid:5} ")?,
            (false, true) => write!(out, "{tid:5} ")?,
            (false, false) => {}
        }
        if let Some(cpu) = sample.cpu.filter(|_| has(Field::Cpu)) {
            write!(out, "[{cpu:03}] ")?;
        }
        if has(Field::Time) {
            write!(out, "{:5}.{:06}: ", sample.time / SECOND, sample.time % SECOND / 1000)?;
        }
        if has(Field::Period) {
            write!(out, "{:10} ", sample.period)?;
        }
        if has(Field::Event) {
            write!(out, "{:>width$}: ", sample.event.counter.name, width = self.event_width)?;
        }
        let mut optional = |field, text: &dyn Fn() -> Option<Text>| {
            if has(field) {
                write!(out, "{} ", text().unwrap_or_else(|| "-".into()))
            } else {
                Ok(())
            }
        };
        optional(Field::NsPid, &|| {
            sample
                .nsinfo
                .as_ref()
                .map(|nsinfo| format!("{}/{}", nsinfo.ns_pid, nsinfo.ns_tid).into())
        })?;
        optional(Field::Cgroup, &|| sample.cgroup.as_ref().map(|cgroup| cgroup.path.clone()))?;
        optional(Field::Container, &|| sample.container().map(|container| container.label()))
    }
}

/// The collapsers end a frame at a semicolon.
fn one_frame(text: &Text) -> std::borrow::Cow<'_, str> {
    let text = text.inert();
    if text.contains(';') { text.replace(';', ":").into() } else { text }
}

fn write_frame(
    out: &mut impl Write,
    fields: Fields,
    frame: &Frame,
    functions: &Functions,
    as_chain: bool,
) -> io::Result<()> {
    let function = &functions[frame.function];
    out.write_all(if as_chain { b"\t" } else { b" " })?;
    if fields.has(Field::Ip) {
        // In a call chain, perf gives the offset in the file.
        write!(out, "{:16x}", if as_chain { frame.offset.0 } else { frame.address.0 })?;
    }
    match &function.name {
        _ if !fields.has(Field::Sym) => {}
        Ok(name) if fields.has(Field::SymOff) => write!(
            out,
            " {}+{:#x}",
            one_frame(name),
            frame.offset.0.wrapping_sub(frame.symbol_start.0)
        )?,
        Ok(name) => write!(out, " {}", one_frame(name))?,
        Err(_) => out.write_all(b" [unknown]")?,
    }
    // The collapsers take the last word for the file.
    let path = || one_frame(&function.module.path).replace(" (deleted)", "").replace(' ', "\\x20");
    if frame.is_inlined {
        out.write_all(b" (inlined)")?;
    } else if fields.has(Field::DsoOff) {
        write!(out, " ({}+{:#x})", path(), frame.offset.0)?;
    } else if fields.has(Field::Dso) {
        write!(out, " ({})", path())?;
    }
    if fields.has(Field::SrcLine) {
        match &frame.line {
            Some(line) => write!(out, "\n  {line}")?,
            None => write!(out, "\n  {}[{:x}]", function.module.path.file_name(), frame.offset.0)?,
        }
    }
    if as_chain { out.write_all(b"\n") } else { Ok(()) }
}
