//! Deliveries and queues, as an operator selects them and is shown them.

use std::collections::BTreeMap;
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::id::DeliveryId;
use super::record::Delivery;
use super::run::report::RunReport;
use super::state::State;
use crate::hermes::plugin::RunState;
use crate::time::Time;

/// A delivery, as it is reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub route: String,
    /// The sender's.
    pub id: Option<String>,
    pub guard_id: String,
    /// The one that Hermes sees.
    pub upstream_id: String,
    pub state: Stage,
    pub event: Option<String>,
    pub attempts: u32,
    pub received: String,
    pub updated: String,
    pub detail: String,
    /// Its latest run. `None` if Hermes has never taken it.
    pub run: Option<RunReport>,
}

/// A [`State`] as the commands name it. A lease that has lapsed shows as what it leaves behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Stage {
    Waiting,
    Sending,
    Parked,
    Delivered,
    Coalesced,
    Ignored,
    Filtered,
    Refused,
    Failed,
    Unknown,
    Held,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shown {
    #[serde(flatten)]
    pub row: Row,
    /// The size of the body, if it is kept.
    pub body_bytes: Option<usize>,
    /// Base64, when it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub route: Option<String>,
    /// The senders' or the guard's, on `route`. Empty selects all, as in the lists below.
    pub ids: Vec<String>,
    pub states: Vec<Stage>,
    pub runs: Vec<RunState>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

/// What a command on many deliveries did, or would do.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changed {
    pub count: u64,
    /// The first of them.
    pub deliveries: Vec<Row>,
    /// Why others were not, and how many for each reason.
    pub skipped: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub route: String,
    pub waiting: u64,
    pub parked: u64,
    #[serde(default)]
    pub held: u64,
    /// The route, or one signed content, has as many held as it may.
    #[serde(default)]
    pub held_at_bound: bool,
    pub bytes: u64,
    pub paused: bool,
    pub oldest_age_seconds: u64,
    /// False once the route has left the configuration. Its events wait for it to return.
    pub configured: bool,
    /// Why the first event has not got through, if it has been tried or must wait.
    pub blocked: Option<String>,
}

impl Selection {
    /// The IDs of the deliveries that were received within its times.
    pub(super) fn received(&self) -> (Bound<DeliveryId>, Bound<DeliveryId>) {
        let [since, until] = [self.since, self.until].map(|time| time.map(DeliveryId::first_at));
        (since.map_or(Bound::Unbounded, Bound::Included), until.map_or(Bound::Unbounded, Bound::Excluded))
    }

    pub(super) fn has(&self, delivery: &Delivery, time: Time) -> bool {
        (self.states.is_empty() || self.states.contains(&Stage::of(delivery)))
            && (self.runs.is_empty() || run_of(delivery).is_some_and(|run| self.runs.contains(&run.state)))
            && self.since.is_none_or(|since| since <= time)
            && self.until.is_none_or(|until| time < until)
    }
}

impl Stage {
    fn of(delivery: &Delivery) -> Self {
        match delivery.state() {
            State::Forwarding(lease) | State::Sending(_, lease) if Time::now() < lease.until() => {
                Self::Sending
            }
            State::Waiting(_) | State::Sending(..) | State::BackingOff(_) => Self::Waiting,
            State::Unknown | State::Forwarding(_) => Self::Unknown,
            State::Parked(_) => Self::Parked,
            State::Held(_) => Self::Held,
            State::Delivered => Self::Delivered,
            State::Coalesced => Self::Coalesced,
            State::Ignored => Self::Ignored,
            State::Filtered => Self::Filtered,
            State::Refused => Self::Refused,
            State::Failed => Self::Failed,
        }
    }
}

impl Row {
    pub(super) fn new(route: &str, delivery: &Delivery) -> Self {
        Self {
            route: route.to_owned(),
            id: delivery.shown_id.clone(),
            guard_id: delivery.id.to_string(),
            upstream_id: delivery.upstream_id(),
            state: Stage::of(delivery),
            event: delivery.event_type.clone(),
            attempts: delivery.attempts,
            received: delivery.received.to_string(),
            updated: delivery.updated.to_string(),
            detail: delivery.detail.clone(),
            run: run_of(delivery),
        }
    }
}

fn run_of(delivery: &Delivery) -> Option<RunReport> {
    match &delivery.run {
        Some(run) => {
            let mut report = RunReport::new(run, Time::now());
            // The retry that was to follow has itself come to nothing.
            report.is_final |= matches!(delivery.state(), State::Parked(_) | State::Ignored);
            Some(report)
        }
        None => delivery.state().is_taken().then(RunReport::untracked),
    }
}
