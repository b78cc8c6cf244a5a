//! Sends each finished segment to an OTLP receiver, oldest first, however long that is away.

mod outbox;
mod request;
mod target;

use std::cell::LazyCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use self::outbox::Outbox;
use self::request::Answer;
pub use self::target::{PushTarget, parse_url};
use super::background;
use crate::format::segments::{self, Segment};
use crate::output::otlp;
use crate::profile::{Filter, Profile, Visitor};
use crate::replay::{Reading, Replayed};
use crate::sys::allocator;
use crate::sys::time_text::exact_time;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub struct PushFigures {
    pub sent: Counter,
    pub dropped: Counter,
    pub waiting: Gauge,
}

pub struct Pusher {
    outbox: Outbox,
    is_on: bool,
    orders: Sender<Order>,
}

enum Order {
    Target(Option<PushTarget>),
    Look,
    /// The sender is dropped once all has been tried.
    Finish(Sender<()>),
}

struct Work {
    folder: PathBuf,
    outbox: Outbox,
    figures: PushFigures,
    target: Option<PushTarget>,
    client: LazyCell<ureq::Agent>,
    /// When to try again after a failure, and how long the pause after the next one is.
    retry: Option<(Instant, Duration)>,
}

impl Pusher {
    pub fn start(folder: &Path, figures: PushFigures) -> io::Result<Self> {
        let ((orders, queue), outbox) = (mpsc::channel(), Outbox::new(folder));
        let client = LazyCell::new(request::client as _);
        let work = Work {
            folder: folder.into(),
            outbox: outbox.clone(),
            figures,
            target: None,
            client,
            retry: None,
        };
        background::spawn("perfns-push", move || work.run(&queue))?;
        Ok(Self { outbox, is_on: false, orders })
    }

    pub fn set_target(&mut self, target: Option<PushTarget>) {
        self.is_on = target.is_some();
        let _ = self.orders.send(Order::Target(target));
    }

    /// The segment must be in the folder already.
    pub fn opened(&self, segment: Segment) {
        if self.is_on
            && let Err(error) = self.outbox.add(segment)
        {
            tracing::warn!(error = format!("{error:#}"), "cannot queue a segment for pushing");
        }
    }

    pub fn has_finished_one(&self) {
        let _ = self.orders.send(Order::Look);
    }

    /// What is left after `patience` is sent by the next agent.
    pub fn finish(&self, patience: Duration) {
        let (done, waiting) = mpsc::channel();
        if self.is_on && self.orders.send(Order::Finish(done)).is_ok() {
            let _ = waiting.recv_timeout(patience);
        }
    }
}

impl Work {
    fn run(mut self, orders: &Receiver<Order>) {
        let mut has_more = false;
        loop {
            let pause = self.retry.map(|(at, _)| at.saturating_duration_since(Instant::now()));
            let done = match orders.recv_timeout(pause.unwrap_or(if has_more {
                Duration::ZERO
            } else {
                Duration::MAX
            })) {
                Ok(Order::Target(target)) if target != self.target => {
                    (self.target, self.retry) = (target, None);
                    None
                }
                Ok(Order::Finish(done)) => Some(done),
                Err(RecvTimeoutError::Disconnected) => return,
                _ => None,
            };
            has_more = self.push_oldest();
            while done.is_some() && has_more {
                has_more = self.push_oldest();
            }
        }
    }

    /// Returns whether it is worth going on at once.
    fn push_oldest(&mut self) -> bool {
        let Some(target) = self.target.clone() else { return false };
        let waiting = self.waiting();
        self.figures.waiting.set(waiting.len() as i64);
        if self.retry.is_some_and(|(at, _)| Instant::now() < at) {
            return false;
        }
        let backoff = self.retry.take().map(|(_, pause)| pause);
        let Some(&segment) = waiting.first() else { return false };
        let answer = match self.request(segment) {
            Ok(Some(body)) => request::send(&self.client, &target, &body),
            Ok(None) => Answer::Accepted,
            Err(error) => Answer::Refused(format!("{error:#}")),
        };
        allocator::release_free_memory();
        match answer {
            Answer::Later(error, asked) => {
                if backoff.is_none() {
                    tracing::warn!(error, "cannot push, so segments wait until that works again");
                }
                // A fleet that lost its receiver at one moment must not come back at one.
                let backoff = backoff.unwrap_or(FIRST_PAUSE);
                let pause = asked
                    .unwrap_or_default()
                    .min(LONGEST_ASKED_PAUSE)
                    .max(backoff.mul_f64(0.5 + fastrand::f64()));
                self.retry = Some((Instant::now() + pause, (2 * backoff).min(LONGEST_PAUSE)));
                return false;
            }
            Answer::Refused(error) => self.drop_segment(segment.start, &error),
            Answer::Accepted => drop(self.figures.sent.inc()),
        }
        if backoff.is_some() {
            tracing::info!("pushing again");
        }
        self.outbox.remove(segment.start).is_ok()
    }

    /// The finished segments in the outbox.
    fn waiting(&self) -> Vec<Segment> {
        let starts = self.outbox.list();
        let Ok(present) = segments::list(&self.folder) else { return Vec::new() };
        let find = |start| {
            let found = present.binary_search_by_key(&start, |segment| segment.start).ok();
            // A listing can miss one that is renamed meanwhile, and the oldest go first.
            if present.first().is_some_and(|oldest| start < oldest.start)
                && !self.is_listed(start)
                && self.outbox.remove(start).is_ok()
            {
                self.drop_segment(start, "max-size or max-age removed it first");
            }
            Some(present[found?]).filter(|segment| segment.end.is_some())
        };
        starts.into_iter().filter_map(find).collect()
    }

    fn is_listed(&self, start: i64) -> bool {
        segments::list(&self.folder)
            .is_ok_and(|all| all.iter().any(|segment| segment.start == start))
    }

    fn drop_segment(&self, start: i64, error: &str) {
        self.figures.dropped.inc();
        tracing::warn!(start = exact_time(start), error, "a segment was not pushed");
    }

    /// `None` for a segment with no samples.
    fn request(&self, segment: Segment) -> Result<Option<Vec<u8>>> {
        let options = background::symbol_options(false).with_lines_where_known();
        let reading = Reading { input: self.folder.clone(), filter: Filter::default(), options };
        let (replay, mut profile) =
            (reading.open_segments(vec![segment])?, Profile::new(&otlp::KEYS));
        ensure!(replay.header().run.is_some(), "it cannot be read");
        let host = replay.header().hostname.clone();
        let Replayed { namer, summary } =
            replay.run_quietly(|sample, functions| profile.visit(sample, functions))?;
        profile.summary = summary;
        if profile.is_empty() {
            return Ok(None);
        }
        Ok(Some(request::compress(&otlp::request(&profile, namer.functions(), host.as_ref()))?))
    }
}
