//! Requests over time, for a chart.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::entry::Class;
use crate::time::Time;

const MAX_BUCKETS: usize = 1500;

/// Requests and calls in each bucket, by class, and what runs used over all of them.
#[derive(Debug, Serialize)]
pub(crate) struct Traffic {
    /// In Unix seconds.
    start: i64,
    /// A bucket's seconds, which are whole minutes.
    step: i64,
    ok: Vec<u64>,
    skipped: Vec<u64>,
    refused: Vec<u64>,
    /// With the runs that failed.
    failed: Vec<u64>,
    failed_runs: u64,
    tokens: u64,
    cost_usd: f64,
}

/// What was counted in one minute. Stored by position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Minute {
    /// Since the Unix epoch.
    pub number: i64,
    /// In the order of [`Class`].
    pub requests: [u64; 4],
    pub failed_runs: u64,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
}

impl Minute {
    pub(super) fn of(time: Time) -> Self {
        Self { number: time.secs().div_euclid(60), ..Self::default() }
    }

    pub(super) fn count(&mut self, class: Class) {
        if let Some(count) = self.requests.get_mut(class as usize) {
            *count = count.saturating_add(1);
        }
    }
}

impl Traffic {
    /// About `buckets` of them. They begin on multiples of their length, so that a chart does not jitter.
    #[expect(clippy::arithmetic_side_effects, reason = "`step` is 60 or more, and times are clamped")]
    pub(super) fn new(since: Time, now: Time, buckets: usize) -> Self {
        let since = since.max(now - Duration::from_hours(24 * 3653)).min(now);
        let minutes = now.since(since).as_secs() / 60;
        let step = 60 * minutes.div_ceil(buckets.clamp(1, MAX_BUCKETS) as u64).max(1).cast_signed();
        let start = since.secs() - since.secs().rem_euclid(step);
        let counts = || vec![0; ((now.secs() - start) / step + 1).unsigned_abs() as usize];
        let (ok, skipped, refused, failed) = (counts(), counts(), counts(), counts());
        Self { start, step, ok, skipped, refused, failed, failed_runs: 0, tokens: 0, cost_usd: 0.0 }
    }

    pub(super) fn since(&self) -> Time {
        Time::from_secs(self.start)
    }

    pub(super) fn add(&mut self, minute: &Minute) {
        let offset = minute.number.saturating_mul(60).saturating_sub(self.start);
        let Some(Ok(bucket)) = offset.checked_div_euclid(self.step).map(usize::try_from) else { return };
        let series = [&mut self.ok, &mut self.skipped, &mut self.refused, &mut self.failed];
        let [ok, skipped, refused, failed] = minute.requests;
        let counts = [ok, skipped, refused, failed.saturating_add(minute.failed_runs)];
        for (series, count) in series.into_iter().zip(counts) {
            if let Some(total) = series.get_mut(bucket) {
                *total = total.saturating_add(count);
            }
        }
        self.failed_runs = self.failed_runs.saturating_add(minute.failed_runs);
        self.tokens = self.tokens.saturating_add(minute.tokens);
        self.cost_usd += minute.cost_usd.unwrap_or(0.0);
    }
}
