//! An authentic request, described once for the steps that follow.

use std::net::IpAddr;

use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue};

use crate::config::Route;
use crate::delivery::{Event, Identity};
use crate::fingerprint::{Fingerprint, excerpt};
use crate::hermes::webhook::{EVENT_FIELDS, EVENT_HEADER, OutboundRequest};
use crate::payload::Payload;
use crate::scheme::{Header, Place, Verified};

/// Hermes can spend minutes on a longer event type, and serves nothing meanwhile. Given a short one
/// in a header, it does not look in the body.
const MAX_TYPE: usize = 8 << 10;

pub fn describe(
    route: &Route,
    headers: &HeaderMap,
    source: IpAddr,
    verified: &Verified,
    payload: Payload,
) -> Event {
    let scheme = route.scheme();
    let (id_place, id) = Place::first(&route.id, headers, Some(&payload)).unzip();
    let (kind_place, stated) = Place::first(&route.event, headers, Some(&payload)).unzip();
    let kind_header = kind_place.and_then(Place::header);
    // Left to itself Hermes finds the type in the body, so it is looked up only when needed here.
    let needed = !route.filter.events.is_empty() || !route.filter.keep.is_empty();
    let may_be_long = payload.body.len() > MAX_TYPE;
    let looks_in_body = stated.is_none() && (needed || may_be_long);
    let fields = if looks_in_body { payload.root().pick(EVENT_FIELDS) } else { Default::default() };
    let is_too_long = may_be_long && fields.iter().flatten().any(|field| field.raw().len() > MAX_TYPE);
    let in_body = || fields.into_iter().find_map(|field| field?.text().filter(|text| !text.is_empty()));
    let (is_stated, label) = (stated.is_some(), kind_header.and(stated.as_ref()).map(Fingerprint::of));
    let kind = stated.or_else(|| (needed || is_too_long).then(in_body)?);
    let kind = kind.or_else(|| is_too_long.then(|| "unknown".into()));

    let body = || Fingerprint::of(&verified.body);
    let id_may_clash = id_place.is_some_and(|place| !scheme.covers(place)) && !scheme.retries_change_body;
    let identity = Identity {
        id: id.as_ref().map(Fingerprint::of).or_else(|| scheme.unique_bodies.then(body)),
        shown_id: id.as_deref().map(|id| excerpt(id).to_owned()),
        content: verified.content,
        stale_at: verified.stale_at,
        label,
        body: id_may_clash
            .then(|| verified.content.filter(|_| scheme.signs_body_alone()).unwrap_or_else(body)),
        kind: kind.as_deref().map(|kind| excerpt(kind).to_owned()),
    };
    let filtered_by = route.filter.rule_against(kind.as_deref(), &payload);

    let trimmed = !route.filter.keep.is_empty();
    let payload = if trimmed && filtered_by.is_none() { payload.keep(&route.filter.keep) } else { payload };
    let mut request = outbound(route, headers, kind_header, payload);
    request.set("X-Forwarded-For", source.to_string().as_bytes());
    if let Some(kind) = identity.kind.as_ref().filter(|_| is_stated || trimmed || is_too_long) {
        let sendable = HeaderValue::from_bytes(kind.as_bytes()).is_ok();
        request.set(EVENT_HEADER, if sendable { kind.as_bytes() } else { b"unknown" });
    }
    Event { sender_id: id, identity: identity.into(), filtered_by, request }
}

/// The payload, with the few of the sender's headers that go on.
fn outbound(
    route: &Route,
    headers: &HeaderMap,
    kind_header: Option<&Header>,
    payload: Payload,
) -> OutboundRequest {
    let mut request = OutboundRequest { headers: Vec::with_capacity(5), body: payload.body };
    let configured =
        route.pass_headers.iter().chain(kind_header).map(|header| (&header.name, header.spelling.as_str()));
    for (name, spelling) in configured.chain([(&CONTENT_TYPE, "Content-Type"), (&USER_AGENT, "User-Agent")]) {
        if let Some(value) = headers.get(name) {
            request.set(spelling, value.as_bytes());
        }
    }
    if payload.rewritten {
        request.set("Content-Type", b"application/json");
    }
    request
}
