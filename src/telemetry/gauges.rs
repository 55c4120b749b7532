//! The gauges. They are made anew for each scrape, from the state that they show.

use std::collections::BTreeMap;
use std::ops::Range;

use prometheus::{GaugeVec, IntGaugeVec, Opts, Registry};

use super::metrics::add;
use crate::time::Time;

pub(crate) struct Gauges {
    pub hermes_up: bool,
    /// `None` without API clients.
    pub hermes_api_up: Option<bool>,
    pub connections: usize,
    pub buffer_bytes: usize,
    pub store_up: bool,
    pub store_size: u64,
    pub store_full: bool,
    pub store_lost_at: Option<Time>,
    pub queues: Vec<QueueGauges>,
    pub runs: RunGauges,
    /// When the served certificate is valid. `None` without TLS.
    pub certificate: Option<Range<Time>>,
    pub acme_order_failing: bool,
    pub acme_unsaved_files: usize,
    pub reload_success: bool,
    pub home_errors: usize,
    pub secrets_missing: usize,
}

#[derive(Clone)]
pub(crate) struct QueueGauges {
    pub route: String,
    pub waiting: u64,
    pub parked: u64,
    pub held: u64,
    pub bytes: u64,
    pub paused: bool,
    pub oldest_age_seconds: u64,
    pub blocked: bool,
}

pub(crate) struct RunGauges {
    pub tracked: bool,
    pub max_concurrent: usize,
    /// By route.
    pub in_progress: BTreeMap<String, usize>,
    pub provider_down: bool,
    pub budgets: Vec<BudgetGauge>,
    pub unenforced: usize,
}

pub(crate) struct BudgetGauge {
    /// `None` for all routes together.
    pub route: Option<String>,
    pub budget: String,
    pub used_ratio: f64,
}

impl Gauges {
    pub(super) fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        let gauges =
            |name, labels: &[&str], help| add(registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let gauge = |name, help, value| {
            gauges(name, &[], help).map(|gauges| gauges.with_label_values::<&str>(&[]).set(value))
        };
        let by_queue = |name, help, value: fn(&QueueGauges) -> i64| {
            gauges(name, &["route"], help).map(|gauges| {
                for queue in &self.queues {
                    gauges.with_label_values(&[&queue.route]).set(value(queue));
                }
            })
        };

        gauges("build_info", &["version"], "Always 1.")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        gauge("hermes_up", "Whether Hermes answered the last health probe.", self.hermes_up.into())?;
        if let Some(is_up) = self.hermes_api_up {
            gauge("hermes_api_up", "Whether its API server did.", is_up.into())?;
        }
        gauge("connections", "Open connections on the public listeners.", number(self.connections))?;
        gauge("buffer_bytes", "How much of buffer_memory is claimed.", number(self.buffer_bytes))?;

        gauge("store_up", "Whether the store passed its last check.", self.store_up.into())?;
        gauge(
            "store_size_bytes",
            "The size of the store; for Redis, all the memory it uses.",
            number(self.store_size),
        )?;
        gauge(
            "store_full",
            "Whether the store has turned something away for room in the last minute.",
            self.store_full.into(),
        )?;
        gauge(
            "store_lost_timestamp_seconds",
            "When the store was last found to have lost its records.",
            self.store_lost_at.map_or(0, Time::secs),
        )?;

        by_queue("queue_depth", "Events waiting.", |queue| number(queue.waiting))?;
        by_queue("queue_parked", "Events set aside until an operator acts.", |queue| number(queue.parked))?;
        by_queue("queue_held", "Refused requests with known bytes, which may be new events.", |queue| {
            number(queue.held)
        })?;
        by_queue("queue_bytes", "The size of the waiting and parked events.", |queue| number(queue.bytes))?;
        by_queue("queue_paused", "Whether the queue is paused.", |queue| queue.paused.into())?;
        by_queue("queue_oldest_age_seconds", "How long the first event in line has waited.", |queue| {
            number(queue.oldest_age_seconds)
        })?;
        by_queue(
            "queue_blocked",
            "Whether the first event in line is held, or has failed to get through.",
            |queue| queue.blocked.into(),
        )?;

        let runs = &self.runs;
        gauge("runs_tracked", "Whether Hermes has the plugin, which tracks runs.", runs.tracked.into())?;
        gauge("runs_max_concurrent", "The cap on runs in progress.", number(runs.max_concurrent))?;
        let in_progress = gauges("runs_in_progress", &["route"], "Tracked runs that have not ended.")?;
        for (route, count) in &runs.in_progress {
            in_progress.with_label_values(&[route]).set(number(*count));
        }
        gauge(
            "provider_down",
            "Whether the queues are held for a failing provider.",
            runs.provider_down.into(),
        )?;
        gauge(
            "run_limits_unenforced",
            "Settings that have no effect, for want of the plugin or of prices.",
            number(runs.unenforced),
        )?;
        let used = Opts::new("run_budget_used_ratio", "How much of a budget is used. At 1 it is spent.");
        let used = add(registry, GaugeVec::new(used, &["route", "budget"]))?;
        for BudgetGauge { route, budget, used_ratio } in &runs.budgets {
            used.with_label_values(&[route.as_deref().unwrap_or("_all"), budget]).set(*used_ratio);
        }

        if let Some(Range { start, end }) = self.certificate {
            gauge(
                "certificate_start_timestamp_seconds",
                "When the served certificate became valid.",
                start.secs(),
            )?;
            gauge(
                "certificate_expiry_timestamp_seconds",
                "When the served certificate expires.",
                end.secs(),
            )?;
        }
        gauge(
            "acme_order_failing",
            "Whether a certificate is needed, and the last order for it failed.",
            self.acme_order_failing.into(),
        )?;
        gauge(
            "acme_unsaved_files",
            "Certificates and accounts that could not be written, and are only in memory.",
            number(self.acme_unsaved_files),
        )?;

        gauge(
            "config_reload_success",
            "Whether the last attempt to load the configuration succeeded.",
            self.reload_success.into(),
        )?;
        gauge(
            "hermes_home_errors",
            "Files and keys in Hermes's home that cannot be used.",
            number(self.home_errors),
        )?;
        gauge(
            "hermes_secrets_missing",
            "Secrets that configured routes want from Hermes and cannot have.",
            number(self.secrets_missing),
        )
    }
}

fn number(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
