//! Metrics and the log. Both are given values, and know nothing of the rest of the guard.

pub(crate) mod escape;
mod gauges;
mod labels;
pub(crate) mod log;
mod metrics;
mod runs;

use bytes::Bytes;

pub(crate) use self::gauges::{BudgetGauge, Gauges, QueueGauges, RunGauges};
pub(crate) use self::labels::{Labels, RouteLabels};
pub(crate) use self::metrics::{Counts, Metrics};
pub(crate) use self::runs::EndedRun;
use crate::answer::Answer;
use crate::fingerprint::Fingerprint;

/// The `route` or `client` of a request that has none. No configured name can begin with `_`.
pub(crate) const UNKNOWN: &str = "_unknown";
/// The `route` of the API door's auth failures.
const API: &str = "_api";

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum DoorKind {
    Webhook,
    Api,
}

/// A request that has its answer, as it is counted and logged.
pub(crate) struct Served<'a> {
    pub door: DoorKind,
    /// Its route or its client.
    pub name: &'a str,
    /// The sender's ID of a webhook.
    pub delivery_id: Option<String>,
    pub call: CallFields,
    pub trace: Trace,
    pub answer: Answer,
}

/// What was learnt of a request on its way, for the history. None of it is logged.
#[derive(Default)]
pub(crate) struct Trace {
    pub is_authentic: bool,
    /// All that its signature covers.
    pub content: Option<Fingerprint>,
    pub guard_id: Option<String>,
    /// Its event is known already, or is past its route's allowance and so cannot be told from a known one.
    pub may_be_copy: bool,
    pub event: Option<String>,
    /// The rule that drops it, and the value that the rule met.
    pub filtered_by: Option<String>,
    /// A new event's payload on a direct route, or what came under a bad signature.
    pub body: Option<Bytes>,
}

/// What is logged of an API call, and of no webhook.
#[derive(Default)]
pub(crate) struct CallFields {
    /// Its path, with `*` for any ID.
    pub endpoint: Option<&'static str>,
    pub idempotency_key: Option<String>,
    /// The names of fields that did not go on to Hermes.
    pub left_out: Vec<String>,
}

impl<'a> Served<'a> {
    pub(crate) fn webhook(route: &'a str, delivery_id: Option<String>, trace: Trace, answer: Answer) -> Self {
        Self { door: DoorKind::Webhook, name: route, delivery_id, call: CallFields::default(), trace, answer }
    }

    pub(crate) fn call(client: &'a str, call: CallFields, answer: Answer) -> Self {
        let trace = Trace { is_authentic: client != UNKNOWN, ..Trace::default() };
        Self { door: DoorKind::Api, name: client, delivery_id: None, call, trace, answer }
    }
}
