//! The background tasks that check on Hermes and the store and log each change, and the one that
//! sends notifications.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::report::Reporter;
use crate::config::LiveConfig;
use crate::delivery::Workers;
use crate::hermes::client::HermesClient;
use crate::hermes::health::{ApiMonitor, Monitor, PROBE_TIMEOUT, Probe};
use crate::hermes::plugin::Tracking;
use crate::notify::{self, Notifier};
use crate::store::{LossDetector, Stats, Store};
use crate::telemetry::Metrics;

const PROBE_EVERY: Duration = Duration::from_secs(2);
const MAINTAIN_EVERY: Duration = Duration::from_secs(1);

pub(super) async fn hermes(monitor: Arc<Monitor>, config: LiveConfig) {
    let mut was_up = monitor.is_up();
    let mut logged_tracking = None;
    loop {
        log_tracking(&monitor, &config, &mut logged_tracking);
        sleep(PROBE_EVERY).await;
        monitor.probe(&config.snapshot().probe_target(), PROBE_TIMEOUT).await;
        let hermes = monitor.readiness();
        match (was_up, hermes.probe) {
            (true, Probe::Other) => {
                tracing::warn!(cause = "something else answers in its place", "Hermes is down");
            }
            (true, Probe::Silence | Probe::Nothing) => tracing::warn!("Hermes is down"),
            (false, Probe::Hermes) => tracing::info!(starting = hermes.is_starting(), "Hermes is up"),
            _ => {}
        }
        was_up = hermes.probe == Probe::Hermes;
    }
}

/// The API server is a listener of its own, which stays closed if its key is too short.
pub(super) async fn hermes_api(monitor: Arc<ApiMonitor>, config: LiveConfig) {
    let mut was_down = false;
    loop {
        match (was_down, monitor.is_up()) {
            (false, Some(false)) => tracing::warn!("Hermes's API is down"),
            (true, Some(true)) => tracing::info!("Hermes's API is up"),
            _ => {}
        }
        was_down = monitor.is_up() == Some(false);
        sleep(PROBE_EVERY).await;
        monitor.probe(config.snapshot().api_in_use(), PROBE_TIMEOUT).await;
    }
}

/// Logs whether runs are tracked, and the settings that depend on it, if either differs from `logged`.
fn log_tracking(monitor: &Monitor, config: &LiveConfig, logged: &mut Option<(bool, Vec<String>)>) {
    let config = config.snapshot();
    let now = match monitor.tracking() {
        _ if config.routes.is_empty() => return,
        Tracking::Unknown => return,
        Tracking::Absent => (false, config.keys_that_need_plugin()),
        Tracking::Present(_) => (true, Vec::new()),
    };
    let (fix, was_tracked) = ("hermes-guard plugin install", matches!(logged, Some((true, _))));
    match &now {
        _ if logged.as_ref() == Some(&now) => {}
        (true, _) => tracing::info!("runs are tracked"),
        (false, keys) if keys.is_empty() && !was_tracked => tracing::info!(fix, "runs are not tracked"),
        (false, keys) => {
            let first = Vec::from_iter(keys.iter().take(10).map(String::as_str)).join(", ");
            tracing::warn!(unenforced = keys.len(), first, fix, "runs are not tracked");
        }
    }
    *logged = Some(now);
}

pub(super) async fn store(
    store: Store,
    losses: Arc<LossDetector>,
    metrics: Arc<Metrics>,
    workers: Arc<Workers>,
) {
    let (mut was_failing, mut was_full) = (false, false);
    // It may have been shared until a moment ago.
    let mut was_shared = true;
    loop {
        let stats = store.maintain().await;
        let is_shared = store.is_shared();
        if was_shared && !is_shared {
            // The guard that was replaced has ended, and the workers no longer poll for what it leaves.
            workers.forwarder.record_pending(&workers.config.snapshot()).await;
            workers.wake_all();
        }
        was_shared = is_shared;
        match (was_failing, &stats) {
            (false, Err(error)) => tracing::error!(%error, "the store is failing"),
            (true, Ok(_)) => tracing::info!("the store works again"),
            _ => {}
        }
        let refusal = store.recent_refusal();
        if !was_full && let Some(error) = &refusal {
            tracing::error!(%error, "the store is full");
        }
        was_failing = stats.is_err();
        was_full = refusal.is_some();

        let Stats { id, evicted, .. } = stats.unwrap_or_default();
        if evicted > 0 {
            metrics.store_evicted.inc_by(evicted);
            tracing::warn!(bodies = evicted, "gave up delivered bodies to make room");
        }
        if id.is_some_and(|id| losses.observe(id)) {
            tracing::error!(
                effect = "events that were waiting may be gone, and old requests can run again",
                "the store has lost its records"
            );
            workers.repair_all();
        }
        sleep(MAINTAIN_EVERY).await;
    }
}

/// Notifies the operator of concerns. Without `[notify]` it idles until a reload adds that.
pub(super) async fn concerns(reporter: Arc<Reporter>, hermes: Arc<HermesClient>) {
    let mut notifier = Notifier::new(&reporter.store, &hermes, &reporter.metrics);
    loop {
        let config = reporter.config.snapshot();
        let mut pause = Duration::from_secs(1);
        if let Some(settings) = &config.notify {
            let status = Box::pin(reporter.status()).await;
            Box::pin(notifier.observe(&config, settings, status.concerns, status.store_up)).await;
            pause = notify::period(settings);
        }
        drop(config);
        sleep(pause).await;
    }
}
