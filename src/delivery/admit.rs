//! What an authentic event does to the store before it goes to Hermes: identity, filter, then limits.

use std::sync::Arc;

use super::alias::AliasName;
use super::attempt::Attempt;
use super::conflict::{NO_ID, OTHER_ID, altered, id_conflict, replay};
use super::event::{Event, Identity};
use super::held::{self, Held};
use super::id::DeliveryId;
use super::items::{self, Next};
use super::lookup::{self, Found};
use super::record::Delivery;
use super::run::gate::{self, Caller};
use super::run::result::ResultClaim;
use super::state::{Move, State};
use super::{filtered, queue};
use crate::config::{DeliveryMode, Route};
use crate::hermes::plugin::Tracking;
use crate::hermes::webhook::OutboundRequest;
use crate::outcome::{Outcome, Refusal};
use crate::payload::Dropped;
use crate::store::rate::{self, Allowance};
use crate::store::{Result, Txn};

#[derive(Debug)]
pub enum Admission {
    Forward {
        attempt: Attempt,
        /// Hermes may have another body under this ID, so its `duplicate` would not be this event's.
        doubtful_body: bool,
        result: Option<ResultClaim>,
    },
    Queued(Option<ResultClaim>),
    Ignored(String),
    Duplicate(Option<ResultClaim>),
    Refused(Refusal),
}

#[derive(Debug, Default)]
pub struct Admitted {
    /// `None` while another request is forwarding the same event.
    pub admission: Option<Admission>,
    /// The request is new, but its route was past its allowance.
    pub is_unrecorded: bool,
    /// The delivery that the request belongs to, if there is a record of one.
    pub delivery: Option<DeliveryId>,
    /// No earlier request belongs to it.
    pub is_new: bool,
    /// It was refused as a replay, and is held as `delivery`.
    pub is_held: bool,
    /// What goes on in place of a batch's whole request.
    pub part: Option<Box<OutboundRequest>>,
    /// The request cannot have its answer yet: once Hermes has that part, it is admitted again.
    pub has_more: bool,
}

/// The rate bounds the records of events that go on. The others are recorded only within an
/// allowance, and past it get the same answer, so that a sender cannot fill the store with them.
pub fn admit(txn: &mut Txn, route: &Route, event: &Event, tracking: Tracking) -> Result<Admitted> {
    let mut admitted = Admitted::default();
    // The request was fresh when it began, but may have been so slow that its record has expired.
    admitted.admission = if event.identity.stale_at.is_some_and(|stale_at| stale_at <= txn.now) {
        let stale = Outcome::StaleTimestamp.log_detail("timestamp is stale by the store's clock");
        Some(Admission::Refused(stale))
    } else if event.items.is_empty() {
        identify(txn, route, event, tracking, &mut admitted)?
    } else {
        identify_items(txn, route, event, tracking, &mut admitted)?
    };
    let allowance = match &admitted.admission {
        Some(Admission::Forward { .. } | Admission::Queued(_)) => return Ok(admitted),
        // What is held has bounds of its own.
        _ if admitted.is_held => return Ok(admitted),
        Some(Admission::Refused(Refusal {
            outcome: Outcome::RateLimited | Outcome::RunLimited | Outcome::QueueFull,
            ..
        })) => Allowance::Refused,
        Some(Admission::Ignored(_)) if event.filtered_by.is_some() => Allowance::Filtered,
        _ => Allowance::Repeated,
    };
    admitted.is_unrecorded = txn.writes_records() && !allowance.spend(txn)?;
    if admitted.is_unrecorded {
        txn.discard_records();
        if admitted.is_new {
            admitted.delivery = None;
        }
    }
    Ok(admitted)
}

