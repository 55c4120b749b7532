//! The requests and runs of about the last hour, for `status`.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Config;
use crate::telemetry::{Counts, DoorKind, Metrics, UNKNOWN};
use crate::time::Time;

/// "Recent" reaches back over this many samples: an hour, and up to one interval more.
const SAMPLES: usize = 13;
const SAMPLE_EVERY: Duration = Duration::from_mins(5);

pub(super) struct RecentCounts {
    metrics: Arc<Metrics>,
    /// The totals as they stood at past times, oldest first.
    samples: Mutex<VecDeque<Sample>>,
}

#[derive(Clone, Default)]
pub(super) struct Sample {
    pub at: Time,
    pub requests: Counts,
    pub calls: Counts,
    pub runs: Counts,
}

impl RecentCounts {
    pub(super) fn new(metrics: Arc<Metrics>) -> Self {
        let start = Sample { at: Time::now(), ..Sample::default() };
        Self { metrics, samples: Mutex::new([start].into()) }
    }

    pub(super) async fn sample_forever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SAMPLE_EVERY).await;
            let sample = Sample {
                at: Time::now(),
                requests: self.metrics.counts(DoorKind::Webhook),
                calls: self.metrics.counts(DoorKind::Api),
                runs: self.metrics.runs.counts(),
            };
            let mut samples = self.samples.lock();
            samples.push_back(sample);
            if samples.len() > SAMPLES {
                samples.pop_front();
            }
        }
    }

    /// What has been counted since the oldest sample, and when that was.
    pub(super) fn since_oldest(&self) -> Sample {
        let oldest = self.samples.lock().front().cloned().unwrap_or_default();
        Sample {
            at: oldest.at,
            requests: subtract(self.metrics.counts(DoorKind::Webhook), &oldest.requests),
            calls: subtract(self.metrics.counts(DoorKind::Api), &oldest.calls),
            runs: subtract(self.metrics.runs.counts(), &oldest.runs),
        }
    }

    /// A route or client that comes back counts from zero, so its old counts must not be subtracted.
    pub(super) fn forget_removed(&self, config: &Config) {
        for Sample { requests, calls, runs, .. } in self.samples.lock().iter_mut() {
            runs.retain(|route, _| config.routes.contains_key(route));
            requests.retain(|route, _| route == UNKNOWN || config.routes.contains_key(route));
            calls.retain(|client, _| match client.as_str() {
                UNKNOWN => !config.clients.is_empty(),
                client => config.clients.contains_key(client),
            });
        }
    }
}

/// Leaves out what has not risen.
fn subtract(mut counts: Counts, earlier: &Counts) -> Counts {
    for (name, outcomes) in &mut counts {
        for (outcome, count) in outcomes.iter_mut() {
            let before = earlier.get(name).and_then(|outcomes| outcomes.get(outcome));
            *count = count.saturating_sub(before.copied().unwrap_or(0));
        }
        outcomes.retain(|_, count| *count > 0);
    }
    counts.retain(|_, outcomes| !outcomes.is_empty());
    counts
}
