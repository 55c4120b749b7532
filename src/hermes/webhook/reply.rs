//! What an answer on Hermes's webhook port means. Only Hermes's own words prove anything.

use std::ops::Range;

use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::fingerprint::excerpt;
use crate::hermes::client::Failure;
use crate::hermes::plugin::Mark;
use crate::outcome::Outcome;

/// What became of one attempt.
#[derive(Clone, Debug)]
pub struct Reply {
    pub verdict: Verdict,
    /// Hermes's status, where it gave one.
    pub status: Option<StatusCode>,
    pub body: Bytes,
    /// Where `body` has the value of `delivery_id`, if it is sound JSON and has one.
    pub id_at: Option<Range<usize>>,
    /// For the log and the record. Empty when the event has run, or been delivered.
    pub detail: String,
    /// The plugin that tracks the event's run, if one does.
    pub plugin: Option<Mark>,
}

/// These names are in the names of files in `state_dir`, so they cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Accepted,
    /// Hermes holds it in memory, and will run the latest event of its group.
    Coalesced,
    Delivered,
    Duplicate,
    Ignored,
    /// The route's script dropped it, on purpose or by crashing.
    ScriptDropped,
    Limited,
    /// The secret or the route is not what Hermes has.
    #[strum(serialize = "refused")]
    Rejected,
    TooLarge,
    Unparsable,
    /// A `deliver_only` target failed. Hermes remembers the ID, and had not seen it before.
    Undelivered,
    /// A 500. Hermes may or may not remember the ID.
    Crashed,
    /// Nothing was sent.
    Unreachable,
    /// A proxy's 503, which some give after they have passed the request on.
    ProxyUnavailable,
    /// A 2xx from something that is not Hermes.
    Foreign,
    /// The answer was lost.
    Unknown,
    /// A `duplicate` of an attempt that may have failed.
    Unconfirmed,
}

#[derive(Default, Deserialize)]
struct Words<'a> {
    status: &'a str,
    #[serde(borrow)]
    delivery_id: Option<&'a RawValue>,
    reason: Option<Value>,
}

impl Reply {
    pub fn new(status: StatusCode, body: Bytes) -> Self {
        // Hermes echoes the event's type, which may be a NaN.
        let first;
        let words: Words = match serde_json::from_slice(&body) {
            Ok(words) => words,
            Err(_) => {
                first = first_member(&body);
                serde_json::from_slice(&first).unwrap_or_default()
            }
        };
        let id_at = words.delivery_id.and_then(|id| range_within(&body, id.get()));
        let code = status.as_u16();
        let is_page = body.trim_ascii_start().starts_with(b"<");
        let not_hermes = |verdict, hint| Self::without_answer(verdict, format!("got a {code} {hint}"));
        let other_reason;
        let (verdict, hint) = match (code, words.status) {
            (200..300, "accepted") => (Verdict::Accepted, ""),
            (200..300, "coalesced") => (
                Verdict::Coalesced,
                "coalesced, so it is held in memory until the latest of its group runs, and lost at a restart",
            ),
            (200..300, "delivered") => (Verdict::Delivered, ""),
            (200..300, "duplicate") => (Verdict::Duplicate, ""),
            (200..300, "ignored") => {
                match words.reason.as_ref().map(|reason| reason.as_str().unwrap_or_default()) {
                    None => (Verdict::Ignored, "ignored, as its type is not in the route's events"),
                    Some("filter") => (Verdict::Ignored, "ignored by the route's filter"),
                    Some("script") => (
                        Verdict::ScriptDropped,
                        "ignored by the route's script, which chose that or crashed; its log says which",
                    ),
                    Some(reason) => {
                        other_reason = format!("ignored, for the reason {:?}", excerpt(reason));
                        (Verdict::Ignored, &*other_reason)
                    }
                }
            }
            (200..300, _) => {
                return not_hermes(
                    Verdict::Foreign,
                    "that is not Hermes's; is webhook_url its webhook port?",
                );
            }
            (413, _) if is_page => {
                return not_hermes(Verdict::TooLarge, "from a proxy; raise its limit on bodies");
            }
            (400 | 415 | 422 | 431, _) => (Verdict::Unparsable, "it cannot read the request"),
            (401, _) => (Verdict::Rejected, "its secret for this route is not the guard's hermes_secret"),
            (403, _) => (Verdict::Rejected, "the route is disabled there, or has no secret"),
            (404, _) => {
                (Verdict::Rejected, "it has no such route or profile, or webhook_url is not its webhook port")
            }
            (413, _) => (Verdict::TooLarge, "its max_body_bytes is below the route's max_body"),
            (429, _) => (Verdict::Limited, "its rate_limit is below the route's rate plus burst"),
            (500.., "error") if words.delivery_id.is_some() => {
                (Verdict::Undelivered, "the route's target failed")
            }
            (500, _) if !is_page => (Verdict::Crashed, "see its log"),
            // Taken for Hermes's own, these would have the event run again under a new ID.
            (503, _) => return not_hermes(Verdict::ProxyUnavailable, "from a proxy"),
            (500.., _) => return not_hermes(Verdict::Unknown, "from a proxy"),
            _ => (Verdict::Rejected, "is webhook_url its webhook port?"),
        };
        let detail = if hint.is_empty() { String::new() } else { format!("Hermes said {code}: {hint}") };
        Self { verdict, status: Some(status), body, id_at, detail, plugin: None }
    }

