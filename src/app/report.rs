//! The state of every part, read for `status` and for the gauges.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::concerns;
use super::recent::RecentCounts;
use super::reload::Reloader;
use crate::config::LiveConfig;
use crate::control::{RouteStatus, RunStatus, SecretStatus, Status};
use crate::delivery::{BudgetUse, Operator, RunSummary, Summary};
use crate::hermes::health::{ApiMonitor, Monitor, Probe};
use crate::hermes::plugin::Tracking;
use crate::history::History;
use crate::scheme::{Choice, Credential, Verifier};
use crate::store::{LossDetector, Store};
use crate::telemetry::{BudgetGauge, Gauges, Metrics, QueueGauges, RunGauges};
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
    pub hermes_api: Arc<ApiMonitor>,
    pub certificates: Arc<Certificates>,
    pub resources: Resources,
    pub metrics: Arc<Metrics>,
    pub history: Arc<History>,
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
            pinned: route.scheme().choice == Choice::Picked,
            secrets: secrets(&route.verifier),
        });
        let queues =
            Operator { store: &self.store, config: &config, history: &self.history }.summaries().await;
        let expiry =
            self.certificates.validity().map(|life| life.end).filter(|&expiry| expiry > Time::default());
        let lost_at = self.losses.lost_at().filter(|&at| Time::now().since(at) < SHOW_LOSS_FOR);
        let unsaved = self.certificates.unsaved();
        let status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            addresses: self.addresses.clone(),
            hermes_up: self.hermes.is_up(),
            hermes_api_up: self.hermes_api.is_up(),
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
            client_keys: config
                .clients
                .iter()
                .map(|(name, client)| (name.clone(), secrets(&client.verifier)))
                .collect(),
            queues: queues.unwrap_or_default(),
            runs: self.runs(self.run_summary().await.unwrap_or_default()),
            recent_since: recent.at.to_string(),
            recent_requests: recent.requests,
            recent_calls: recent.calls,
            recent_runs: recent.runs,
            concerns: Vec::new(),
            history_enabled: config.history.is_enabled,
            history_error: self.history.journal.error(),
        };
        let streaks = self.history.streaks.at_least(concerns::STREAK);
        Status { concerns: concerns::of(&status, self.certificates.validity(), &streaks), ..status }
    }

    /// `None` while the store is down or slow.
    pub(super) async fn run_summary(&self) -> Option<RunSummary> {
        if !self.store.is_up() {
            return None;
        }
        timeout(SCRAPE_TIMEOUT, RunSummary::read(&self.store, self.config.snapshot())).await.ok()?.ok()
    }

    pub(super) fn runs(&self, summary: RunSummary) -> RunStatus {
        let (config, hermes) = (self.config.snapshot(), self.hermes.readiness());
        let mut unenforced = Vec::new();
        if hermes.tracking == Tracking::Absent {
            unenforced
                .extend(config.keys_that_need_plugin().iter().map(|key| format!("{key} needs the plugin")));
        }
        unenforced.extend(summary.budgets.iter().filter(|used| used.unpriced_runs > 0).map(|used| {
            format!(
                "{} misses the runs that Hermes has no price for ({} so far)",
                used.budget, used.unpriced_runs
            )
        }));
        RunStatus {
            tracked: (hermes.tracking != Tracking::Unknown).then_some(hermes.tracking != Tracking::Absent),
            hermes_stopped: hermes.probe == Probe::Nothing,
            max_concurrent: config.runs.max_concurrent(),
            unenforced,
            summary,
        }
    }

    fn run_gauges(&self, summary: RunSummary) -> RunGauges {
        let RunStatus { tracked, max_concurrent, unenforced, mut summary, .. } = self.runs(summary);
        for route in self.config.snapshot().routes.keys() {
            summary.in_progress.entry(route.clone()).or_default();
        }
        let gauge = |BudgetUse { route, budget, used, limit, .. }| BudgetGauge {
            route,
            budget,
            used_ratio: used / limit,
        };
        RunGauges {
            tracked: tracked == Some(true),
            max_concurrent,
            in_progress: summary.in_progress,
            provider_down: summary.provider_down_since.is_some(),
            budgets: summary.budgets.into_iter().map(gauge).collect(),
            unenforced: unenforced.len(),
        }
    }

    pub(super) fn gauges(&self, queues: Vec<QueueGauges>, runs: RunSummary) -> Gauges {
        let config = self.config.snapshot();
        Gauges {
            hermes_up: self.hermes.is_up(),
            hermes_api_up: self.hermes_api.is_up(),
            connections: self.resources.connections.used(),
            buffer_bytes: self.resources.memory.used(),
            store_up: self.store.is_up(),
            store_size: self.store.size(),
            store_full: self.store.recent_refusal().is_some(),
            store_lost_at: self.losses.lost_at(),
            queues,
            runs: self.run_gauges(runs),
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
        let operator =
            Operator { store: &self.store, config: &self.config.snapshot(), history: &self.history };
        let Ok(Ok(queues)) = timeout(SCRAPE_TIMEOUT, operator.summaries()).await else { return None };
        let gauges = |queue: Summary| QueueGauges {
            route: queue.route,
            waiting: queue.waiting,
            parked: queue.parked,
            held: queue.held,
            bytes: queue.bytes,
            paused: queue.paused,
            oldest_age_seconds: queue.oldest_age_seconds,
            blocked: queue.blocked.is_some(),
        };
        Some(queues.into_iter().map(gauges).collect())
    }
}

fn secrets(verifier: &Verifier) -> Vec<SecretStatus> {
    let status = |credential @ Credential { source, usage, until, .. }: &Credential| SecretStatus {
        source: source.to_string(),
        uses: usage.count(),
        last_used: usage.last().map(|at| at.to_string()),
        until: (*until != Time::NEVER).then(|| until.to_string()),
        error: credential.key_set().and_then(|keys| keys.error()),
        stale_until: credential
            .key_set()
            .and_then(|keys| keys.stale_until(Time::now()))
            .map(|at| at.to_string()),
    };
    verifier.credentials.iter().map(status).collect()
}
