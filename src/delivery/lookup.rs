//! Which delivery a request belongs to: it is looked up by its content, and only failing that by its ID.

use std::borrow::Cow;

use super::alias::{Alias, AliasName};
use super::event::{Event, Identity};
use super::record::Delivery;
use super::state::State;
use crate::config::Route;
use crate::fingerprint::Fingerprint;
use crate::store::{Result, Txn};

/// No signature covers the type, so this is also how often a captured request can be made to run.
const MAX_TYPES: u8 = 16;
/// How many of those may be filtered. Each is a record, and perhaps a kept body, that no rate bounds.
const MAX_FILTERED_TYPES: usize = 4;

pub(super) struct Found {
    pub alias: Alias,
    pub delivery: Delivery,
    /// It was found by its content, so the request proves nothing that an earlier one had not.
    pub is_copy: bool,
}

/// Where several events have one content, each has another name for it. The event is returned with its own.
/// `None` for a filtered event whose content has no name left to give it.
pub(super) fn look_up<'a>(
    txn: &mut Txn,
    route: &Route,
    event: &'a Event,
) -> Result<Option<(Cow<'a, Event>, Option<Found>)>> {
    let (mut named, first) = if route.scheme().event_in_identity {
        let Some((place, found)) = place_for_type(txn, route, event)? else { return Ok(None) };
        let sender_id = id_for_type(txn, &event.identity, found.as_ref())?;
        (Cow::Owned(event.known_by(Identity { sender_id, ..at_place(&event.identity, place) })), found)
    } else {
        (Cow::Borrowed(event), by_content(txn, route, &event.identity)?)
    };
    let identity = &*named.identity;
    let Some(first) = first else {
        let found = by_id(txn, identity)?;
        return Ok(Some((named, found)));
    };
    let has_other_id = !first.delivery.has_id_of(identity);
    if !identity.may_be_twin || (!has_other_id && first.alias.unsigned_part == identity.unsigned_part) {
        return Ok(Some((named, Some(first))));
    }

    let is_new_from_sender = identity.is_trusted && has_other_id;
    let as_twin = Identity { content: event.identity.twin_content(), ..identity.clone() };
    let found = match by_content(txn, route, &as_twin)? {
        Some(twin) => {
            named = Cow::Owned(event.known_by(as_twin));
            // The sender itself has now brought what was held, which is more than a copy proves.
            Some(Found { is_copy: !(is_new_from_sender && twin.delivery.state().is_held()), ..twin })
        }
        None if is_new_from_sender => {
            // The content passes to the new event, and so is remembered for that one's whole window.
            let Found { alias, delivery, .. } = first;
            let (sender_id, unsigned_part) = (delivery.sender_id, alias.unsigned_part);
            let former = Identity { sender_id, unsigned_part, ..Identity::clone(&event.identity) };
            if let Some(content) = former.twin_content() {
                txn.put(&AliasName::Content(content), &alias, alias.expires)?;
            }
            by_id(txn, identity)?
        }
        None => Some(first),
    };
    Ok(Some((named, found)))
}

pub(super) fn by_content(txn: &mut Txn, route: &Route, identity: &Identity) -> Result<Option<Found>> {
    find(txn, identity.content_alias(route), true)
}

/// A twin's ID may be a stranger's guess, so it finds the twin only for the very same event.
fn by_id(txn: &mut Txn, identity: &Identity) -> Result<Option<Found>> {
    let is_own = |Found { alias, delivery, .. }: &Found| {
        !delivery.is_twin() || identity.is_same_event(alias, delivery)
    };
    Ok(find(txn, identity.id_alias(), false)?.filter(is_own))
}

/// A content has a place for each type that it has come as. This is the event's, with what is there.
fn place_for_type(txn: &mut Txn, route: &Route, event: &Event) -> Result<Option<(u8, Option<Found>)>> {
    let (mut free, mut others) = (None, Vec::new());
    for place in 0..MAX_TYPES {
        match by_content(txn, route, &at_place(&event.identity, place))? {
            Some(own) if own.alias.unsigned_part == event.identity.unsigned_part => {
                return Ok(Some((place, Some(own))));
            }
            Some(other) => others.push(other),
            None => free = free.or(Some(place)),
        }
    }
    let is_filtered = event.filtered_by.is_some();
    let filtered = others.iter().filter(|other| *other.delivery.state() == State::Filtered).count();
    Ok(match free {
        Some(_) if is_filtered && filtered >= MAX_FILTERED_TYPES => None,
        Some(place) => Some((place, None)),
        None if is_filtered => None,
        // It is taken for a replay of the first.
        None => Some((0, others.into_iter().next())),
    })
}

/// The first place is the content's own name, so what was remembered before the type counted is found there.
fn at_place(identity: &Identity, place: u8) -> Identity {
    let content = identity.content.map(|content| match place {
        0 => content,
        _ => Fingerprint::of_parts([&b"type"[..], content.as_bytes(), &[place]]),
    });
    Identity { content, ..identity.clone() }
}

/// An ID that first came with another type is joined with this one.
fn id_for_type(txn: &mut Txn, identity: &Identity, found: Option<&Found>) -> Result<Option<Fingerprint>> {
    let joined = identity.sender_id.map(|id| identity.with_type(id));
    let is_joined = match found {
        Some(found) if found.delivery.sender_id == joined => true,
        Some(found) if found.delivery.sender_id == identity.sender_id => false,
        _ => {
            find(txn, joined.map(AliasName::SenderId), false)?.is_some()
                || by_id(txn, identity)?
                    .is_some_and(|first| first.alias.unsigned_part != identity.unsigned_part)
        }
    };
    Ok(if is_joined { joined } else { identity.sender_id })
}

fn find(txn: &mut Txn, name: Option<AliasName>, is_copy: bool) -> Result<Option<Found>> {
    let Some(name) = name else { return Ok(None) };
    Ok(name.find(txn)?.map(|(alias, delivery)| Found { alias, delivery, is_copy }))
}
