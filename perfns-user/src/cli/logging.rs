//! Messages on standard error, as `perfns: MESSAGE`.

use std::fmt;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static>
    FormatEvent<S, N> for Plain
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut result = write!(writer, "perfns:");
        event.record(&mut |field: &tracing::field::Field, value: &dyn fmt::Debug| {
            result = result.and_then(|()| match field.name() {
                "message" => write!(writer, " {value:?}"),
                name if name.starts_with("log.") => Ok(()),
                name => write!(writer, " {name}={value:?}"),
            });
        });
        result.and_then(|()| writeln!(writer))
    }
}

/// Libraries have much to say at the level of debugging, so that takes a second `-v`.
fn filter(verbosity: u8) -> Targets {
    let (ours, others) = match verbosity {
        0 => (LevelFilter::INFO, LevelFilter::WARN),
        1 => (LevelFilter::DEBUG, LevelFilter::WARN),
        _ => (LevelFilter::TRACE, LevelFilter::DEBUG),
    };
    Targets::new().with_default(others).with_target("perfns", ours)
}

pub fn init(verbosity: u8, is_agent: bool) {
    let layer =
        || tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = if is_agent {
        layer().event_format(super::agent_log::Logfmt::default()).boxed()
    } else {
        layer().event_format(Plain).boxed()
    };
    let _ = tracing_subscriber::registry().with(filter(verbosity)).with(lines).try_init();
}
