//! An authentic request, described once for the steps that follow.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{CONTENT_TYPE, USER_AGENT};

use crate::config::Route;
use crate::delivery::{self, Event, Identity};
use crate::fingerprint::{Fingerprint, excerpt};
use crate::hermes::webhook::{EVENT_FIELDS, MAX_EVENT_TYPE, OutboundRequest};
use crate::payload::{Payload, Sifted, is_multipart};
use crate::scheme::{Header, Place, Verified};
use crate::test_request;

pub fn describe(
    route: &Route,
    headers: &HeaderMap,
    source: IpAddr,
    verified: &Verified,
    payload: Payload,
) -> Event {
    let scheme = route.scheme();
    let (id_place, sender_id) = Place::first(&route.id, headers, Some(&payload)).unzip();
    let (type_place, stated_type) = Place::first(&route.event, headers, Some(&payload)).unzip();
    let type_header = type_place.and_then(Place::header);
    let body = || Fingerprint::of(&verified.body);
    // A signature that leaves the body out is held to the one that it first came with.
    let is_body_unsigned = verified.content.is_some() && !scheme.signs_body();
    let unsigned_part = if is_body_unsigned {
        Some(body())
    } else {
        type_header.and(stated_type.as_ref()).map(Fingerprint::of)
    };
    let is_stated = stated_type.is_some();
    let (event_type, is_too_long) =
        if is_stated { (stated_type, false) } else { type_in_body(route, &payload) };

    let id_may_clash = id_place.is_some_and(|place| !scheme.covers(place)) && !scheme.retries_change_body;
    // Two events cannot share a content that has the ID in it. The replay that `selftest` sends is no event.
    let may_share_content = !scheme.unique_bodies
        && !is_body_unsigned
        && !id_place.is_some_and(|place| scheme.covers(place))
        && !test_request::is_marked(headers);
    let may_be_twin = may_share_content && (route.is_queued() || !route.trust_from.is_empty());
    let trust_applies = may_share_content && sender_id.is_some();
    let is_from_sender = || route.trust_from.iter().any(|network| network.contains(&source));
    let mut identity = Identity {
        sender_id: sender_id.as_ref().map(Fingerprint::of).or_else(|| scheme.unique_bodies.then(body)),
        shown_id: sender_id.as_deref().map(|id| excerpt(id).to_owned()),
        content: verified.content,
        weaker_content: scheme.has_weaker_beside(headers).then(body),
        stale_at: verified.stale_at,
        unsigned_part,
        body: id_may_clash.then(|| match verified.content {
            // A retry has the same fields, but often a new boundary.
            _ if payload.rewritten && is_multipart(headers) => Fingerprint::of(&payload.body),
            // That spares hashing it again.
            Some(content) if scheme.signs_body_alone() => content,
            _ => body(),
        }),
        event_type: event_type.as_deref().map(|text| excerpt(text).to_owned()),
        trust_applies,
        may_be_twin,
        is_trusted: trust_applies && is_from_sender(),
    };

    let is_trimmed = !route.filter.keep.is_empty();
    let sifted = delivery::sift(route, headers, &payload, sender_id.is_some());
    let (is_batch, is_too_large) = (sifted.is_some(), matches!(sifted, Some(Sifted::TooLarge)));
    let (payload, filtered_by, items) = match sifted {
        None => match route.filter.rule_against(event_type.as_deref(), &payload) {
            None if is_trimmed => (payload.keep(&route.filter.keep), None, Vec::new()),
            dropped => (payload, dropped, Vec::new()),
        },
        Some(Sifted::Passed { payload: passed, event_type: of_first, items }) => {
            identity.event_type = of_first.or(event_type.map(|_| "unknown".into()));
            (passed.unwrap_or(payload), None, items)
        }
        Some(Sifted::Dropped(dropped)) => (payload, Some(dropped), Vec::new()),
        Some(Sifted::TooLarge) => (payload, None, Vec::new()),
    };
    let mut request = outbound(route, headers, type_header, payload);
    request.set("X-Forwarded-For", source.to_string().as_bytes());
    if let Some(event_type) = &identity.event_type
        && (is_stated || is_trimmed || is_too_long || is_batch)
    {
        request.set_event_type(event_type);
    }
    Event { sender_id, identity: identity.into(), filtered_by, request, items, is_too_large }
}

/// The event type that Hermes would find in the body, and whether a field that it reads is too long.
/// Hermes can do that by itself, so the type is given only where the guard needs it.
fn type_in_body(route: &Route, payload: &Payload) -> (Option<String>, bool) {
    let is_needed = !route.filter.events.is_empty() || !route.filter.keep.is_empty();
    if !is_needed && payload.body.len() <= MAX_EVENT_TYPE {
        return (None, false);
    }
    let fields = payload.root().pick(EVENT_FIELDS);
    let is_too_long = fields.iter().flatten().any(|field| field.raw().len() > MAX_EVENT_TYPE);
    let found = fields.into_iter().flatten().find_map(|field| field.text().filter(|text| !text.is_empty()));
    match (is_too_long, is_needed) {
        (true, _) => (found.or_else(|| Some("unknown".into())), true),
        (false, true) => (found, false),
        (false, false) => (None, false),
    }
}

/// The payload, with the few of the sender's headers that go on.
fn outbound(
    route: &Route,
    headers: &HeaderMap,
    type_header: Option<&Header>,
    payload: Payload,
) -> OutboundRequest {
    let mut request = OutboundRequest { headers: Vec::with_capacity(5), body: payload.body };
    let configured =
        route.pass_headers.iter().chain(type_header).map(|header| (&header.name, header.spelling.as_str()));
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
