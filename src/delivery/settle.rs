//! What a reply does to its delivery, however late it is recorded.

use super::queue;
use crate::config::Route;
use crate::delivery::{Attempt, DeliverOnly, Delivery, State};
use crate::hermes::webhook::{Reply, Verdict};
use crate::store::rate::{self, Allowance};
use crate::store::{Result, Txn};

#[derive(Debug, Default)]
pub struct Settled {
    /// The reply was a `duplicate` that does not prove the event done.
    pub is_unconfirmed: bool,
    /// A later attempt had begun.
    pub is_late: bool,
    pub parked: Option<Box<Delivery>>,
}

/// Harmless to apply twice.
pub fn settle(txn: &mut Txn, route: &Route, attempt: &Attempt, reply: &Reply) -> Result<Settled> {
    let Some(mut delivery) = txn.get::<Delivery>(&attempt.key)? else { return Ok(Settled::default()) };
    if matches!(reply.verdict, Verdict::Delivered | Verdict::Undelivered) {
        DeliverOnly::note(txn);
    }
    let is_unconfirmed = reply.verdict == Verdict::Duplicate && !is_proof(txn, route, &delivery, attempt)?;
    let reply = if is_unconfirmed { &Reply::unconfirmed() } else { reply };
    let is_late = !attempt.is_latest(&delivery);
    let mut parked = None;
    if is_late {
        settle_late(txn, route, delivery, attempt, reply)?;
    } else if delivery.ticket.is_some() {
        queue::settle(txn, route, &mut delivery, attempt, reply)?;
        parked = (delivery.state == State::Parked).then(|| delivery.into());
    } else {
        settle_direct(txn, route, delivery, attempt, reply)?;
    }
    Ok(Settled { is_unconfirmed, is_late, parked })
}

/// Hermes notes an ID before it tries a `deliver_only` target. On such a route, `duplicate` says
/// only that it has tried.
fn is_proof(txn: &mut Txn, route: &Route, delivery: &Delivery, attempt: &Attempt) -> Result<bool> {
    let is_known_done =
        delivery.state == State::Delivered && !delivery.is_in_doubt() && delivery.body == attempt.body;
    Ok(is_known_done || (attempt.has_id_of(delivery) && !route.deliver_only && !DeliverOnly::is_noted(txn)?))
}

fn settle_direct(
    txn: &mut Txn,
    route: &Route,
    mut delivery: Delivery,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    // While every new event is refunded, the rate does not bound their records.
    if reply.verdict.is_free()
        && route.rate.is_some()
        && (attempt.number > 1 || Allowance::Refused.spend(txn)?)
    {
        rate::refund(txn, route.rate)?;
    }
    delivery.conclude(attempt, reply.verdict);
    let state = match reply.verdict {
        verdict if verdict.is_done() => State::Delivered,
        Verdict::Ignored => State::Ignored,
        Verdict::Unknown | Verdict::Foreign | Verdict::Unconfirmed => State::Unknown,
        _ => State::Failed,
    };
    delivery.enter(txn, state, &reply.detail);
    Ok(())
}

/// An attempt that has been overtaken can still say that Hermes has the event, or that the ID which
/// later attempts have used is one that Hermes failed on.
fn settle_late(
    txn: &mut Txn,
    route: &Route,
    mut delivery: Delivery,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    let is_news = match reply.verdict {
        // What has been queued again under another ID is meant to run again.
        Verdict::Accepted | Verdict::Delivered => {
            attempt.has_id_of(&delivery) || !attempt.was_queued_since(&delivery)
        }
        Verdict::Duplicate | Verdict::Undelivered => {
            attempt.has_id_of(&delivery) && (delivery.state != State::Delivered || delivery.is_in_doubt())
        }
        _ => false,
    };
    if !is_news {
        return Ok(());
    }
    delivery.conclude(attempt, reply.verdict);
    let is_queued = route.is_queued();
    let size = delivery.ticket.as_ref().map_or(attempt.size, |ticket| ticket.size);
    match delivery.state {
        _ if reply.verdict.is_done() => queue::finish(txn, route, &mut delivery, State::Delivered)?,
        State::Delivered if is_queued => queue::send_again(txn, delivery, size)?,
        State::Parked if delivery.detail == Reply::unconfirmed().detail => {
            queue::send_again(txn, delivery, size)?;
        }
        State::Delivered | State::Unknown => delivery.enter(txn, State::Failed, &reply.detail),
        _ => delivery.save(txn),
    }
    Ok(())
}
