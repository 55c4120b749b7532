//! What Hermes's webhook port is sent.

mod reply;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::time::{Instant, timeout_at};
use url::Url;

pub use self::reply::{Reply, Verdict};
use super::client::{Failure, Head, HermesClient, Response, late};
use super::plugin::{Mark, TOKEN_HEADER, Token};
use crate::payload::Path;
use crate::scheme::{Header, Key, Place, Scheme};
use crate::time::Time;

/// Hermes reads this before any other ID header, whatever the signature's scheme.
const ID_HEADER: &str = "X-GitHub-Delivery";
/// And this before any other event header, or the body.
pub(crate) const EVENT_HEADER: &str = "X-GitHub-Event";
/// Where Hermes looks for the event type when no header has it.
pub(crate) const EVENT_FIELDS: [&str; 2] = ["event_type", "type"];
/// Hermes can spend minutes on a longer event type, and serves nothing meanwhile. Given a short one
/// in a header, it does not look in the body.
pub(crate) const MAX_EVENT_TYPE: usize = 8 << 10;
/// Hermes limits each route over a sliding window this long, and does not say when there will be room.
pub(crate) const RATE_WINDOW: Duration = Duration::from_mins(1);

/// The longest that a route with `coalesce` holds an event, unless it is set to hold it longer.
pub(crate) const COALESCE_FOR: Duration = Duration::from_mins(5);

const MAX_ANSWER: usize = 32 << 10;

pub(crate) fn path(profile: Option<&str>, route: &str) -> String {
    format!("{}/webhooks/{route}", profile.map(|profile| format!("/p/{profile}")).unwrap_or_default())
}

/// Where Hermes looks for an event's type, in order.
pub(crate) fn event_places() -> Vec<Place> {
    let fields = EVENT_FIELDS.iter().filter_map(|field| Path::parse(field).ok().map(Place::Field));
    header_places(&[EVENT_HEADER, "X-GitLab-Event"]).into_iter().chain(fields).collect()
}

/// And for its ID.
pub(crate) fn id_places() -> Vec<Place> {
    header_places(&["X-GitHub-Delivery", "svix-id", "X-Request-ID"])
}

fn header_places(names: &[&str]) -> Vec<Place> {
    names.iter().filter_map(|name| Header::parse(name).ok().map(Place::Header)).collect()
}

/// Whether some version of Hermes checks this scheme's signature itself, so that its sender may have been
/// calling Hermes directly.
pub(crate) fn verifies(scheme: &Scheme) -> bool {
    scheme.headers.iter().any(|header| is_reserved(&header.name))
}

/// Whether a sender's header may go on. `event` is where its route reads the event type.
pub(crate) fn may_pass(header: &Header, scheme: &Scheme, event: &[Place]) -> bool {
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
    NAMES.contains(&name)
        || ["svix-", "webhook-", "x-hermes-guard-"].iter().any(|prefix| name.starts_with(prefix))
}

/// One route of Hermes's.
pub struct Destination<'a> {
    pub url: &'a Url,
    pub path: &'a str,
    /// The route's secret there.
    pub key: &'a Key,
    pub timeout: Duration,
}

/// An event as Hermes will get it, less the ID and signature that each attempt adds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OutboundRequest {
    /// Each name as it is to be spelled, since Hermes's filters are case-sensitive.
    pub headers: Vec<(String, ByteBuf)>,
    #[serde(serialize_with = "bytes_out", deserialize_with = "bytes_in")]
    pub body: Bytes,
}

impl OutboundRequest {
    /// A header that is there already keeps its spelling.
    pub fn set(&mut self, name: &str, value: &[u8]) {
        match self.headers.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some((_, known)) => *known = value.to_vec().into(),
            None => self.headers.push((name.to_owned(), value.to_vec().into())),
        }
    }

    /// Tells Hermes the event's type, so that it does not look in the body.
    pub fn set_event_type(&mut self, event_type: &str) {
        let is_sendable = HeaderValue::from_bytes(event_type.as_bytes()).is_ok();
        self.set(EVENT_HEADER, if is_sendable { event_type.as_bytes() } else { b"unknown" });
    }

    pub fn size(&self) -> u64 {
        let headers = self.headers.iter().flat_map(|(name, value)| [name.len(), value.len()]);
        headers.fold(self.body.len(), usize::saturating_add) as u64
    }
}

impl HermesClient {
    /// Signs `request` as of now and sends it under `id`. With a `token`, the plugin tracks its run.
    pub(crate) async fn deliver(
        &self,
        to: &Destination<'_>,
        id: &str,
        token: Option<Token>,
        request: &OutboundRequest,
    ) -> Reply {
        let deadline = Instant::now() + to.timeout;
        let sent = async {
            let mut head = signed_head(to, id, request, Time::now());
            if let Some(token) = token {
                head.add(TOKEN_HEADER, token.text());
            }
            let response = self.send(to.url, head, &request.body, deadline).await?;
            let (status, plugin) = (response.status, Mark::of(response.headers()));
            let body = timeout_at(deadline, read_answer(response)).await;
            Ok(Reply { plugin, ..Reply::new(status, body.map_err(late)??) })
        };
        sent.await.unwrap_or_else(|failure: Failure| failure.into())
    }
}

/// Hermes echoes the event's type, however long. Of such an answer only the status is kept.
async fn read_answer(mut response: Response<'_>) -> Result<Bytes, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_ANSWER {
            body.truncate(1 << 10);
            return Ok(reply::first_member(&body).into());
        }
    }
    response.release().await;
    Ok(body.into())
}

fn signed_head(to: &Destination, id: &str, request: &OutboundRequest, now: Time) -> Head {
    let timestamp = now.secs().to_string();
    let signature = to.key.mac(&[timestamp.as_bytes(), b".", &request.body]).unwrap_or_default();
    let mut head = Head::new(&Method::POST, to.path);
    request.headers.iter().for_each(|(name, value)| head.add(name, value));
    head.add(ID_HEADER, id);
    head.add("X-Webhook-Timestamp", timestamp);
    let mut digits = vec![0; signature.len().saturating_mul(2)];
    // It fails only for a buffer of another length.
    let _ = hex::encode_to_slice(signature, &mut digits);
    head.add("X-Webhook-Signature-V2", digits);
    head
}

fn bytes_out<S: serde::Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_bytes(bytes)
}

fn bytes_in<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    ByteBuf::deserialize(from).map(|bytes| bytes.into_vec().into())
}
