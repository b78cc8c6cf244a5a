//! `report --header-only`: what a recording says about itself.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{EventDescription, Rate};
use crate::replay::Replay;
use crate::sys::Text;

#[derive(Serialize)]
pub struct HeaderInfo {
    captured_on: Option<String>,
    hostname: Option<String>,
    os_release: Option<String>,
    arch: Option<String>,
    boot_id: Option<String>,
    written_by: Option<String>,
    /// `None` for a file of stock perf's.
    format_version: Option<u16>,
    cmdline: Option<String>,
    call_graph: Option<String>,
    compressed: bool,
    events: Vec<String>,
}

impl HeaderInfo {
    pub fn new(replay: &Replay) -> Self {
        let (header, start) = (replay.header(), replay.header().run.as_ref());
        let text = |text: &Option<Text>| text.as_ref().map(Text::to_string);
        let began = start.and_then(|start| {
            Timestamp::from_nanosecond(i128::from(start.time) + i128::from(start.wall_offset)).ok()
        });
        let arguments: Vec<_> = header.command_line.iter().map(Text::to_string).collect();
        Self {
            captured_on: began.map(|time| format!("{time:.0}")),
            hostname: text(&header.hostname),
            os_release: text(&header.kernel_release),
            arch: text(&header.arch),
            boot_id: text(&header.boot_id),
            written_by: text(&header.writer),
            format_version: header.format_version,
            cmdline: (!arguments.is_empty()).then(|| arguments.join(" ")),
            call_graph: start.map(|start| start.call_graph.to_string()),
            compressed: header.is_compressed,
            events: header.events.iter().map(describe).collect(),
        }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let fields = [
            ("captured on", &self.captured_on),
            ("hostname", &self.hostname),
            ("os release", &self.os_release),
            ("arch", &self.arch),
            ("boot id", &self.boot_id),
            ("written by", &self.written_by),
            ("format version", &self.format_version.map(|version| version.to_string())),
            ("cmdline", &self.cmdline),
            ("call graph", &self.call_graph),
            ("compressed", &self.compressed.then(|| "zstd".into())),
        ];
        let known = fields.iter().filter_map(|(name, value)| Some((*name, value.as_ref()?)));
        known
            .chain(self.events.iter().map(|event| ("event", event)))
            .try_for_each(|(name, value)| writeln!(out, "# {name} : {value}"))?;
        out.flush()
    }
}

fn describe(EventDescription { counter, .. }: &EventDescription) -> String {
    let name = Text::from(&*counter.name);
    match counter.rate {
        Rate::Frequency(hertz) => format!("name = {name}, frequency = {hertz}"),
        Rate::Period(period) => format!("name = {name}, period = {period}"),
    }
}
