//! What each of Hermes's verdicts does to a delivery, however late it is recorded.

use std::time::Duration;

use super::attempt::Attempt;
use super::queue::{self, FAILURE_STRIKES, LOST_ANSWER_STRIKES, MAX_STRIKES, Queue};
use super::record::Delivery;
use super::run;
use super::state::{Move, State};
use super::{coalesced, deliver_only};
use crate::config::Route;
use crate::hermes::webhook::{Reply, Verdict};
use crate::store::rate::{self, Allowance};
use crate::store::{Result, Txn};

use Verdict::*;

#[derive(Debug, Default)]
pub struct Settled {
    /// The reply was a `duplicate` that does not prove the event done.
    pub is_unconfirmed: bool,
    /// A later attempt had begun.
    pub is_late: bool,
    pub parked: Option<Box<Delivery>>,
}

/// Records the reply to an attempt. Harmless to apply twice.
pub fn settle(txn: &mut Txn, route: &Route, attempt: &Attempt, reply: &Reply) -> Result<Settled> {
    let Some(mut delivery) = txn.get::<Delivery>(&attempt.delivery)? else { return Ok(Settled::default()) };
    // The plugin has already said more than any reply can.
    if delivery.run.as_ref().is_some_and(|run| run.upstream_id == attempt.upstream_id) {
        return Ok(Settled::default());
    }
    if matches!(reply.verdict, Delivered | Undelivered) {
        deliver_only::remember(txn)?;
    }
    // A `duplicate` may follow a `coalesced` that was lost.
    if reply.verdict == Coalesced || (reply.verdict == Duplicate && route.coalesce_for.is_some()) {
        coalesced::remember(txn, route)?;
    }
    let is_unconfirmed = reply.verdict == Duplicate
        && reply.plugin.is_none()
        && !duplicate_is_proof(txn, route, &delivery, attempt)?;
    let reply = if is_unconfirmed { &Reply::unconfirmed() } else { reply };
    let is_late = !attempt.is_latest(&delivery);
    run::begin::on_reply(txn, route, &mut delivery, attempt, reply)?;
    match delivery.state() {
        _ if is_late => end_overtaken(txn, route, &mut delivery, attempt, reply)?,
        State::Sending(..) => end_queued(txn, route, &mut delivery, attempt, reply)?,
        _ => end_direct(txn, route, &mut delivery, attempt, reply)?,
    }
    let was_parked_now = !is_late && delivery.state().is_parked();
    Ok(Settled { is_unconfirmed, is_late, parked: was_parked_now.then(|| delivery.into()) })
}

/// Parks an event that was claimed from its queue, and then could not be sent at all.
pub(super) fn park_unsent(
    txn: &mut Txn,
    route: &Route,
    attempt: &Attempt,
    why: &str,
) -> Result<Option<Delivery>> {
    let Some(mut delivery) = attempt.delivery_if_latest(txn)? else { return Ok(None) };
    rate::refund(txn, route.rate)?;
    update_upstream_id(&mut delivery, attempt, Unreachable);
    Queue::load(txn)?.park_first(txn, &mut delivery, why)?;
    Ok(Some(delivery))
}

/// The sender is waiting for the reply, and will retry if need be.
fn end_direct(
    txn: &mut Txn,
    route: &Route,
    delivery: &mut Delivery,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    // If every new event were refunded, the rate would not bound their records.
    if spares_rate(reply.verdict)
        && route.rate.is_some()
        && (attempt.number > 1 || Allowance::Refused.spend(txn)?)
    {
        rate::refund(txn, route.rate)?;
    }
    update_upstream_id(delivery, attempt, reply.verdict);
    let step = match reply.verdict {
        Accepted | Delivered | Duplicate => Move::Deliver,
        Coalesced => Move::Coalesce,
        Ignored | ScriptDropped => Move::Ignore,
        Unknown | Foreign | Unconfirmed => Move::LoseAnswer,
        Limited | Rejected | TooLarge | Unparsable | Undelivered | Crashed | Unreachable
        | ProxyUnavailable => Move::Fail,
    };
    delivery.apply(txn, step, &reply.detail)
}

