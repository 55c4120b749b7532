//! Each route's queue, as functions of the store.
//!
//! A queue is a run of numbered slots, each naming a delivery. Only the first is ever sent, and
//! only under that delivery's lease. So there is one worker at a time and events go in order,
//! however many replicas take part.

pub mod operate;
pub mod report;
mod roll;
pub mod worker;

use std::time::Duration;

use http::StatusCode;
use serde::{Deserialize, Serialize};

use crate::config::Route;
use crate::delivery::{Attempt, Delivery, Name, State, Ticket};
use crate::hermes::webhook::{Parcel, Reply, Verdict};
use crate::outcome::{Outcome, Refusal};
use crate::store::{Record, Result, Txn, rate};
use crate::time::Time;

/// How often Hermes may fail on an event before it is parked.
const MAX_FAILURES: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// While Hermes is away, so that its return is soon noticed.
const MAX_OUTAGE_BACKOFF: Duration = Duration::from_secs(2);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    head: u64,
    tail: u64,
    pub waiting: u64,
    pub parked: u64,
    /// Of the waiting and the parked.
    pub bytes: u64,
    pub paused: bool,
    /// Attempts in a row that found Hermes away.
    outages: u32,
    not_before: Time,
}

#[derive(Serialize, Deserialize)]
struct Slot {
    delivery: String,
}

impl Record for Queue {
    const KIND: &'static str = "queue";
}

impl Record for Slot {
    const KIND: &'static str = "slot";
}

/// Stored under its delivery's key.
impl Record for Parcel {
    const KIND: &'static str = "parcel";
}

/// What a route's worker does next.
#[derive(Debug)]
pub enum Step {
    Idle,
    Wait(Duration),
    Send(Box<Delivery>, Attempt, Parcel),
    Parked(Box<Delivery>),
}

/// Why the queue cannot take an event of this size, if it cannot.
pub fn refusal(txn: &mut Txn, route: &Route, size: u64) -> Result<Option<Refusal>> {
    let queue = Queue::load(txn)?;
    let limit = if queue.waiting + queue.parked >= route.queue.max_events {
        "max_events"
    } else if queue.bytes + size > route.queue.max_size {
        "max_size"
    } else {
        return Ok(None);
    };
    let detail =
        format!("queue.{limit} is reached, with {} waiting and {} parked", queue.waiting, queue.parked);
    Ok(Some(Outcome::QueueFull.because(detail).wait(Duration::from_secs(30))))
}

/// Stores the event, and keeps those of `names` that find it alive for as long as it is queued.
pub fn enqueue(
    txn: &mut Txn,
    mut delivery: Delivery,
    parcel: &Parcel,
    names: impl IntoIterator<Item = String>,
) -> Result<()> {
    let mut pinned = Vec::new();
    for key in names {
        if let Some(name) = txn.get::<Name>(&key)?.filter(|name| name.delivery == delivery.key) {
            txn.put(&key, &name, Time::NEVER);
            pinned.push(key);
        }
    }
    txn.put(&delivery.key, parcel, Time::NEVER);
    delivery.ticket = Some(Ticket { queued: txn.now, size: parcel.size(), failures: 0, pinned });

    let mut queue = Queue::load(txn)?;
    txn.put(queue.tail, &Slot { delivery: delivery.key.clone() }, Time::NEVER);
    (queue.tail, queue.waiting, queue.bytes) =
        (queue.tail + 1, queue.waiting + 1, queue.bytes + parcel.size());
    queue.save(txn);
    delivery.enter(txn, State::Waiting, "");
    Ok(())
}

/// Claims the first event if its turn has come.
pub fn step(txn: &mut Txn, route: &Route) -> Result<Step> {
    let mut queue = Queue::load(txn)?;
    if queue.paused || queue.head == queue.tail {
        return Ok(Step::Idle);
    }
    let Some(mut delivery) = queue.first(txn)? else {
        // It was forgotten while it waited.
        queue.advance(txn);
        queue.save(txn);
        return Ok(Step::Wait(Duration::ZERO));
    };
    if matches!(delivery.state, State::Sending(lease) if lease.is_live(txn)) {
        return Ok(Step::Wait(Duration::MAX));
    }
    let late =
        delivery.ticket.as_ref().is_some_and(|ticket| txn.now.since(ticket.queued) > route.queue.max_age);
    if late {
        return Ok(queue.give_up(txn, delivery, "older than queue.max_age"));
    }
    if txn.now < queue.not_before {
        return Ok(Step::Wait(queue.not_before.since(txn.now)));
    }
    if let Some(wait) = rate::spend(txn, route.rate)? {
        return Ok(Step::Wait(wait));
    }
    let Some(parcel) = txn.get(&delivery.key)? else {
        return Ok(queue.give_up(txn, delivery, "its body is missing from the store"));
    };
    let attempt = delivery.begin(txn, State::Sending);
    Ok(Step::Send(Box::new(delivery), attempt, parcel))
}

