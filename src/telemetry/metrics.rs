//! The counters and histograms. A label's value comes from the configuration or an enum, never a request.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
};
use strum::IntoEnumIterator;

use super::runs::RunMetrics;
use super::{API, DoorKind, Gauges, Labels, Served, UNKNOWN, log};
use crate::outcome::{Outcome, TlsFailure};

const SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 40.0, 120.0, 600.0];

/// Requests, by route or client and then by outcome.
pub(crate) type Counts = BTreeMap<String, BTreeMap<String, u64>>;

pub(crate) struct Metrics {
    registry: Registry,
    labels: Mutex<Labels>,
    requests: IntCounterVec,
    auth_failures: IntCounterVec,
    secret_uses: IntCounterVec,
    api_requests: IntCounterVec,
    key_uses: IntCounterVec,
    after_unknown: IntCounterVec,
    queue_attempts: IntCounterVec,
    tls_failures: IntCounterVec,
    request_duration: Durations,
    hermes_duration: Durations,
    pub runs: RunMetrics,
    pub shed: IntCounterVec,
    pub store_errors: IntCounter,
    pub unrecorded: IntCounter,
    pub store_evicted: IntCounter,
    pub history_dropped: IntCounter,
    pub notifications_failed: IntCounter,
}

struct Durations {
    by_door: HistogramVec,
    /// This series is never removed, and so need not be looked up.
    of_webhooks: Histogram,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = new_registry()?;
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let counters =
            |name, labels: &[&str], help| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let durations = |name, help| {
            add(
                &registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), &["door"]),
            )
            .map(Durations::new)
        };

        let request_duration =
            durations("request_duration_seconds", "From a request's first byte to its answer.")?;
        let hermes_duration = durations("hermes_duration_seconds", "How long Hermes took to answer.")?;

        registry.register(Box::new(log::DROPPED.clone()))?;
        Ok(Self {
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
            request_duration,
            hermes_duration,
            shed: counters("shed_total", &["resource"], "Unauthenticated holders dropped to make room.")?,
            store_errors: counter("store_errors_total", "Store operations that failed.")?,
            unrecorded: counter(
                "requests_unrecorded_total",
                "Authentic requests that were turned away and, past their route's allowance, not recorded.",
            )?,
            store_evicted: counter(
                "store_evicted_bodies_total",
                "Delivered bodies given up early, to make room.",
            )?,
            queue_attempts: counters(
                "queue_attempts_total",
                &["route", "outcome"],
                "Attempts at queued events, by how they ended.",
            )?,
            tls_failures: counters(
                "tls_handshake_failures_total",
                &["cause"],
                "TLS handshakes that failed.",
            )?,
            history_dropped: counter(
                "history_entries_dropped_total",
                "Entries of the history that were lost, because the journal could not be written.",
            )?,
            notifications_failed: counter(
                "notifications_failed_total",
                "Attempts at a notification that did not get through.",
            )?,
            runs: RunMetrics::new(&registry)?,
            labels: Mutex::default(),
            registry,
        })
    }

    /// Starts every series of `labels` at zero, so that its first rise is seen, and removes the others.
    pub(crate) fn declare(&self, labels: Labels) {
        let mut current = self.labels.lock();
        for outcome in Outcome::WITHOUT_ROUTE {
            self.requests.with_label_values(&[UNKNOWN, outcome.word()]);
        }
        for failure in TlsFailure::iter() {
            self.tls_failures.with_label_values::<&str>(&[failure.into()]);
        }
        for (name, route) in &labels.routes {
            for outcome in Outcome::iter().filter(|outcome| outcome.is_for_webhooks()) {
                self.requests.with_label_values(&[name, outcome.word()]);
                if outcome.is_auth_failure() {
                    self.auth_failures.with_label_values(&[name, outcome.word()]);
                }
            }
            for index in 0..route.secrets {
                self.secret_uses.with_label_values(&[name, &index.to_string()]);
            }
            self.after_unknown.with_label_values(&[name]);
            self.runs.declare(name, route.has_callback);
            for outcome in &route.attempt_outcomes {
                self.queue_attempts.with_label_values(&[name, outcome.word()]);
            }
        }
        for (name, &keys) in &labels.clients {
            for outcome in Outcome::iter().filter(|outcome| outcome.is_for_clients()) {
                self.api_requests.with_label_values(&[name, outcome.word()]);
            }
            for index in 0..keys {
                self.key_uses.with_label_values(&[name, &index.to_string()]);
            }
        }
        if !labels.clients.is_empty() {
            for durations in [&self.request_duration, &self.hermes_duration] {
                durations.by_door.with_label_values::<&str>(&[DoorKind::Api.into()]);
            }
            for outcome in
                [Outcome::BadKey, Outcome::BadCertificate, Outcome::UnknownRoute, Outcome::Handshake]
            {
                self.api_requests.with_label_values(&[UNKNOWN, outcome.word()]);
            }
            for outcome in [Outcome::BadKey, Outcome::BadCertificate] {
                self.auth_failures.with_label_values(&[API, outcome.word()]);
            }
        }
        *current = labels;
        drop(current);
        self.remove_stale_series();
    }

    /// A request keeps the configuration that it began with, and so may bring a removed series back.
    /// Hence this also runs before the series are read.
    fn remove_stale_series(&self) {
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
        labels.prune(&self.request_duration.by_door);
        labels.prune(&self.hermes_duration.by_door);
        self.runs.remove_stale_series(&labels);
    }

    pub(crate) fn answered(&self, served: &Served, elapsed: Duration) {
        let outcome = served.answer.outcome;
        self.requests_at(served.door).with_label_values(&[served.name, outcome.word()]).inc();
        if outcome.is_auth_failure() {
            let route = if served.door == DoorKind::Api { API } else { served.name };
            self.auth_failures.with_label_values(&[route, outcome.word()]).inc();
        }
        self.request_duration.observe(served.door, elapsed);
    }

    pub(crate) fn handshake_failed(&self, failure: TlsFailure) {
        self.tls_failures.with_label_values::<&str>(&[failure.into()]).inc();
    }

    /// `index` is the place of a route's secret, or of a client's key, in its list.
    pub(crate) fn credential_used(&self, door: DoorKind, name: &str, index: usize) {
        let uses = if door == DoorKind::Api { &self.key_uses } else { &self.secret_uses };
        uses.with_label_values(&[name, &index.to_string()]).inc();
    }

    pub(crate) fn hermes_answered(&self, door: DoorKind, elapsed: Duration) {
        self.hermes_duration.observe(door, elapsed);
    }

    pub(crate) fn forwarded_after_unknown(&self, route: &str) {
        self.after_unknown.with_label_values(&[route]).inc();
    }

    pub(crate) fn queue_attempted(&self, route: &str, outcome: Outcome) {
        self.queue_attempts.with_label_values(&[route, outcome.word()]).inc();
    }

    /// A door's requests since the start. No count is zero.
    pub(crate) fn counts(&self, door: DoorKind) -> Counts {
        let requests = self.requests_at(door);
        self.labels.lock().prune(requests);
        let mut counts = Counts::new();
        add_counts(&mut counts, requests, "");
        counts
    }

    /// The page that Prometheus scrapes.
    pub(crate) fn render(&self, gauges: &Gauges) -> prometheus::Result<String> {
        self.remove_stale_series();
        let of_gauges = new_registry()?;
        gauges.register(&of_gauges)?;
        let mut families = self.registry.gather();
        families.extend(of_gauges.gather());
        families.sort_by(|a, b| a.name().cmp(b.name()));
        TextEncoder::new().encode_to_string(&families)
    }

    fn requests_at(&self, door: DoorKind) -> &IntCounterVec {
        if door == DoorKind::Api { &self.api_requests } else { &self.requests }
    }
}

