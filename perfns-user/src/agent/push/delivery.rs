//! Gets one segment to the receiver, part by part, and keeps the outbox and the counts in step.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use super::outbox::{Outbox, Progress};
use super::parts::{Cut, PART_BYTES, Part};
use super::protocol::Body;
use super::request::Answer;
use super::{PushFigures, PushTarget};
use crate::format::segments::Segment;
use crate::output::node::Node;
use crate::sys::procfs::memory::OutOfRoom;

/// A body this small is written at once, so a refusal of it is heard.
const SMALLEST_PART_BYTES: usize = 16_000;
/// Requests may hold the memory for a while, but one segment must not block all others.
const MAX_TRIES_WITHOUT_ROOM: u32 = 8;

/// What all deliveries share.
pub struct Destination<'a> {
    pub folder: &'a Path,
    pub node: &'a Node,
    pub target: &'a PushTarget,
    pub outbox: &'a Outbox,
    pub figures: &'a PushFigures,
}

pub struct Delivery {
    pub segment: Segment,
    /// What the outbox says. It falls behind only while the outbox cannot be written.
    saved: Progress,
    progress: Progress,
    is_finished: bool,
    parts: VecDeque<Part>,
    part_bytes: usize,
    tries_without_room: u32,
}

pub enum Step {
    GoesOn,
    Finished,
    Failed { cause: String, asked_pause: Option<Duration> },
}

impl Delivery {
    pub fn new(segment: Segment, progress: Progress) -> Self {
        Self {
            segment,
            saved: progress,
            progress,
            is_finished: false,
            parts: VecDeque::new(),
            part_bytes: PART_BYTES,
            tries_without_room: 0,
        }
    }

    /// Sends at most one part.
    pub fn step(
        &mut self,
        destination: &Destination<'_>,
        send: impl FnOnce(&Body) -> Answer,
    ) -> Step {
        // Nothing more is sent while the outbox is behind, since a restart would send it again.
        if self.saved == self.progress
            && !self.is_finished
            && let Some(failure) =
                self.cut(destination).or_else(|| self.send_next(destination, send))
        {
            return failure;
        }
        let new = (!self.is_finished).then_some(self.progress);
        if let Err(error) = destination.outbox.update(self.saved, new) {
            let cause = format!("cannot write to the outbox: {error:#}");
            return Step::Failed { cause, asked_pause: None };
        }
        self.saved = self.progress;
        if !self.is_finished {
            return Step::GoesOn;
        }
        if self.progress.samples > 0 && !self.progress.has_refusal {
            destination.figures.sent.inc();
        }
        Step::Finished
    }

    /// Makes more parts if none is left. Returns a failure that may pass.
    fn cut(&mut self, destination: &Destination<'_>) -> Option<Step> {
        if !self.parts.is_empty() {
            return None;
        }
        let cut = Cut {
            folder: destination.folder,
            segment: self.segment,
            node: destination.node,
            target: destination.target,
            skipped_samples: self.progress.samples,
            part_bytes: self.part_bytes,
        };
        match cut.run() {
            Ok(parts) => self.parts = parts,
            Err(error)
                if error.is::<OutOfRoom>() && self.tries_without_room < MAX_TRIES_WITHOUT_ROOM =>
            {
                self.tries_without_room += 1;
                return Some(Step::Failed { cause: error.to_string(), asked_pause: None });
            }
            Err(error) => self.refused(destination, &format!("{error:#}")),
        }
        self.is_finished = self.parts.is_empty();
        None
    }

    fn send_next(
        &mut self,
        destination: &Destination<'_>,
        send: impl FnOnce(&Body) -> Answer,
    ) -> Option<Step> {
        let &Part { ref body, samples, end, is_last } = self.parts.front()?;
        let can_shrink = self.part_bytes > SMALLEST_PART_BYTES && samples > 1;
        let is_small = body.bytes.len() <= 4 * SMALLEST_PART_BYTES;
        match send(body) {
            Answer::Accepted => drop(destination.figures.sent_samples.inc_by(samples)),
            Answer::Later(cause, asked_pause) => return Some(Step::Failed { cause, asked_pause }),
            Answer::TooLarge(_) if can_shrink => {
                self.shrink_parts();
                return Some(Step::GoesOn);
            }
            // An outage looks the same, so only a single huge stack is ever given up for this.
            Answer::HungUp(cause) if can_shrink || is_small => {
                if can_shrink {
                    self.shrink_parts();
                }
                return Some(Step::Failed { cause, asked_pause: None });
            }
            Answer::Refused(cause) | Answer::TooLarge(cause) | Answer::HungUp(cause) => {
                destination.figures.dropped_samples.inc_by(samples);
                self.refused(destination, &cause);
            }
        }
        self.parts.pop_front();
        (self.progress.samples, self.is_finished) = (end, is_last);
        None
    }

    /// They are made anew when they are needed.
    pub fn forget_parts(&mut self) {
        self.parts.clear();
    }

    fn shrink_parts(&mut self) {
        self.forget_parts();
        self.part_bytes /= 4;
    }

    fn refused(&mut self, destination: &Destination<'_>, cause: &str) {
        destination.figures.give_up(self.progress, cause);
        self.progress.has_refusal = true;
    }
}
