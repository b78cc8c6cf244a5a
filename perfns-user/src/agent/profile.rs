//! Makes the profiles that HTTP requests ask for, from the live stream.

use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustc_hash::FxHashSet;
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::background;
use super::containers::MAX_CONTAINERS;
use super::query::Query;
use crate::output::pprof;
use crate::profile::{
    Awaited, Item, MappedSample, Metadata, Namer, NamingSink, Profile, Sink, Site, SymbolOptions,
    Ticket,
};
use crate::sys::clock::{self, SECOND, Time};

pub const MAX_SECONDS: u64 = 300;
/// How long after an answer the next request may come.
const SEQUEL_WAIT: Time = 5 * SECOND;
const MAX_SEQUELS: usize = 2 * MAX_CONTAINERS;
/// How long the names of the last samples are waited for.
const NAME_WAIT: Duration = Duration::from_millis(1500);

pub struct ProfileRequest {
    pub query: Query,
    pub seconds: u64,
    pub client: IpAddr,
    pub reply: oneshot::Sender<Collected>,
    /// Tells when the profile has been written, which can take long on a busy host.
    pub answered: oneshot::Receiver<Time>,
}

/// The samples of a period. Writing them opens files, so it is not for the recorder's thread.
pub struct Collected {
    profile: Profile,
    namer: Namer,
}

/// The same request from the same client goes on where the last one ended, so that a scraper misses
/// nothing while it waits for a profile and stores it.
#[derive(Clone, PartialEq)]
struct Asker(IpAddr, Query);

struct Collecting {
    asker: Asker,
    sink: NamingSink<Profile>,
    /// `None` until the next request has come.
    reply: Option<oneshot::Sender<Collected>>,
    /// Of the request that it follows.
    answered: Option<oneshot::Receiver<Time>>,
    period: Range<Time>,
    ends_at: Instant,
    /// Samples of the period that are still to come.
    delayed: FxHashSet<Ticket>,
}

#[derive(Default)]
pub struct LiveProfiles(Vec<Collecting>);

impl LiveProfiles {
    pub fn add(&mut self, request: ProfileRequest, metadata: &mut dyn Metadata) -> Result<()> {
        let (asker, now) = (Asker(request.client, request.query), clock::now());
        let is_its_sequel = |profile: &Collecting| {
            profile.reply.is_none() && profile.asker == asker && profile.period.start <= now
        };
        let mut profile = match self.0.iter().position(is_its_sequel) {
            Some(sequel) => self.0.remove(sequel),
            None => Collecting::new(asker.clone(), now, metadata)?,
        };
        profile.end_at(now + request.seconds * SECOND, metadata);
        profile.reply = Some(request.reply);
        if self.0.iter().filter(|profile| profile.reply.is_none()).count() < MAX_SEQUELS {
            let sequel = Collecting::new(asker, profile.period.end, metadata)?;
            self.0.push(Collecting { answered: Some(request.answered), ..sequel });
        }
        self.0.push(profile);
        Ok(())
    }
}

impl Collecting {
    fn new(asker: Asker, since: Time, metadata: &mut dyn Metadata) -> Result<Self> {
        let query = &asker.1;
        let options = background::symbol_options(query.native).with_lines_where_known();
        let namer = Namer::new(SymbolOptions { is_quick: true, ..options });
        let mut sink = NamingSink::new(namer, query.filter(), Profile::new(query.pprof_keys()));
        sink.accept(Item::Begin, metadata)?;
        let mut this = Self {
            asker,
            sink,
            reply: None,
            answered: None,
            period: since..since,
            ends_at: Instant::now(),
            delayed: FxHashSet::default(),
        };
        this.await_request_from(since, metadata);
        Ok(this)
    }

    fn await_request_from(&mut self, time: Time, metadata: &dyn Metadata) {
        self.end_at(time.max(self.period.start) + SEQUEL_WAIT, metadata);
        // Its request may come at the last moment, and move the end.
        self.sink.filter.until = None;
    }

    fn request_may_still_come(&mut self, metadata: &dyn Metadata) -> bool {
        match self.answered.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Ok(time)) => self.await_request_from(time, metadata),
            Some(Err(TryRecvError::Empty)) => self.await_request_from(clock::now(), metadata),
            Some(Err(TryRecvError::Closed)) | None => {}
        }
        Instant::now() < self.ends_at
    }

    fn end_at(&mut self, until: Time, metadata: &dyn Metadata) {
        self.period.end = until;
        self.ends_at = Instant::now() + Duration::from_nanos(until.saturating_sub(clock::now()));
        let offset = metadata.header().wall_offset.unwrap_or(0);
        let filter = &mut self.sink.filter;
        [filter.since, filter.until] =
            [self.period.start, until].map(|time| Some(offset.wrapping_add_unsigned(time)));
    }

    fn send(mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.sink.finish(metadata)?;
        let NamingSink { visitor: mut profile, namer, mut summary, filter, .. } = self.sink;
        summary.cover.add(i64::MIN..i64::MAX, &filter);
        profile.summary = summary;
        if let Some(reply) = self.reply {
            let _ = reply.send(Collected { profile, namer });
        }
        Ok(())
    }
}

impl Sink for LiveProfiles {
    fn accept(&mut self, mut item: Item<'_>, metadata: &mut dyn Metadata) -> Result<()> {
        for profile in &mut self.0 {
            match item {
                Item::Delayed(ticket, info, _) if profile.period.contains(&info.time) => {
                    profile.delayed.insert(ticket);
                }
                Item::Sample(MappedSample { ticket: Some(ticket), .. }) => {
                    profile.delayed.remove(&ticket);
                }
                _ => {}
            }
            profile.sink.accept(item.reborrow(), metadata)?;
        }
        Ok(())
    }

    fn awaited(&mut self, metadata: &mut dyn Metadata) -> Result<Awaited> {
        self.0.iter_mut().try_fold(Awaited::Nothing, |most, profile| {
            Ok(most.max(profile.sink.awaited(metadata)?))
        })
    }

    fn flush_at(&self) -> Option<Instant> {
        self.0.iter().map(|profile| profile.ends_at).min()
    }

    fn flush(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        for mut profile in std::mem::take(&mut self.0) {
            let Some(reply) = &profile.reply else {
                self.0.extend(profile.request_may_still_come(metadata).then_some(profile));
                continue;
            };
            let is_wanted = !reply.is_closed();
            let has_all = metadata.reached() >= profile.period.end
                && profile.sink.awaited(metadata)? == Awaited::Nothing
                && profile.delayed.is_empty();
            if has_all || profile.ends_at.elapsed() > NAME_WAIT {
                profile.send(metadata)?;
            } else if is_wanted {
                self.0.push(profile);
            }
        }
        Ok(())
    }

    /// They go on with the next recorder's samples.
    fn finish(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.0.iter_mut().try_for_each(|profile| profile.sink.finish(metadata))
    }
}

impl Collected {
    pub fn into_pprof(self) -> Result<Vec<u8>> {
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
        let (sites, mut bytes): (Vec<_>, _) =
            (profile.sites.iter().map(complete).collect(), Vec::new());
        pprof::write(&profile, sites.iter(), namer.functions(), pprof::Reader::Store, &mut bytes)?;
        Ok(bytes)
    }
}
