//! What Hermes's webhook port is sent, and what its answers mean.

use bytes::Bytes;
use http::{HeaderName, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::time::Instant;

use super::client::{Client, Failure, Head};
use crate::config::{Hermes, Route};
use crate::outcome::Outcome;
use crate::scheme::{Header, Place, Scheme};
use crate::time::Time;

/// Hermes reads this before any other ID header, whatever the signature's scheme.
const ID_HEADER: &str = "X-GitHub-Delivery";
/// And this before any other event header, or the body.
pub const EVENT_HEADER: &str = "X-GitHub-Event";
/// Where Hermes looks for the event type when no header has it.
pub const EVENT_FIELDS: [&str; 2] = ["event_type", "type"];

const MAX_ANSWER: usize = 1 << 20;

/// Whether a sender's header may go on. `event` is where its route reads the event type.
pub fn may_pass(header: &Header, scheme: &Scheme, event: &[Place]) -> bool {
    event.contains(&Place::Header(header.clone()))
        || !(is_reserved(&header.name) || scheme.headers.contains(header))
}

/// Hermes would obey it, or it frames the request.
fn is_reserved(name: &HeaderName) -> bool {
    const NAMES: [&str; 22] = [
        "x-hub-signature-256",
        "x-gitlab-token",
        "linear-signature",
        "x-hindsight-signature",
        "x-webhook-signature",
        "x-webhook-signature-v2",
        "x-webhook-timestamp",
        "x-github-delivery",
        "x-request-id",
        "x-github-event",
        "x-gitlab-event",
        "x-forwarded-for",
        "host",
        "content-length",
        "content-encoding",
        "transfer-encoding",
        "connection",
        "keep-alive",
        "expect",
        "upgrade",
        "te",
        "trailer",
    ];
    let name = name.as_str();
    NAMES.contains(&name) || name.starts_with("svix-") || name.starts_with("webhook-")
}

/// An event as Hermes will get it, less the ID and signature that each attempt adds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parcel {
    /// Each name as it is to be spelled, since Hermes's filters are case-sensitive.
    pub headers: Vec<(String, ByteBuf)>,
    #[serde(serialize_with = "bytes_out", deserialize_with = "bytes_in")]
    pub body: Bytes,
}

impl Parcel {
    /// A header that is there already keeps its spelling.
    pub fn set(&mut self, name: &str, value: &[u8]) {
        match self.headers.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((_, known)) => *known = value.to_vec().into(),
            None => self.headers.push((name.to_owned(), value.to_vec().into())),
        }
    }

    pub fn size(&self) -> u64 {
        (self.body.len() + self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>())
            as u64
    }
}

