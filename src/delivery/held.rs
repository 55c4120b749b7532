//! Twins: requests whose signed bytes are known, but which may be new events. Nothing tells one from a
//! replay, so it is refused. A queued route also holds it, for an operator to run or forget.

use serde::{Deserialize, Serialize};

use super::alias::{Alias, AliasName};
use super::event::{Event, Identity};
use super::id::DeliveryId;
use super::record::Delivery;
use super::state::{Move, State};
use crate::config::Route;
use crate::fingerprint::Fingerprint;
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};
use crate::time::Time;

const MAX_EVENTS: usize = 256;
const MAX_SIZE: u64 = 64 << 20;
/// So that the replays of one captured request leave room for the twins of others.
const MAX_EVENTS_OF_CONTENT: usize = 16;
/// The twin that passes this is the content's last.
const MAX_SIZE_OF_CONTENT: u64 = 4 << 20;

/// What a route holds. It is counted apart from the queue, whose room a replay must not take.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct HeldEvents(Vec<Entry>);

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    delivery: DeliveryId,
    content: Fingerprint,
    sender_id: Option<Fingerprint>,
    size: u64,
    expires: Time,
}

pub(super) struct Held {
    pub delivery: DeliveryId,
    /// No earlier request was the same twin.
    pub is_new: bool,
}

/// `None` if it is not held, and then nothing is written.
pub(super) fn hold(txn: &mut Txn, route: &Route, event: &Event, why: &str) -> Result<Option<Held>> {
    let identity = &*event.identity;
    if !route.is_queued() || !identity.may_be_twin || event.filtered_by.is_some() {
        return Ok(None);
    }
    let (Some(content), Some(twin)) = (identity.content, identity.twin_content()) else {
        return Ok(None);
    };
    let twin = AliasName::Content(twin);
    if let Some((_, delivery)) = twin.find(txn)?
        && delivery.state().is_held()
    {
        return Ok(Some(Held { delivery: delivery.id, is_new: false }));
    }
    let (mut held, size) = (HeldEvents::load(txn)?, event.request.size());
    if !held.has_room(content, size) {
        return Ok(None);
    }
    let mut aliases = vec![twin];
    if let Some(id) = identity.id_alias() {
        match id.find(txn)? {
            Some((alias, other)) if identity.is_same_event(&alias, &other) => return Ok(None),
            Some(_) => {}
            None => aliases.push(id),
        }
    }

    let mut delivery = Delivery::new(txn.wall);
    delivery.shown_id.clone_from(&identity.shown_id);
    delivery.event_type.clone_from(&identity.event_type);
    delivery.body = identity.body;
    for name in &aliases {
        name.point_at(txn, route, identity, &mut delivery)?;
    }
    // After this, its sender's redelivery may have run and been forgotten.
    let expires = txn.latest + route.dedupe_window;
    delivery.expires = expires;
    txn.put(&delivery.id, &event.request, expires)?;
    delivery.apply(txn, Move::Hold(aliases), why)?;
    held.0.push(Entry { delivery: delivery.id, content, sender_id: identity.sender_id, size, expires });
    held.save(txn)?;
    Ok(Some(Held { delivery: delivery.id, is_new: true }))
}

/// Gives a refused delivery to the twin that now brings its bytes. The refused event's redelivery is then
/// held in its turn, where it would have been called a duplicate of a run that may be another event's.
pub(super) fn hand_over(
    txn: &mut Txn,
    route: &Route,
    twin: &Identity,
    delivery: &mut Delivery,
) -> Result<()> {
    // A redelivery that is signed anew, or is trusted, would not be held: a replay would make it run twice.
    let would_be_held = route.is_queued()
        && twin.may_be_twin
        && twin.stale_at.is_none()
        && !route.scheme().retries_change_body
        && route.trust_from.is_empty();
    let is_overtaken = *delivery.state() == State::Refused && !delivery.has_id_of(twin);
    if !would_be_held || !is_overtaken {
        return Ok(());
    }
    let Some(twins_id) = twin.id_alias() else { return Ok(()) };
    if let Some(former_id) = delivery.sender_id.take().map(AliasName::SenderId)
        && txn.get::<Alias>(&former_id)?.is_some_and(|alias| alias.delivery == delivery.id)
    {
        txn.delete::<Alias>(&former_id);
    }
    delivery.shown_id.clone_from(&twin.shown_id);
    if twins_id.find(txn)?.is_none() {
        twins_id.point_at(txn, route, twin, delivery)?;
    }
    Ok(())
}

/// Stops counting a delivery that is held, and returns its aliases. The caller moves it on, or erases it.
pub(super) fn release(txn: &mut Txn, delivery: &mut Delivery) -> Result<Vec<AliasName>> {
    let State::Held(aliases) = delivery.state().clone() else { return Ok(Vec::new()) };
    let mut held = HeldEvents::load(txn)?;
    held.0.retain(|entry| entry.delivery != delivery.id);
    held.save(txn)?;
    for name in &aliases {
        if let Some(alias) = txn.get_unless_damaged::<Alias>(name)? {
            delivery.expires = delivery.expires.max(alias.expires);
        }
    }
    Ok(aliases)
}

impl HeldEvents {
    pub(super) fn load(txn: &mut Txn) -> Result<Self> {
        let mut held: Self = txn.get_unless_damaged(&())?.unwrap_or_default();
        held.0.retain(|entry| txn.now < entry.expires);
        Ok(held)
    }

    pub(super) fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// Whether one more like any of these would find no room.
    pub(super) fn is_at_bound(&self) -> bool {
        self.0.iter().any(|entry| !self.has_room(entry.content, entry.size))
    }

    /// Those that came under this ID.
    pub(super) fn claiming(&self, id: Fingerprint) -> Vec<DeliveryId> {
        self.0.iter().filter(|entry| entry.sender_id == Some(id)).map(|entry| entry.delivery).collect()
    }

    fn has_room(&self, content: Fingerprint, size: u64) -> bool {
        let same = self.0.iter().filter(|entry| entry.content == content);
        self.0.len() < MAX_EVENTS
            && self.0.iter().map(|entry| entry.size).fold(size, u64::saturating_add) <= MAX_SIZE
            && same.clone().count() < MAX_EVENTS_OF_CONTENT
            && same.map(|entry| entry.size).fold(0, u64::saturating_add) < MAX_SIZE_OF_CONTENT
    }

    fn save(&self, txn: &mut Txn) -> Result<()> {
        txn.put(&(), self, self.0.iter().map(|entry| entry.expires).max().unwrap_or_default())
    }
}

impl Record for HeldEvents {
    type Name = ();

    const KIND: &'static Kind = Kind::HELD;
    const DESCRIPTION: &'static str = "held events";
    const VERSION: u8 = CHECKSUMMED;
}
