//! What Hermes reads in a call's body, and what its answers hold.

use http::StatusCode;
use serde_json::json;

use crate::outcome::Outcome;
use crate::payload::Json;

/// The fields of a call that name a session, a conversation and a previous response.
pub(crate) const NAME_FIELDS: [&str; 3] = ["session_id", "conversation", "previous_response_id"];
/// Of the headers of Hermes's answer, these go on, and its own `X-Hermes-*`.
pub(crate) const PASSED_BACK: [&str; 5] =
    ["content-type", "cache-control", "retry-after", "x-accel-buffering", "x-content-type-options"];

/// A system message that spells `mark` in spaces and tabs, to go last in a chat's `messages`.
///
/// Hermes names a chat's session by a hash of its system messages and first user message, so this
/// changes the name. It then trims the system prompt, so the model reads what it would have read.
pub(crate) fn invisible_message(mark: &[u8]) -> String {
    let bits = String::from_iter(mark.iter().map(|byte| format!("{byte:08b}")));
    json!({ "role": "system", "content": bits.replace('0', " ").replace('1', "\t") }).to_string()
}

/// The ID in a new run, a response, or a stream's first event. Hermes writes it first, so
/// the start of a large one will do.
pub(crate) fn created_id(json: &[u8]) -> Option<String> {
    let [run_id, id, response] = Json::start_of(json).pick(["run_id", "id", "response"]);
    [run_id, id, response.and_then(|response| response.member("id"))]
        .into_iter()
        .find_map(|id| Some(id?.string()?.into_owned()))
}

pub(crate) fn outcome_of(status: StatusCode) -> Outcome {
    match status.as_u16() {
        200..300 => Outcome::Ok,
        400 => Outcome::BadRequest,
        401 => Outcome::HermesRefused,
        404 => Outcome::NotFound,
        429 => Outcome::HermesRateLimited,
        503 => Outcome::HermesUnavailable,
        _ => Outcome::HermesFailed,
    }
}
