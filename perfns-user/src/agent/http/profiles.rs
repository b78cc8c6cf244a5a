//! Serves pprof's route, and bounds how much is being made at once.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use axum::Extension;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::refusal::{Parameters, Refusal};
use super::{Shared, history};
use crate::agent::background;
use crate::agent::containers::MAX_CONTAINERS;
use crate::agent::profile::{MAX_SECONDS, ProfileRequest};
use crate::agent::query::Query;
use crate::sys::clock;

/// As in Go's own endpoint.
const DEFAULT_SECONDS: u64 = 30;
const MAX_PROFILES: usize = 4;
const MAX_WRITERS: usize = 2;
const MAX_BYTES: usize = 64 << 20;

pub struct Places {
    pub general: Arc<Semaphore>,
    /// A scraper asks for all containers at once, and each such profile is small.
    of_one_container: Arc<Semaphore>,
    /// Writing takes the memory, so requests wait their turn for it.
    writers: Arc<Semaphore>,
}

impl Default for Places {
    fn default() -> Self {
        let [general, of_one_container, writers] = [MAX_PROFILES, MAX_CONTAINERS, MAX_WRITERS]
            .map(|count| Arc::new(Semaphore::new(count)));
        Self { general, of_one_container, writers }
    }
}

impl Places {
    pub fn take(among: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Refusal> {
        let fix = "too many profiles are being made already: try again later";
        among
            .clone()
            .try_acquire_owned()
            .map_err(|_| Refusal(StatusCode::TOO_MANY_REQUESTS, fix.into()))
    }

    /// The work goes on if the client leaves, so its place goes with it.
    pub async fn write(
        &self,
        place: OwnedSemaphorePermit,
        content_type: &'static str,
        work: impl FnOnce() -> anyhow::Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response, Refusal> {
        let (turn, (reply, made)) =
            (self.writers.clone().acquire_owned().await, oneshot::channel());
        let work = move || {
            let bytes = work();
            drop((place, turn));
            let _ = reply.send(bytes);
        };
        background::spawn("perfns-request", work).context("cannot start a thread")?;
        let bytes = made.await.context("the work has failed")??;
        if bytes.len() > MAX_BYTES {
            return Err(Refusal::bad_request(format!(
                "the answer is over {} MiB: ask for a shorter time, or one container",
                MAX_BYTES >> 20
            )));
        }
        Ok(([(header::CONTENT_TYPE, content_type)], bytes).into_response())
    }
}

pub async fn profile(
    State(shared): State<Arc<Shared>>,
    Extension(client): Extension<IpAddr>,
    parameters: Parameters,
) -> Result<Response, Refusal> {
    let is_past = |query: &Query| query.since.is_some() || query.until.is_some();
    let is_valid = |query: &Query| {
        query.step.is_none()
            && query
                .seconds
                .is_none_or(|seconds| (1..=MAX_SECONDS).contains(&seconds) && !is_past(query))
    };
    let own = format!("seconds from 1 to {MAX_SECONDS} or else since and until, threads=false");
    let query = Refusal::check(parameters, is_valid, &own)?;
    if is_past(&query) {
        return history::profile(&shared, query).await;
    }
    let places = &shared.places;
    let is_of_one = query.container.as_ref().is_some_and(|list| !list.contains(','));
    let place = Places::take(if is_of_one { &places.of_one_container } else { &places.general })?;
    let ((reply, collected), seconds) =
        (oneshot::channel(), query.seconds.unwrap_or(DEFAULT_SECONDS));
    let (tell_answered, answered) = oneshot::channel();
    let _ = shared.requests.send(ProfileRequest { query, seconds, client, reply, answered });
    let collected = collected.await.context("the agent is stopping")?;
    let answer = places.write(place, "application/octet-stream", || collected.into_pprof()).await;
    let _ = tell_answered.send(clock::now());
    answer
}