/// Records what became of an attempt, and returns the delivery if that parked it. Harmless to
/// apply twice.
pub fn settle(txn: &mut Txn, route: &Route, attempt: &Attempt, reply: &Reply) -> Result<Option<Delivery>> {
    let Some(mut delivery) =
        txn.get::<Delivery>(&attempt.key)?.filter(|delivery| attempt.is_latest(delivery))
    else {
        return Ok(None);
    };
    let mut queue = Queue::load(txn)?;
    let blame = Blame::of(reply);
    // Else an outage would leave no budget for the backlog.
    if reply.verdict.is_free() || matches!(blame, Blame::Hermes) {
        rate::refund(txn, route.rate)?;
    }
    delivery.conclude(attempt, reply);
    match blame {
        Blame::Nobody => {
            queue.advance(txn);
            queue.release(txn, &mut delivery)?;
            let keep_until = txn.now + route.queue.keep_delivered;
            if let Some(parcel) = txn.get::<Parcel>(&delivery.key)? {
                txn.put(&delivery.key, &parcel, keep_until);
            }
            delivery.expires = delivery.expires.max(keep_until);
            delivery.enter(txn, if reply.verdict.is_done() { State::Delivered } else { State::Ignored }, "");
        }
        Blame::Hermes => {
            queue.not_before = txn.now + backoff(queue.outages, MAX_OUTAGE_BACKOFF);
            queue.outages = queue.outages.saturating_add(1);
            delivery.enter(txn, State::Waiting, &reply.detail);
        }
        Blame::Event => {
            let failures = delivery.ticket.as_mut().map_or(MAX_FAILURES, |ticket| {
                ticket.failures += 1;
                ticket.failures
            });
            if failures >= MAX_FAILURES || reply.verdict == Verdict::TooLarge {
                queue.park(txn, &mut delivery, &reply.detail);
            } else {
                queue.not_before = txn.now + backoff(failures - 1, Duration::MAX);
                delivery.enter(txn, State::Waiting, &reply.detail);
            }
        }
    }
    queue.save(txn);
    Ok(Some(delivery).filter(|delivery| delivery.state == State::Parked))
}

enum Blame {
    Nobody,
    /// It is down, limiting, or refusing the guard: any other event would fare the same.
    Hermes,
    Event,
}

impl Blame {
    fn of(reply: &Reply) -> Self {
        match reply.verdict {
            Verdict::Accepted | Verdict::Delivered | Verdict::Duplicate | Verdict::Ignored => Self::Nobody,
            Verdict::Unreachable | Verdict::Unknown | Verdict::Limited | Verdict::Refused => Self::Hermes,
            Verdict::Crashed if reply.status == Some(StatusCode::SERVICE_UNAVAILABLE) => Self::Hermes,
            Verdict::TooLarge | Verdict::Unparsable | Verdict::Undelivered | Verdict::Crashed => Self::Event,
        }
    }
}

/// Doubles with each try, less up to half at random.
fn backoff(tries: u32, most: Duration) -> Duration {
    (FIRST_BACKOFF * (1 << tries.min(8))).min(most).mul_f64(1.0 - fastrand::f64() / 2.0)
}

impl Queue {
    pub fn load(txn: &mut Txn) -> Result<Self> {
        Ok(txn.get("")?.unwrap_or_default())
    }

    fn save(&self, txn: &mut Txn) {
        if self.head == self.tail && self.parked == 0 && !self.paused {
            txn.delete::<Self>("");
        } else {
            txn.put("", self, Time::NEVER);
        }
    }

    fn first(&self, txn: &mut Txn) -> Result<Option<Delivery>> {
        txn.get::<Slot>(self.head)?.map_or(Ok(None), |slot| txn.get(slot.delivery))
    }

    fn advance(&mut self, txn: &mut Txn) {
        txn.delete::<Slot>(self.head);
        (self.head, self.outages, self.not_before) = (self.head + 1, 0, Time::default());
    }

    /// Sets the first event aside, so that those behind it move.
    fn park(&mut self, txn: &mut Txn, delivery: &mut Delivery, why: &str) {
        self.advance(txn);
        (self.waiting, self.parked) = (self.waiting.saturating_sub(1), self.parked + 1);
        delivery.enter(txn, State::Parked, why);
    }

    fn give_up(mut self, txn: &mut Txn, mut delivery: Delivery, why: &str) -> Step {
        self.park(txn, &mut delivery, why);
        self.save(txn);
        Step::Parked(Box::new(delivery))
    }

    /// Stops counting a delivery, and lets its names expire again. Returns those names.
    fn release(&mut self, txn: &mut Txn, delivery: &mut Delivery) -> Result<Vec<String>> {
        let Some(ticket) = delivery.ticket.take() else { return Ok(Vec::new()) };
        let count = if delivery.state == State::Parked { &mut self.parked } else { &mut self.waiting };
        (*count, self.bytes) = (count.saturating_sub(1), self.bytes.saturating_sub(ticket.size));
        for key in &ticket.pinned {
            if let Some(name) = txn.get::<Name>(key)? {
                txn.put(key, &name, name.expires);
            }
        }
        Ok(ticket.pinned)
    }
}
