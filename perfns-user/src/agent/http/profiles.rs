//! Serves pprof's route, and bounds how much is being made at once.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use tokio::sync::oneshot;

use super::answers::Draft;
use super::history;
use super::refusal::{Parameters, Refusal};
use super::shared::{Shared, write};
use super::slots::ProfileSlots;
use crate::agent::collecting::Overload;
use crate::agent::profile::{MAX_SECONDS, ProfileRequest};
use crate::agent::query::Query;
use crate::sys::clock;
use crate::sys::procfs::memory::OutOfRoom;

/// As in Go's own endpoint.
const DEFAULT_SECONDS: u64 = 30;

pub async fn profile(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<IpAddr>,
    parameters: Parameters,
) -> Result<Response, Refusal> {
    let is_past = |query: &Query| query.since.is_some() || query.until.is_some();
    let is_valid = |query: &Query| {
        query.step.is_none()
            && query.cuts.is_none()
            && query
                .seconds
                .is_none_or(|seconds| (1..=MAX_SECONDS).contains(&seconds) && !is_past(query))
    };
    let own = format!("seconds from 1 to {MAX_SECONDS} or else since and until, threads=false");
    let query = Refusal::check(parameters, is_valid, &own)?;
    if is_past(&query) {
        return history::profile(&shared, query).await;
    }
    let slots = &shared.slots;
    let is_of_one = query.container.as_ref().is_some_and(|list| !list.contains(','));
    let place =
        ProfileSlots::take(if is_of_one { &slots.of_one_container } else { &slots.general })?;
    let ((reply, collected), seconds) =
        (oneshot::channel(), query.seconds.unwrap_or(DEFAULT_SECONDS));
    let (tell_answered, answered) = oneshot::channel();
    let _ = shared.requests.send(ProfileRequest { query, seconds, client, reply, answered });
    let collected = collected.await.context("the agent is stopping")?;
    let collected = collected.map_err(|why| match why {
        Overload::Memory => anyhow::Error::new(OutOfRoom).into(),
        Overload::Work => ProfileSlots::too_many(),
    })?;
    let turn = slots.writers.clone().acquire_owned().await.context("the agent is stopping")?;
    let work = |draft: &mut Draft| collected.write_pprof(draft);
    let answer = write(vec![place, turn], "application/octet-stream", work).await;
    let _ = tell_answered.send(clock::now());
    answer
}
