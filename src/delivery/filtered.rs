//! A queued route keeps the bodies of filtered events for a while, so that a wrong rule loses nothing.

use http::{HeaderMap, HeaderValue};
use serde_bytes::ByteBuf;

use super::event::Event;
use super::queue;
use super::record::Delivery;
use crate::config::Route;
use crate::fingerprint::excerpt;
use crate::hermes::webhook::{EVENT_FIELDS, OutboundRequest};
use crate::payload::Payload;
use crate::scheme::Place;
use crate::store::{Result, Txn, rate};

/// What a route keeps at once, and again over each `keep_delivered`. No rate bounds filtered events.
const MAX_SIZE: u64 = 16 << 20;

/// Keeps the whole body, since the mended rule may read any field of it.
pub(super) fn keep_body(txn: &mut Txn, route: &Route, event: &Event, delivery: &mut Delivery) -> Result<()> {
    // Once its ID is forgotten, a redelivery may have run as another event.
    let (capacity, keep) =
        (route.queue.max_size.min(MAX_SIZE), route.queue.keep_delivered.min(route.dedupe_window));
    // In doubt, Hermes may have another body under the same ID.
    let is_kept = route.is_queued()
        && route.queue.keeps_filtered
        && !delivery.is_in_doubt
        && rate::spend_bytes(txn, "filtered-bytes:", event.request.size(), capacity, keep)?;
    if is_kept {
        let keep_until = queue::kept_until(txn, keep);
        delivery.body = event.identity.body;
        delivery.expires = delivery.expires.max(keep_until);
        txn.put(&delivery.id, &event.request, keep_until)?;
    } else if delivery.attempts > 0 {
        // An earlier request's, which `retry` would take for this one's.
        txn.delete::<OutboundRequest>(&delivery.id);
    }
    Ok(())
}

/// A kept request as the route's filter would now pass it on, or why it would not.
pub(super) fn filter_again(
    route: &Route,
    event_type: Option<String>,
    mut request: OutboundRequest,
) -> std::result::Result<OutboundRequest, &'static str> {
    let header =
        |(name, value): &(String, ByteBuf)| Some((name.parse().ok()?, HeaderValue::from_bytes(value).ok()?));
    let headers = HeaderMap::from_iter(request.headers.iter().filter_map(header));
    let payload =
        Payload::read(request.body.clone(), &headers, false).map_err(|_| "its body cannot be read")?;
    // What was mended may be where the route looks for the type.
    let stated = Place::first(&route.event, &headers, Some(&payload)).map(|(_, stated)| stated);
    let is_stated = stated.is_some();
    let event_type = stated.or(event_type).or_else(|| {
        let mut fields = payload.root().pick(EVENT_FIELDS).into_iter().flatten();
        fields.find_map(|field| field.text().filter(|text| !text.is_empty()))
    });
    if route.filter.rule_against(event_type.as_deref(), &payload).is_some() {
        return Err("the route's filter still drops it; mend the rule first");
    }
    let is_trimmed = !route.filter.keep.is_empty();
    if is_trimmed {
        request.body = payload.keep(&route.filter.keep).body;
        request.set("Content-Type", b"application/json");
    }
    if let Some(event_type) = event_type.filter(|_| is_stated || is_trimmed) {
        request.set_event_type(excerpt(&event_type));
    }
    Ok(request)
}
