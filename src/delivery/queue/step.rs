//! Whose turn it is, and whether that turn has come.

use std::time::Duration;

use super::settle::{LOST_ANSWER, MAX_BACKOFF, MAX_STRIKES};
use super::{Head, Queue};
use crate::config::Route;
use crate::delivery::{Attempt, Delivery, State};
use crate::hermes::health::{Probe, Readiness};
use crate::hermes::webhook::Verdict;
use crate::store::{ErrorKind, Result, Txn, rate};

/// What a route's worker does next.
#[derive(Debug)]
pub enum Step {
    Idle,
    Wait(Duration),
    Send(Box<Delivery>, Attempt),
    Parked(Box<Delivery>),
    /// The store has lost the line, or a place in it, so some event may be waiting without one.
    Gap,
}

/// Claims the first event if its turn has come.
pub fn step(txn: &mut Txn, route: &Route, hermes: &Readiness) -> Result<Step> {
    let mut queue = match Queue::load(txn) {
        Err(error) if error.kind == ErrorKind::Damaged => {
            Queue::default().save(txn);
            return Ok(Step::Gap);
        }
        queue => queue?,
    };
    if queue.paused || queue.head == queue.tail {
        return Ok(Step::Idle);
    }
    let mut delivery = match queue.first(txn)? {
        Head::Waiting(delivery) => *delivery,
        Head::Damaged(key) => {
            let stand_in = Delivery::stand_in(key, txn);
            return Ok(queue.give_up(
                txn,
                stand_in,
                "its record was damaged in the store, and it may have run",
            ));
        }
        head @ (Head::Gone | Head::Lost) => {
            queue.advance(txn);
            queue.save(txn);
            return Ok(if matches!(head, Head::Lost) { Step::Gap } else { Step::Wait(Duration::ZERO) });
        }
    };
    if matches!(delivery.state, State::Sending(lease) if lease.is_live(txn)) {
        return Ok(Step::Wait(Duration::MAX));
    }
    let age = delivery.age(txn.now);
    if age.saturating_sub(hermes.waited(age)) > route.queue.max_age {
        return Ok(queue.give_up(txn, delivery, "older than queue.max_age"));
    }
    let hold = hermes.hold(age);
    let was_held = [Readiness::DOWN, Readiness::STARTING].contains(&&*delivery.detail);
    if hold.map_or(was_held, |why| why != delivery.detail) {
        hold.unwrap_or_default().clone_into(&mut delivery.detail);
        delivery.save(txn);
    }
    if hold.is_some() {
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
    if matches!(delivery.state, State::Sending(_)) && delivery.strike(LOST_ANSWER) >= MAX_STRIKES {
        return Ok(queue.give_up(txn, delivery, "the guard stopped each time that it sent this"));
    }
    let mut attempt = delivery.begin(txn, State::Sending);
    attempt.found_hermes_up = hermes.probe == Probe::Hermes;
    Ok(Step::Send(Box::new(delivery), attempt))
}

/// Parks an event that was claimed, and then could not be sent at all.
pub fn park_unsent(txn: &mut Txn, route: &Route, attempt: &Attempt, why: &str) -> Result<Step> {
    let Some(mut delivery) = txn.get(&attempt.key)?.filter(|delivery| attempt.is_latest(delivery)) else {
        return Ok(Step::Wait(Duration::ZERO));
    };
    rate::refund(txn, route.rate)?;
    delivery.conclude(attempt, Verdict::Unreachable);
    Ok(Queue::load(txn)?.give_up(txn, delivery, why))
}

impl Queue {
    fn give_up(mut self, txn: &mut Txn, mut delivery: Delivery, why: &str) -> Step {
        self.park(txn, &mut delivery, why);
        self.save(txn);
        Step::Parked(Box::new(delivery))
    }
}
