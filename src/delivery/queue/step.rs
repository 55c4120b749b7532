//! What a queue's worker does next.

use std::time::Duration;

use super::backoff::{LOST_ANSWER_STRIKES, MAX_BACKOFF, MAX_STRIKES};
use super::{Head, Queue};
use crate::config::{Budget, Route};
use crate::delivery::attempt::Attempt;
use crate::delivery::record::Delivery;
use crate::delivery::run::gate::{self, Caller, Hold};
use crate::delivery::state::{Move, State};
use crate::hermes::health::{Probe, Readiness};
use crate::store::{ErrorKind, Result, Txn, rate};

#[derive(Debug)]
pub(crate) enum Step {
    Idle,
    Wait(Duration),
    Send(Box<Delivery>, Attempt),
    Parked(Box<Delivery>),
    /// The first event has just begun to wait for it.
    BudgetSpent(Budget),
    /// The store has lost the queue, or one of its slots, so some event may be waiting without a slot.
    Gap,
}

/// Claims the first event if its turn has come.
pub(crate) fn step(txn: &mut Txn, route: &Route, hermes: &Readiness) -> Result<Step> {
    let mut queue = match Queue::load(txn) {
        Err(error) if error.kind == ErrorKind::Damaged => {
            Queue::default().save(txn)?;
            return Ok(Step::Gap);
        }
        queue => queue?,
    };
    if queue.paused || queue.head == queue.tail {
        return Ok(Step::Idle);
    }
    let mut delivery = match queue.first(txn)? {
        Head::Waiting(delivery) => *delivery,
        Head::Damaged(id) => {
            let placeholder = Delivery::placeholder(id, txn);
            return park(txn, queue, placeholder, "its record was damaged in the store, and it may have run");
        }
        head @ (Head::Gone | Head::Missing) => {
            queue.advance(txn);
            queue.save(txn)?;
            return Ok(if matches!(head, Head::Missing) { Step::Gap } else { Step::Wait(Duration::ZERO) });
        }
    };
    if matches!(delivery.state(), State::Sending(_, lease) if lease.is_live(txn)) {
        return Ok(Step::Wait(Duration::MAX));
    }
    let age = delivery.age(txn.now);
    if age.saturating_sub(hermes.waited(age)) > route.queue.max_age {
        return park(txn, queue, delivery, "older than queue.max_age");
    }
    let for_hermes = hermes.hold(age);
    let for_runs = match for_hermes {
        Some(_) => None,
        None => gate::hold(txn, route, &delivery, hermes.tracking, Caller::Queue)?,
    };
    let blockage = for_hermes.or(for_runs.and_then(Hold::blockage));
    let mut blockages =
        [Readiness::DOWN, Readiness::DRAINING, Readiness::STARTING].into_iter().chain(Hold::BLOCKAGES);
    let was_blocked = blockages.any(|why| why == delivery.detail);
    if blockage.map_or(was_blocked, |why| why != delivery.detail) {
        blockage.unwrap_or_default().clone_into(&mut delivery.detail);
        delivery.save(txn)?;
        if let Some(Hold::Budget(budget, _)) = for_runs {
            return Ok(Step::BudgetSpent(budget));
        }
    }
    if for_hermes.is_some() || for_runs.is_some() {
        return Ok(Step::Wait(Duration::MAX));
    }
    // A longer wait was set before the clock stepped back.
    let backoff = queue.not_before.since(txn.now);
    if !backoff.is_zero() && backoff <= MAX_BACKOFF {
        return Ok(Step::Wait(backoff));
    }
    if let Some(wait) = rate::spend(txn, route.rate)? {
        return Ok(Step::Wait(wait));
    }
    // A lease that has lapsed stands for an attempt whose answer was never recorded.
    if matches!(delivery.state(), State::Sending(..))
        && delivery.add_strikes(LOST_ANSWER_STRIKES) >= MAX_STRIKES
    {
        return park(txn, queue, delivery, "the guard stopped each time that it sent this");
    }
    let mut attempt = Attempt::begin(txn, &mut delivery, Move::Send)?;
    attempt.found_hermes_up = hermes.probe == Probe::Hermes;
    attempt.booking = gate::book(txn, route, &delivery, hermes.tracking, Caller::Queue)?;
    Ok(Step::Send(Box::new(delivery), attempt))
}

fn park(txn: &mut Txn, queue: Queue, mut delivery: Delivery, why: &str) -> Result<Step> {
    queue.park_first(txn, &mut delivery, why)?;
    Ok(Step::Parked(Box::new(delivery)))
}
