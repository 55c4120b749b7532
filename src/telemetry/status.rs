//! What `status` shows of a running guard.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use prometheus::core::Collector;
use serde::{Deserialize, Serialize};

use super::UNKNOWN;
use crate::config::Config;
use crate::edge::Addresses;
use crate::guard::Guard;
use crate::queue::operate::Operator;
use crate::queue::report::Summary;
use crate::time::Time;

/// "Recent" reaches back over this many tallies: an hour, and up to one interval more.
const TALLIES: usize = 13;
const TALLY_EVERY: Duration = Duration::from_mins(5);
const SHOW_LOSS_FOR: Duration = Duration::from_hours(7 * 24);

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub addresses: Addresses,
    pub hermes_up: bool,
    /// Whether the queues are waiting for Hermes to finish starting.
    #[serde(default)]
    pub hermes_starting: bool,
    pub store_up: bool,
    /// Its last failure, if that was within a minute.
    #[serde(default)]
    pub store_error: Option<String>,
    /// When it was found to have lost its records, if that was within a week.
    #[serde(default)]
    pub store_lost_at: Option<String>,
    pub last_reload_ok: bool,
    /// What cannot be used in Hermes's home, and the routes that are left out for it.
    #[serde(default)]
    pub hermes_home_errors: Vec<String>,
    pub tls: String,
    /// Absent without TLS, and until ACME has issued one.
    pub certificate_expires: Option<String>,
    /// Why the last order failed, while one is still needed.
    #[serde(default)]
    pub acme_order_error: Option<String>,
    /// Certificates and accounts that are only in memory.
    #[serde(default)]
    pub acme_unsaved_files: Vec<String>,
    pub routes: Vec<RouteStatus>,
    pub clients: Vec<String>,
    pub queues: Vec<Summary>,
    pub recent_since: String,
    pub recent_requests: Counts,
    pub recent_calls: Counts,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RouteStatus {
    pub name: String,
    pub scheme: String,
    pub delivery: String,
}

/// By route or client, and then by outcome. None is zero.
pub type Counts = BTreeMap<String, BTreeMap<String, u64>>;

/// The request counters as they stood at past times, oldest first.
#[derive(Default)]
pub struct Tallies(Mutex<VecDeque<Tally>>);

#[derive(Clone, Default)]
struct Tally {
    at: Time,
    requests: Counts,
    calls: Counts,
}

impl Tallies {
    /// A route or client that comes back counts from zero, so its old counts must not be subtracted.
    pub fn forget_removed(&self, config: &Config) {
        for Tally { requests, calls, .. } in self.0.lock().iter_mut() {
            requests.retain(|route, _| route == UNKNOWN || config.routes.contains_key(route));
            calls.retain(|client, _| match client.as_str() {
                UNKNOWN => !config.clients.is_empty(),
                client => config.clients.contains_key(client),
            });
        }
    }
}

impl Guard {
    pub async fn keep_tallies(self: Arc<Self>) {
        let mut tally = Tally { at: Time::now(), ..Tally::default() };
        loop {
            {
                let mut tallies = self.tallies.0.lock();
                tallies.push_back(tally);
                if tallies.len() > TALLIES {
                    tallies.pop_front();
                }
            }
            tokio::time::sleep(TALLY_EVERY).await;
            tally = self.tally_since(&Tally::default());
        }
    }

    pub async fn status(&self) -> Status {
        let config = self.config();
        let oldest = self.tallies.0.lock().front().cloned().unwrap_or_default();
        let recent = self.tally_since(&oldest);
        let routes = config.routes.values().map(|route| RouteStatus {
            name: route.name.clone(),
            scheme: route.scheme().name.clone(),
            delivery: route.delivery.to_string(),
        });
        let queues = Operator { store: &self.store, config: &config }.summaries().await;
        let expiry =
            self.certificates.validity().map(|life| life.end).filter(|&expiry| expiry > Time::default());
        let lost_at = self.witness.lock().lost_at().filter(|&at| Time::now().since(at) < SHOW_LOSS_FOR);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            addresses: self.addresses.clone(),
            hermes_up: self.is_hermes_up(),
            hermes_starting: self.hermes_monitor.readiness().is_starting(),
            store_up: queues.is_ok() && self.store.is_up(),
            store_error: self.store.recent_error().map(|error| error.to_string()),
            store_lost_at: lost_at.map(|at| at.to_string()),
            last_reload_ok: self.metrics.reload_success.get() == 1,
            hermes_home_errors: config.origin.faults().map(ToString::to_string).collect(),
            tls: config.listen.tls.to_string(),
            certificate_expires: expiry.map(|expiry| expiry.to_string()),
            acme_order_error: self.certificates.order_error(),
            acme_unsaved_files: self
                .certificates
                .unsaved()
                .iter()
                .map(|file| file.display().to_string())
                .collect(),
            routes: routes.collect(),
            clients: config.clients.keys().cloned().collect(),
            queues: queues.unwrap_or_default(),
            recent_since: oldest.at.to_string(),
            recent_requests: recent.requests,
            recent_calls: recent.calls,
        }
    }

    fn tally_since(&self, earlier: &Tally) -> Tally {
        self.metrics.remove_stale_series();
        Tally {
            at: Time::now(),
            requests: counts(&self.metrics.requests, &earlier.requests),
            calls: counts(&self.metrics.api_requests, &earlier.calls),
        }
    }
}

/// How far each series has risen above `earlier`.
fn counts(counters: &IntCounterVec, earlier: &Counts) -> Counts {
    let mut counts = Counts::new();
    for series in counters.collect().iter().flat_map(|family| family.get_metric()) {
        let (outcome, owner): (Vec<_>, Vec<_>) =
            series.get_label().iter().partition(|label| label.name() == "outcome");
        let ([outcome], [owner]) = (&*outcome, &*owner) else { continue };
        let before = earlier.get(owner.value()).and_then(|outcomes| outcomes.get(outcome.value()));
        let rise = (series.get_counter().get_value() as u64).saturating_sub(before.copied().unwrap_or(0));
        if rise > 0 {
            counts.entry(owner.value().into()).or_default().insert(outcome.value().into(), rise);
        }
    }
    counts
}
