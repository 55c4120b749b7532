//! What an API client is told, in OpenAI's shapes.

use bytes::Bytes;
use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use serde::de::IgnoredAny;
use serde_json::json;

use super::admission::{Kept, Progress};
use crate::answer::Answer;
use crate::hermes::api::{Target, outcome_of};
use crate::outcome::{Outcome, Refusal};

/// The most of an answer that is kept for a retry.
pub(super) const MAX_KEPT: usize = 1 << 20;

pub(super) fn from_refusal(refusal: &Refusal) -> Answer {
    let answer =
        Answer::refusing(refusal, &error(refusal.outcome, refusal.outcome.status(), &refusal.message));
    with_advice(answer)
}

/// Adds the headers that tell a client how to go on after this status.
fn with_advice(answer: Answer) -> Answer {
    match answer.status.as_u16() {
        401 => answer.with_header(WWW_AUTHENTICATE, "Bearer"),
        // OpenAI's SDKs would try these again by themselves, which would either fail or run the agent twice.
        409 | 500 | 502 | 504 => answer.with_header(HeaderName::from_static("x-should-retry"), "false"),
        _ => answer,
    }
}

/// Names the methods of `targets` in a 405.
pub(super) fn with_allow_header(mut answer: Answer, targets: &[Target]) -> Answer {
    if answer.status == StatusCode::METHOD_NOT_ALLOWED {
        answer.headers.extend(methods(targets).map(|methods| (ALLOW, methods)));
    }
    answer
}

pub(super) fn methods(targets: &[Target]) -> Option<HeaderValue> {
    let methods: Vec<_> = targets.iter().map(|target| target.endpoint.method.as_str()).collect();
    methods.join(", ").try_into().ok()
}

/// Hermes's answer as it is, but for an error in plain text, which is given the usual shape.
pub(super) fn from_hermes(
    status: StatusCode,
    headers: Vec<(HeaderName, HeaderValue)>,
    body: Bytes,
) -> Answer {
    let outcome = outcome_of(status);
    match outcome {
        Outcome::Ok => return Answer { outcome, detail: "".into(), status, headers, body },
        Outcome::HermesRefused => {
            return from_refusal(
                &outcome.log_detail("its API key is not hermes.api_key, or the client's hermes_key"),
            );
        }
        _ => {}
    }
    let detail = format!("Hermes said {}", status.as_u16());
    let mut answer = match serde_json::from_slice::<IgnoredAny>(&body) {
        Ok(_) => Answer { outcome, detail: "".into(), status, headers, body },
        // Hermes's own 404s are JSON. This one is its router's.
        Err(_) if status == StatusCode::NOT_FOUND => {
            Answer::json(outcome, &error(outcome, status, "This version of Hermes has no such endpoint"))
        }
        Err(_) => Answer::json(outcome, &error(outcome, status, &detail)).with_status(status),
    };
    if answer.headers.iter().all(|(name, _)| name != RETRY_AFTER) {
        answer
            .headers
            .extend(Refusal::from(outcome).retry_after().map(|seconds| (RETRY_AFTER, seconds.into())));
    }
    with_advice(answer.log_detail(detail))
}

/// What a retry is to get. Only a 2xx is kept, even of a failed run, which may have used its tools.
pub(super) fn to_keep(answer: &Answer) -> Option<Progress> {
    let header =
        |(name, value): &(HeaderName, HeaderValue)| (name.to_string(), value.as_bytes().to_vec().into());
    answer.status.is_success().then(|| match answer.body.len() {
        0..=MAX_KEPT => Progress::Answered(Kept {
            status: answer.status.as_u16(),
            headers: answer.headers.iter().map(header).collect(),
            body: answer.body.to_vec().into(),
        }),
        _ => Progress::TooLarge,
    })
}

pub(super) fn from_kept(kept: Kept) -> Answer {
    let headers = (kept.headers.iter())
        .filter_map(|(name, value)| Some((name.parse().ok()?, HeaderValue::from_bytes(value).ok()?)));
    let answer = Answer {
        outcome: Outcome::Duplicate,
        detail: "".into(),
        status: StatusCode::from_u16(kept.status).unwrap_or_default(),
        headers: headers.collect(),
        body: kept.body.into_vec().into(),
    };
    answer.with_header(HeaderName::from_static("idempotency-replayed"), "true")
}

fn error(outcome: Outcome, status: StatusCode, message: &str) -> serde_json::Value {
    let kind = match status.as_u16() {
        403 => "permission_error",
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    json!({ "error": { "message": message, "type": kind, "param": null, "code": outcome.word() } })
}