/// Has this event been here before? The first rule that matches wins. The delivery is noted in `admitted`.
fn identify(
    txn: &mut Txn,
    route: &Route,
    as_sent: &Event,
    tracking: Tracking,
    admitted: &mut Admitted,
) -> Result<Option<Admission>> {
    let Some((event, found)) = lookup::look_up(txn, route, as_sent)? else {
        return Ok(as_sent.filtered_by.as_ref().map(|dropped| Admission::Ignored(dropped.rule.clone())));
    };
    let (event, identity) = (&*event, &*event.identity);
    let Some(Found { alias, mut delivery, is_copy }) = found else {
        let delivery = begin(txn, identity, admitted);
        return take_in(txn, route, event, tracking, delivery, false).map(Some);
    };
    admitted.delivery = Some(delivery.id);
    let mut refuse = |txn: &mut Txn, why| refuse_and_hold(txn, route, as_sent, why, admitted).map(Some);
    let admission = match delivery.state() {
        _ if is_copy && alias.unsigned_part != identity.unsigned_part => refuse(txn, altered(route))?,
        State::Held(_) if is_copy => refuse(txn, &delivery.detail)?,
        _ if delivery.is_being_forwarded(txn) => None,
        _ if delivery.was_just_ignored(txn) && !identity.clashes_with(&delivery) => Some(ignored(&delivery)),
        state if state.is_open() || state.is_held() => {
            if is_copy {
                held::hand_over(txn, route, identity, &mut delivery)?;
            }
            return take_in(txn, route, event, tracking, delivery, is_copy).map(Some);
        }
        _ if is_copy && !delivery.has_id_of(identity) => refuse(txn, OTHER_ID)?,
        _ if delivery.may_be_redelivered() && !identity.clashes_with(&delivery) => {
            delivery.change_upstream_id();
            delivery.apply(txn, Move::Fail, "its run had failed")?;
            return take_in(txn, route, event, tracking, delivery, is_copy).map(Some);
        }
        _ if is_copy && identity.sender_id.is_none() && identity.stale_at.is_none() => refuse(txn, NO_ID)?,
        _ if identity.clashes_with(&delivery) => Some(Admission::Refused(id_conflict(event))),
        _ => Some(Admission::Duplicate(ResultClaim::of(txn, route, identity, &delivery))),
    };
    // Whatever the answer, this content now belongs to the delivery and cannot start another.
    if !is_copy && let Some(content) = identity.content_alias(route) {
        // An older replica that is sending it needs to read this record to settle it, so the request waits.
        if delivery.has_live_lease(txn) && txn.is_of_older_version::<Delivery>(&delivery.id)? {
            return Ok(None);
        }
        content.point_at(txn, route, identity, &mut delivery)?;
        delivery.save(txn)?;
    }
    Ok(admission)
}

/// The same for a batch whose items have IDs. Those decide, and not the request's own.
fn identify_items(
    txn: &mut Txn,
    route: &Route,
    event: &Event,
    tracking: Tracking,
    admitted: &mut Admitted,
) -> Result<Option<Admission>> {
    let identity = &*event.identity;
    let copied = lookup::by_content(txn, route, identity)?;
    let is_relabelled =
        copied.as_ref().is_some_and(|first| first.alias.unsigned_part != identity.unsigned_part);
    if is_relabelled && !route.scheme().event_in_identity {
        return Ok(Some(Admission::Refused(Outcome::Replay.public_message(altered(route)))));
    }
    let finished = copied.as_ref().map(|first| &first.delivery).filter(|first| first.is_finished());
    let mut belongs_to = |delivery: &Delivery, admission| {
        admitted.delivery = Some(delivery.id);
        Ok(Some(admission))
    };
    let (chosen, earlier, has_more) = match items::next(txn, &event.items, finished)? {
        Next::Wait => return Ok(None),
        Next::Send { chosen, earlier, has_more } => (chosen, earlier, has_more),
        Next::Unknown(delivery) => return belongs_to(&delivery, Admission::Refused(id_conflict(event))),
        Next::Ignored(delivery) => return belongs_to(&delivery, ignored(&delivery)),
        Next::Duplicate(mut delivery) => {
            // A replay may come when the items are forgotten.
            if let (None, Some(content)) = (finished, identity.content_alias(route)) {
                content.point_at(txn, route, identity, &mut delivery)?;
                delivery.save(txn)?;
            }
            let result = ResultClaim::of(txn, route, identity, &delivery);
            return belongs_to(&delivery, Admission::Duplicate(result));
        }
    };
    let mut part = match items::part(route, event, &chosen) {
        Ok(part) => part,
        Err(refusal) => return Ok(Some(Admission::Refused(refusal))),
    };
    if has_more {
        // A content belongs to the delivery of its last part, since that one's end is the whole batch's.
        Arc::make_mut(&mut part.identity).content = None;
    }

    // Unless Hermes may have it, a delivery is tried again only with the items that it had.
    let is_copy = copied.is_some();
    let earlier = earlier.filter(|earlier| earlier.is_in_doubt || !part.identity.clashes_with(earlier));
    let unsent = copied
        .map(|first| first.delivery)
        .filter(|first| !has_more && first.state().is_open() && first.attempts == 0);
    let delivery = earlier.or(unsent).unwrap_or_else(|| begin(txn, identity, admitted));
    admitted.delivery = Some(delivery.id);
    let admission = take_in(txn, route, &part, tracking, delivery, is_copy)?;
    if is_copy && admitted.is_new && matches!(admission, Admission::Refused(_)) {
        // A copy that is turned away leaves no record.
        (admitted.delivery, admitted.is_new) = (None, false);
    }
    (admitted.part, admitted.has_more) = (Some(part.request.into()), has_more);
    Ok(Some(admission))
}

fn begin(txn: &Txn, identity: &Identity, admitted: &mut Admitted) -> Delivery {
    let mut delivery = Delivery::new(txn.wall);
    delivery.sender_id = identity.sender_id;
    delivery.shown_id.clone_from(&identity.shown_id);
    (admitted.delivery, admitted.is_new) = (Some(delivery.id), true);
    delivery
}

