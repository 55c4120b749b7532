//! A whole response, ready to be written.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use serde::Serialize;

use crate::outcome::{Outcome, Refusal};

#[derive(Clone, Debug)]
pub struct Answer {
    pub outcome: Outcome,
    /// For the log only.
    pub detail: Cow<'static, str>,
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Bytes,
}

impl Answer {
    pub const JSON: &str = "application/json; charset=utf-8";

    pub fn json(outcome: Outcome, body: &impl Serialize) -> Self {
        #[expect(clippy::expect_used, reason = "only a map whose keys are not strings fails to serialize")]
        let body = serde_json::to_vec(body).expect("answers have string keys");
        Self::new(outcome, Self::JSON, body.into())
    }

    pub fn text(outcome: Outcome, body: impl Into<Bytes>) -> Self {
        Self::new(outcome, "text/plain; charset=utf-8", body.into())
    }

    pub fn new(outcome: Outcome, content_type: &'static str, body: Bytes) -> Self {
        let headers = vec![(CONTENT_TYPE, HeaderValue::from_static(content_type))];
        Self { outcome, detail: "".into(), status: outcome.status(), headers, body }
    }

    /// A refusal's status, `Retry-After` and cause, around a body in the door's own shape.
    pub fn refusing(refusal: &Refusal, body: &impl Serialize) -> Self {
        let mut answer = Self::json(refusal.outcome, body).log_detail(refusal.detail.clone());
        answer.headers.extend(refusal.retry_after().map(|seconds| (RETRY_AFTER, seconds.into())));
        answer
    }

    /// For a read-only path: a 405, unless `method` is GET or HEAD.
    pub fn unless_get_or_head(method: &Method) -> Option<Self> {
        let refusal = || Self::from(Refusal::from(Outcome::MethodNotAllowed)).with_header(ALLOW, "GET, HEAD");
        (!matches!(*method, Method::GET | Method::HEAD)).then(refusal)
    }

    pub fn log_detail(self, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { detail: detail.into(), ..self }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        let body = if status == StatusCode::NO_CONTENT { Bytes::new() } else { self.body };
        Self { status, body, ..self }
    }

    pub fn with_header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.push((name, HeaderValue::from_static(value)));
        self
    }
}

/// In the shape of Hermes's webhook errors.
impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        #[derive(Serialize)]
        struct Body<'a> {
            error: &'a str,
            reason: &'static str,
        }
        Self::refusing(&refusal, &Body { error: &refusal.message, reason: refusal.outcome.word() })
    }
}
