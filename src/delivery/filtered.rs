//! A queued route keeps the bodies of filtered events for a while, so that a wrong rule loses nothing.

use http::{HeaderMap, HeaderValue};
use serde_bytes::ByteBuf;

use super::alias::AliasName;
use super::event::{Event, Identity};
use super::items::{self, Next};
use super::queue;
use super::record::Delivery;
use super::sift::{sift, stated_type, type_in_body};
use crate::config::Route;
use crate::fingerprint::excerpt;
use crate::hermes::webhook::OutboundRequest;
use crate::payload::{Payload, Sifted};
use crate::store::{Result, Txn, rate};

/// What a route keeps at once, and again over each `keep_delivered`. No rate bounds filtered events.
const MAX_SIZE: u64 = 16 << 20;
const UNREADABLE: &str = "its body cannot be read";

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
    delivery: Delivery,
    mut request: OutboundRequest,
) -> std::result::Result<Event, &'static str> {
    const STILL_DROPPED: &str = "the route's filter still drops it; mend the rule first";
    let Delivery { event_type, shown_id, .. } = delivery;
    let header =
        |(name, value): &(String, ByteBuf)| Some((name.parse().ok()?, HeaderValue::from_bytes(value).ok()?));
    let headers = HeaderMap::from_iter(request.headers.iter().filter_map(header));
    let payload = Payload::read(request.body.clone(), &headers, false).map_err(|_| UNREADABLE)?;
    let (rewritten, new_type, items) = match sift(route, &headers, &payload, shown_id.is_some()) {
        Some(Sifted::Passed { payload, event_type: of_first, items }) => {
            (payload, of_first.or(event_type.as_ref().map(|_| "unknown".into())), items)
        }
        Some(Sifted::Dropped(_)) => return Err(STILL_DROPPED),
        Some(Sifted::TooLarge) => return Err("it is too large a batch"),
        None => {
            // What was mended may be where the route looks for the type.
            let stated = stated_type(route, &headers, &payload);
            let (is_stated, is_trimmed) = (stated.is_some(), !route.filter.keep.is_empty());
            let found = stated.or(event_type.clone()).or_else(|| type_in_body(&payload));
            if route.filter.rule_against(found.as_deref(), &payload).is_some() {
                return Err(STILL_DROPPED);
            }
            let trimmed = is_trimmed.then(|| payload.keep(&route.filter.keep));
            (trimmed, if is_stated || is_trimmed { found } else { None }, Vec::new())
        }
    };
    if let Some(payload) = rewritten {
        request.body = payload.body;
        request.set("Content-Type", b"application/json");
    }
    let new_type = new_type.map(|text| excerpt(&text).to_owned());
    if let Some(new_type) = &new_type {
        request.set_event_type(new_type);
    }
    let identity = Identity { event_type: new_type.or(event_type), ..Identity::default() };
    Ok(Event { identity: identity.into(), request, items, ..Event::default() })
}

/// What [`filter_again`] gave, less the items that have gone to Hermes since, or why nothing can go.
pub(super) fn unsent(
    txn: &mut Txn,
    route: &Route,
    event: &Event,
) -> Result<std::result::Result<Event, &'static str>> {
    if event.items.is_empty() {
        return Ok(Ok(event.clone()));
    }
    Ok(match items::next(txn, &event.items, None)? {
        Next::Send { chosen, earlier, has_more: false }
            if earlier.as_ref().is_none_or(|earlier| !earlier.is_in_doubt) =>
        {
            items::part(route, event, &chosen).map_err(|_| UNREADABLE)
        }
        Next::Duplicate(_) | Next::Ignored(_) => {
            Err("its items have all gone to Hermes since, in other batches")
        }
        _ => Err("some of its items are in another batch, whose outcome is not known"),
    })
}

/// Queues what [`unsent`] gave.
pub(super) fn enqueue(txn: &mut Txn, route: &Route, event: &Event, delivery: &mut Delivery) -> Result<()> {
    delivery.event_type.clone_from(&event.identity.event_type);
    delivery.body = event.identity.body.or(delivery.body);
    items::remember(txn, route, event, delivery)?;
    queue::enqueue(txn, delivery, &event.request, delivery.sender_id.map(AliasName::SenderId))
}
