//! The state of every part, read for `status` and for the gauges.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::recent::RecentCounts;
use super::reload::Reloader;
use crate::config::LiveConfig;
use crate::control::{RouteStatus, Status};
use crate::delivery::{Operator, Summary};
use crate::hermes::health::Monitor;
use crate::store::{LossDetector, Store};
use crate::telemetry::{Gauges, Metrics, QueueGauges};
use crate::time::Time;
use crate::tls::Certificates;
use crate::transport::{Addresses, Resources};

const SHOW_LOSS_FOR: Duration = Duration::from_hours(7 * 24);
/// How long a scrape waits for the store.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Reporter {
    pub config: LiveConfig,
    pub addresses: Addresses,
    pub store: Store,
    pub losses: Arc<LossDetector>,
    pub hermes: Arc<Monitor>,
    pub certificates: Arc<Certificates>,
    pub resources: Resources,
    pub metrics: Arc<Metrics>,
    pub recent: Arc<RecentCounts>,
    pub reloader: Arc<Reloader>,
}

impl Reporter {
    pub(super) async fn status(&self) -> Status {
        let config = self.config.snapshot();
        let recent = self.recent.since_oldest();
        let routes = config.routes.values().map(|route| RouteStatus {
            name: route.name.clone(),
            scheme: route.scheme().name.clone(),
            delivery: route.delivery.to_string(),
        });
        let queues = Operator { store: &self.store, config: &config }.summaries().await;
        let expiry =
            self.certificates.validity().map(|life| life.end).filter(|&expiry| expiry > Time::default());
        let lost_at = self.losses.lost_at().filter(|&at| Time::now().since(at) < SHOW_LOSS_FOR);
        let unsaved = self.certificates.unsaved();
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            addresses: self.addresses.clone(),
            hermes_up: self.hermes.is_up(),
            hermes_starting: self.hermes.readiness().is_starting(),
            store_up: queues.is_ok() && self.store.is_up(),
            store_error: self.store.recent_error().map(|error| error.to_string()),
            store_lost_at: lost_at.map(|at| at.to_string()),
            last_reload_ok: self.reloader.last_succeeded(),
            hermes_home_errors: config.origin.faults().map(ToString::to_string).collect(),
            tls: config.listen.tls.to_string(),
            certificate_expires: expiry.map(|expiry| expiry.to_string()),
            acme_order_error: self.certificates.order_error(),
            acme_unsaved_files: unsaved.iter().map(|file| file.display().to_string()).collect(),
            routes: routes.collect(),
            clients: config.clients.keys().cloned().collect(),
            queues: queues.unwrap_or_default(),
            recent_since: recent.at.to_string(),
            recent_requests: recent.requests,
            recent_calls: recent.calls,
        }
    }

    pub(super) fn gauges(&self, queues: Vec<QueueGauges>) -> Gauges {
        let config = self.config.snapshot();
        Gauges {
            hermes_up: self.hermes.is_up(),
            connections: self.resources.connections.used(),
            buffer_bytes: self.resources.memory.used(),
            store_up: self.store.is_up(),
            store_size: self.store.size(),
            store_full: self.store.recent_refusal().is_some(),
            store_lost_at: self.losses.lost_at(),
            queues,
            certificate: self.certificates.validity(),
            acme_order_failing: self.certificates.order_error().is_some(),
            acme_unsaved_files: self.certificates.unsaved().len(),
            reload_success: self.reloader.last_succeeded(),
            home_errors: config.origin.home_errors.len(),
            secrets_missing: config.origin.unserved.len(),
        }
    }

    /// `None` while the store is down or slow.
    pub(super) async fn queue_gauges(&self) -> Option<Vec<QueueGauges>> {
        if !self.store.is_up() {
            return None;
        }
        let operator = Operator { store: &self.store, config: &self.config.snapshot() };
        let Ok(Ok(queues)) = timeout(SCRAPE_TIMEOUT, operator.summaries()).await else { return None };
        let gauges = |queue: Summary| QueueGauges {
            route: queue.route,
            waiting: queue.waiting,
            parked: queue.parked,
            bytes: queue.bytes,
            paused: queue.paused,
            oldest_age_seconds: queue.oldest_age_seconds,
            blocked: queue.blocked.is_some(),
        };
        Some(queues.into_iter().map(gauges).collect())
    }
}
