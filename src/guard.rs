//! All that a running guard's requests and background tasks share.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::Slots;
use crate::config::{Config, Delivery};
use crate::edge::{Addresses, Room};
use crate::hermes::client::Client;
use crate::hermes::gateway_state::Gateway;
use crate::hermes::health::{Monitor, Probe};
use crate::queue::worker::Workers;
use crate::reload::Reloader;
use crate::state_dir;
use crate::store::{ErrorKind, Store, Upkeep, Witness};
use crate::telemetry::Metrics;
use crate::telemetry::status::Tallies;
use crate::tls::Certificates;

const PROBE_EVERY: Duration = Duration::from_secs(2);
/// Hermes stalls for seconds at a time while it delivers, and is not down for that.
const PROBE_PATIENCE: Duration = Duration::from_secs(10);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

pub struct Guard {
    config: ArcSwap<Config>,
    pub addresses: Addresses,
    pub store: Store,
    pub witness: Mutex<Witness>,
    pub hermes: Client,
    pub hermes_monitor: Monitor,
    pub certificates: Arc<Certificates>,
    pub metrics: Metrics,
    /// For the public listeners. The admin port has its own, so that a siege can be watched.
    pub room: Room,
    pub workers: Workers,
    pub slots: Slots,
    pub reloader: Reloader,
    pub tallies: Tallies,
    /// What shutdown waits for.
    pub tasks: TaskTracker,
    /// Shutdown's first step: unready, but still serving.
    pub draining: CancellationToken,
    /// Its second: no new connections, and no new work.
    pub closing: CancellationToken,
    _state_dir: state_dir::Lock,
}

impl Guard {
    pub fn open(config: Config, addresses: Addresses, lock: state_dir::Lock) -> anyhow::Result<Arc<Self>> {
        let metrics = Metrics::new()?;
        let config = Arc::new(config);
        let guard = Self {
            store: Store::open(&config.store, &config.state_dir, metrics.store_errors.clone())?,
            witness: Witness::open(&config.store, &config.state_dir).into(),
            hermes: Client::default(),
            hermes_monitor: Monitor::default(),
            certificates: Arc::default(),
            room: Room::new(Some(&metrics)),
            workers: Workers::default(),
            slots: Slots::default(),
            reloader: Reloader::new(&config),
            tallies: Tallies::default(),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            closing: CancellationToken::new(),
            config: config.clone().into(),
            addresses,
            metrics,
            _state_dir: lock,
        };
        guard.adopt(config)?;
        Ok(Arc::new(guard))
    }

    /// A request keeps the snapshot that it began with.
    pub fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// Puts a configuration in force, whole or not at all.
    pub fn adopt(&self, config: Arc<Config>) -> anyhow::Result<()> {
        self.certificates.adopt(&config)?;
        self.room.resize(config.limits.max_connections, config.limits.buffer_memory);
        self.metrics.declare(&config);
        for warning in &config.origin.warnings {
            tracing::warn!("{warning}");
        }
        for cause in &config.origin.unserved {
            tracing::error!(%cause, "a route is not served");
        }
        self.config.store(config);
        Ok(())
    }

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
        tokio::join!(self.watch_store(), self.keep_roll());
    }

    async fn watch_store(self: &Arc<Self>) {
        let (mut was_failing, mut was_full) = (false, false);
        loop {
            let upkeep = self.store.upkeep().await;
            match (std::mem::replace(&mut was_failing, upkeep.is_err()), &upkeep) {
                (false, Err(error)) => tracing::error!(%error, "the store is failing"),
                (true, Ok(_)) => tracing::info!("the store works again"),
                _ => {}
            }
            let full = self.store.recent_error().filter(|error| error.kind == ErrorKind::Full);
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
            tracing::warn!(bodies = evicted, "gave up delivered bodies to make room");
        }
        if id.is_some_and(|id| self.witness.lock().observe(id)) {
            tracing::error!(
                effect = "events that were waiting may be gone, and old requests can run again",
                "the store has lost its records"
            );
            tokio::spawn(self.clone().repair_queues());
        }
    }
}
