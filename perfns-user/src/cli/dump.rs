//! `dump`: prints every thread's and task's stack.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::selection_flags::{SelectionFlags, TrackerFlags};
use super::stop::Stop;
use crate::output::dump::{self, LastSamples};
use crate::output::screen::{Screen, print_json};
use crate::profile::{Filter, Namer, NamingSink, SymbolOptions};
use crate::recorder::{Pace, Selection, TaskReading};

/// A thread that is running can only be read by a sample, so there are some just before the listing.
const FREQUENCY: u64 = 2000;
const SAMPLING_TIME: Duration = Duration::from_millis(8);

const PACE: Pace = Pace {
    read_every: SAMPLING_TIME,
    read_while_busy: SAMPLING_TIME,
    flush_every: Duration::from_secs(60),
    measure_every: Duration::MAX,
};

/// Print the stack of every thread and task, and what each waits for. Nothing is stopped
#[derive(Args)]
pub struct Dump {
    /// Print one JSON document
    #[arg(long)]
    json: bool,

    /// Keep the kernel's frames, and a runtime's own functions
    #[arg(long)]
    native: bool,

    /// Use no pager
    #[arg(long, visible_alias = "no-pager")]
    stdio: bool,

    #[command(flatten)]
    selection: SelectionFlags,

    #[command(flatten)]
    tracker: TrackerFlags,
}

impl Dump {
    pub fn run(self) -> Result<()> {
        let selection = self.selection.selection(true)?;
        let selection = selection
            .context("nothing to dump: select with -p, -t, -a, --cgroup, --container or --pod")?;
        super::runtime::block_on(self.dump(selection))
    }

    async fn dump(&self, selection: Selection) -> Result<()> {
        let mut stop = Stop::new(&selection)?;
        let mut recorder =
            super::live::start(selection, &self.tracker, FREQUENCY, PACE, TaskReading::Once)
                .await?;
        let options = SymbolOptions {
            hides_plumbing: !self.native,
            inline: true,
            ..SymbolOptions::default()
        };
        let mut samples = LastSamples::default();
        samples.keeps_kernel_frames = self.native;
        let namer = Namer::new(options.with_lines_where_known());
        let mut sink = NamingSink::new(namer, Filter::default(), samples);
        recorder.warm_up(&mut sink).await?;
        tokio::time::sleep(SAMPLING_TIME).await;
        recorder.stop()?;
        recorder.finish(&mut sink, stop.interrupted()).await?;

        let (functions, ages) = (sink.namer.functions(), recorder.wait_ages().collect());
        let dump =
            dump::Dump::new(sink.visitor, functions, recorder.model(), recorder.known(), &ages);
        let why =
            recorder.source.selector.as_ref().and_then(|selector| selector.explain_no_match());
        // A pager can stay open for long, and the hooks should not.
        drop(recorder);
        ensure!(
            !dump.is_empty(),
            why.unwrap_or("the selection has no threads: see `perfns-user ps`".into())
        );
        Ok(if self.json {
            print_json(&dump.json())
        } else {
            dump.write(&mut Screen::open(!self.stdio))
        }?)
    }
}