fn ignored(delivery: &Delivery) -> Admission {
    Admission::Ignored(format!("less than a minute ago, {}", delivery.detail))
}

fn refuse_and_hold(
    txn: &mut Txn,
    route: &Route,
    event: &Event,
    why: &str,
    admitted: &mut Admitted,
) -> Result<Admission> {
    if let Some(Held { delivery, is_new }) = held::hold(txn, route, event, why)? {
        (admitted.delivery, admitted.is_new, admitted.is_held) = (Some(delivery), is_new, true);
    }
    Ok(Admission::Refused(replay(why, &event.identity, admitted.is_held)))
}

/// Makes the first move of a delivery that is new, open or held. `is_copy` says that this very
/// content has come before. Only an event that will be forwarded spends the rate.
fn take_in(
    txn: &mut Txn,
    route: &Route,
    event: &Event,
    tracking: Tracking,
    mut delivery: Delivery,
    is_copy: bool,
) -> Result<Admission> {
    let identity = &*event.identity;
    delivery.event_type.clone_from(&identity.event_type);
    // Long enough to be listed, even if no alias will ever find it.
    delivery.expires = delivery.expires.max(txn.latest + route.dedupe_window);
    // A copy never records its ID, or a replay could suppress a future event.
    let id_alias = if is_copy { None } else { identity.id_alias() };
    for name in identity.content_alias(route).into_iter().chain(id_alias) {
        name.point_at(txn, route, identity, &mut delivery)?;
    }
    if let Some(weaker) = identity.weaker_content {
        let untimed = Identity { stale_at: None, ..identity.clone() };
        AliasName::Content(weaker).point_at(txn, route, &untimed, &mut delivery)?;
    }

    if *delivery.state() == State::Filtered {
        // What was kept of it has not been through the filter's `keep`.
        txn.delete::<OutboundRequest>(&delivery.id);
    }
    let turned_away = match &event.filtered_by {
        Some(Dropped { rule, .. }) => Some((Move::Filter, rule.as_str(), Admission::Ignored(rule.clone()))),
        None => refusal(txn, route, event, tracking, &delivery)?
            .map(|refusal| (Move::Refuse, refusal.outcome.word(), Admission::Refused(refusal))),
    };
    if let Some((step, detail, admission)) = turned_away {
        if is_copy || delivery.state().is_held() {
            // So that replays use up no allowance, and what is held stays so.
            txn.discard_records();
            return Ok(admission);
        }
        if event.filtered_by.is_some() {
            filtered::keep_body(txn, route, event, &mut delivery)?;
        }
        delivery.apply(txn, step, detail)?;
        return Ok(admission);
    }

    if delivery.state().is_held() {
        // Its sender has shown that it is an event, and that the ID is its own.
        held::release(txn, &mut delivery)?;
        delivery.sender_id = identity.sender_id;
    }
    items::remember(txn, route, event, &mut delivery)?;
    // After an unknown outcome with another body, nobody can say which of the two Hermes has.
    let is_body_unknown = delivery.is_in_doubt && delivery.body != identity.body;
    delivery.body = if is_body_unknown { None } else { identity.body };
    if route.is_queued() {
        // The delivery's own ID, since this request may be a replay under another.
        let aliases =
            identity.content_alias(route).into_iter().chain(delivery.sender_id.map(AliasName::SenderId));
        queue::enqueue(txn, &mut delivery, &event.request, aliases)?;
        return Ok(Admission::Queued(ResultClaim::of(txn, route, identity, &delivery)));
    }
    let mut attempt = Attempt::begin(txn, &mut delivery, Move::Forward)?;
    attempt.body = identity.body;
    attempt.booking = gate::book(txn, route, &delivery, tracking, Caller::Sender)?;
    let result = ResultClaim::of(txn, route, identity, &delivery);
    Ok(Admission::Forward { attempt, doubtful_body: identity.clashes_with(&delivery), result })
}

/// Why the event cannot go on now. If it can, a direct route's rate has been spent on it.
fn refusal(
    txn: &mut Txn,
    route: &Route,
    event: &Event,
    tracking: Tracking,
    delivery: &Delivery,
) -> Result<Option<Refusal>> {
    match route.delivery {
        // Hermes might call it a duplicate of the other body, when the sender is long gone.
        DeliveryMode::Queued if delivery.is_in_doubt && event.identity.clashes_with(delivery) => {
            Ok(Some(id_conflict(event)))
        }
        DeliveryMode::Queued => queue::refusal(txn, route, event.request.size()),
        DeliveryMode::Direct => {
            if let Some(hold) = gate::hold(txn, route, delivery, tracking, Caller::Sender)? {
                return Ok(Some(hold.into()));
            }
            let wait = rate::spend(txn, route.rate)?;
            Ok(wait.map(|wait| Refusal::from(Outcome::RateLimited).with_retry_after(wait)))
        }
    }
}
