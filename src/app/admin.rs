//! The admin port. It is read-only, since an agent on the same host can reach it.

use std::sync::Arc;

use http::{Method, StatusCode};
use parking_lot::Mutex;

use super::report::Reporter;
use crate::answer::Answer;
use crate::config::Config;
use crate::delivery::RunSummary;
use crate::outcome::{Outcome, Refusal};
use crate::shutdown::Shutdown;
use crate::telemetry::QueueGauges;
use crate::transport::{Exchange, Handler};

pub(super) struct Admin {
    reporter: Arc<Reporter>,
    shutdown: Shutdown,
    /// As last seen, to show while the store is down.
    queues: Mutex<Vec<QueueGauges>>,
    runs: Mutex<RunSummary>,
}

impl Handler for Admin {
    type Config = Config;

    fn config(&self) -> Arc<Config> {
        self.reporter.config.snapshot()
    }

    async fn handle(&self, _: &Config, exchange: &mut Exchange, refusal: Option<Refusal>) {
        let answer = match refusal {
            Some(refusal) => refusal.into(),
            None => self.answer(&exchange.head().method, exchange.head().uri.path()).await,
        };
        exchange.answer(answer).await;
    }
}

impl Admin {
    pub(super) fn new(reporter: Arc<Reporter>, shutdown: Shutdown) -> Self {
        Self { reporter, shutdown, queues: Mutex::default(), runs: Mutex::default() }
    }

    async fn answer(&self, method: &Method, path: &str) -> Answer {
        if let Some(refusal) = Answer::unless_get_or_head(method) {
            return refusal;
        }
        let text = |status, text| Answer::text(Outcome::Ok, text).with_status(status);
        match path {
            "/metrics" => Answer::new(Outcome::Ok, prometheus::TEXT_FORMAT, self.metrics().await.into()),
            "/readyz" if self.shutdown.is_unready() => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
            "/readyz" if !self.reporter.store.is_up() => {
                text(StatusCode::SERVICE_UNAVAILABLE, "the store is unavailable\n")
            }
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
            _ => Refusal::from(Outcome::UnknownRoute).into(),
        }
    }

    async fn metrics(&self) -> String {
        let (queues, runs) = tokio::join!(self.reporter.queue_gauges(), self.reporter.run_summary());
        if let Some(queues) = queues {
            *self.queues.lock() = queues;
        }
        if let Some(runs) = runs {
            *self.runs.lock() = runs;
        }
        let gauges = self.reporter.gauges(self.queues.lock().clone(), self.runs.lock().clone());
        self.reporter.metrics.render(&gauges).unwrap_or_default()
    }
}
