//! Whether Hermes is up, and whether it has finished starting.
//!
//! Hermes answers `/health`, and 202, for up to ten seconds before its start-up ends, and can drop
//! an event that comes just then. Nothing that it serves marks the end, so the queues wait it out.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use url::Url;

use super::client::{Failure, Head, HermesClient};
use super::home::Gateway;
use super::plugin::{Mark, Tracking};
use super::version::Version;

/// Hermes stalls for seconds at a time while it delivers, and is not down for that.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long Hermes's start-up goes on after it has written that it is running, and a probe's interval.
const AFTER_RUNNING: Duration = Duration::from_secs(5);

/// The result of `GET /health`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Probe {
    Hermes,
    /// Another server, or a proxy: one that cannot reach Hermes, or passes on nothing but webhooks.
    Other,
    /// No answer in time, as while Hermes is busy with a target.
    Silence,
    Nothing,
}

/// All that `GET /health` shows.
pub(crate) struct Health {
    pub probe: Probe,
    pub plugin: Option<Mark>,
    /// Only the API server gives it.
    pub version: Option<Version>,
}

pub struct ProbeTarget<'a> {
    pub url: &'a Url,
    /// Hermes's home, if what it says of its start-up is to be read.
    pub home: Option<&'a Path>,
    /// How long a start-up may take, from the opening of the port.
    pub startup_wait: Duration,
}

/// Probes Hermes, and remembers the results.
pub(crate) struct Monitor {
    client: Arc<HermesClient>,
    history: Mutex<ProbeHistory>,
}

/// Probes Hermes's API server, and remembers the last result.
pub(crate) struct ApiMonitor {
    client: Arc<HermesClient>,
    is_up: Mutex<Option<bool>>,
    version: Mutex<Option<Version>>,
}

#[derive(Default)]
struct ProbeHistory {
    last: Option<Probe>,
    /// The last probe that did not time out.
    last_definite: Option<Probe>,
    startup: Option<(Instant, Startup)>,
    tracking: Tracking,
    is_draining: bool,
}

/// Whether a queue may send to Hermes now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    pub probe: Probe,
    pub tracking: Tracking,
    is_draining: bool,
    /// The last wait for a start-up, and how long ago it began.
    startup: Option<(Duration, Startup)>,
}

#[derive(Clone, Copy, Debug)]
struct Startup {
    wait: Duration,
    /// Hermes was up before the guard, and it is not known for how long. Only events that were already
    /// queued wait for such a start-up.
    is_guess: bool,
}

impl HermesClient {
    pub(crate) async fn probe(&self, base: &Url, timeout: Duration) -> Health {
        self.probe_at(base, "/health", timeout).await
    }

    /// Whether it answers for a profile that cannot exist.
    pub(crate) async fn answers_for_any_profile(&self, api: &Url) -> bool {
        self.probe_at(api, "/p/_none/health", PROBE_TIMEOUT).await.is_hermes()
    }

    async fn probe_at(&self, base: &Url, path: &str, timeout: Duration) -> Health {
        #[derive(Deserialize)]
        struct HealthBody {
            status: String,
            #[serde(default)]
            version: serde_json::Value,
        }
        let only = |probe| Health { probe, plugin: None, version: None };
        let deadline = Instant::now() + timeout;
        let response = match self.send(base, Head::new(&Method::GET, path), b"", deadline).await {
            Ok(response) => response,
            Err(_) if Instant::now() >= deadline => return only(Probe::Silence),
            Err(Failure::Lost(_)) => return only(Probe::Other),
            Err(Failure::Unreachable(_)) => return only(Probe::Nothing),
        };
        let (status, plugin) = (response.status, Mark::of(response.headers()));
        let body = response.whole(64 << 10, deadline).await.unwrap_or_default();
        match serde_json::from_slice::<HealthBody>(&body) {
            Ok(body) if status == StatusCode::OK && body.status == "ok" => Health {
                probe: Probe::Hermes,
                plugin,
                version: body.version.as_str().and_then(Version::parse),
            },
            _ => only(Probe::Other),
        }
    }
}

impl Health {
    pub(crate) fn is_hermes(&self) -> bool {
        self.probe == Probe::Hermes
    }
}

impl Monitor {
    pub(crate) fn new(client: Arc<HermesClient>) -> Self {
        Self { client, history: Mutex::default() }
    }

    /// Whether Hermes answered the last probe.
    pub(crate) fn is_up(&self) -> bool {
        self.history.lock().last == Some(Probe::Hermes)
    }

    /// The guard before this one has seen Hermes finish starting, so the queues need not wait for that.
    pub(crate) fn assume_started(&self) {
        self.history.lock().last_definite = Some(Probe::Hermes);
    }

    pub(crate) async fn probe(&self, target: &ProbeTarget<'_>, timeout: Duration) {
        let Health { probe, plugin, .. } = self.client.probe(target.url, timeout).await;
        let gateway = match target.home.map(Path::to_owned) {
            Some(home) => spawn_blocking(move || Gateway::read(&home)).await.unwrap_or_default(),
            None => None,
        };
        if probe != Probe::Silence {
            let mut history = self.history.lock();
            let is_draining = plugin.is_some_and(|mark| mark.is_draining);
            let was_draining = std::mem::replace(&mut history.is_draining, is_draining);
            if was_draining && !is_draining {
                // It has restarted, even if no probe found it down.
                history.last_definite = Some(Probe::Nothing);
            }
            if probe == Probe::Hermes {
                history.tracking = plugin.map_or(Tracking::Absent, |mark| Tracking::Present(mark.instance));
            }
        }
        self.observe(probe, gateway, target.startup_wait);
    }

