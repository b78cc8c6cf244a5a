//! The host agent: the recorder of `record`, with a folder of rotating segments at its end.

mod archive;
mod background;
mod budget;
mod collecting;
mod containers;
mod folder;
mod http;
mod indexer;
mod metrics;
mod profile;
mod push;
mod query;
mod settings;
mod token;

use std::time::Duration;

use anyhow::{Result, ensure};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use self::archive::Archive;
use self::folder::Folder;
use self::http::Server;
use self::metrics::Metrics;
use self::profile::{LiveProfiles, ProfileRequest};
pub use self::push::{Protocol, PushReceiver, PushTarget, parse_url};
pub use self::settings::{Limits, Settings};
pub use self::token::Token;
use crate::recorder::{Mode, Pace, Recorder, SamplingPlan, TaskReading};

const TICK: Duration = Duration::from_millis(800);
const PACE: Pace = Pace {
    read_every: TICK,
    read_while_busy: TICK,
    flush_every: TICK,
    measure_every: Duration::from_secs(4),
};
/// How long the last samples' files are waited for.
const SETTLE_LIMIT: Duration = Duration::from_secs(5);

struct Agent {
    settings: Settings,
    recorder: Recorder,
    sinks: (Archive, LiveProfiles),
    metrics: Metrics,
    server: Option<Server>,
    requests: mpsc::UnboundedSender<ProfileRequest>,
}

/// Runs until SIGTERM or SIGINT. `load` reads the settings, at the start and on each SIGHUP.
pub async fn run(load: impl Fn() -> Result<Settings>) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    let (requests, mut requested) = mpsc::unbounded_channel();
    let mut agent = Agent::start(load()?, requests).await?;
    let listen = agent.server.as_ref().map(|server| tracing::field::display(server.address()));
    tracing::info!(dir = %agent.settings.dir.display(), listen, "started");
    notify(NotifyState::Ready);

    let mut outcome = Ok(());
    while outcome.is_ok() {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => agent.reload_or_log(load()).await,
            Some(request) = requested.recv() => {
                outcome = agent.sinks.1.add(request, agent.recorder.metadata());
            }
            flushed = agent.recorder.run_to_flush(&mut agent.sinks) => {
                outcome = flushed;
                agent.report_health();
            }
        }
    }
    notify(NotifyState::Stopping);
    agent.stop_recorder();
    agent.finish_recorder(std::future::pending()).await;
    agent.sinks.0.pusher.finish(SETTLE_LIMIT);
    tracing::info!("stopped");
    outcome
}

impl Agent {
    async fn start(
        settings: Settings,
        requests: mpsc::UnboundedSender<ProfileRequest>,
    ) -> Result<Self> {
        let (folder, metrics) = (Folder::open(&settings.dir)?, Metrics::default());
        let server = settings
            .listen
            .map(|address| Server::start(address, &settings, &metrics, requests.clone()))
            .transpose()?;
        let mut recorder = start_recorder(&settings).await?;
        recorder.begin()?;
        let sinks = (Archive::new(folder, &settings, metrics.clone())?, LiveProfiles::default());
        let mut agent = Self { settings, recorder, sinks, metrics, server, requests };
        agent.recorder.poll(&mut agent.sinks)?;
        agent.report_health();
        Ok(agent)
    }

    fn report_health(&mut self) {
        self.metrics.observe(&self.recorder, self.settings.tracking.max_threads);
        self.metrics.set_problems(
            self.sinks.0.problem().into_iter().chain(self.recorder.problems()).collect(),
        );
        notify(NotifyState::Watchdog);
    }

    async fn reload_or_log(&mut self, settings: Result<Settings>) {
        match async { self.reload(settings?).await }.await {
            Ok(()) => tracing::info!("reloaded"),
            Err(error) => tracing::error!(
                error = format!("{error:#}"),
                "reload failed, so the old settings stay"
            ),
        }
    }

    /// Everything that can fail is done before anything is changed.
    async fn reload(&mut self, new: Settings) -> Result<()> {
        let old = &self.settings;
        ensure!(new.dir == old.dir, "dir cannot change while the agent runs: restart it");
        let samples_differently =
            (&new.selection, &new.sampler, new.tracking, new.store().max_bytes)
                != (&old.selection, &old.sampler, old.tracking, old.store().max_bytes);
        let listens_differently = new.listen != old.listen;
        let recorder =
            if samples_differently { Some(self.start_next_recorder(&new).await?) } else { None };
        match (&mut self.server, new.listen) {
            _ if !listens_differently => {}
            (Some(server), Some(address)) => server.move_to(address).await?,
            (_, address) => {
                self.server = address
                    .map(|address| {
                        Server::start(address, &new, &self.metrics, self.requests.clone())
                    })
                    .transpose()?
            }
        }

        if let Some(server) = &self.server {
            server.set_token(new.token.clone());
        }
        self.sinks.0.take_settings(&new);
        self.settings = new;
        if let Some(mut recorder) = recorder {
            // The new one starts as the old one stops, so that no moment is sampled twice.
            self.stop_recorder();
            if let Err(error) = recorder.begin() {
                tracing::warn!(error = format!("{error:#}"), "cannot list the threads that wait");
            }
            // The main loop meets any error of the new one's again.
            self.finish_recorder(async { drop(recorder.read_ahead().await) }).await;
            self.metrics.retire(&self.recorder);
            self.recorder = recorder;
            let _ = self.recorder.poll(&mut self.sinks);
            self.report_health();
        }
        Ok(())
    }

    /// Loading eBPF programs takes a while, and the rings of the old recorder cannot wait for it.
    async fn start_next_recorder(&mut self, settings: &Settings) -> Result<Recorder> {
        let (settings, runtime) = (settings.clone(), tokio::runtime::Handle::current());
        let mut starting =
            tokio::task::spawn_blocking(move || runtime.block_on(start_recorder(&settings)));
        loop {
            tokio::select! {
                started = &mut starting => return started?,
                flushed = self.recorder.run_to_flush(&mut self.sinks) => flushed?,
            }
        }
    }

    fn stop_recorder(&mut self) {
        if let Err(error) = self.recorder.stop() {
            tracing::warn!(error = format!("{error:#}"), "cannot read the last samples");
        }
    }

    /// Finishes every segment that the stopped recorder feeds, while `meanwhile` runs.
    async fn finish_recorder(&mut self, meanwhile: impl Future<Output = ()>) {
        let give_up = async { drop(tokio::time::timeout(SETTLE_LIMIT, meanwhile).await) };
        if let Err(error) = self.recorder.finish(&mut self.sinks, give_up).await {
            tracing::warn!(error = format!("{error:#}"), "cannot name the last samples");
        }
    }
}

async fn start_recorder(settings: &Settings) -> Result<Recorder> {
    let plan = SamplingPlan {
        sampler: settings.sampler.clone(),
        store: settings.store(),
        capture_early: false,
        pace: PACE,
        task_reading: TaskReading::Sampled { cpu_share: 200 },
        first_walkers: perfns_common::runtime::WalkerId::ALL.into(),
    };
    Recorder::start(settings.selection.clone(), settings.tracking, Mode::Sample(plan.into())).await
}

fn notify(state: NotifyState<'_>) {
    // Without systemd, this does nothing.
    let _ = sd_notify::notify(&[state]);
}
