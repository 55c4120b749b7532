//! A new configuration without a restart: on HUP, on request, or when a file changes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::bail;
use strum::IntoEnumIterator;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::recent::RecentCounts;
use crate::config::{Config, Learned, LiveConfig, Route, WatchedFile};
use crate::delivery::Workers;
use crate::hermes::webhook::Verdict;
use crate::history::History;
use crate::telemetry::{Labels, Metrics, RouteLabels};
use crate::tls::Certificates;
use crate::transport::Resources;
use crate::webhook;

const POLL: Duration = Duration::from_millis(500);
/// How soon a pin or an enrolment that another guard has changed is in force here.
const POLL_LEARNED: Duration = Duration::from_secs(2);

pub(super) struct Reloader {
    config: LiveConfig,
    configurable: Configurable,
    workers: Arc<Workers>,
    /// The lock also keeps two reloads from overlapping.
    inputs: Mutex<Inputs>,
    last_succeeded: AtomicBool,
}

struct Inputs {
    /// The files of the last attempt, good or bad.
    watched: Vec<WatchedFile>,
    learned: Learned,
}

/// The parts that must be told of a new configuration. The others read it as they need it.
pub(super) struct Configurable {
    pub certificates: Arc<Certificates>,
    pub resources: Resources,
    pub metrics: Arc<Metrics>,
    pub history: Arc<History>,
    pub recent: Arc<RecentCounts>,
    pub webhooks: Arc<webhook::Door>,
}

impl Reloader {
    /// Applies the first configuration.
    pub(super) fn new(
        config: LiveConfig,
        configurable: Configurable,
        workers: Arc<Workers>,
    ) -> anyhow::Result<Self> {
        let first = config.snapshot();
        configurable.apply(&first)?;
        let inputs = Mutex::new(Inputs { watched: first.origin.files.clone(), learned: Learned::default() });
        Ok(Self { config, configurable, workers, inputs, last_succeeded: true.into() })
    }

    pub(super) fn last_succeeded(&self) -> bool {
        self.last_succeeded.load(Relaxed)
    }

    /// A failure is logged, and changes nothing else.
    pub(super) async fn reload(&self) -> anyhow::Result<Arc<Config>> {
        let result = self.try_reload(&mut *self.inputs.lock().await).await;
        self.last_succeeded.store(result.is_ok(), Relaxed);
        match &result {
            Ok(config) => tracing::info!(routes = config.routes.len(), "reloaded"),
            Err(error) => {
                format!("{error:#}").lines().for_each(|cause| tracing::error!(cause, "reload failed"))
            }
        }
        result
    }

    async fn try_reload(&self, inputs: &mut Inputs) -> anyhow::Result<Arc<Config>> {
        let current = self.config.snapshot();
        let previous = current.clone();
        let loaded = tokio::task::spawn_blocking(move || previous.reload()).await?;
        inputs.watched.clone_from(match &loaded {
            Ok(config) => &config.origin.files,
            Err(invalid) => &invalid.origin.files,
        });
        let next = Arc::new(loaded?.with_learned(&inputs.learned, Some(&current)));
        // The rest was checked against these settings, so it cannot be applied without them.
        let settings = current.needs_restart(&next);
        if !settings.is_empty() {
            bail!(
                "changing {} needs a restart, or `run --replace`; until then, the whole file is left unapplied",
                settings.join(", ")
            );
        }
        self.configurable.apply(&next)?;
        self.configurable.webhooks.keys.follow(&next).await;
        self.config.replace(next.clone());
        log_home_errors(&next);
        self.workers.wake_all();
        self.configurable.webhooks.has_learned.notify_one();
        Ok(next)
    }

    /// Puts the store's pins and enrolments in force. Returns whether that has changed any route.
    pub(super) async fn load_learned(&self) -> anyhow::Result<bool> {
        let mut inputs = self.inputs.lock().await;
        let current = self.config.snapshot();
        let learned = webhook::learned::load(&self.workers.store, &current).await?;
        if learned == inputs.learned {
            return Ok(false);
        }
        let generation = current.generation.wrapping_add(1);
        let next = Config { generation, ..Config::clone(&current) }.with_learned(&learned, Some(&current));
        self.configurable.metrics.declare(labels(&next));
        self.config.replace(next.into());
        inputs.learned = learned;
        Ok(true)
    }

    /// Until a new pin is in force, the door asks the store about each authentic request.
    pub(super) async fn watch_learned(self: Arc<Self>) {
        loop {
            let loaded = self.load_learned().await;
            if matches!(loaded, Ok(true)) {
                self.workers.wake_all();
            }
            let pause =
                if loaded.is_err() || self.workers.store.is_shared() { POLL_LEARNED } else { Duration::MAX };
            let _ = timeout(pause, self.configurable.webhooks.has_learned.notified()).await;
        }
    }

    /// Polling sees through every kind of replacement, Kubernetes's symlink swap included.
    pub(super) async fn watch_files(self: Arc<Self>) {
        let mut before = Vec::new();
        loop {
            sleep(POLL).await;
            let loaded = self.inputs.lock().await.watched.clone();
            let now: Vec<_> = loaded.iter().map(|file| WatchedFile::new(&file.path)).collect();
            let changed = now.iter().zip(&loaded).filter(|(now, loaded)| now != loaded);
            let (settled, changing): (Vec<_>, Vec<_>) =
                changed.map(|(now, _)| now).partition(|file| before.contains(*file));
            // A file that is still changing may be half written, so the reload waits for it. Hermes's
            // files are the exception, since the agent could keep one changing for ever.
            let hermes_files = self.config.snapshot().hermes.home_files.clone();
            if !settled.is_empty() && changing.iter().all(|file| hermes_files.contains(&file.path)) {
                let _ = self.reload().await;
            }
            before = now;
        }
    }
}

impl Configurable {
    /// All or nothing: the only step that can fail comes first.
    fn apply(&self, config: &Config) -> anyhow::Result<()> {
        self.certificates.configure(config.tls())?;
        self.resources.resize(config.limits.max_connections, config.limits.buffer_memory);
        self.metrics.declare(labels(config));
        self.history.configure(config.history, &config.parties());
        self.recent.forget_removed(config);
        self.webhooks.forget_removed(config);
        for warning in &config.origin.warnings {
            tracing::warn!("{warning}");
        }
        for cause in &config.origin.unserved {
            tracing::error!(%cause, "a route is not served");
        }
        Ok(())
    }
}

fn labels(config: &Config) -> Labels {
    let of_route = |route: &Route| RouteLabels {
        secrets: route.verifier.credentials.len(),
        attempt_outcomes: if route.is_queued() {
            Verdict::iter().map(Verdict::outcome).collect()
        } else {
            Vec::new()
        },
        has_callback: route.runs.callback.is_some(),
    };
    let clients =
        config.clients.iter().map(|(name, client)| (name.clone(), client.verifier.credentials.len()));
    Labels {
        routes: config.routes.iter().map(|(name, route)| (name.clone(), of_route(route))).collect(),
        clients: clients.collect(),
    }
}

pub(super) fn log_home_errors(config: &Config) {
    for cause in &config.origin.home_errors {
        tracing::error!(%cause, "cannot use Hermes's home");
    }
}
