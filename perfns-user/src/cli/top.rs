//! `top`: shows containers and their hottest functions, live.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::sampling_flags::parse_frequency;
use super::selection_flags::{SelectionFlags, TrackerFlags};
use super::stop::Stop;
use crate::output::top::{Terminal, View, Window};
use crate::profile::{Filter, Key, Namer, NamingSink, Profile, SymbolOptions};
use crate::recorder::{Pace, Selection, TaskReading};

const PACE: Pace = Pace {
    read_every: Duration::from_millis(250),
    read_while_busy: Duration::from_millis(250),
    flush_every: Duration::from_secs(1),
    measure_every: Duration::MAX,
};

/// A namer keeps every function that it has seen, so it is replaced after this many flushes.
const FLUSHES_PER_NAMER: u64 = 60;

/// Show containers and their hottest functions live, with cores, throttling and waits
///
/// Without a selection it shows the whole machine. The last line has the keys.
#[derive(Args)]
pub struct Top {
    /// Samples a second
    #[arg(short = 'F', long = "freq", value_name = "HZ", default_value = "99", value_parser = parse_frequency)]
    frequency: u64,

    #[command(flatten)]
    selection: SelectionFlags,

    #[command(flatten)]
    tracker: TrackerFlags,
}

impl Top {
    pub fn run(self) -> Result<()> {
        Terminal::check()?;
        let selection = self.selection.selection(true)?.unwrap_or(Selection::Machine);
        super::runtime::block_on(self.show(selection))
    }

    async fn show(&self, selection: Selection) -> Result<()> {
        let mut stop = Stop::new(&selection)?;
        let tasks = TaskReading::Sampled { cpu_share: 100 };
        let mut recorder =
            super::live::start(selection, &self.tracker, self.frequency, PACE, tasks).await?;
        let new_namer = || {
            Namer::new(SymbolOptions { hides_plumbing: true, is_quick: true, ..Default::default() })
        };
        let mut sink =
            NamingSink::new(new_namer(), Filter::default(), Profile::new(&[Key::Waiter]));
        let (mut window, mut view) = (Window::new(recorder.known().reached()), View::default());
        let (mut terminal, mut flushes) = (Terminal::enter()?, 0);
        loop {
            let lost = sink.summary.describe_losses();
            terminal.draw(|height| view.lines(&window, lost.as_deref(), height))?;
            tokio::select! {
                () = stop.reached() => return Ok(()),
                input = terminal.next_input() => if !view.take(input) { return Ok(()) },
                flushed = recorder.run_to_flush(&mut sink) => {
                    flushed?;
                    let (sums, reached) = (sink.visitor.take_sums(), recorder.known().reached());
                    window.add(&sums, &sink.summary, sink.namer.functions(), reached);
                    // Throttling is told by the waits, and readings that nobody takes would pile up.
                    recorder.metadata().take_usage();
                    flushes += 1;
                    if flushes % FLUSHES_PER_NAMER == 0 {
                        sink.namer = new_namer();
                        sink.namer.begin(recorder.known().header());
                    }
                }
            }
        }
    }
}
