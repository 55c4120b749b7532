//! The counters of agent runs.

use std::time::Duration;

use prometheus::{CounterVec, Histogram, HistogramOpts, IntCounterVec, Opts, Registry};

use super::Labels;
use super::metrics::{Counts, add, add_counts};

const SECONDS: [f64; 11] = [1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];
const STATES: [&str; 6] = ["succeeded", "failed", "interrupted", "not_run", "stopped", "untracked"];
const CALLBACK_OUTCOMES: [&str; 3] = ["sent", "failed", "given_up"];

pub(crate) struct RunMetrics {
    ended: IntCounterVec,
    retries: IntCounterVec,
    unhandled: IntCounterVec,
    tokens: IntCounterVec,
    cost: CounterVec,
    callbacks: IntCounterVec,
    duration: Histogram,
}

pub(crate) struct EndedRun {
    pub state: &'static str,
    pub duration: Duration,
    pub tokens: u64,
    pub cost_usd: f64,
    pub is_retried: bool,
    /// It needs an operator, and is not parked to say so.
    pub is_unhandled: bool,
}

impl RunMetrics {
    pub(super) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let counters =
            |name, labels: &[&str], help| add(registry, IntCounterVec::new(Opts::new(name, help), labels));
        let cost = Opts::new("run_cost_usd_total", "What Hermes estimates that ended runs have cost.");
        let duration = HistogramOpts::new("run_duration_seconds", "From Hermes's 202 to the end of the run.");
        Ok(Self {
            ended: counters("runs_total", &["route", "state"], "Agent runs, by how they ended.")?,
            retries: counters("run_retries_total", &["route"], "Ended runs whose events are run again.")?,
            unhandled: counters(
                "runs_unhandled_total",
                &["route"],
                "Runs that failed, or whose answers missed their target, and that are neither retried nor parked.",
            )?,
            tokens: counters("run_tokens_total", &["route"], "Tokens that ended runs have used.")?,
            cost: add(registry, CounterVec::new(cost, &["route"]))?,
            callbacks: counters("callbacks_total", &["route", "outcome"], "Attempts at callbacks.")?,
            duration: add(registry, Histogram::with_opts(duration.buckets(SECONDS.into())))?,
        })
    }

    pub(super) fn declare(&self, route: &str, has_callback: bool) {
        for state in STATES {
            self.ended.with_label_values(&[route, state]);
        }
        for counters in [&self.retries, &self.unhandled, &self.tokens] {
            counters.with_label_values(&[route]);
        }
        self.cost.with_label_values(&[route]);
        if has_callback {
            for outcome in CALLBACK_OUTCOMES {
                self.callbacks.with_label_values(&[route, outcome]);
            }
        }
    }

    pub(super) fn remove_stale_series(&self, labels: &Labels) {
        for counters in [&self.ended, &self.retries, &self.unhandled, &self.tokens, &self.callbacks] {
            labels.prune(counters);
        }
        labels.prune(&self.cost);
    }

    pub(crate) fn ended(&self, route: &str, run: &EndedRun) {
        self.ended.with_label_values(&[route, run.state]).inc();
        self.retries.with_label_values(&[route]).inc_by(run.is_retried.into());
        self.unhandled.with_label_values(&[route]).inc_by(run.is_unhandled.into());
        self.tokens.with_label_values(&[route]).inc_by(run.tokens);
        self.cost.with_label_values(&[route]).inc_by(run.cost_usd.max(0.0));
        self.duration.observe(run.duration.as_secs_f64());
    }

    /// Since the start: the states of ended runs, `unhandled`, and `callback_` with each outcome.
    pub(crate) fn counts(&self) -> Counts {
        let mut counts = Counts::new();
        add_counts(&mut counts, &self.ended, "");
        add_counts(&mut counts, &self.unhandled, "unhandled");
        add_counts(&mut counts, &self.callbacks, "callback_");
        counts
    }

    /// The plugin was there, but did not follow this run.
    pub(crate) fn untracked(&self, route: &str) {
        self.ended.with_label_values(&[route, "untracked"]).inc();
    }

    pub(crate) fn called_back(&self, route: &str, is_sent: bool, is_given_up: bool) {
        let [sent, failed, given_up] = CALLBACK_OUTCOMES;
        let outcome = match (is_sent, is_given_up) {
            (true, _) => sent,
            (false, false) => failed,
            (false, true) => given_up,
        };
        self.callbacks.with_label_values(&[route, outcome]).inc();
    }
}
