//! One line of the history.

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fingerprint::excerpt;
use crate::outcome::Outcome;
use crate::telemetry::{DoorKind, Served};
use crate::time::Time;

/// Stored by position. It holds no body and no answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Given when it is recorded, and never changed.
    pub id: EntryId,
    /// Its place in the history, which each repeat moves up.
    pub latest: EntryId,
    pub count: u64,
    pub step: Step,
    pub outcome: Cow<'static, str>,
    pub class: Class,
    pub status: Option<u16>,
    pub source: Option<String>,
    /// The sender's.
    pub delivery_id: Option<String>,
    pub guard_id: Option<String>,
    pub event: Option<String>,
    /// An API call's endpoint, or what a stranger asked for.
    pub path: Option<String>,
    pub detail: Option<String>,
    pub duration_ms: Option<u64>,
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    /// See [`Trace::may_be_copy`](crate::telemetry::Trace::may_be_copy).
    #[serde(skip)]
    pub may_be_copy: bool,
}

/// Milliseconds, and then 20 bits that tell apart the entries of one millisecond. They sort by time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct EntryId(pub(super) u64);

/// Stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Step {
    #[default]
    Request,
    Call,
    Tls,
    Attempt,
    Parked,
    Run,
    Callback,
    Operator,
}

/// How an outcome counts in a chart or a filter. Stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Class {
    #[default]
    Ok,
    /// Rightly not run.
    Skipped,
    /// Turned away, for the sender's fault or by a limit.
    Refused,
    /// By the guard, Hermes or a receiver.
    Failed,
}

impl Entry {
    pub(crate) fn new(step: Step, outcome: &'static str, class: Class) -> Self {
        Self { step, outcome: outcome.into(), class, ..Self::default() }
    }

    /// Of a request that has its answer.
    pub(crate) fn of(served: &Served, source: Option<IpAddr>, elapsed: Duration) -> Self {
        let Served { door, delivery_id, call, trace, answer, .. } = served;
        let (outcome, detail) = match &trace.filtered_by {
            Some(rule) if answer.outcome == Outcome::Ignored => ("filtered", &**rule),
            _ => (answer.outcome.word(), &*answer.detail),
        };
        let id = delivery_id.as_ref().or(call.idempotency_key.as_ref());
        Self {
            status: Some(answer.status.as_u16()),
            source: source.map(|source| source.to_string()),
            delivery_id: id.map(|id| excerpt(id).to_owned()),
            guard_id: trace.guard_id.clone(),
            may_be_copy: trace.may_be_copy,
            event: trace.event.clone(),
            path: call.endpoint.map(String::from),
            duration_ms: elapsed.as_millis().try_into().ok(),
            ..Self::new((*door).into(), outcome, answer.outcome.into()).with_detail(detail)
        }
    }

    pub(crate) fn with_detail(self, detail: &str) -> Self {
        let detail = detail.split_at(detail.floor_char_boundary(500)).0;
        Self { detail: (!detail.is_empty()).then(|| detail.to_owned()), ..self }
    }

    /// When it began. A request, or an act that makes one, is recorded only once it has its answer.
    pub(crate) fn first_at(&self) -> Time {
        let waited =
            if self.is_traffic() || self.step == Step::Operator { self.duration_ms.unwrap_or(0) } else { 0 };
        self.id.time() - Duration::from_millis(waited)
    }

    pub(super) fn is_traffic(&self) -> bool {
        matches!(self.step, Step::Request | Step::Call)
    }

    /// What a search looks in.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let Self { source, delivery_id, guard_id, event, path, detail, .. } = self;
        let texts = [source, delivery_id, guard_id, event, path, detail];
        texts.into_iter().flatten().map(String::as_str).chain([&*self.outcome])
    }

    /// About how many bytes it takes when stored.
    pub(super) fn size(&self) -> usize {
        self.texts().map(str::len).fold(40, usize::saturating_add)
    }

    /// As its first occurrence.
    pub(super) fn numbered(self, id: EntryId) -> Self {
        Self { id, latest: id, count: 1, ..self }
    }

    pub(super) fn repeat(&mut self, id: EntryId) {
        self.latest = id;
        self.count = self.count.saturating_add(1);
    }
}

impl From<DoorKind> for Step {
    fn from(door: DoorKind) -> Self {
        if door == DoorKind::Api { Self::Call } else { Self::Request }
    }
}

impl From<Outcome> for Class {
    fn from(outcome: Outcome) -> Self {
        use Outcome::*;
        match outcome {
            Ignored | ScriptDropped | Duplicate => Self::Skipped,
            RunFailed | HermesRateLimited => Self::Failed,
            _ if outcome.status().is_success() => Self::Ok,
            _ if outcome.status().is_server_error() => Self::Failed,
            _ => Self::Refused,
        }
    }
}

impl EntryId {
    const BITS: u32 = 20;

    /// The lowest of this millisecond.
    pub(crate) fn at(time: Time) -> Self {
        Self(time.millis().clamp(0, i64::MAX >> Self::BITS).unsigned_abs() << Self::BITS)
    }

    pub(crate) fn time(self) -> Time {
        Time::from_millis((self.0 >> Self::BITS).cast_signed())
    }

    /// Moves on to the next ID, and returns it. A millisecond's first is random, so that replicas differ.
    pub(super) fn advance(&mut self, now: Time) -> Self {
        self.0 = if self.time() == now {
            self.0.saturating_add(1)
        } else {
            Self::at(now).0 | fastrand::u64(..1 << (Self::BITS - 1))
        };
        *self
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for EntryId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let number = u64::from_str_radix(text.trim(), 16).ok().filter(|_| text.trim().len() == 16);
        number.map(Self).ok_or_else(|| {
            anyhow::anyhow!(
                "{:?} is not an entry's ID, which is the first column of `history`",
                excerpt(text)
            )
        })
    }
}
