//! `/v1/capabilities`, cut down to what one client can use.

use std::time::Duration;

use serde_json::{Map, Value};

use super::{Group, Target};

pub(crate) const PATH: &str = "/v1/capabilities";

/// What the guard lets a client do.
pub(crate) struct Access<'a> {
    pub groups: &'a [Group],
    pub pass_fields: &'a [String],
    pub has_origins: bool,
    /// Whether the guard serves `/health`.
    pub has_health: bool,
    pub idempotency_window: Duration,
}

/// Removes each endpoint that is out of reach, and turns off or removes each such feature. One that
/// is not known here counts as out of reach. `None` if `json` is no object.
pub(crate) fn restrict(json: &[u8], access: &Access) -> Option<Vec<u8>> {
    let mut document: Map<String, Value> = serde_json::from_slice(json).ok()?;
    if let Some(Value::Object(endpoints)) = document.get_mut("endpoints") {
        endpoints.retain(|_, endpoint| access.may_call(endpoint));
    }
    if let Some(Value::Object(features)) = document.get_mut("features") {
        features.retain(|name, value| value.is_boolean() || access.may_use(name));
        for (name, value) in features.iter_mut() {
            match (name.as_str(), value) {
                // The guard does these two itself, whatever Hermes's settings.
                ("cors", value) => *value = access.has_origins.into(),
                ("runs_idempotency", Value::Object(terms)) => {
                    terms.insert("retention_seconds".into(), access.idempotency_window.as_secs().into());
                }
                (name, Value::Bool(is_on)) => *is_on &= access.may_use(name),
                _ => {}
            }
        }
    }
    serde_json::to_vec(&document).ok()
}

impl Access<'_> {
    fn may_call(&self, endpoint: &Value) -> bool {
        let text = |key| endpoint.get(key).and_then(Value::as_str).unwrap_or_default();
        let (method, path) = (text("method"), text("path"));
        // A placeholder such as `{run_id}` passes for an ID.
        let is_granted = |Target { endpoint, .. }: &Target| {
            endpoint.method == method && self.groups.contains(&endpoint.group)
        };
        (path == "/health" && self.has_health) || Target::all_at(path).iter().any(is_granted)
    }

    fn may_use(&self, feature: &str) -> bool {
        let group = match feature {
            "chat_completions" | "chat_completions_streaming" => Group::Chat,
            "responses_api" | "responses_streaming" => Group::Responses,
            "run_submission" | "run_status" | "run_events_sse" | "run_stop" | "run_steer"
            | "runs_idempotency" => Group::Runs,
            "run_approval_response" | "approval_events" => Group::Approvals,
            "session_resources" | "session_chat" | "session_chat_streaming" | "session_fork" => {
                Group::Sessions
            }
            "jobs_admin" => Group::Jobs,
            "skills_api" => Group::Inventory,
            "model_options" => return self.pass_fields.iter().any(|field| field == feature),
            "tool_progress_events"
            | "reasoning_streaming"
            | "session_continuity_header"
            | "session_key_header" => return true,
            _ => return false,
        };
        self.groups.contains(&group)
    }
}
