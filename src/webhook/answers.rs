//! What a webhook's sender is told, in Hermes's own shapes.

use std::collections::BTreeMap;

use http::header::{ALLOW, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::answer::Answer;
use crate::config::Route;
use crate::hermes::webhook::{RATE_WINDOW, Reply, Verdict};
use crate::outcome::{Outcome, Refusal};
use crate::payload;

/// A success that Hermes had no part in.
pub(super) fn own(outcome: Outcome, id: Option<&str>) -> Answer {
    #[derive(Serialize)]
    struct Body<'a> {
        status: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        delivery_id: Option<&'a str>,
    }
    Answer::json(outcome, &Body { status: outcome.word(), delivery_id: id })
}

/// Hermes's status and body, with the sender's ID in place of the guard's.
pub(super) fn from_hermes(reply: Reply, id: Option<&str>) -> Result<Answer, Refusal> {
    let outcome = reply.verdict.outcome();
    let status = match (reply.verdict, reply.status) {
        (Verdict::Limited, _) => {
            return Err(outcome.log_detail(reply.detail).with_retry_after(RATE_WINDOW));
        }
        (Verdict::Rejected | Verdict::TooLarge, _) | (_, None) => {
            return Err(outcome.log_detail(reply.detail));
        }
        (_, Some(status)) => status,
    };
    if let Some(body) = id.and_then(|id| reply.body_with_id(id)) {
        return Ok(Answer::new(outcome, Answer::JSON, body.into())
            .with_status(status)
            .log_detail(reply.detail));
    }
    let answer = match serde_json::from_slice::<BTreeMap<&str, &RawValue>>(&reply.body) {
        Ok(mut members) => {
            let id = id.and_then(|id| to_raw_value(id).ok());
            members.extend(id.as_deref().map(|id| ("delivery_id", id)));
            Answer::json(outcome, &members)
        }
        Err(_) => Answer::text(outcome, reply.body.clone()),
    };
    Ok(answer.with_status(status).log_detail(reply.detail))
}

/// Adds what this route's sender needs to see.
pub(super) fn for_sender(route: &Route, result: Result<Answer, Refusal>) -> Answer {
    let answer = result.unwrap_or_else(Answer::from);
    let scheme = route.scheme();
    match (answer.status, scheme.success.and_then(|status| StatusCode::from_u16(status).ok())) {
        (status, Some(wanted)) if status.is_success() => answer.with_status(wanted),
        (StatusCode::METHOD_NOT_ALLOWED, _) => answer.with_header(ALLOW, "POST"),
        // Some clients send their password only when challenged.
        (StatusCode::UNAUTHORIZED, _) if scheme.is_basic_auth => {
            answer.with_header(WWW_AUTHENTICATE, "Basic realm=\"hermes-guard\"")
        }
        _ => answer,
    }
}

/// An empty 200 for a form whose sender would show any other success to its user.
pub(super) fn silenced(route: &Route, headers: &HeaderMap, answer: Answer) -> Answer {
    if route.scheme().silent_forms && answer.status.is_success() && payload::is_form(headers, b"") {
        return Answer { status: StatusCode::OK, ..Answer::text(answer.outcome, "") }
            .log_detail(answer.detail);
    }
    answer
}