    /// `gateway` is what Hermes has written of itself, if that can be read. `wait` is how long a
    /// start-up may take from the opening of the port.
    pub(crate) fn observe(&self, probe: Probe, gateway: Option<Gateway>, wait: Duration) {
        let mut history = self.history.lock();
        let now = Instant::now();
        history.last = Some(probe);
        if probe == Probe::Silence {
            return;
        }
        if probe == Probe::Nothing && history.tracking == Tracking::Absent {
            // It may come back with the plugin, and take an event before the next probe.
            history.tracking = Tracking::Unknown;
        }
        let before = history.last_definite.replace(probe);
        let is_starting = gateway == Some(Gateway::Starting) && !wait.is_zero();
        let wait = if is_starting { wait.max(AFTER_RUNNING) } else { wait };
        let begin = |wait, is_guess| Some((now, Startup { wait, is_guess }));
        history.startup = match (before, probe, history.startup) {
            (_, Probe::Nothing, startup) => startup,
            // Hermes has just come up, on its own port or behind a proxy.
            (Some(Probe::Nothing), ..) | (Some(Probe::Other), Probe::Hermes, _) => begin(wait, false),
            // Hermes was up before the guard.
            (None, ..) => match gateway {
                Some(Gateway::Running(so_far)) => begin(wait.saturating_sub(so_far), false),
                _ => begin(wait, gateway.is_none()),
            },
            // Hermes is still starting, so the wait is extended.
            (.., Some((began, startup))) if is_starting && now < began + startup.wait => {
                let extended = now.duration_since(began).saturating_add(AFTER_RUNNING);
                Some((began, Startup { wait: startup.wait.max(extended), is_guess: false }))
            }
            // Hermes has restarted between two probes.
            _ if is_starting => begin(wait, false),
            (.., startup) => startup,
        };
    }

    /// Any answer can show the plugin, or a shutdown, before a probe does.
    pub(crate) fn observe_plugin(&self, mark: Mark) {
        let mut history = self.history.lock();
        history.tracking = Tracking::Present(mark.instance);
        history.is_draining |= mark.is_draining;
    }

    pub(crate) fn tracking(&self) -> Tracking {
        self.history.lock().tracking
    }

    pub(crate) fn readiness(&self) -> Readiness {
        let history = self.history.lock();
        let startup = history.startup.map(|(began, startup)| (began.elapsed(), startup));
        Readiness {
            probe: history.last.unwrap_or(Probe::Silence),
            tracking: history.tracking,
            is_draining: history.is_draining,
            startup,
        }
    }
}

impl ApiMonitor {
    pub(crate) fn new(client: Arc<HermesClient>) -> Self {
        Self { client, is_up: Mutex::default(), version: Mutex::default() }
    }

    /// `None` while there is no URL to probe.
    pub(crate) fn is_up(&self) -> Option<bool> {
        *self.is_up.lock()
    }

    /// The one that it gave when it last answered.
    pub(crate) fn version(&self) -> Option<Version> {
        *self.version.lock()
    }

    pub(crate) async fn probe(&self, url: Option<&Url>, timeout: Duration) {
        let health = match url {
            Some(url) => Some(self.client.probe(url, timeout).await),
            None => None,
        };
        if let Some(health) = health.as_ref().filter(|health| health.is_hermes()) {
            *self.version.lock() = health.version;
        }
        // Last, so that whoever finds it up also finds its version.
        *self.is_up.lock() = health.as_ref().map(Health::is_hermes);
    }
}

impl Readiness {
    #[cfg(test)]
    pub(crate) const READY: Self =
        Self { probe: Probe::Hermes, tracking: Tracking::Absent, is_draining: false, startup: None };
    pub(crate) const DOWN: &str = "Hermes is down";
    pub(crate) const DRAINING: &str = "Hermes is shutting down";
    pub(crate) const STARTING: &str = "waiting for Hermes to finish starting";

    pub(crate) fn is_starting(&self) -> bool {
        self.hold(Duration::ZERO) == Some(Self::STARTING)
    }

    /// Why an event of this age must not be sent now, if it must not.
    pub(crate) fn hold(&self, age: Duration) -> Option<&'static str> {
        if matches!(self.probe, Probe::Nothing | Probe::Silence) {
            return Some(Self::DOWN);
        }
        if self.is_draining {
            return Some(Self::DRAINING);
        }
        let (ago, startup) = self.startup?;
        (ago < startup.wait && (!startup.is_guess || age > ago)).then_some(Self::STARTING)
    }

    /// How much of its age an event has spent waiting for the last start-up.
    pub(crate) fn waited(&self, age: Duration) -> Duration {
        let Some((ago, startup)) = self.startup else { return Duration::ZERO };
        age.min(ago).saturating_sub(ago.saturating_sub(startup.wait))
    }
}
