//! What Hermes's reply to an attempt does to its run: begin it, or give back what was booked for it.

use super::board::Board;
use super::budget::{self, Charge};
use super::record::{Queued, Run, RunText};
use crate::config::Route;
use crate::delivery::attempt::Attempt;
use crate::delivery::record::Delivery;
use crate::hermes::plugin::{Instance, Token};
use crate::hermes::webhook::{Reply, Verdict};
use crate::store::{Result, Txn};

/// Comes before the delivery's own move, which saves it.
pub(crate) fn on_reply(
    txn: &mut Txn,
    route: &Route,
    delivery: &mut Delivery,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    let (id, booking) = (&attempt.upstream_id, attempt.booking);
    let is_taken = matches!(reply.verdict, Verdict::Accepted | Verdict::Coalesced | Verdict::Duplicate)
        && attempt.has_id_of(delivery);
    // A verdict from before a restart does not say whether the plugin gave it, but its place does.
    let may_be_tracked = reply.plugin.is_some() || reply.status.is_none();
    if is_taken && may_be_tracked && reply.verdict != Verdict::Coalesced {
        let has_begun = Board::update(txn, |txn, board| {
            let place = board.place(id).cloned();
            let instance =
                reply.plugin.map(|mark| mark.instance).or(place.as_ref().and_then(|place| place.instance));
            let Some(instance) = instance else { return Ok(false) };
            // The plugin knows the token of the attempt that it took, which a new secret would change.
            let sent = if reply.verdict == Verdict::Accepted { booking.token } else { None };
            let token =
                sent.or(place.map(|place| place.token)).unwrap_or_else(|| Token::new(&route.hermes_key, id));
            begin(txn, board, &route.name, delivery, token, instance);
            Ok(true)
        })?;
        if has_begun {
            return Ok(());
        }
    }
    if is_taken {
        drop_earlier_run(txn, delivery);
    }
    if !attempt.is_latest(delivery) {
        return Ok(());
    }
    let is_in_doubt =
        matches!(reply.verdict, Verdict::Unknown | Verdict::Foreign | Verdict::ProxyUnavailable);
    if booking.has_place {
        // Only the plugin can say whether a run has started. The follower asks it.
        if !is_taken && (is_in_doubt || attempt.follows_unknown) {
            return Ok(());
        }
        Board::update(txn, |_, board| Ok(board.remove(id)))?;
    }
    // With no plugin to ask, a run whose answer was lost is paid for by the attempt that learns of it.
    let has_run = matches!(reply.verdict, Verdict::Accepted | Verdict::Coalesced)
        || (is_taken && attempt.follows_unknown);
    if booking.is_charged && !has_run {
        budget::charge(txn, &budget::of(route), Charge::RefundRun)?;
    }
    Ok(())
}

/// The plugin has the delivery, under its present upstream ID. The caller makes it `Delivered`.
pub(super) fn begin(
    txn: &mut Txn,
    board: &mut Board,
    route: &str,
    delivery: &mut Delivery,
    token: Token,
    instance: Instance,
) {
    let earlier = drop_earlier_run(txn, delivery).and_then(|run| run.queued);
    let queued = delivery.state().ticket().map(|ticket| Queued {
        ticket: ticket.clone(),
        since: earlier.as_ref().map_or(ticket.queued, |earlier| earlier.since),
        retries: earlier.as_ref().map_or(0, |earlier| earlier.retries),
    });
    let upstream_id = delivery.upstream_id();
    delivery.run =
        Some(Box::new(Run { upstream_id, token, started: txn.wall, queued, end: None, callback: None }));
    board.occupy(txn.now, route, delivery, token, |place| {
        (place.token, place.instance) = (token, Some(instance));
        (place.started, place.heard) = (Some(txn.now), txn.now);
    });
}

fn drop_earlier_run(txn: &mut Txn, delivery: &mut Delivery) -> Option<Box<Run>> {
    let run = delivery.run.take()?;
    txn.delete::<RunText>(&delivery.id);
    Some(run)
}