/// The event is first in its queue, and the guard must retry it.
fn end_queued(
    txn: &mut Txn,
    route: &Route,
    delivery: &mut Delivery,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    let has_newer_id = !attempt.has_id_of(delivery);
    update_upstream_id(delivery, attempt, reply.verdict);
    // Otherwise an outage would leave no budget for the backlog.
    if spares_rate(reply.verdict) || matches!(reply.verdict, Foreign | Unknown) {
        rate::refund(txn, route.rate)?;
    }
    let mut queue = Queue::load(txn)?;
    let why = &reply.detail;
    let backoff = match reply.verdict {
        Accepted | Delivered | Duplicate => {
            return queue.finish_first(txn, route, delivery, Move::Deliver, why);
        }
        Coalesced => return queue.finish_first(txn, route, delivery, Move::Coalesce, why),
        Ignored | ScriptDropped => return queue.finish_first(txn, route, delivery, Move::Ignore, why),
        // It was a duplicate of a 502, which has been recorded meanwhile.
        Unconfirmed if has_newer_id => Some(Duration::ZERO),
        Unconfirmed | TooLarge => None,
        Unparsable | Undelivered | Crashed => {
            queue::backoff_after_failure(delivery.add_strikes(FAILURE_STRIKES))
        }
        Unknown if attempt.found_hermes_up && delivery.add_strikes(LOST_ANSWER_STRIKES) >= MAX_STRIKES => {
            None
        }
        // Any other event would fare the same.
        Unknown | Unreachable | ProxyUnavailable | Foreign | Limited | Rejected => Some(queue.count_outage()),
    };
    match backoff {
        Some(backoff) => queue.defer_first(txn, delivery, backoff, why),
        None => queue.park_first(txn, delivery, why),
    }
}

/// A later attempt has begun. This one can still say that Hermes has the event, or that the ID which
/// later attempts have used is one that Hermes failed on.
fn end_overtaken(
    txn: &mut Txn,
    route: &Route,
    delivery: &mut Delivery,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    let is_news = match reply.verdict {
        // What has been queued again under another ID is meant to run again.
        Accepted | Coalesced | Delivered => {
            attempt.has_id_of(delivery) || !attempt.was_queued_since(delivery)
        }
        Duplicate if reply.plugin.is_some() => attempt.has_id_of(delivery),
        Duplicate | Undelivered => attempt.has_id_of(delivery) && !is_known_done(delivery),
        _ => false,
    };
    if !is_news {
        return Ok(());
    }
    update_upstream_id(delivery, attempt, reply.verdict);
    match delivery.state() {
        _ if reply.verdict == Coalesced => queue::finish(txn, route, delivery, Move::Coalesce, &reply.detail),
        _ if reply.verdict != Undelivered => queue::finish(txn, route, delivery, Move::Deliver, ""),
        State::Delivered if route.is_queued() => queue::requeue(txn, delivery, attempt.size),
        State::Parked(ticket) if delivery.detail == Reply::unconfirmed().detail => {
            let size = ticket.size;
            queue::requeue(txn, delivery, size)
        }
        State::Delivered | State::Unknown => delivery.apply(txn, Move::Fail, &reply.detail),
        _ => delivery.save(txn),
    }
}

/// Chooses the upstream ID of the next attempt, and notes whether Hermes may have the event under it.
///
/// Hermes remembers an ID that it failed on, so a 5xx calls for a new one. But if an earlier attempt
/// may have run, only Hermes's own word that the ID was new makes that safe.
fn update_upstream_id(delivery: &mut Delivery, attempt: &Attempt, verdict: Verdict) {
    match verdict {
        Accepted | Coalesced | Delivered => {
            delivery.body = attempt.body.or(delivery.body);
            delivery.is_in_doubt = false;
        }
        _ if !attempt.has_id_of(delivery) => {}
        Undelivered => delivery.change_upstream_id(),
        Crashed if !attempt.follows_unknown => delivery.change_upstream_id(),
        Duplicate | ProxyUnavailable | Foreign | Unknown | Unconfirmed => delivery.is_in_doubt = true,
        Crashed | Ignored | ScriptDropped | Limited | Rejected | TooLarge | Unparsable | Unreachable => {
            delivery.is_in_doubt = attempt.follows_unknown;
        }
    }
}

/// Whether Hermes's `duplicate` shows that it has taken this event.
fn duplicate_is_proof(txn: &mut Txn, route: &Route, delivery: &Delivery, attempt: &Attempt) -> Result<bool> {
    if is_known_done(delivery) && delivery.body == attempt.body {
        return Ok(true);
    }
    Ok(attempt.has_id_of(delivery) && !deliver_only::applies(txn, Some(route))?)
}

fn is_known_done(delivery: &Delivery) -> bool {
    delivery.state().is_taken() && !delivery.is_in_doubt
}

/// Whether the request was turned away before Hermes's own rate limit counted it.
fn spares_rate(verdict: Verdict) -> bool {
    matches!(verdict, Unreachable | ProxyUnavailable | Limited | Rejected | TooLarge)
}