impl Durations {
    fn new(by_door: HistogramVec) -> Self {
        Self { of_webhooks: by_door.with_label_values::<&str>(&[DoorKind::Webhook.into()]), by_door }
    }

    fn observe(&self, door: DoorKind, elapsed: Duration) {
        match door {
            DoorKind::Webhook => self.of_webhooks.observe(elapsed.as_secs_f64()),
            DoorKind::Api => {
                self.by_door.with_label_values::<&str>(&[door.into()]).observe(elapsed.as_secs_f64())
            }
        }
    }
}

/// Adds each series that is not zero, under its route or client. Its word is `prefix`, and then its
/// other label if it has one.
pub(super) fn add_counts(counts: &mut Counts, counters: &IntCounterVec, prefix: &str) {
    for series in counters.collect().iter().flat_map(|family| family.get_metric()) {
        let (name, words): (Vec<_>, Vec<_>) =
            series.get_label().iter().partition(|label| matches!(label.name(), "route" | "client"));
        if let ([name], count @ 1..) = (&*name, series.get_counter().get_value() as u64) {
            let word = format!("{prefix}{}", words.first().map_or("", |word| word.value()));
            counts.entry(name.value().into()).or_default().insert(word, count);
        }
    }
}

fn new_registry() -> prometheus::Result<Registry> {
    Registry::new_custom(Some("hermes_guard".into()), None)
}

pub(super) fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
