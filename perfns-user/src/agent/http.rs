//! Serves health, metrics and profiles.

use std::net::SocketAddr;
use std::sync::{Arc, RwLock};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{FromRequestParts, Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;

use super::metrics::{self, Metrics};
use super::profile::{self, ProfileRequest};
use super::{Settings, Token, connections};

const MAX_PROFILES: usize = 4;

struct Shared {
    requests: mpsc::UnboundedSender<ProfileRequest>,
    metrics: Metrics,
    token: RwLock<Option<Token>>,
    profiles: Arc<Semaphore>,
}

/// Listens until it is dropped.
pub struct Server {
    address: SocketAddr,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl Server {
    pub fn start(
        address: SocketAddr,
        settings: &Settings,
        metrics: &Metrics,
        requests: mpsc::UnboundedSender<ProfileRequest>,
    ) -> Result<Self> {
        let shared = Shared {
            requests,
            metrics: metrics.clone(),
            token: RwLock::new(settings.token.clone()),
            profiles: Arc::new(Semaphore::new(MAX_PROFILES)),
        };
        Self::listen(address, Arc::new(shared))
    }

    /// If that fails, it listens where it did.
    pub async fn move_to(&mut self, address: SocketAddr) -> Result<()> {
        // A port cannot be bound both on one address and on all.
        let must_let_go = address.port() == self.address.port();
        if must_let_go {
            self.task.abort();
            let _ = (&mut self.task).await;
        }
        match Self::listen(address, self.shared.clone()) {
            Ok(moved) => *self = moved,
            Err(error) => {
                if must_let_go {
                    *self = Self::listen(self.address, self.shared.clone())?;
                }
                return Err(error);
            }
        }
        Ok(())
    }

    fn listen(address: SocketAddr, shared: Arc<Shared>) -> Result<Self> {
        let listener = std::net::TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address} (choose another address with --listen)")
        })?;
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        let routes = Router::new()
            .route("/healthz", get(health))
            .route("/metrics", get(figures))
            .route_layer(middleware::from_fn(refuse_parameters))
            .route("/debug/pprof/profile", get(profile));
        let task = tokio::spawn(connections::accept(listener, routes.with_state(shared.clone())));
        Ok(Self { address, shared, task })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set_token(&self, token: Option<Token>) {
        if let Ok(mut current) = self.shared.token.write() {
            *current = token;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn refuse_parameters(request: Request, next: Next) -> Response {
    if request.uri().query().is_some_and(|query| !query.is_empty()) {
        return (StatusCode::BAD_REQUEST, "this route takes no parameters\n").into_response();
    }
    next.run(request).await
}

async fn health(State(shared): State<Arc<Shared>>) -> Response {
    shared
        .metrics
        .health()
        .map_err(|problem| (StatusCode::SERVICE_UNAVAILABLE, problem))
        .into_response()
}

async fn figures(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Response {
    // Counting a large thread map takes a while.
    let Ok(text) = tokio::task::spawn_blocking(move || shared.metrics.render()).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    if headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("application/openmetrics-text"))
    {
        (
            [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
            text,
        )
            .into_response()
    } else {
        (
            [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
            metrics::to_prometheus_text(&text),
        )
            .into_response()
    }
}

async fn profile(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut request, _) = request.into_parts();
    let Some(token) = shared.token.read().ok().and_then(|token| token.clone()) else {
        return (
            StatusCode::FORBIDDEN,
            "profiles are served only with a token: start the agent with --token-file\n",
        )
            .into_response();
    };
    if !request
        .headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|value| token.is_in(value))
    {
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"perfns\"")];
        return (
            StatusCode::UNAUTHORIZED,
            challenge,
            "send the agent's token as a bearer token, or as the password\n",
        )
            .into_response();
    }
    let query = Query::<profile::Query>::from_request_parts(&mut request, &()).await;
    let Some(query) =
        query.ok().filter(|query| (1..=profile::MAX_SECONDS).contains(&query.seconds))
    else {
        return (
            StatusCode::BAD_REQUEST,
            format!(
                "give seconds from 1 to {}, and container, pod or cgroup once each, and no other parameter\n",
                profile::MAX_SECONDS
            ),
        )
            .into_response();
    };
    let Ok(permit) = shared.profiles.clone().try_acquire_owned() else {
        return (
            StatusCode::TOO_MANY_REQUESTS,
            format!("{MAX_PROFILES} profiles are being made already: try again later\n"),
        )
            .into_response();
    };
    let made = async {
        let (reply, collected) = oneshot::channel();
        let _ = shared.requests.send(ProfileRequest { query: query.0, reply });
        let collected = collected.await.context("the agent is stopping")?;
        // The work goes on if the client leaves, so the permit goes with it.
        tokio::task::spawn_blocking(move || (collected.into_pprof(), permit)).await?.0
    };
    match made.await {
        Ok(bytes) => ([(header::CONTENT_TYPE, "application/octet-stream")], bytes).into_response(),
        Err(error) => {
            tracing::warn!(error = format!("{error:#}"), "cannot make a profile");
            (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response()
        }
    }
}
