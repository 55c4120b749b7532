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

pub(super) struct Found {
    pub alias: Alias,
    pub delivery: Delivery,
    /// It was found by its content, so the request proves nothing that an earlier one had not.
    pub is_copy: bool,
}

/// Where several events have one content, each has another name for it. The event is returned with its own.
pub(super) fn look_up<'a>(
    txn: &mut Txn,
    route: &Route,
    event: &'a Event,
) -> Result<(Cow<'a, Event>, Option<Found>)> {
    let (mut named, first) = if route.scheme().event_in_identity {
        let (identity, found) = by_type(txn, route, &event.identity)?;
        (Cow::Owned(event.known_by(identity)), found)
    } else {
        (Cow::Borrowed(event), by_content(txn, route, &event.identity)?)
    };
    let identity = &*named.identity;
    let Some(first) = first else {
        let found = by_id(txn, identity)?;
        return Ok((named, found));
    };
    let has_other_id = !first.delivery.has_id_of(identity);
    if !identity.may_be_twin || (!has_other_id && first.alias.event_header == identity.event_header) {
        return Ok((named, Some(first)));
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
            let (sender_id, event_header) = (delivery.sender_id, alias.event_header);
            let former = Identity { sender_id, event_header, ..Identity::clone(&event.identity) };
            if let Some(content) = former.twin_content() {
                txn.put(&AliasName::Content(content), &alias, alias.expires)?;
            }
            by_id(txn, identity)?
        }
        None => Some(first),
    };
    Ok((named, found))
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

/// A content has a place for each type that it has come as. The first is the content's own name, so what was
/// remembered before the type counted is found there. A filtered type gives up its place when no other is free.
fn by_type(txn: &mut Txn, route: &Route, identity: &Identity) -> Result<(Identity, Option<Found>)> {
    let at = |place: u8| {
        let content = identity.content.map(|content| match place {
            0 => content,
            _ => Fingerprint::of_parts([&b"type"[..], content.as_bytes(), &[place]]),
        });
        Identity { content, ..identity.clone() }
    };
    let (mut own, mut free, mut filtered, mut taken) = (None, None, None, None);
    for place in 0..MAX_TYPES {
        match by_content(txn, route, &at(place))? {
            None => _ = free.get_or_insert((place, None)),
            Some(found) if found.alias.event_header == identity.event_header => {
                own = Some((place, Some(found)));
                break;
            }
            Some(found) if *found.delivery.state() == State::Filtered => filtered = Some((place, None)),
            Some(found) => _ = taken.get_or_insert((place, Some(found))),
        }
    }
    let (place, found) = own.or(free).or(filtered).or(taken).unwrap_or_default();
    let sender_id = id_for_type(txn, identity, found.as_ref())?;
    Ok((Identity { sender_id, ..at(place) }, found))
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
                    .is_some_and(|first| first.alias.event_header != identity.event_header)
        }
    };
    Ok(if is_joined { joined } else { identity.sender_id })
}

fn find(txn: &mut Txn, name: Option<AliasName>, is_copy: bool) -> Result<Option<Found>> {
    let Some(name) = name else { return Ok(None) };
    Ok(name.find(txn)?.map(|(alias, delivery)| Found { alias, delivery, is_copy }))
}
