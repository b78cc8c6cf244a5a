//! Prints a recording's hottest functions, and says so if it is not whole.
//!
//! `cargo run --example hottest -- FILE|DIR [THREAD_NAME [MOST_SAMPLES]]`

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::UNIX_EPOCH;

use perfns_user::{Filter, Recording};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().unwrap_or("perf.data".into());
    let filter =
        arguments.next().map_or_else(Filter::default, |name| Filter::default().comm(&name));
    let mut remaining = arguments.next().map_or(Ok(u64::MAX), |count| count.parse())?;

    let (mut counts, mut first) = (BTreeMap::<String, u64>::new(), None);
    let summary = Recording::open_filtered(path, filter)?.read(|sample| {
        first.get_or_insert_with(|| (sample.event().to_owned(), sample.cpu(), sample.wall_time()));
        if let Some(leaf) = sample.frames().next() {
            let name = leaf
                .unnamed
                .map(|unnamed| format!("[{}]", unnamed.reason))
                .or_else(|| leaf.symbol.map(ToString::to_string));
            *counts.entry(name.unwrap_or_default()).or_default() += 1;
        }
        remaining = remaining.saturating_sub(1);
        if remaining == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;

    if let Some((event, Some(cpu), Some(time))) = first {
        println!("first: {event} on CPU {cpu} at {}", time.duration_since(UNIX_EPOCH)?.as_nanos());
    }
    let mut hottest = Vec::from_iter(counts);
    hottest.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (name, count) in hottest.iter().take(10) {
        println!("{count} {name}");
    }
    println!("{} samples, {} lost", summary.samples, summary.lost_samples);
    for cause in &summary.damage {
        eprintln!("{cause}");
    }
    Ok(if summary.is_complete() || summary.was_stopped {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
