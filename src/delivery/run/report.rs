//! A run, as operators and senders are shown it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::record::{CallbackState, Run, RunText};
use crate::hermes::plugin::{RunState, Target};
use crate::time::Time;

/// What is not known, or not yet, is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunReport {
    pub state: RunState,
    pub reason: Option<String>,
    pub detail: Option<String>,
    /// False while it runs, and if the guard will run the event again by itself.
    #[serde(rename = "final")]
    pub is_final: bool,
    pub started: Option<String>,
    pub duration_seconds: Option<f64>,
    /// How often each was called.
    pub tools: Option<BTreeMap<String, u32>>,
    pub model: Option<String>,
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub target: Option<Target>,
    pub answer: Option<String>,
    pub answer_truncated: bool,
    /// How many of the route's `retries` the event has used.
    pub retries: u32,
    /// What Hermes would have posted of a failure. It may quote a key, so only operators see it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<CallbackState>,
}

impl RunReport {
    /// Without its text, which is stored apart.
    pub(crate) fn new(run: &Run, now: Time) -> Self {
        let running = Self {
            started: Some(run.started.to_string()),
            duration_seconds: Some(now.since(run.started).as_millis() as f64 / 1000.0),
            retries: run.queued.as_ref().map_or(0, |queued| queued.retries),
            callback: run.callback,
            ..Self::default()
        };
        let Some(end) = run.end.clone() else { return running };
        // A lost run has no report, so its zero duration and tokens mean "unknown".
        let is_known = end.tools.is_some() || end.duration_ms > 0;
        Self {
            state: end.state,
            reason: end.reason,
            detail: end.detail,
            is_final: end.is_final,
            duration_seconds: is_known.then_some(end.duration_ms as f64 / 1000.0),
            tools: end.tools,
            model: end.model,
            tokens: is_known.then_some(end.tokens),
            cost_usd: end.cost_usd,
            target: Some(end.target),
            ..running
        }
    }

    pub(crate) fn untracked() -> Self {
        Self { state: RunState::Untracked, is_final: true, ..Self::default() }
    }

    pub(crate) fn for_operator(self, text: Option<RunText>) -> Self {
        let RunText { answer, is_answer_truncated, error } = text.unwrap_or_default();
        Self { answer, answer_truncated: is_answer_truncated, error, ..self }
    }

    pub(crate) fn for_sender(self, text: Option<RunText>) -> Self {
        Self { error: None, callback: None, ..self.for_operator(text) }
    }
}
