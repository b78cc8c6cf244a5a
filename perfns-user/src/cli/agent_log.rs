//! The agent's log: logfmt on standard error, with a limit on how often each message appears.

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use tracing::callsite::Identifier;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_WINDOW: u64 = 20;

#[derive(Default)]
pub struct Logfmt {
    /// For each place that logs: when its window began, and its messages in that window.
    windows: DashMap<Identifier, (Instant, u64)>,
}

impl Logfmt {
    /// `None` if the message is one too many. Otherwise how many were left out before it.
    fn admit(&self, place: Identifier, now: Instant) -> Option<u64> {
        let mut window = self.windows.entry(place).or_insert((now, 0));
        let has_ended = now - window.0 >= WINDOW;
        let suppressed = if has_ended {
            std::mem::replace(&mut *window, (now, 0)).1.saturating_sub(LINES_PER_WINDOW)
        } else {
            0
        };
        window.1 += 1;
        (window.1 <= LINES_PER_WINDOW).then_some(suppressed)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Logfmt
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let Some(suppressed) = self.admit(event.metadata().callsite(), Instant::now()) else {
            return Ok(());
        };
        let mut line = format!(
            "time={:.3} level={}",
            jiff::Timestamp::now(),
            event.metadata().level().as_str().to_lowercase()
        );
        event.record(&mut |field: &tracing::field::Field, value: &dyn fmt::Debug| {
            let value = format!("{value:?}");
            let is_quoted = value.starts_with('"') && field.name() != "message";
            let is_bare = value
                .chars()
                .all(|character| character.is_ascii_graphic() && !"\"=".contains(character));
            let _ = match field.name() {
                "message" => write!(line, " msg={value:?}"),
                name if name.starts_with("log.") => Ok(()),
                name if is_quoted || is_bare => write!(line, " {name}={value}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        if suppressed > 0 {
            write!(line, " suppressed={suppressed}")?;
        }
        writeln!(writer, "{line}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_and_then_counted() {
        let (log, start) = (Logfmt::default(), Instant::now());
        let span = tracing::subscriber::with_default(tracing_subscriber::registry(), || {
            tracing::error_span!("place")
        });
        let place = || span.metadata().unwrap().callsite();
        assert_eq!((0..25).filter_map(|_| log.admit(place(), start)).count(), 20);
        assert_eq!(log.admit(place(), start + WINDOW), Some(5));
    }
}
