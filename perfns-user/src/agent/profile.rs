//! Makes the profiles that HTTP requests ask for, from the live stream.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;
use serde::Deserialize;
use tokio::sync::oneshot;

use crate::containers::relative_path;
use crate::output::pprof;
use crate::profile::{
    Awaited, Filter, Item, MappedSample, Metadata, Namer, NamingSink, Profile, Sink, Site,
    SymbolOptions, Ticket,
};
use crate::sys::allocator;
use crate::sys::clock::{self, SECOND, Time};

pub const MAX_SECONDS: u64 = 300;
const MAX_BYTES: usize = 64 << 20;
/// How long the names of the last samples are waited for.
const NAME_WAIT: Duration = Duration::from_millis(1500);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    #[serde(default = "default_seconds")]
    pub seconds: u64,
    container: Option<String>,
    pod: Option<String>,
    cgroup: Option<String>,
}

/// As in Go's own endpoint.
fn default_seconds() -> u64 {
    30
}

pub struct ProfileRequest {
    pub query: Query,
    pub reply: oneshot::Sender<Collected>,
}

/// The samples of a period. Writing them opens files, so it is not for the recorder's thread.
pub struct Collected {
    profile: Profile,
    namer: Namer,
}

struct Collecting {
    sink: NamingSink<Profile>,
    reply: oneshot::Sender<Collected>,
    until: Time,
    ends_at: Instant,
    /// Samples of the period that are still to come.
    delayed: FxHashSet<Ticket>,
}

#[derive(Default)]
pub struct LiveProfiles(Vec<Collecting>);

impl LiveProfiles {
    /// The period begins now.
    pub fn add(&mut self, request: ProfileRequest, metadata: &mut dyn Metadata) -> Result<()> {
        let Query { seconds, container, pod, cgroup } = request.query;
        let (since, offset) = (clock::now(), metadata.header().wall_offset.unwrap_or(0));
        let until = since + seconds * SECOND;
        let split = |list: Option<String>| {
            list.map(|list| list.split(',').map(String::from).collect()).unwrap_or_default()
        };
        let filter = Filter {
            since: Some(offset.wrapping_add_unsigned(since)),
            until: Some(offset.wrapping_add_unsigned(until)),
            containers: split(container),
            pods: split(pod),
            cgroups: Vec::from_iter(cgroup.map(|path| relative_path(Path::new(&path)))),
            ..Filter::default()
        };
        let namer = Namer::new(SymbolOptions {
            source_lines: true,
            is_quick: true,
            is_for_service: true,
            ..SymbolOptions::default()
        });
        let mut sink = NamingSink::new(namer, filter, Profile::new(&pprof::KEYS));
        sink.accept(Item::Begin, metadata)?;
        self.0.push(Collecting {
            sink,
            reply: request.reply,
            until,
            ends_at: Instant::now() + Duration::from_secs(seconds),
            delayed: FxHashSet::default(),
        });
        Ok(())
    }
}

impl Sink for LiveProfiles {
    fn accept(&mut self, mut item: Item<'_>, metadata: &mut dyn Metadata) -> Result<()> {
        for profile in &mut self.0 {
            match item {
                Item::Delayed(ticket, info, _) if info.time < profile.until => {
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
            let has_all = metadata.reached() >= profile.until
                && profile.sink.awaited(metadata)? == Awaited::Nothing
                && profile.delayed.is_empty();
            if has_all || profile.ends_at.elapsed() > NAME_WAIT {
                profile.sink.finish(metadata)?;
                let NamingSink { visitor: mut samples, namer, summary, .. } = profile.sink;
                samples.summary = summary;
                let _ = profile.reply.send(Collected { profile: samples, namer });
            } else if !profile.reply.is_closed() {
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
        pprof::write(&profile, sites.iter(), namer.functions(), &mut bytes)?;
        drop((profile, namer));
        allocator::release_free_memory();
        ensure!(
            bytes.len() <= MAX_BYTES,
            "the profile is over {} MiB: ask for fewer seconds, or one container",
            MAX_BYTES >> 20
        );
        Ok(bytes)
    }
}
