//! What an authentic event does to the store before it goes to Hermes: identity, filter, then limits.

use std::time::Duration;

use super::alias::{Alias, AliasName};
use super::attempt::Attempt;
use super::event::{Event, Identity};
use super::id::DeliveryId;
use super::record::Delivery;
use super::run::gate::{self, Caller};
use super::run::record::End;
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

/// For this long, what Hermes has ignored is not sent to it again.
const IGNORED_FOR: Duration = Duration::from_secs(60);
/// A content's alias outlives its timestamp by this, so that it cannot expire within a transaction.
const MARGIN: Duration = Duration::from_secs(15);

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

#[derive(Debug)]
pub struct Admitted {
    /// `None` while another request is forwarding the same event.
    pub admission: Option<Admission>,
    /// The request is new, but its route was past its allowance.
    pub is_unrecorded: bool,
    /// The delivery that the request belongs to, if there is a record of one.
    pub delivery: Option<DeliveryId>,
    /// No earlier request belongs to it.
    pub is_new: bool,
}

/// The rate bounds the records of events that go on. The others are recorded only within an
/// allowance, and past it get the same answer, so that a sender cannot fill the store with them.
pub fn admit(txn: &mut Txn, route: &Route, event: &Event, tracking: Tracking) -> Result<Admitted> {
    let mut admitted = Admitted { admission: None, is_unrecorded: false, delivery: None, is_new: false };
    admitted.admission = identify(txn, route, event, tracking, &mut admitted)?;
    let allowance = match &admitted.admission {
        Some(Admission::Forward { .. } | Admission::Queued(_)) => return Ok(admitted),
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
        admitted.delivery.take_if(|_| admitted.is_new);
    }
    Ok(admitted)
}

pub(crate) fn id_conflict() -> Refusal {
    Outcome::IdConflict.public_message("This delivery ID came with another body within the route's dedupe_window; give each event its own ID")
}

/// Has this event been here before? It is looked up by its content, and only failing that by its ID.
/// The first rule that matches wins. The delivery is noted in `admitted`.
fn identify(
    txn: &mut Txn,
    route: &Route,
    event: &Event,
    tracking: Tracking,
    admitted: &mut Admitted,
) -> Result<Option<Admission>> {
    let identity = &*event.identity;
    // The request was fresh when it began, but may have been so slow that its record has expired.
    if identity.stale_at.is_some_and(|stale_at| stale_at <= txn.now) {
        let stale = Outcome::StaleTimestamp.log_detail("timestamp is stale by the store's clock");
        return Ok(Some(Admission::Refused(stale)));
    }
    let by_content = find(txn, identity.content_alias(route))?;
    let is_copy = by_content.is_some();
    let found = if is_copy { by_content } else { find(txn, identity.id_alias())? };
    let Some((alias, mut delivery)) = found else {
        let mut delivery = Delivery::new(txn.wall);
        delivery.sender_id = identity.sender_id;
        delivery.shown_id.clone_from(&identity.shown_id);
        (admitted.delivery, admitted.is_new) = (Some(delivery.id), true);
        return take_in(txn, route, event, tracking, delivery, false).map(Some);
    };
    admitted.delivery = Some(delivery.id);
    let replay = |why| Some(Admission::Refused(Outcome::Replay.public_message(why)));
    let admission = match delivery.state() {
        _ if is_copy && alias.event_header != identity.event_header => {
            replay("This signed content already came as another event type")
        }
        State::Forwarding(lease) if lease.is_live(txn) => None,
        State::Ignored
            if txn.wall.distance(delivery.updated) < IGNORED_FOR && !identity.clashes_with(&delivery) =>
        {
            Some(Admission::Ignored(format!("less than a minute ago, {}", delivery.detail)))
        }
        state if state.is_open() => return take_in(txn, route, event, tracking, delivery, is_copy).map(Some),
        _ if is_copy && delivery.sender_id != identity.sender_id => {
            replay("This signed content already came under another delivery ID")
        }
        _ if is_redelivery_of_failed_run(&delivery) && !identity.clashes_with(&delivery) => {
            delivery.change_upstream_id();
            delivery.apply(txn, Move::Fail, "its run had failed")?;
            return take_in(txn, route, event, tracking, delivery, is_copy).map(Some);
        }
        _ if is_copy && identity.sender_id.is_none() && identity.stale_at.is_none() => replay(
            "These signed bytes already came within the route's replay_window; a new event needs a different body",
        ),
        _ if identity.clashes_with(&delivery) => Some(Admission::Refused(id_conflict())),
        _ => Some(Admission::Duplicate(ResultClaim::of(txn, route, identity, &delivery))),
    };
    // Whatever the answer, this content now belongs to the delivery and cannot start another.
    if !is_copy && let Some(content) = identity.content_alias(route) {
        // An older replica that is sending it needs to read this record to settle it, so the request waits.
        let is_in_flight = delivery.state().lease().is_some_and(|lease| lease.is_live(txn));
        if is_in_flight && txn.is_of_older_version::<Delivery>(&delivery.id)? {
            return Ok(None);
        }
        add_alias(txn, route, identity, content, &mut delivery)?;
        delivery.save(txn)?;
    }
    Ok(admission)
}

/// Where the guard keeps no body, only the sender can have a run repeated, if that is safe.
fn is_redelivery_of_failed_run(delivery: &Delivery) -> bool {
    let run = delivery.current_run().filter(|run| run.queued.is_none());
    run.and_then(|run| run.end.as_ref()).is_some_and(End::is_safe_to_repeat)
}

/// Makes the first move of a delivery that is new, or still open. `is_copy` says that this very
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
        add_alias(txn, route, identity, name, &mut delivery)?;
    }
    if let Some(weaker) = identity.weaker_content {
        let untimed = Identity { stale_at: None, ..identity.clone() };
        add_alias(txn, route, &untimed, AliasName::Content(weaker), &mut delivery)?;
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
        if is_copy {
            // So that replays use up no allowance.
            txn.discard_records();
            return Ok(admission);
        }
        if event.filtered_by.is_some() {
            filtered::keep_body(txn, route, event, &mut delivery)?;
        }
        delivery.apply(txn, step, detail)?;
        return Ok(admission);
    }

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
            Ok(Some(id_conflict()))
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

fn find(txn: &mut Txn, name: Option<AliasName>) -> Result<Option<(Alias, Delivery)>> {
    name.map_or(Ok(None), |name| name.find(txn))
}

fn add_alias(
    txn: &mut Txn,
    route: &Route,
    identity: &Identity,
    name: AliasName,
    delivery: &mut Delivery,
) -> Result<()> {
    let end_of_dedupe = txn.latest + route.dedupe_window;
    let expires = match (name, identity.stale_at) {
        (AliasName::SenderId(_), _) => end_of_dedupe,
        // Past its timestamp too, or raising `tolerance` would let old requests in again.
        (AliasName::Content(_), Some(stale_at)) => end_of_dedupe.max(stale_at + MARGIN),
        (AliasName::Content(_), None) => txn.latest + route.replay_window.unwrap_or_default(),
    };
    delivery.expires = delivery.expires.max(expires);
    txn.put(&name, &Alias { delivery: delivery.id, event_header: identity.event_header, expires }, expires)
}
