//! `script`: prints every sample.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::Args;

use super::input_flags::InputFlags;
use crate::output::report::HeaderInfo;
use crate::output::script::{Field, Fields, TextWriter, write_json};

/// Print every sample, in perf's layout or as JSON
#[derive(Args)]
pub struct Script {
    /// The fields to print, or +FIELD and -FIELD to change the default: comm, pid, tid, cpu, time,
    /// period, event, ip, sym, symoff, dso, dsoff, srcline, ns_pid, cgroup, container
    #[arg(short = 'F', long, value_name = "FIELDS", allow_hyphen_values = true)]
    fields: Vec<String>,
    /// Print only each sample's leaf
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// Print first what the recording says about itself
    #[arg(long, conflicts_with = "json")]
    header: bool,
    /// Print only that
    #[arg(long, conflicts_with = "json")]
    header_only: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputFlags,
}

impl Script {
    pub fn run(self) -> Result<()> {
        let fields = Fields::parse(&self.fields)?;
        let mut replay = self.input.open(fields.has(Field::SrcLine))?;
        replay.keep_plumbing();
        replay.filter_mut().keeps_idle = true;
        let shown = replay.header().events.iter().filter(|event| event.counter.is_shown());
        let event_width = shown.map(|event| event.counter.name.len()).max().unwrap_or(0);
        let mut text = TextWriter::new(fields, self.hide_call_graph, event_width.min(64));
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        if self.header || self.header_only {
            HeaderInfo::new(&replay).write(&mut out)?;
        }
        if self.header_only {
            return Ok(());
        }
        replay.run(|sample, functions| {
            Ok(if self.json {
                write_json(&mut out, sample, functions)
            } else {
                text.write(&mut out, sample, functions)
            }?)
        })?;
        Ok(out.flush()?)
    }
}
