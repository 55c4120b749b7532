//! Each route's queue, as functions of the store.
//!
//! A queue is a run of numbered slots, each naming a delivery. Only the first is ever sent, and
//! only under that delivery's lease. So there is one worker at a time and events go in order,
//! however many replicas take part.

pub mod registry;
mod repair;
mod settle;
mod step;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::repair::repair;
pub use self::settle::{finish, settle};
pub use self::step::{Step, park_unsent, step};
use crate::config::Route;
use crate::delivery::{Delivery, Name, State, Ticket};
use crate::hermes::webhook::OutboundRequest;
use crate::outcome::{Outcome, Refusal};
use crate::store::{self, ErrorKind, Record, Result, Txn};
use crate::time::Time;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub head: u64,
    pub tail: u64,
    pub waiting: u64,
    pub parked: u64,
    /// Of the waiting and the parked.
    pub bytes: u64,
    pub paused: bool,
    /// Attempts in a row that found Hermes away.
    pub outages: u32,
    pub not_before: Time,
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
impl Record for OutboundRequest {
    const KIND: &'static str = store::BODY;
}

/// What the first place in the line holds.
pub enum Head {
    Waiting(Box<Delivery>),
    /// Its event was forgotten, or has ended.
    Gone,
    /// The key of a delivery whose record cannot be read.
    Damaged(String),
    /// The store has no such place.
    Lost,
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
    Ok(Some(Outcome::QueueFull.log_detail(detail).with_retry_after(Duration::from_secs(30))))
}

/// Stores the event, and keeps those of `names` that find it alive for as long as it is queued.
pub fn enqueue(
    txn: &mut Txn,
    delivery: Delivery,
    parcel: &OutboundRequest,
    names: impl IntoIterator<Item = String>,
) -> Result<()> {
    txn.put(&delivery.key, parcel, Time::NEVER);
    Queue::load(txn)?.push(txn, delivery, parcel.size(), names)
}

/// Puts an event whose body is in the store at the back of the line.
pub fn send_again(txn: &mut Txn, mut delivery: Delivery, size: u64) -> Result<()> {
    let mut queue = Queue::load(txn)?;
    let mut names = queue.release(txn, &mut delivery)?;
    if names.is_empty() {
        names.extend(delivery.id.map(Name::of_id));
    }
    txn.expire::<OutboundRequest>(&delivery.key, Time::NEVER);
    queue.push(txn, delivery, size, names)
}

impl Queue {
    pub fn load(txn: &mut Txn) -> Result<Self> {
        Ok(txn.get("")?.unwrap_or_default())
    }

    pub fn save(&self, txn: &mut Txn) {
        if self.head == self.tail && self.waiting + self.parked == 0 && !self.paused {
            txn.delete::<Self>("");
        } else {
            txn.put("", self, Time::NEVER);
        }
    }

    fn push(
        mut self,
        txn: &mut Txn,
        mut delivery: Delivery,
        size: u64,
        names: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let mut pinned = Vec::new();
        for key in names {
            if let Some(name) = txn.get::<Name>(&key)?.filter(|name| name.delivery == delivery.key) {
                txn.put(&key, &name, Time::NEVER);
                pinned.push(key);
            }
        }
        delivery.ticket = Some(Ticket { queued: txn.latest, size, failures: 0, pinned });
        txn.put(self.tail, &Slot { delivery: delivery.key.clone() }, Time::NEVER);
        (self.tail, self.waiting, self.bytes) = (self.tail + 1, self.waiting + 1, self.bytes + size);
        self.save(txn);
        delivery.enter(txn, State::Waiting, "");
        Ok(())
    }

    pub fn first(&self, txn: &mut Txn) -> Result<Head> {
        let slot = if self.head < self.tail { txn.get_unless_damaged::<Slot>(self.head)? } else { None };
        let Some(slot) = slot else { return Ok(Head::Lost) };
        match txn.get::<Delivery>(&slot.delivery) {
            Ok(Some(delivery)) if delivery.is_in_line() => Ok(Head::Waiting(delivery.into())),
            Ok(_) => Ok(Head::Gone),
            Err(error) if error.kind == ErrorKind::Damaged => Ok(Head::Damaged(slot.delivery)),
            Err(error) => Err(error),
        }
    }

    pub fn advance(&mut self, txn: &mut Txn) {
        txn.delete::<Slot>(self.head);
        (self.head, self.outages, self.not_before) = (self.head + 1, 0, Time::default());
    }

    /// Sets the first event aside, so that those behind it move.
    fn park(&mut self, txn: &mut Txn, delivery: &mut Delivery, why: &str) {
        self.advance(txn);
        (self.waiting, self.parked) = (self.waiting.saturating_sub(1), self.parked + 1);
        delivery.enter(txn, State::Parked, why);
    }

    /// Stops counting a delivery, and lets its names expire again. Returns those names.
    pub fn release(&mut self, txn: &mut Txn, delivery: &mut Delivery) -> Result<Vec<String>> {
        let Some(ticket) = delivery.ticket.take() else { return Ok(Vec::new()) };
        let count = if delivery.state == State::Parked { &mut self.parked } else { &mut self.waiting };
        (*count, self.bytes) = (count.saturating_sub(1), self.bytes.saturating_sub(ticket.size));
        for key in &ticket.pinned {
            if let Some(name) = txn.get_unless_damaged::<Name>(key)? {
                txn.put(key, &name, name.expires);
            }
        }
        Ok(ticket.pinned)
    }
}
