//! Reading the records of version 1, which 0.1.0 wrote. IDs were text then, and nothing had a checksum.

use serde::Deserialize;

use super::alias::{Alias, AliasName};
use super::id::DeliveryId;
use super::record::Delivery;
use super::state::{State, Ticket};
use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::OutboundRequest;
use crate::store::Lease;
use crate::time::Time;

/// Five failures parked an event, as ten strikes do now.
const STRIKES_PER_FAILURE: u32 = 2;

#[derive(Deserialize)]
struct OldDelivery<'a> {
    id: &'a str,
    sender_id: Option<Fingerprint>,
    shown_id: Option<String>,
    event_type: Option<String>,
    body: Option<Fingerprint>,
    state: OldState,
    detail: String,
    generation: u32,
    is_in_doubt: bool,
    attempts: u32,
    received: Time,
    updated: Time,
    expires: Time,
    ticket: Option<OldTicket>,
}

#[derive(Deserialize)]
enum OldState {
    Filtered,
    Refused,
    Forwarding(Lease),
    Failed,
    Unknown,
    Ignored,
    Delivered,
    Waiting,
    Sending(Lease),
    Parked,
}

#[derive(Deserialize)]
struct OldTicket {
    queued: Time,
    size: u64,
    failures: u32,
    pinned: Vec<String>,
}

pub(super) fn delivery(fields: &[u8]) -> Option<Delivery> {
    let old: OldDelivery = postcard::from_bytes(fields).ok()?;
    let ticket = old.ticket.and_then(ticket);
    let state = match old.state {
        OldState::Filtered => State::Filtered,
        OldState::Refused => State::Refused,
        OldState::Forwarding(lease) => State::Forwarding(lease),
        OldState::Failed => State::Failed,
        OldState::Unknown => State::Unknown,
        OldState::Ignored => State::Ignored,
        OldState::Delivered => State::Delivered,
        OldState::Waiting => State::Waiting(ticket?),
        OldState::Sending(lease) => State::Sending(ticket?, lease),
        OldState::Parked => State::Parked(ticket?),
    };
    let mut delivery = Delivery::restored(DeliveryId::parse(old.id)?, state, old.received);
    delivery.sender_id = old.sender_id;
    delivery.shown_id = old.shown_id;
    delivery.event_type = old.event_type;
    delivery.body = old.body;
    delivery.detail = old.detail;
    delivery.generation = old.generation;
    delivery.is_in_doubt = old.is_in_doubt;
    delivery.attempts = old.attempts;
    delivery.updated = old.updated;
    delivery.expires = old.expires;
    Some(delivery)
}

pub(super) fn alias(fields: &[u8]) -> Option<Alias> {
    let (delivery, unsigned_part, expires) = postcard::from_bytes(fields).ok()?;
    Some(Alias { delivery: DeliveryId::parse(delivery)?, unsigned_part, expires })
}

pub(super) fn queue_slot(fields: &[u8]) -> Option<DeliveryId> {
    DeliveryId::parse(postcard::from_bytes(fields).ok()?)
}

/// With no checksum, the only damage that shows is a zeroed part. No payload holds a NUL, and one in
/// UTF-16 has at most two zero bytes together.
pub(super) fn body(fields: &[u8]) -> Option<OutboundRequest> {
    let request: OutboundRequest = postcard::from_bytes(fields).ok()?;
    let is_utf16 = matches!(*request.body, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let has_hole = memchr::memmem::find(&request.body, if is_utf16 { &[0; 3] } else { &[0] }).is_some();
    if has_hole { None } else { Some(request) }
}

fn ticket(old: OldTicket) -> Option<Ticket> {
    let pinned = old.pinned.iter().map(|name| alias_name(name)).collect::<Option<_>>()?;
    let strikes = old.failures.saturating_mul(STRIKES_PER_FAILURE);
    Some(Ticket { queued: old.queued, size: old.size, strikes, pinned })
}

fn alias_name(text: &str) -> Option<AliasName> {
    match text.split_once(':')? {
        ("id", fingerprint) => Fingerprint::parse(fingerprint).map(AliasName::SenderId),
        ("signed", fingerprint) => Fingerprint::parse(fingerprint).map(AliasName::Content),
        _ => None,
    }
}