/// What became of one attempt.
#[derive(Clone, Debug)]
pub struct Reply {
    pub verdict: Verdict,
    /// Hermes's status, where it gave one.
    pub status: Option<StatusCode>,
    pub body: Bytes,
    /// For the log and the record. Empty when all went well.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter)]
pub enum Verdict {
    Accepted,
    Delivered,
    Duplicate,
    Ignored,
    Limited,
    /// The secret or the route is not what Hermes has.
    Refused,
    TooLarge,
    Unparsable,
    /// A `deliver_only` target failed. Hermes remembers the ID, and had not seen it before.
    Undelivered,
    /// Any other 5xx. Hermes may or may not remember the ID.
    Crashed,
    Unreachable,
    Unknown,
}

impl Client {
    /// Signs `parcel` as of now and sends it under `id`.
    pub async fn deliver(&self, hermes: &Hermes, route: &Route, id: &str, parcel: &Parcel) -> Reply {
        let deadline = Instant::now() + hermes.timeout;
        let sent = async {
            let head = signed_head(route, id, parcel, Time::now());
            let response = self.send(&hermes.webhook_url, head, &parcel.body, deadline).await?;
            let reply = Reply::new(response.status, response.whole(MAX_ANSWER, deadline).await?);
            // Hermes never gives these bare. Taken for its own, they would have the event run again.
            match reply.status.filter(|_| hermes.allow_remote && reply.verdict == Verdict::Crashed) {
                Some(StatusCode::SERVICE_UNAVAILABLE) => Err(Failure::Unreachable("a proxy said 503".into())),
                Some(StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT) => {
                    Err(Failure::Lost("a proxy gave up"))
                }
                _ => Ok(reply),
            }
        };
        match sent.await {
            Ok(reply) => reply,
            Err(failure) => Reply {
                verdict: if matches!(failure, Failure::Lost(_)) {
                    Verdict::Unknown
                } else {
                    Verdict::Unreachable
                },
                status: None,
                body: Bytes::new(),
                detail: failure.to_string(),
            },
        }
    }
}

fn signed_head(route: &Route, id: &str, parcel: &Parcel, now: Time) -> Head {
    let timestamp = now.secs().to_string();
    let signature = route.hermes_key.mac(&[timestamp.as_bytes(), b".", &parcel.body]).unwrap_or_default();
    let mut head = Head::new(&Method::POST, &route.path);
    parcel.headers.iter().for_each(|(name, value)| head.add(name, value));
    head.add(ID_HEADER, id);
    head.add("X-Webhook-Timestamp", timestamp);
    head.add("X-Webhook-Signature-V2", hex::encode(signature));
    head
}

impl Reply {
    fn new(status: StatusCode, body: Bytes) -> Self {
        #[derive(Deserialize)]
        struct Said<'a> {
            status: &'a str,
        }
        let said = serde_json::from_slice::<Said>(&body).map_or("", |said| said.status);
        let (verdict, hint) = match (status.as_u16(), said) {
            (200..300, "delivered") => (Verdict::Delivered, ""),
            (200..300, "duplicate") => (Verdict::Duplicate, ""),
            (200..300, "ignored") => (Verdict::Ignored, ""),
            (200..300, _) => (Verdict::Accepted, ""),
            (400, _) => (Verdict::Unparsable, "it cannot read the body"),
            (401, _) => (Verdict::Refused, "its secret for this route is not the guard's hermes_secret"),
            (403, _) => (Verdict::Refused, "the route is disabled there, or has no secret"),
            (404, _) => (Verdict::Refused, "it has no such route or profile"),
            (413, _) => (Verdict::TooLarge, "its max_body_bytes is below the route's max_body"),
            (429, _) => (Verdict::Limited, "its rate_limit is below the route's rate plus burst"),
            (500.., "error") => (Verdict::Undelivered, "the route's target failed"),
            (500.., _) => (Verdict::Crashed, "see its log"),
            _ => (Verdict::Refused, "is webhook_url its webhook port?"),
        };
        let detail =
            if hint.is_empty() { String::new() } else { format!("Hermes said {}: {hint}", status.as_u16()) };
        Self { verdict, status: Some(status), body, detail }
    }
}

impl Verdict {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Accepted => Outcome::Accepted,
            Self::Delivered => Outcome::Delivered,
            Self::Duplicate => Outcome::Duplicate,
            Self::Ignored => Outcome::Ignored,
            Self::Limited => Outcome::HermesRateLimited,
            Self::Refused | Self::TooLarge => Outcome::HermesRefused,
            Self::Unparsable | Self::Undelivered | Self::Crashed => Outcome::HermesFailed,
            Self::Unreachable => Outcome::HermesUnavailable,
            Self::Unknown => Outcome::HermesTimeout,
        }
    }

    pub fn is_done(self) -> bool {
        matches!(self, Self::Accepted | Self::Delivered | Self::Duplicate)
    }

    /// Whether Hermes turned the request away before its own rate limit counted it.
    pub fn is_free(self) -> bool {
        matches!(self, Self::Unreachable | Self::Limited | Self::Refused | Self::TooLarge)
    }
}

fn bytes_out<S: serde::Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

fn bytes_in<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    ByteBuf::deserialize(from).map(|bytes| bytes.into_vec().into())
}
