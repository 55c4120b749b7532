//! The background tasks that keep an eye on Hermes and on the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::config::Delivery;
use crate::guard::Guard;
use crate::hermes::health::Probe;
use crate::hermes::home::Gateway;
use crate::store::Upkeep;

const PROBE_EVERY: Duration = Duration::from_secs(2);
/// Hermes stalls for seconds at a time while it delivers, and is not down for that.
const PROBE_PATIENCE: Duration = Duration::from_secs(10);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

impl Guard {
    pub fn is_hermes_up(&self) -> bool {
        self.hermes_monitor.readiness().probe == Probe::Hermes
    }

    /// The guard's own probe, so that nothing a stranger asks is ever passed on.
    pub async fn probe_hermes(&self, patience: Duration) -> bool {
        let config = self.config();
        let probe = self.hermes.probe(config.health_url(), patience).await;
        let has_queue = config.routes.values().any(|route| route.delivery == Delivery::Queued);
        let mut gateway = None;
        if has_queue && !config.hermes.allow_remote {
            let home = config.hermes.home.clone();
            gateway = spawn_blocking(move || Gateway::read(&home)).await.unwrap_or_default();
        }
        self.hermes_monitor.observe(probe, gateway, config.hermes.startup_wait);
        self.metrics.hermes_up.set((probe == Probe::Hermes).into());
        probe == Probe::Hermes
    }

    pub async fn watch_hermes(self: Arc<Self>) {
        let mut was_up = self.is_hermes_up();
        loop {
            sleep(PROBE_EVERY).await;
            let up = self.probe_hermes(PROBE_PATIENCE).await;
            let hermes = self.hermes_monitor.readiness();
            match (std::mem::replace(&mut was_up, up), up) {
                (true, false) if hermes.probe == Probe::Other => {
                    tracing::warn!(cause = "something else answers in its place", "Hermes is down");
                }
                (true, false) => tracing::warn!("Hermes is down"),
                (false, true) => tracing::info!(starting = hermes.is_starting(), "Hermes is up"),
                _ => {}
            }
        }
    }

    pub async fn keep_store(self: Arc<Self>) {
        let (mut was_failing, mut was_full) = (false, false);
        loop {
            let upkeep = self.store.upkeep().await;
            match (std::mem::replace(&mut was_failing, upkeep.is_err()), &upkeep) {
                (false, Err(error)) => tracing::error!(%error, "the store is failing"),
                (true, Ok(_)) => tracing::info!("the store works again"),
                _ => {}
            }
            let full = self.store.recent_refusal();
            if let (false, Some(error)) = (std::mem::replace(&mut was_full, full.is_some()), full) {
                tracing::error!(%error, "the store is full");
            }
            if let Ok(upkeep) = upkeep {
                self.note_upkeep(upkeep);
            }
            sleep(UPKEEP_EVERY).await;
        }
    }

    fn note_upkeep(self: &Arc<Self>, Upkeep { size, id, evicted }: Upkeep) {
        self.metrics.store_size.set(size.cast_signed());
        if evicted > 0 {
            self.metrics.store_evicted.inc_by(evicted);
            tracing::warn!(bodies = evicted, "gave up delivered bodies to make room");
        }
        if id.is_some_and(|id| self.witness.lock().observe(id)) {
            tracing::error!(
                effect = "events that were waiting may be gone, and old requests can run again",
                "the store has lost its records"
            );
            self.repair_queues();
        }
    }
}
