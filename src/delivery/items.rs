//! The items of a batch that have IDs: which of them Hermes has, and which go to it next.
//!
//! An item's record only says where it was sent. Whether it got there is for that delivery's state to say,
//! so an item is never taken for seen because of an attempt that failed.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{Event, Identity};
use super::id::DeliveryId;
use super::record::Delivery;
use crate::config::Route;
use crate::fingerprint::Fingerprint;
use crate::outcome::Refusal;
use crate::payload::Item;
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SentItem {
    delivery: DeliveryId,
    /// The items that it first went with there, and those that it last did. Hermes has it only if the
    /// delivery's `body` is one of these.
    groups: [Fingerprint; 2],
}

pub(super) enum Next {
    /// An item is in flight.
    Wait,
    Send {
        /// By position.
        chosen: Vec<bool>,
        /// The delivery that some of them were sent as before, if that is still open.
        earlier: Option<Delivery>,
        /// Others are left, which cannot go with these.
        has_more: bool,
    },
    /// Hermes has one of several groups, and nobody can say whether an item is in it.
    Unknown(Delivery),
    Ignored(Delivery),
    Duplicate(Delivery),
}

/// The most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    InFlight,
    InDoubt(DeliveryId),
    Failed(DeliveryId),
    New,
    Unknown(DeliveryId),
    Ignored(DeliveryId),
    Taken(DeliveryId),
}

/// Items that Hermes may have go first, under the ID that it would know them by. They go alone, since its
/// `duplicate` would say nothing of any others.
///
/// `finished` is the delivery that these very bytes have ended in. It answers for the items with no record.
pub(super) fn next(txn: &mut Txn, items: &[Item], finished: Option<&Delivery>) -> Result<Next> {
    let (mut standings, mut deliveries) = (Vec::with_capacity(items.len()), BTreeMap::new());
    if let Some(finished) = finished {
        // Only a second attempt can have left items behind, so most replays read none.
        if finished.attempts <= 1 {
            return Ok(Next::Duplicate(finished.clone()));
        }
        deliveries.insert(finished.id, Some(finished.clone()));
    }
    for item in items {
        let Some(sent) = txn.get::<SentItem>(&item.id)? else {
            standings.push(finished.map_or(Standing::New, |finished| Standing::Taken(finished.id)));
            continue;
        };
        let delivery = match deliveries.entry(sent.delivery) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(txn.get::<Delivery>(&sent.delivery)?),
        };
        standings
            .push(delivery.as_ref().map_or(Standing::New, |delivery| sent.standing(txn, item, delivery)));
    }

    use Standing::*;
    let first = standings.iter().copied().min().unwrap_or(New);
    let delivery = match first {
        InFlight => return Ok(Next::Wait),
        New => None,
        InDoubt(id) | Failed(id) | Unknown(id) | Ignored(id) | Taken(id) => deliveries.remove(&id).flatten(),
    };
    let is_chosen = |standing: Standing| match first {
        InDoubt(_) => standing == first,
        _ => standing <= New,
    };
    Ok(match (first, delivery) {
        (Unknown(_), Some(delivery)) => Next::Unknown(delivery),
        (Ignored(_), Some(delivery)) => Next::Ignored(delivery),
        (Taken(_), Some(delivery)) => Next::Duplicate(delivery),
        (_, earlier) => Next::Send {
            chosen: standings.iter().map(|&standing| is_chosen(standing)).collect(),
            earlier,
            has_more: standings
                .iter()
                .any(|&other| !is_chosen(other) && !matches!(other, Ignored(_) | Taken(_))),
        },
    })
}

/// The event with only the `chosen` items. Their IDs stand for its body, which a retry may change.
pub(super) fn part(route: &Route, event: &Event, chosen: &[bool]) -> std::result::Result<Event, Refusal> {
    let kept = event.items.iter().zip(chosen).filter(|&(_, &is_chosen)| is_chosen);
    let items = Vec::from_iter(kept.map(|(item, _)| item.clone()));
    let mut ids = Vec::from_iter(items.iter().map(|item| item.id.as_bytes()));
    ids.sort_unstable();
    let identity = Identity {
        body: Some(Fingerprint::of_parts(ids)),
        event_type: items.first().and_then(|item| item.event_type.clone()),
        ..Identity::clone(&event.identity)
    };
    let mut request = event.request.clone();
    if let Some(batch) = &route.scheme().batch
        && items.len() < event.items.len()
    {
        request.body = batch.select(request.body, chosen)?;
        request.set("Content-Type", b"application/json");
        if identity.event_type != event.identity.event_type {
            request.set_event_type(identity.event_type.as_deref().unwrap_or("unknown"));
        }
    }
    Ok(Event { identity: identity.into(), request, items, ..Event::default() })
}

/// Notes that the items of a [`part`] are on their way as `delivery`, which the caller saves.
pub(super) fn remember(txn: &mut Txn, route: &Route, part: &Event, delivery: &mut Delivery) -> Result<()> {
    if part.items.is_empty() {
        return Ok(());
    }
    let Some(group) = part.identity.body else { return Ok(()) };
    // A ticket keeps aliases from expiring, but cannot list this many items. So they get a later expiry.
    let in_queue = if route.is_queued() { route.queue.max_age } else { Duration::ZERO };
    delivery.expires = delivery.expires.max(txn.latest + route.dedupe_window + in_queue);
    for item in &part.items {
        let earlier = if delivery.is_in_doubt { txn.get::<SentItem>(&item.id)? } else { None };
        let first = match earlier {
            Some(SentItem { delivery: id, groups: [first, _] }) if id == delivery.id => first,
            _ => group,
        };
        txn.put(&item.id, &SentItem { delivery: delivery.id, groups: [first, group] }, delivery.expires)?;
    }
    Ok(())
}

impl SentItem {
    fn standing(&self, txn: &Txn, item: &Item, delivery: &Delivery) -> Standing {
        let (id, state) = (delivery.id, delivery.state());
        match delivery.body {
            Some(group) if !self.groups.contains(&group) => Standing::New,
            _ if delivery.is_being_forwarded(txn) => Standing::InFlight,
            _ if delivery.may_be_redelivered() => Standing::New,
            // Hermes was told only one of the batch's types.
            Some(_) if delivery.was_just_ignored(txn) && item.event_type == delivery.event_type => {
                Standing::Ignored(id)
            }
            None if delivery.was_just_ignored(txn) || !state.is_open() => Standing::Unknown(id),
            _ if !state.is_open() => Standing::Taken(id),
            _ if delivery.is_in_doubt => Standing::InDoubt(id),
            _ => Standing::Failed(id),
        }
    }
}

impl Record for SentItem {
    type Name = Fingerprint;

    const KIND: &'static Kind = Kind::ITEM;
    const DESCRIPTION: &'static str = "item";
    const VERSION: u8 = CHECKSUMMED;
}
