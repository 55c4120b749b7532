//! Prometheus metrics. A label's value comes from the configuration or an enum, never a request.

use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use strum::IntoEnumIterator;

use super::labels::Labels;
use super::{API, UNKNOWN, log};
use crate::config::{Config, Delivery};
use crate::delivery::Attempt;
use crate::guard::Guard;
use crate::hermes::webhook::{Reply, Verdict};
use crate::outcome::Outcome;
use crate::queue::report::Summary;

const SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 40.0, 120.0, 600.0];

pub struct Metrics {
    registry: Registry,
    labels: Mutex<Labels>,
    pub requests: IntCounterVec,
    auth_failures: IntCounterVec,
    secret_uses: IntCounterVec,
    pub api_requests: IntCounterVec,
    key_uses: IntCounterVec,
    after_unknown: IntCounterVec,
    request_duration: HistogramVec,
    hermes_duration: HistogramVec,
    pub hermes_up: IntGauge,
    connections: IntGauge,
    buffer_bytes: IntGauge,
    pub shed: IntCounterVec,
    store_up: IntGauge,
    pub store_size: IntGauge,
    pub store_errors: IntCounter,
    pub unrecorded: IntCounter,
    store_full: IntGauge,
    pub store_evicted: IntCounter,
    store_lost: IntGauge,
    pub queue_attempts: IntCounterVec,
    /// In the order of [`Metrics::show_queues`].
    queues: [IntGaugeVec; 6],
    /// Without labels, but vectors, so that they can be absent when TLS is off.
    certificate_start: IntGaugeVec,
    certificate_expiry: IntGaugeVec,
    acme_order_failing: IntGauge,
    acme_unsaved_files: IntGauge,
    pub reload_success: IntGauge,
    home_errors: IntGauge,
    secrets_missing: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("hermes_guard".into()), None)?;
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let counters =
            |name, labels: &[&str], help| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauges =
            |name, labels: &[&str], help| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let durations = |name, help| {
            add(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), &["door"]),
            )
        };

        registry.register(Box::new(log::DROPPED.clone()))?;
        gauges("build_info", &["version"], "Always 1.")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let metrics = Self {
            requests: counters(
                "requests_total",
                &["route", "outcome"],
                "Webhook requests, by how they ended.",
            )?,
            auth_failures: counters(
                "auth_failures_total",
                &["route", "reason"],
                "Requests refused with 401.",
            )?,
            secret_uses: counters(
                "secret_uses_total",
                &["route", "secret"],
                "Requests verified, by the secret's place in its list, from 0.",
            )?,
            api_requests: counters(
                "api_requests_total",
                &["client", "outcome"],
                "API calls, by how they ended.",
            )?,
            key_uses: counters(
                "api_key_uses_total",
                &["client", "key"],
                "Calls authenticated, by the key's place in its list, from 0.",
            )?,
            after_unknown: counters(
                "forwards_after_unknown_total",
                &["route"],
                "Forwards of an event that Hermes may already have run.",
            )?,
            request_duration: durations(
                "request_duration_seconds",
                "From a request's first byte to its answer.",
            )?,
            hermes_duration: durations("hermes_duration_seconds", "How long Hermes took to answer.")?,
            hermes_up: gauge("hermes_up", "Whether Hermes answered the last health probe.")?,
            connections: gauge("connections", "Open connections on the public listeners.")?,
            buffer_bytes: gauge("buffer_bytes", "How much of buffer_memory is claimed.")?,
            shed: counters("shed_total", &["resource"], "Unauthenticated holders dropped to make room.")?,
            store_up: gauge("store_up", "Whether the store passed its last check.")?,
            store_size: gauge(
                "store_size_bytes",
                "The size of the store; for Redis, all the memory it uses.",
            )?,
            store_errors: counter("store_errors_total", "Store operations that failed.")?,
            unrecorded: counter(
                "requests_unrecorded_total",
                "Authentic requests that were turned away and, past their route's allowance, not recorded.",
            )?,
            store_full: gauge(
                "store_full",
                "Whether the store has turned something away for room in the last minute.",
            )?,
            store_evicted: counter(
                "store_evicted_bodies_total",
                "Delivered bodies given up early, to make room.",
            )?,
            store_lost: gauge(
                "store_lost_timestamp_seconds",
                "When the store was last found to have lost its records.",
            )?,
            queue_attempts: counters(
                "queue_attempts_total",
                &["route", "outcome"],
                "Attempts at queued events, by how they ended.",
            )?,
            queues: [
                gauges("queue_depth", &["route"], "Events waiting.")?,
                gauges("queue_parked", &["route"], "Events set aside until an operator acts.")?,
                gauges("queue_bytes", &["route"], "The size of the waiting and parked events.")?,
                gauges("queue_paused", &["route"], "Whether the queue is paused.")?,
                gauges(
                    "queue_oldest_age_seconds",
                    &["route"],
                    "How long the first event in line has waited.",
                )?,
                gauges(
                    "queue_blocked",
                    &["route"],
                    "Whether the first event in line is held, or has failed to get through.",
                )?,
            ],
            certificate_start: gauges(
                "certificate_start_timestamp_seconds",
                &[],
                "When the served certificate became valid.",
            )?,
            certificate_expiry: gauges(
                "certificate_expiry_timestamp_seconds",
                &[],
                "When the served certificate expires.",
            )?,
            acme_order_failing: gauge(
                "acme_order_failing",
                "Whether a certificate is needed, and the last order for it failed.",
            )?,
            acme_unsaved_files: gauge(
                "acme_unsaved_files",
                "Certificates and accounts that could not be written, and are only in memory.",
            )?,
            reload_success: gauge(
                "config_reload_success",
                "Whether the last attempt to load the configuration succeeded.",
            )?,
            home_errors: gauge("hermes_home_errors", "Files and keys in Hermes's home that cannot be used.")?,
            secrets_missing: gauge(
                "hermes_secrets_missing",
                "Secrets that configured routes want from Hermes and cannot have.",
            )?,
            labels: Mutex::default(),
            registry,
        };
        metrics.reload_success.set(1);
        metrics.request_duration.with_label_values(&["webhook"]);
        metrics.hermes_duration.with_label_values(&["webhook"]);
        Ok(metrics)
    }

    /// Starts every series that `config` can give rise to at zero, so that its first rise is seen,
    /// and removes the others.
    pub fn declare(&self, config: &Config) {
        *self.labels.lock() = Labels::of(config);
        self.remove_stale_series();
        self.home_errors.set(config.origin.home_errors.len() as i64);
        self.secrets_missing.set(config.origin.unserved.len() as i64);
        for outcome in Outcome::WITHOUT_ROUTE {
            self.requests.with_label_values(&[UNKNOWN, outcome.word()]);
        }
        for (name, route) in &config.routes {
            for outcome in Outcome::iter().filter(|outcome| outcome.is_for_webhooks()) {
                self.requests.with_label_values(&[name, outcome.word()]);
                if outcome.is_auth_failure() {
                    self.auth_failures.with_label_values(&[name, outcome.word()]);
                }
            }
            for index in 0..route.verifier.credentials.len() {
                self.secret_uses.with_label_values(&[name, &index.to_string()]);
            }
            self.after_unknown.with_label_values(&[name]);
            for verdict in Verdict::iter().filter(|_| route.delivery == Delivery::Queued) {
                self.queue_attempts.with_label_values(&[name, verdict.outcome().word()]);
            }
        }
        for (name, client) in &config.clients {
            for outcome in Outcome::iter().filter(|outcome| outcome.is_for_clients()) {
                self.api_requests.with_label_values(&[name, outcome.word()]);
            }
            for index in 0..client.verifier.credentials.len() {
                self.key_uses.with_label_values(&[name, &index.to_string()]);
            }
        }
        if !config.clients.is_empty() {
            for outcome in [Outcome::BadKey, Outcome::UnknownRoute] {
                self.api_requests.with_label_values(&[UNKNOWN, outcome.word()]);
            }
            self.auth_failures.with_label_values(&[API, Outcome::BadKey.word()]);
            self.request_duration.with_label_values(&["api"]);
            self.hermes_duration.with_label_values(&["api"]);
        }
    }

    /// A request keeps the configuration that it began with, and so may bring a removed series back.
    /// Hence this also runs before the series are read.
    pub(super) fn remove_stale_series(&self) {
        let labels = self.labels.lock();
        let counters = [
            &self.requests,
            &self.auth_failures,
            &self.secret_uses,
            &self.api_requests,
            &self.key_uses,
            &self.after_unknown,
            &self.queue_attempts,
        ];
        counters.into_iter().for_each(|counters| labels.prune(counters));
        labels.prune(&self.request_duration);
        labels.prune(&self.hermes_duration);
    }

    pub fn api_answered(&self, client: &str, outcome: Outcome, elapsed: Duration) {
        self.api_requests.with_label_values(&[client, outcome.word()]).inc();
        if outcome.is_auth_failure() {
            self.auth_failures.with_label_values(&[API, outcome.word()]).inc();
        }
        self.request_duration.with_label_values(&["api"]).observe(elapsed.as_secs_f64());
    }

    pub fn key_used(&self, client: &str, index: usize) {
        self.key_uses.with_label_values(&[client, &index.to_string()]).inc();
    }

    pub fn api_forwarded(&self, elapsed: Duration) {
        self.hermes_duration.with_label_values(&["api"]).observe(elapsed.as_secs_f64());
    }

    pub fn webhook_answered(&self, route: &str, outcome: Outcome, elapsed: Duration) {
        self.requests.with_label_values(&[route, outcome.word()]).inc();
        if outcome.is_auth_failure() {
            self.auth_failures.with_label_values(&[route, outcome.word()]).inc();
        }
        self.request_duration.with_label_values(&["webhook"]).observe(elapsed.as_secs_f64());
    }

    pub fn secret_used(&self, route: &str, index: usize) {
        self.secret_uses.with_label_values(&[route, &index.to_string()]).inc();
    }

    pub fn forwarded(&self, route: &str, attempt: &Attempt, reply: &Reply, elapsed: Duration) {
        if reply.verdict == Verdict::Unreachable {
            return;
        }
        self.hermes_duration.with_label_values(&["webhook"]).observe(elapsed.as_secs_f64());
        if attempt.follows_unknown {
            self.after_unknown.with_label_values(&[route]).inc();
        }
    }

    pub fn show_queues(&self, queues: &[Summary]) {
        self.queues.iter().for_each(IntGaugeVec::reset);
        for queue in queues {
            let values = [
                queue.waiting,
                queue.parked,
                queue.bytes,
                queue.paused.into(),
                queue.oldest_age_seconds,
                queue.blocked.is_some().into(),
            ];
            for (gauge, value) in self.queues.iter().zip(values) {
                gauge.with_label_values(&[&queue.route]).set(value.cast_signed());
            }
        }
    }

    pub fn render(&self, guard: &Guard) -> String {
        self.remove_stale_series();
        self.connections.set(guard.room.connections.used() as i64);
        self.buffer_bytes.set(guard.room.memory.used() as i64);
        self.store_up.set(guard.store.is_up().into());
        self.store_full.set(guard.store.recent_refusal().is_some().into());
        self.store_lost.set(guard.witness.lock().lost_at().unwrap_or_default().secs());
        match guard.certificates.validity() {
            Some(life) => {
                self.certificate_start.with_label_values::<&str>(&[]).set(life.start.secs());
                self.certificate_expiry.with_label_values::<&str>(&[]).set(life.end.secs());
            }
            None => {
                self.certificate_start.reset();
                self.certificate_expiry.reset();
            }
        }
        self.acme_order_failing.set(guard.certificates.order_error().is_some().into());
        self.acme_unsaved_files.set(guard.certificates.unsaved().len() as i64);
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
