//! All that a running guard's requests and background tasks share.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::Slots;
use crate::config::{Config, Route};
use crate::delivery::Attempt;
use crate::edge::{Addresses, Room};
use crate::hermes::client::Client;
use crate::hermes::webhook::{Parcel, Reply};
use crate::queue::worker::Workers;
use crate::reload::Reloader;
use crate::state_dir;
use crate::store::{Store, Txn};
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
    pub hermes: Client,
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
            hermes: Client::default(),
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

    /// Makes one attempt at a delivery, and keeps its lease alive meanwhile.
    pub async fn forward(&self, config: &Config, route: &Route, attempt: &Attempt, parcel: &Parcel) -> Reply {
        let started = Instant::now();
        let renew = {
            let attempt = attempt.clone();
            move |txn: &mut Txn| attempt.renew(txn)
        };
        let sending = self.hermes.deliver(&config.hermes, route, &attempt.upstream_id, parcel);
        let reply = self.store.renewing(&route.name, renew, sending).await;
        self.metrics.forwarded(&route.name, attempt, &reply, started.elapsed());
        reply
    }

    pub fn is_hermes_up(&self) -> bool {
        self.metrics.hermes_up.get() == 1
    }

    /// The guard's own probe, so that nothing a stranger asks is ever passed on.
    pub async fn probe_hermes(&self, patience: Duration) -> bool {
        let up = self.hermes.is_healthy(self.config().health_url(), patience).await;
        self.metrics.hermes_up.set(up.into());
        up
    }

    pub async fn watch_hermes(self: Arc<Self>) {
        let mut was_up = self.is_hermes_up();
        loop {
            sleep(PROBE_EVERY).await;
            let up = self.probe_hermes(PROBE_PATIENCE).await;
            match (std::mem::replace(&mut was_up, up), up) {
                (true, false) => tracing::warn!("Hermes is down"),
                (false, true) => tracing::info!("Hermes is up"),
                _ => {}
            }
        }
    }

    pub async fn keep_store(self: Arc<Self>) {
        let mut failing = false;
        loop {
            let size = self.store.upkeep().await;
            match (std::mem::replace(&mut failing, size.is_err()), size) {
                (false, Err(error)) => tracing::error!(%error, "the store is failing"),
                (true, Ok(_)) => tracing::info!("the store works again"),
                (false, Ok(size)) => self.metrics.store_size.set(size.cast_signed()),
                (true, Err(_)) => {}
            }
            sleep(UPKEEP_EVERY).await;
        }
    }
}
