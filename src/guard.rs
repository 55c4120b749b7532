//! All that a running guard's requests and background tasks share.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::Slots;
use crate::config::Config;
use crate::edge::{Addresses, Room};
use crate::hermes::client::Client;
use crate::hermes::health::Monitor;
use crate::queue::worker::Workers;
use crate::reload::Reloader;
use crate::state_dir;
use crate::store::{Store, Witness};
use crate::telemetry::Metrics;
use crate::telemetry::status::Tallies;
use crate::tls::Certificates;
use crate::webhook::overflow::Overflow;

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
    pub overflow: Overflow,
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
        let room = Room::new(Some(&metrics));
        let guard = Self {
            store: Store::open(&config.store, &config.state_dir, metrics.store_errors.clone())?,
            witness: Witness::open(&config.store, &config.state_dir).into(),
            hermes: Client::new(room.descriptors.clone()),
            hermes_monitor: Monitor::default(),
            certificates: Arc::default(),
            room,
            workers: Workers::default(),
            overflow: Overflow::default(),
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
        self.tallies.forget_removed(&config);
        self.overflow.forget_removed(&config);
        for warning in &config.origin.warnings {
            tracing::warn!("{warning}");
        }
        for cause in &config.origin.unserved {
            tracing::error!(%cause, "a route is not served");
        }
        self.config.store(config);
        Ok(())
    }
}
