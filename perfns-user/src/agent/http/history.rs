//! Serves what the folder holds: the page, the timeline, and profiles of the past.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::extract::State;
use axum::response::Response;

use super::answers::Draft;
use super::refusal::{Parameters, Refusal};
use super::shared;
use super::shared::Shared;
use super::slots::ProfileSlots;
use crate::agent::background;
use crate::agent::budget::{PROFILE_BYTES, ReplayTurn};
use crate::agent::query::Query;
use crate::format::segments;
use crate::output::page::Page;
use crate::output::pprof;
use crate::output::timeline::{Load, Timeline};
use crate::profile::{Filter, Profile, Visitor};
use crate::replay::{Reading, Replay, Replayed};
use crate::sys::clock::{self, SECOND};
use crate::sys::procfs::memory::Ceiling;
use crate::sys::time_text::{parse_duration, parse_time};

const DEFAULT_LENGTH: i64 = 3600 * SECOND as i64;
/// Of the segments whose samples one request reads. Its time follows this, and others wait meanwhile.
const MAX_SEGMENT_BYTES: u64 = 256 << 20;
const MAX_STEPS: u64 = 20_000;
/// What a timeline takes for each of its sums, to join them and rank them.
const TIMELINE_BYTES_PER_SUM: u64 = 120;

pub async fn page(
    State(shared): State<Arc<Shared>>,
    parameters: Parameters,
) -> Result<Response, Refusal> {
    let is_valid =
        |query: &Query| query.seconds.is_none() && query.threads.is_none() && query.step.is_none();
    let query = Refusal::check(parameters, is_valid, "since, until and cuts")?;
    let mut reading = reading(&shared, &query)?;
    reading.options = reading.options.with_lines_where_known();
    let cuts = query.cuts.iter().flat_map(|list| list.split(',')).map(time_of);
    let cuts: Vec<_> = cuts.collect::<Result<_, _>>()?;
    if cuts.len() > Page::MAX_CUTS {
        return Err(Refusal::bad_request(format!("give up to {} cuts", Page::MAX_CUTS)));
    }
    let write = move |reading, out: &mut Draft| {
        let page = Page::plan(open(reading)?, Some(&cuts));
        check_size(page.unsummed_bytes())?;
        page.write(out)
    };
    serve(&shared, reading, "text/html; charset=utf-8", write).await
}

pub async fn timeline(
    State(shared): State<Arc<Shared>>,
    parameters: Parameters,
) -> Result<Response, Refusal> {
    let is_valid =
        |query: &Query| query.seconds.is_none() && query.threads.is_none() && query.cuts.is_none();
    let query = Refusal::check(parameters, is_valid, "since, until and step")?;
    let reading = reading(&shared, &query)?;
    let step =
        query.step.as_deref().map(parse_duration).transpose().map_err(Refusal::bad_request)?;
    let length = reading
        .filter
        .until
        .zip(reading.filter.since)
        .map_or(0, |(until, since)| until.abs_diff(since));
    if step.is_some_and(|step| step < Duration::from_nanos(length / MAX_STEPS)) {
        return Err(Refusal::bad_request(format!(
            "that is over {MAX_STEPS} steps: give a longer step, or a shorter time"
        )));
    }
    serve(&shared, reading, "application/x-ndjson", move |reading, out| {
        let load = Load::read(reading.clone(), step, |all| {
            check_size(segments::bytes(&reading.input, all))
        })?;
        let bytes = load.steps.sums.len() as u64 * TIMELINE_BYTES_PER_SUM;
        reading.options.ceiling.lowered_by(bytes).check()?;
        Ok(Timeline::new(load, step.is_some()).write_json(out)?)
    })
    .await
}

pub async fn profile(shared: &Shared, query: Query) -> Result<Response, Refusal> {
    let mut reading = reading(shared, &query)?;
    reading.options = reading.options.with_lines_where_known();
    serve(shared, reading, "application/octet-stream", move |reading, out| {
        let mut replay = open(reading)?;
        let keys =
            (query.threads != Some(true)).then(|| pprof::keys_if_long(&mut replay)).flatten();
        check_size(replay.unsummed_bytes())?;
        let mut profile =
            Profile::new(keys.unwrap_or(query.pprof_keys())).limited_to(PROFILE_BYTES);
        profile.lacks_offsets = replay.has_rollups();
        let Replayed { namer, summary } =
            replay.run(|sample, functions| profile.visit(sample, functions))?;
        profile.summary = summary;
        pprof::write(&profile, profile.sites.iter(), namer.functions(), pprof::Reader::Store, out)
    })
    .await
}

async fn serve(
    shared: &Shared,
    mut reading: Reading,
    content_type: &'static str,
    write: impl FnOnce(Reading, &mut Draft) -> Result<()> + Send + 'static,
) -> Result<Response, Refusal> {
    let work = move |draft: &mut Draft| {
        let turn = ReplayTurn::wait();
        reading.options.ceiling = turn.ceiling;
        write(reading, draft)
    };
    shared::write(vec![ProfileSlots::take(&shared.slots.general)?], content_type, work).await
}

fn reading(shared: &Shared, query: &Query) -> Result<Reading, Refusal> {
    let time = |text: &Option<String>| text.as_deref().map(time_of).transpose();
    let until = time(&query.until)?.unwrap_or_else(|| clock::to_wall_clock(clock::now()));
    let since = time(&query.since)?.unwrap_or(until.saturating_sub(DEFAULT_LENGTH));
    if since >= until {
        return Err(Refusal::bad_request(
            "since is not before until: the last ten minutes are since=10m",
        ));
    }
    let filter = Filter { since: Some(since), until: Some(until), ..query.filter() };
    Ok(Reading {
        input: shared.dir.clone(),
        filter,
        options: background::symbol_options(query.native, Ceiling::default()),
    })
}

fn time_of(text: &str) -> Result<i64, Refusal> {
    // A plus that was not escaped in the URL arrives as a blank.
    parse_time(text).or_else(|_| parse_time(&text.replace(' ', "+"))).map_err(Refusal::bad_request)
}

fn open(reading: Reading) -> Result<Replay> {
    let segments = reading.segments()?.unwrap_or_default();
    reading.open_segments(segments)
}

fn check_size(bytes: u64) -> Result<()> {
    let fix = || {
        format!(
            "that time has {} MiB of segments, and a request reads up to {}: ask for a shorter one",
            bytes >> 20,
            MAX_SEGMENT_BYTES >> 20
        )
    };
    ensure!(bytes <= MAX_SEGMENT_BYTES, Refusal::bad_request(fix()));
    Ok(())
}
