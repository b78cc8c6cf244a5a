//! The host agent: the pipeline of `record`, with a folder of rotating segments at its end.

mod archive;
mod connections;
mod folder;
mod http;
mod metrics;
mod profile;
mod token;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use self::archive::Archive;
use self::folder::Folder;
use self::http::Server;
use self::metrics::Metrics;
pub use self::token::Token;
use crate::capture::StoreConfig;
use crate::pipeline::{Mode, Pipeline, SamplingPlan, Selection, Tracking};
use crate::{sampler, segments};

/// How often records are read, written and synced. With the wait for symbols, this bounds what a
/// crash loses.
const TICK: Duration = Duration::from_millis(800);
const SYMBOL_POLL: Duration = Duration::from_millis(50);
/// How long the last samples' files are waited for.
const SETTLE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub dir: PathBuf,
    pub limits: Limits,
    pub listen: Option<SocketAddr>,
    pub token: Option<Token>,
    pub selection: Selection,
    pub sampler: sampler::Config,
    pub tracking: Tracking,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub rotate: Duration,
    pub max_bytes: u64,
    pub max_age: Duration,
}

struct Agent {
    settings: Settings,
    pipeline: Pipeline,
    archive: Archive,
    metrics: Metrics,
    server: Option<Server>,
}

/// Runs until SIGTERM or SIGINT. `load` reads the settings, at the start and on each SIGHUP.
pub async fn run(load: impl Fn() -> Result<Settings>) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut agent = Agent::start(load()?).await?;
    let listen = agent.server.as_ref().map(|server| tracing::field::display(server.address()));
    tracing::info!(dir = %agent.settings.dir.display(), listen, "started");
    notify(NotifyState::Ready);
    let mut tick_at = agent.next_tick();
    let outcome = loop {
        let pause = tick_at.checked_duration_since(Instant::now()).unwrap_or(SYMBOL_POLL);
        let step = tokio::select! {
            _ = terminate.recv() => break Ok(()),
            _ = interrupt.recv() => break Ok(()),
            _ = hang_up.recv() => {
                match async { agent.reload(load()?).await }.await {
                    Ok(()) => tracing::info!("reloaded"),
                    Err(error) => tracing::error!(error = format!("{error:#}"), "reload failed, so the old settings stay"),
                }
                Ok(())
            }
            () = agent.pipeline.wait(pause) => agent.pipeline.poll(),
        };
        if step.is_err() {
            break step;
        }
        agent.archive.take_from(&mut agent.pipeline);
        let late_by = Instant::now().checked_duration_since(tick_at);
        if late_by.is_some_and(|late_by| agent.archive.may_flush(&mut agent.pipeline, late_by)) {
            agent.tick();
            tick_at = agent.next_tick();
        }
    };
    notify(NotifyState::Stopping);
    agent.finish_pipeline().await;
    tracing::info!("stopped");
    outcome
}

impl Agent {
    async fn start(settings: Settings) -> Result<Self> {
        let (folder, metrics) = (Folder::open(&settings.dir)?, Metrics::default());
        let server = settings
            .listen
            .map(|address| Server::start(address, &settings, &metrics))
            .transpose()?;
        let mut pipeline = open_pipeline(&settings).await?;
        pipeline.begin();
        let archive = Archive::new(folder, settings.limits, metrics.clone());
        let mut agent = Self { settings, pipeline, archive, metrics, server };
        agent.tick();
        Ok(agent)
    }

    fn next_tick(&self) -> Instant {
        let now = Instant::now();
        self.archive
            .rotates_at()
            .map_or(now + TICK, |rotation| rotation.clamp(now + SYMBOL_POLL, now + TICK))
    }

    fn tick(&mut self) {
        self.archive.tick(&mut self.pipeline);
        self.metrics.observe(&self.pipeline, self.settings.tracking.max_threads);
        self.metrics.set_problems(
            self.archive.problem().into_iter().chain(self.pipeline.problems()).collect(),
        );
        notify(NotifyState::Watchdog);
    }

    /// Everything that can fail is done before anything is changed.
    async fn reload(&mut self, new: Settings) -> Result<()> {
        let old = &self.settings;
        ensure!(new.dir == old.dir, "dir cannot change while the agent runs: restart it");
        let samples_differently = (&new.selection, &new.sampler, new.tracking, store_bytes(&new))
            != (&old.selection, &old.sampler, old.tracking, store_bytes(old));
        let listens_differently = new.listen != old.listen;
        let pipeline =
            if samples_differently { Some(self.open_next_pipeline(&new).await?) } else { None };
        match (&mut self.server, new.listen) {
            _ if !listens_differently => {}
            (Some(server), Some(address)) => server.move_to(address).await?,
            (_, address) => {
                self.server = address
                    .map(|address| Server::start(address, &new, &self.metrics))
                    .transpose()?
            }
        }
        self.server.iter().for_each(|server| server.set_token(new.token.clone()));
        self.archive.limits = new.limits;
        self.settings = new;
        if let Some(mut pipeline) = pipeline {
            // The new one starts as the old one stops, so that no moment is sampled twice.
            self.stop_pipeline();
            pipeline.begin();
            self.settle(Some(&mut pipeline)).await;
            self.metrics.retire(&self.pipeline);
            self.pipeline = pipeline;
            self.tick();
        }
        Ok(())
    }

    /// Loading eBPF programs takes a while, and the rings of the old pipeline cannot wait for it.
    async fn open_next_pipeline(&mut self, settings: &Settings) -> Result<Pipeline> {
        let (settings, runtime) = (settings.clone(), tokio::runtime::Handle::current());
        let mut opening =
            tokio::task::spawn_blocking(move || runtime.block_on(open_pipeline(&settings)));
        loop {
            tokio::select! {
            opened = &mut opening => return opened?,
            () = self.pipeline.wait(SYMBOL_POLL) => self.pipeline.poll()?,
            }
            self.archive.take_from(&mut self.pipeline);
        }
    }

    async fn finish_pipeline(&mut self) {
        self.stop_pipeline();
        self.settle(None).await;
    }

    fn stop_pipeline(&mut self) {
        if let Err(error) = self.pipeline.stop() {
            tracing::warn!(error = format!("{error:#}"), "cannot read the last samples");
        }
    }

    /// Finishes every segment that the stopped pipeline feeds, and reads the rings of the `next`.
    async fn settle(&mut self, mut next: Option<&mut Pipeline>) {
        let began = Instant::now();
        loop {
            if let Some(next) = &mut next {
                // The main loop meets any error again.
                let _ = next.poll();
            }
            let is_late = self.pipeline.drain().is_err() || began.elapsed() > SETTLE_LIMIT;
            self.archive.take_from(&mut self.pipeline);
            if self.archive.try_finish(&mut self.pipeline, is_late) {
                return;
            }
            self.pipeline.wait(Duration::from_millis(5)).await;
        }
    }
}

/// The store may take half of the folder. Segments get whatever it leaves.
fn store_bytes(settings: &Settings) -> u64 {
    settings.limits.max_bytes / 2
}

async fn open_pipeline(settings: &Settings) -> Result<Pipeline> {
    let store = StoreConfig {
        path: settings.dir.join(segments::STORE).as_path().into(),
        max_bytes: store_bytes(settings),
    };
    let plan = SamplingPlan { sampler: settings.sampler.clone(), store, capture_early: false };
    Pipeline::start(settings.selection.clone(), settings.tracking, Mode::Sample(plan)).await
}

fn notify(state: NotifyState<'_>) {
    // Without systemd, this does nothing.
    let _ = sd_notify::notify(&[state]);
}