    /// The body, with `id` in place of the ID that Hermes has named in it. `None` if it has named none.
    pub fn body_with_id(&self, id: &str) -> Option<Vec<u8>> {
        let Range { start, end } = self.id_at.clone()?;
        Some([self.body.get(..start)?, &serde_json::to_vec(id).ok()?, self.body.get(end..)?].concat())
    }

    pub fn without_answer(verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { verdict, status: None, body: Bytes::new(), id_at: None, detail: detail.into(), plugin: None }
    }

    pub fn unconfirmed() -> Self {
        Self::without_answer(
            Verdict::Unconfirmed,
            "Hermes has tried its deliver_only target, but its answer was lost; see whether the event arrived",
        )
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let verdict =
            if matches!(failure, Failure::Unreachable(_)) { Verdict::Unreachable } else { Verdict::Unknown };
        Self::without_answer(verdict, failure.to_string())
    }
}

/// `None` unless `part` is a slice of `whole`.
fn range_within(whole: &[u8], part: &str) -> Option<Range<usize>> {
    let start = whole.element_offset(part.as_bytes().first()?)?;
    Some(start..start.saturating_add(part.len()))
}

/// A JSON object cut down to its first member, which in Hermes's answers is the `status`.
pub(super) fn first_member(json: &[u8]) -> Vec<u8> {
    [json.split(|&byte| byte == b',').next().unwrap_or_default(), b"}"].concat()
}

impl Verdict {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Accepted => Outcome::Accepted,
            Self::Coalesced => Outcome::Coalesced,
            Self::ScriptDropped => Outcome::ScriptDropped,
            Self::Delivered => Outcome::Delivered,
            Self::Duplicate => Outcome::Duplicate,
            Self::Ignored => Outcome::Ignored,
            Self::Limited => Outcome::HermesRateLimited,
            Self::Rejected | Self::TooLarge => Outcome::HermesRefused,
            Self::Unparsable | Self::Undelivered | Self::Crashed => Outcome::HermesFailed,
            Self::Unreachable | Self::ProxyUnavailable => Outcome::HermesUnavailable,
            Self::Foreign | Self::Unknown | Self::Unconfirmed => Outcome::HermesTimeout,
        }
    }
}

#[cfg(test)]
impl Reply {
    /// As it is read from what Hermes, or whatever answers for it, puts on the wire.
    pub(crate) fn of(verdict: Verdict) -> Self {
        let (status, body) = match verdict {
            Verdict::Accepted => (202, r#"{"status": "accepted", "event": NaN, "delivery_id": "1"}"#),
            Verdict::Coalesced => (202, r#"{"status": "coalesced", "delivery_id": "1"}"#),
            Verdict::ScriptDropped => (200, r#"{"status": "ignored", "reason": "script"}"#),
            Verdict::Delivered => (200, r#"{"status": "delivered", "delivery_id": "1"}"#),
            Verdict::Duplicate => (200, r#"{"status": "duplicate", "delivery_id": "1"}"#),
            Verdict::Ignored => (200, r#"{"status": "ignored", "event": "push"}"#),
            Verdict::Limited => (429, r#"{"error": "Rate limit exceeded"}"#),
            Verdict::Rejected => (401, r#"{"error": "Invalid signature"}"#),
            Verdict::TooLarge => (413, r#"{"error": "Payload too large"}"#),
            Verdict::Unparsable => (400, r#"{"error": "Cannot parse body"}"#),
            Verdict::Undelivered => {
                (502, r#"{"status": "error", "error": "Delivery failed", "delivery_id": "1"}"#)
            }
            Verdict::Crashed => (500, "500 Internal Server Error"),
            Verdict::ProxyUnavailable => (503, "upstream reset"),
            Verdict::Foreign => (200, "<html>It works!</html>"),
            Verdict::Unknown => (502, r#"{"status": "error"}"#),
            Verdict::Unreachable | Verdict::Unconfirmed => return Self::without_answer(verdict, ""),
        };
        let reply = Self::new(StatusCode::from_u16(status).unwrap(), body.into());
        assert_eq!(reply.verdict, verdict);
        reply
    }
}
