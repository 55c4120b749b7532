//! A delivery's latest run, as the store keeps it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::delivery::id::DeliveryId;
use crate::delivery::state::Ticket;
use crate::hermes::plugin::{Report, RunState, Target, Token};
use crate::store::{CHECKSUMMED, Kind, Record};
use crate::time::Time;

/// It is part of its delivery's record, so that a full store can still follow it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub upstream_id: String,
    pub token: Token,
    pub started: Time,
    /// `None` on a direct route, which keeps no body to run again.
    pub queued: Option<Queued>,
    /// `None` while it runs.
    pub end: Option<End>,
    pub callback: Option<CallbackState>,
}

/// What it takes to put the event back in its queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    pub ticket: Ticket,
    /// When it was queued by its sender or an operator, rather than by a retry.
    pub since: Time,
    /// How many of the route's `retries` it has used since then.
    pub retries: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub state: RunState,
    pub reason: Option<String>,
    pub detail: Option<String>,
    pub duration_ms: u64,
    /// `None` if it is not known which ran.
    pub tools: Option<BTreeMap<String, u32>>,
    pub model: Option<String>,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    pub target: Target,
    /// False if the guard will run the event again by itself.
    pub is_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CallbackState {
    Pending,
    Sent,
    Failed,
}

/// What the agent or Hermes wrote. It is personal data, so it is kept only as long as a body is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunText {
    pub answer: Option<String>,
    pub is_answer_truncated: bool,
    pub error: Option<String>,
}

impl Run {
    pub fn state(&self) -> RunState {
        self.end.as_ref().map_or(RunState::Running, |end| end.state)
    }
}

impl End {
    /// Final, until a retry is decided on.
    pub(super) fn of(report: &Report) -> Self {
        Self {
            state: report.state,
            reason: report.reason.clone(),
            detail: report.detail.clone(),
            duration_ms: report.duration_ms,
            tools: report.tools.clone(),
            model: report.model.clone(),
            tokens: report.tokens,
            cost_usd: report.cost_usd,
            target: report.target,
            is_final: true,
        }
    }

    /// Whether it failed having done nothing. A gateway command may have done anything.
    pub fn is_safe_to_repeat(&self) -> bool {
        matches!(self.state, RunState::Failed | RunState::Interrupted | RunState::NotRun)
            && self.has_used_no_tool()
            && self.reason.as_deref() != Some("command")
    }

    pub fn has_used_no_tool(&self) -> bool {
        self.tools.as_ref().is_some_and(BTreeMap::is_empty)
    }

    pub fn has_missed_target(&self) -> bool {
        self.state == RunState::Succeeded && matches!(self.target, Target::Failed | Target::Unknown)
    }

    /// Whether it has left its event undone, and no one has asked for that.
    pub fn needs_operator(&self) -> bool {
        let is_as_asked = matches!(self.state, RunState::Succeeded | RunState::Untracked)
            || self.reason.as_deref() == Some("operator");
        self.has_missed_target() || (self.is_final && !is_as_asked)
    }

    /// Such as `failed (provider: HTTP 500, server_error)`.
    pub(super) fn describe(&self) -> String {
        match (&self.reason, &self.detail) {
            (Some(reason), Some(detail)) => format!("{} ({reason}: {detail})", self.state),
            (Some(reason), None) => format!("{} ({reason})", self.state),
            (None, _) => self.state.to_string(),
        }
    }
}

impl RunText {
    pub(super) fn of(report: &Report) -> Option<Self> {
        let (answer, error) = (report.answer.clone(), report.error.clone());
        let has_text = answer.is_some() || error.is_some();
        has_text.then_some(Self { answer, is_answer_truncated: report.answer_truncated, error })
    }
}

impl Record for RunText {
    type Name = DeliveryId;

    const KIND: &'static Kind = Kind::RUN_TEXT;
    const DESCRIPTION: &'static str = "answer";
    const VERSION: u8 = CHECKSUMMED;
}
