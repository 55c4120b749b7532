//! The circuit breaker for the model's provider.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::board::Place;
use crate::delivery::id::DeliveryId;
use crate::hermes::plugin::{Fault, Report, RunState};
use crate::time::Time;

const FAILURES_FOR_OUTAGE: u32 = 3;
const FIRST_PROBE_AFTER: Duration = Duration::from_secs(2);
const MAX_PROBE_AFTER: Duration = Duration::from_secs(30);
/// With no failure for this long, nothing has been sent, and what was known no longer holds.
pub(super) const STALE_AFTER: Duration = Duration::from_mins(15);

/// The failures in a row, over all routes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Provider {
    failures: u32,
    last_failure: Option<(Time, DeliveryId)>,
    /// The failures cannot all be one event's fault. Otherwise one that the provider always fails on
    /// would hold every queue, and never use up its retries.
    is_to_blame: bool,
    outage: Option<Outage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Outage {
    since: Time,
    /// From the last failure to the next probe.
    backoff: Duration,
}

impl Provider {
    pub(super) fn down_since(&self) -> Option<Time> {
        self.outage.as_ref().map(|outage| outage.since)
    }

    pub(super) fn is_probe_due(&self, now: Time) -> bool {
        let last = self.outage.as_ref().zip(self.last_failure);
        last.is_none_or(|(outage, (failed, _))| now.distance(failed) >= outage.backoff)
    }

    pub(super) fn forget_if_stale(&mut self, now: Time) {
        if self.last_failure.is_some_and(|(failed, _)| now.distance(failed) > STALE_AFTER) {
            *self = Self::default();
        }
    }

    /// Takes in a run's end, and returns whether that was a failure within an outage.
    pub(super) fn observe(&mut self, now: Time, place: &Place, report: &Report) -> bool {
        if !matches!(report.fault, Some(Fault::Provider | Fault::Unclear)) {
            let has_replied = report.tokens > 0 && report.fault == Some(Fault::Event);
            if has_replied || report.state == RunState::Succeeded {
                *self = Self::default();
            }
            return false;
        }
        let is_another_event = self.last_failure.is_some_and(|(_, last)| last != place.delivery);
        self.is_to_blame |= is_another_event || report.fault == Some(Fault::Provider);
        self.failures = self.failures.saturating_add(1);
        self.last_failure = Some((now, place.delivery));
        match &mut self.outage {
            Some(outage) if place.is_probe => {
                outage.backoff = outage.backoff.saturating_mul(2).min(MAX_PROBE_AFTER);
            }
            None if self.is_to_blame && self.failures >= FAILURES_FOR_OUTAGE => {
                self.outage = Some(Outage { since: now, backoff: FIRST_PROBE_AFTER });
            }
            _ => {}
        }
        self.outage.is_some()
    }
}
