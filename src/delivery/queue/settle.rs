//! What an attempt's end does to the queue.

use std::time::Duration;

use super::Queue;
use crate::config::Route;
use crate::delivery::{Attempt, Delivery, State};
use crate::hermes::webhook::{OutboundRequest, Reply, Verdict};
use crate::store::{Result, Txn, rate};

/// An event is parked after five failures, or ten answers lost while Hermes was up, or a mix.
pub const MAX_STRIKES: u32 = 10;
const FAILURE: u32 = 2;
pub const LOST_ANSWER: u32 = 1;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
pub const MAX_BACKOFF: Duration = Duration::from_secs(4);
/// While Hermes is away, so that its return is soon noticed.
const MAX_OUTAGE_BACKOFF: Duration = Duration::from_secs(2);

/// Records the reply to the latest attempt at the first event.
pub fn settle(
    txn: &mut Txn,
    route: &Route,
    delivery: &mut Delivery,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    use Verdict::*;
    let id_is_spent = !attempt.has_id_of(delivery);
    delivery.conclude(attempt, reply.verdict);
    // Else an outage would leave no budget for the backlog.
    if reply.verdict.is_free() || matches!(reply.verdict, Foreign | Unknown) {
        rate::refund(txn, route.rate)?;
    }
    let mut queue = Queue::load(txn)?;
    let backoff = match reply.verdict {
        Accepted | Delivered | Duplicate => {
            queue.advance(txn);
            return queue.finish(txn, route, delivery, State::Delivered);
        }
        Ignored => {
            queue.advance(txn);
            return queue.finish(txn, route, delivery, State::Ignored);
        }
        // The 502 that it was a duplicate of has been recorded meanwhile.
        Unconfirmed if id_is_spent => Some(Duration::ZERO),
        Unconfirmed | TooLarge => None,
        Unparsable | Undelivered | Crashed => {
            let strikes = delivery.strike(FAILURE);
            (strikes < MAX_STRIKES).then(|| backoff(strikes / FAILURE - 1, MAX_BACKOFF))
        }
        Unknown if attempt.found_hermes_up && delivery.strike(LOST_ANSWER) >= MAX_STRIKES => None,
        // Any other event would fare the same.
        Unknown | Unreachable | ProxyUnavailable | Foreign | Limited | Rejected => {
            queue.outages = queue.outages.saturating_add(1);
            Some(backoff(queue.outages - 1, MAX_OUTAGE_BACKOFF))
        }
    };
    match backoff {
        Some(backoff) => {
            queue.not_before = txn.now + backoff;
            delivery.enter(txn, State::Waiting, &reply.detail);
        }
        None => queue.park(txn, delivery, &reply.detail),
    }
    queue.save(txn);
    Ok(())
}

/// Ends a delivery wherever it is. If that is in the line, the worker steps over its place.
pub fn finish(txn: &mut Txn, route: &Route, delivery: &mut Delivery, state: State) -> Result<()> {
    if delivery.ticket.is_none() {
        delivery.enter(txn, state, "");
        return Ok(());
    }
    Queue::load(txn)?.finish(txn, route, delivery, state)
}

impl Queue {
    fn finish(mut self, txn: &mut Txn, route: &Route, delivery: &mut Delivery, state: State) -> Result<()> {
        self.release(txn, delivery)?;
        self.save(txn);
        let keep_until = if route.queue.keep_delivered.is_zero() {
            txn.now
        } else {
            txn.latest + route.queue.keep_delivered
        };
        txn.expire::<OutboundRequest>(&delivery.key, keep_until);
        delivery.expires = delivery.expires.max(keep_until);
        delivery.enter(txn, state, "");
        Ok(())
    }
}

/// Doubles with each try, less up to half at random.
fn backoff(tries: u32, most: Duration) -> Duration {
    (FIRST_BACKOFF * (1 << tries.min(8))).min(most).mul_f64(1.0 - fastrand::f64() / 2.0)
}
