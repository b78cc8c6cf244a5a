//! Sends each finished segment to a receiver, oldest first, however long that is away.

mod delivery;
mod figures;
mod node;
mod outbox;
mod parts;
mod protocol;
mod request;
mod target;

use std::cell::LazyCell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use self::delivery::{Delivery, Destination, Step};
pub use self::figures::PushFigures;
use self::outbox::{Outbox, Progress};
pub use self::protocol::Protocol;
pub use self::request::Receiver as PushReceiver;
pub use self::target::{PushTarget, parse_url};
use super::background;
use crate::format::segments::{self, Segment};
use crate::output::node::Node;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);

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
    receiver: Option<PushReceiver>,
    node: LazyCell<Node>,
    /// Of the oldest segment.
    delivery: Option<Delivery>,
    /// When to try again after a failure, and how long the pause after the next one is.
    retry: Option<(Instant, Duration)>,
}

impl Pusher {
    pub fn start(folder: &Path, figures: PushFigures) -> io::Result<Self> {
        let ((orders, queue), outbox) = (mpsc::channel(), Outbox::new(folder));

        let work = Work {
            folder: folder.into(),
            outbox: outbox.clone(),
            figures,
            receiver: None,
            node: LazyCell::new(node::find),
            delivery: None,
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
                Ok(Order::Target(target))
                    if target.as_ref() != self.receiver.as_ref().map(|it| &it.target) =>
                {
                    (self.receiver, self.retry) = (target.map(PushReceiver::new), None);
                    self.delivery.iter_mut().for_each(Delivery::forget_parts);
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
        let Some(target) = self.receiver.as_ref().map(|it| it.target.clone()) else {
            return false;
        };
        let waiting = self.waiting();
        self.figures.waiting.set(waiting.len() as i64);
        if self.retry.is_some_and(|(at, _)| Instant::now() < at) {
            return false;
        }
        let backoff = self.retry.take().map(|(_, pause)| pause);
        let is_waiting = |delivery: &Delivery| {
            waiting.iter().any(|(segment, _)| segment.start == delivery.segment.start)
        };
        let oldest = || waiting.first().map(|&(segment, done)| Delivery::new(segment, done));
        let Some(mut delivery) = self.delivery.take().filter(is_waiting).or_else(oldest) else {
            return false;
        };
        let Self { folder, node, outbox, figures, receiver: Some(receiver), .. } = self else {
            return false;
        };
        let destination = Destination { folder, node, target: &target, outbox, figures };
        let step = delivery.step(&destination, |body| receiver.send(body));
        self.delivery = (!matches!(step, Step::Finished)).then_some(delivery);
        match step {
            Step::Failed { cause: error, asked_pause } => {
                if backoff.is_none() {
                    tracing::warn!(error, "cannot push, so segments wait until that works again");
                }
                // A fleet that lost its receiver at one moment must not come back at one.
                let backoff = backoff.unwrap_or(FIRST_PAUSE);
                let pause = asked_pause
                    .unwrap_or_default()
                    .min(LONGEST_ASKED_PAUSE)
                    .max(backoff.mul_f64(0.5 + fastrand::f64()));
                self.retry = Some((Instant::now() + pause, (2 * backoff).min(LONGEST_PAUSE)));
                return false;
            }
            Step::GoesOn | Step::Finished if backoff.is_some() => tracing::info!("pushing again"),
            Step::GoesOn | Step::Finished => {}
        }
        true
    }

    /// The finished segments in the outbox.
    fn waiting(&self) -> Vec<(Segment, Progress)> {
        let queued = self.outbox.list();
        let Ok(present) = segments::list(&self.folder) else { return Vec::new() };
        let find = |progress: Progress| {
            let start = progress.start;
            let found = present.binary_search_by_key(&start, |segment| segment.start).ok();
            // A listing can miss one that is renamed meanwhile, and the oldest go first.
            if present.first().is_some_and(|oldest| start < oldest.start)
                && !self.is_listed(start)
                && self.outbox.update(progress, None).is_ok()
            {
                self.figures.give_up(progress, "max-size or max-age removed it first");
            }
            Some((present[found?], progress)).filter(|(segment, _)| segment.end.is_some())
        };
        queued.into_iter().filter_map(find).collect()
    }

    fn is_listed(&self, start: i64) -> bool {
        segments::list(&self.folder)
            .is_ok_and(|all| all.iter().any(|segment| segment.start == start))
    }
}
