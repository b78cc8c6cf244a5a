//! One live profile, from its request until its period has ended.

use std::io::Write;
use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashSet;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{self};

use super::background;
use super::budget::{LIVE_CEILING, PROFILE_BYTES};
use super::query::Query;
use crate::output::pprof;
use crate::profile::{
    Item, Metadata, Namer, NamingSink, Profile, Sink, Site, SymbolOptions, Ticket,
};
use crate::sys::clock::{self, SECOND, Time};

/// How long after an answer the next request may come.
const SEQUEL_WAIT: Time = 5 * SECOND;

pub type Reply = oneshot::Sender<Result<Collected, Overload>>;

/// Why a profile was given up.
#[derive(Clone, Copy)]
pub enum Overload {
    Memory,
    /// Too many others name the same samples, and the recorder would fall behind.
    Work,
}

/// The samples of a period. Writing them opens files, so it is not for the recorder's thread.
pub struct Collected {
    profile: Profile,
    namer: Namer,
}

/// The same request from the same client goes on where the last one ended, so that a scraper misses
/// nothing while it waits for a profile and stores it.
#[derive(Clone, PartialEq)]
pub struct Asker(pub IpAddr, pub Query);

pub struct Collecting {
    pub asker: Asker,
    pub sink: NamingSink<Profile>,
    /// `None` until the next request has come.
    pub reply: Option<Reply>,
    /// Of the request that it follows.
    pub answered: Option<oneshot::Receiver<Time>>,
    pub period: Range<Time>,
    pub ends_at: Instant,
    /// Samples of the period that are still to come.
    pub delayed: FxHashSet<Ticket>,
    /// About how many frames it has taken in. Its names and its waiting samples grow with that.
    pub frames: usize,
}

impl Collecting {
    pub fn new(asker: Asker, since: Time, metadata: &mut dyn Metadata) -> Result<Self> {
        let query = &asker.1;
        let options =
            background::symbol_options(query.native, LIVE_CEILING).with_lines_where_known();
        let namer = Namer::new(SymbolOptions { is_quick: true, ..options });
        let profile = Profile::new(query.pprof_keys()).limited_to(PROFILE_BYTES);
        let mut sink = NamingSink::new(namer, query.filter(), profile);
        sink.accept(Item::Begin, metadata)?;
        let mut this = Self {
            asker,
            sink,
            reply: None,
            answered: None,
            period: since..since,
            ends_at: Instant::now(),
            delayed: FxHashSet::default(),
            frames: 0,
        };
        this.await_request_from(since, metadata);
        Ok(this)
    }

    /// Those that it has added up.
    pub fn samples(&self) -> usize {
        self.sink.summary.samples as usize
    }

    fn await_request_from(&mut self, time: Time, metadata: &dyn Metadata) {
        self.end_at(time.max(self.period.start) + SEQUEL_WAIT, metadata);
        // Its request may come at the last moment, and move the end.
        self.sink.filter.until = None;
    }

    pub fn request_may_still_come(&mut self, metadata: &dyn Metadata) -> bool {
        match self.answered.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Ok(time)) => self.await_request_from(time, metadata),
            Some(Err(TryRecvError::Empty)) => self.await_request_from(clock::now(), metadata),
            Some(Err(TryRecvError::Closed)) | None => {}
        }
        Instant::now() < self.ends_at
    }

    pub fn end_at(&mut self, until: Time, metadata: &dyn Metadata) {
        self.period.end = until;
        self.ends_at = Instant::now() + Duration::from_nanos(until.saturating_sub(clock::now()));
        let offset = metadata.header().wall_offset.unwrap_or(0);
        let filter = &mut self.sink.filter;
        [filter.since, filter.until] =
            [self.period.start, until].map(|time| Some(offset.wrapping_add_unsigned(time)));
    }

    pub fn send(mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.sink.finish(metadata)?;
        self.sink.conclude()?;
        let NamingSink { visitor: mut profile, namer, mut summary, filter, .. } = self.sink;
        summary.cover.add(i64::MIN..i64::MAX, &filter);
        profile.summary = summary;
        if let Some(reply) = self.reply {
            let _ = reply.send(Ok(Collected { profile, namer }));
        }
        Ok(())
    }
}

impl Collected {
    pub fn write_pprof(self, out: &mut dyn Write) -> Result<()> {
        let Self { profile, mut namer } = self;
        let complete = |site: &Site| {
            let frame = site
                .offset
                .and_then(|offset| namer.look_up_fully(site.function, offset, site.is_return));
            frame.map_or_else(
                || site.clone(),
                |frame| Site { function: frame.function, line: frame.line, ..site.clone() },
            )
        };
        let sites = Vec::from_iter(profile.sites.iter().map(complete));
        pprof::write(&profile, sites.iter(), namer.functions(), pprof::Reader::Store, out)
    }
}
