//! What Hermes reads in a call's body, and what its answers hold.

use http::StatusCode;

use crate::outcome::Outcome;
use crate::payload::Json;

/// The fields of a call that name a session, a conversation and a previous response.
pub(crate) const NAME_FIELDS: [&str; 3] = ["session_id", "conversation", "previous_response_id"];
/// Of the headers of Hermes's answer, these go on, and its own `X-Hermes-*`.
pub(crate) const PASSED_BACK: [&str; 5] =
    ["content-type", "cache-control", "retry-after", "x-accel-buffering", "x-content-type-options"];

/// How many of a chat's messages Hermes takes for the conversation.
pub(crate) fn turns(fields: Json) -> Option<usize> {
    let is_turn = |message: Json| Some(matches!(&*message.member("role")?.string()?, "user" | "assistant"));
    fields.member("messages")?.elements()?.map(|message| is_turn(message).map(usize::from)).sum()
}

/// The ID in a new run, a response, or a stream's event about a response. Hermes writes it first, so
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
