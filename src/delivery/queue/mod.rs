//! Each route's queue, as functions of the store.
//!
//! A queue is a run of numbered slots, each naming a delivery. Only the first is ever sent, and
//! only under that delivery's lease. So there is one worker at a time and events go in order,
//! however many replicas take part.

mod backoff;
pub(super) mod registry;
mod repair;
mod step;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::backoff::{FAILURE_STRIKES, LOST_ANSWER_STRIKES, MAX_STRIKES, backoff_after_failure};
pub(super) use self::repair::repair;
pub(crate) use self::step::{Step, step};
use super::alias::{Alias, AliasName};
use super::id::DeliveryId;
use super::record::Delivery;
use super::run::CallbackBody;
use super::run::record::RunText;
use super::state::{Move, Ticket};
use super::{held, version1};
use crate::config::Route;
use crate::hermes::webhook::OutboundRequest;
use crate::outcome::{Outcome, Refusal};
use crate::store::{ErrorKind, Kind, Record, Result, Txn};
use crate::time::Time;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Queue {
    /// The number of the first slot.
    head: u64,
    /// The number that the next slot will get.
    tail: u64,
    pub waiting: u64,
    pub parked: u64,
    /// Of the waiting and the parked.
    pub bytes: u64,
    pub paused: bool,
    /// Attempts in a row that found Hermes away.
    outages: u32,
    /// The end of the first event's backoff.
    not_before: Time,
}

#[derive(Serialize, Deserialize)]
struct Slot(DeliveryId);

/// What the first slot holds.
pub(super) enum Head {
    Waiting(Box<Delivery>),
    /// Its event was forgotten, or has ended.
    Gone,
    /// A delivery whose record cannot be read.
    Damaged(DeliveryId),
    /// The store has no such slot.
    Missing,
}

/// Why the queue cannot take an event of this size, if it cannot.
pub(super) fn refusal(txn: &mut Txn, route: &Route, size: u64) -> Result<Option<Refusal>> {
    let queue = Queue::load(txn)?;
    let limit = if queue.waiting.saturating_add(queue.parked) >= route.queue.max_events {
        "max_events"
    } else if queue.bytes.saturating_add(size) > route.queue.max_size {
        "max_size"
    } else {
        return Ok(None);
    };
    let detail =
        format!("queue.{limit} is reached, with {} waiting and {} parked", queue.waiting, queue.parked);
    Ok(Some(Outcome::QueueFull.log_detail(detail).with_retry_after(Duration::from_secs(30))))
}

/// Stores the event, and keeps those of `aliases` that find it alive for as long as it is queued.
pub(super) fn enqueue(
    txn: &mut Txn,
    delivery: &mut Delivery,
    request: &OutboundRequest,
    aliases: impl IntoIterator<Item = AliasName>,
) -> Result<()> {
    txn.put(&delivery.id, request, Time::NEVER)?;
    Queue::load(txn)?.push(txn, delivery, request.size(), aliases)
}

/// Puts an event whose body is in the store at the back of the queue.
pub(super) fn requeue(txn: &mut Txn, delivery: &mut Delivery, size: u64) -> Result<()> {
    let mut queue = Queue::load(txn)?;
    queue.release(txn, delivery)?;
    let mut aliases = delivery.state().ticket().map(|ticket| ticket.pinned.clone()).unwrap_or_default();
    if aliases.is_empty() {
        aliases.extend(delivery.sender_id.map(AliasName::SenderId));
    }
    txn.expire::<OutboundRequest>(&delivery.id, Time::NEVER);
    queue.push(txn, delivery, size, aliases)
}

/// The same for one that is held, whose size the queue has never counted.
pub(super) fn enqueue_held(txn: &mut Txn, delivery: &mut Delivery, size: u64) -> Result<()> {
    let aliases = held::release(txn, delivery)?;
    txn.expire::<OutboundRequest>(&delivery.id, Time::NEVER);
    Queue::load(txn)?.push(txn, delivery, size, aliases)
}

/// Counts an event again whose run has failed, but gives it no slot. `ticket` is the one that it had, and
/// `step` is [`Move::BackOff`] or [`Move::ParkAfterRun`].
pub(super) fn take_back(
    txn: &mut Txn,
    delivery: &mut Delivery,
    ticket: Ticket,
    step: fn(Ticket) -> Move,
    why: &str,
) -> Result<()> {
    let mut queue = Queue::load(txn)?;
    let ticket = queue.issue_ticket(txn, delivery, ticket.size, ticket.pinned)?;
    delivery.apply(txn, step(ticket), why)?;
    let count = queue.counter_for(delivery);
    *count = count.saturating_add(1);
    queue.save(txn)
}

/// The expiry of a body or an answer that is to be kept for so long.
pub(super) fn kept_until(txn: &Txn, keep: Duration) -> Time {
    if keep.is_zero() { txn.now } else { txn.latest + keep }
}

/// Ends a delivery wherever it is. If it has a slot, the worker steps over that later.
pub(super) fn finish(
    txn: &mut Txn,
    route: &Route,
    delivery: &mut Delivery,
    step: Move,
    why: &str,
) -> Result<()> {
    if delivery.state().ticket().is_none() {
        return delivery.apply(txn, step, why);
    }
    Queue::load(txn)?.finish(txn, route, delivery, step, why)
}

/// Erases a delivery, its body and its answer.
pub(super) fn erase(txn: &mut Txn, delivery: &mut Delivery) -> Result<()> {
    let mut queue = Queue::load(txn)?;
    queue.release(txn, delivery)?;
    held::release(txn, delivery)?;
    txn.delete::<OutboundRequest>(&delivery.id);
    txn.delete::<Delivery>(&delivery.id);
    if let Some(run) = &delivery.run {
        txn.delete::<RunText>(&delivery.id);
        txn.delete::<CallbackBody>(&run.upstream_id);
    }
    // A paused queue has no worker to step over its slot.
    while matches!(queue.first(txn)?, Head::Gone) {
        queue.advance(txn);
    }
    queue.save(txn)
}

pub(super) fn set_paused(txn: &mut Txn, paused: bool) -> Result<()> {
    Queue { paused, ..Queue::load(txn)? }.save(txn)
}

impl Queue {
    pub(crate) fn load(txn: &mut Txn) -> Result<Self> {
        Ok(txn.get(&())?.unwrap_or_default())
    }

    pub(super) fn first(&self, txn: &mut Txn) -> Result<Head> {
        let slot = if self.head < self.tail { txn.get_unless_damaged(&self.head)? } else { None };
        let Some(Slot(id)) = slot else { return Ok(Head::Missing) };
        match txn.get::<Delivery>(&id) {
            Ok(Some(delivery)) if delivery.state().is_in_line() => Ok(Head::Waiting(delivery.into())),
            Ok(_) => Ok(Head::Gone),
            Err(error) if error.kind == ErrorKind::Damaged => Ok(Head::Damaged(id)),
            Err(error) => Err(error),
        }
    }

    pub(super) fn finish_first(
        mut self,
        txn: &mut Txn,
        route: &Route,
        delivery: &mut Delivery,
        step: Move,
        why: &str,
    ) -> Result<()> {
        self.advance(txn);
        self.finish(txn, route, delivery, step, why)
    }

    /// Has the first event, and so those behind it, wait for `backoff`.
    pub(super) fn defer_first(
        mut self,
        txn: &mut Txn,
        delivery: &mut Delivery,
        backoff: Duration,
        why: &str,
    ) -> Result<()> {
        self.not_before = txn.now + backoff;
        self.save(txn)?;
        delivery.apply(txn, Move::Defer, why)
    }

    /// Sets the first event aside, so that those behind it move.
    pub(super) fn park_first(mut self, txn: &mut Txn, delivery: &mut Delivery, why: &str) -> Result<()> {
        self.advance(txn);
        self.waiting = self.waiting.saturating_sub(1);
        self.parked = self.parked.saturating_add(1);
        self.save(txn)?;
        delivery.apply(txn, Move::Park, why)
    }

    /// Notes an attempt that found Hermes away, and returns the backoff.
    pub(super) fn count_outage(&mut self) -> Duration {
        self.outages = self.outages.saturating_add(1);
        backoff::backoff_after_outage(self.outages)
    }

    fn push(
        mut self,
        txn: &mut Txn,
        delivery: &mut Delivery,
        size: u64,
        aliases: impl IntoIterator<Item = AliasName>,
    ) -> Result<()> {
        let ticket = self.issue_ticket(txn, delivery, size, aliases)?;
        txn.put(&self.tail, &Slot(delivery.id), Time::NEVER)?;
        self.tail = self.tail.saturating_add(1);
        self.waiting = self.waiting.saturating_add(1);
        self.save(txn)?;
        delivery.apply(txn, Move::Enqueue(ticket), "")
    }

    /// Counts a delivery's bytes, and keeps those of `aliases` that find it from expiring.
    fn issue_ticket(
        &mut self,
        txn: &mut Txn,
        delivery: &Delivery,
        size: u64,
        aliases: impl IntoIterator<Item = AliasName>,
    ) -> Result<Ticket> {
        let mut pinned = Vec::new();
        for name in aliases {
            if let Some(alias) = txn.get::<Alias>(&name)?.filter(|alias| alias.delivery == delivery.id) {
                txn.put(&name, &alias, Time::NEVER)?;
                pinned.push(name);
            }
        }
        self.bytes = self.bytes.saturating_add(size);
        Ok(Ticket { queued: txn.latest, size, strikes: 0, pinned })
    }

    fn finish(
        mut self,
        txn: &mut Txn,
        route: &Route,
        delivery: &mut Delivery,
        step: Move,
        why: &str,
    ) -> Result<()> {
        self.release(txn, delivery)?;
        self.save(txn)?;
        let keep_until = kept_until(txn, route.queue.keep_delivered);
        // A run that fails may need the body again.
        if !delivery.is_running() {
            txn.expire::<OutboundRequest>(&delivery.id, keep_until);
        }
        if delivery.run.is_some() {
            txn.expire::<RunText>(&delivery.id, keep_until);
        }
        delivery.expires = delivery.expires.max(keep_until);
        delivery.apply(txn, step, why)
    }

    /// Stops counting a delivery, and lets its aliases expire again. The caller takes its ticket away.
    fn release(&mut self, txn: &mut Txn, delivery: &Delivery) -> Result<()> {
        let Some(ticket) = delivery.state().ticket() else { return Ok(()) };
        let count = self.counter_for(delivery);
        *count = count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(ticket.size);
        for name in &ticket.pinned {
            // One that has passed to another delivery is that one's to keep.
            if let Some(alias) = txn.get_unless_damaged::<Alias>(name)?
                && alias.delivery == delivery.id
            {
                txn.put(name, &alias, alias.expires)?;
            }
        }
        Ok(())
    }

    /// Which of `waiting` and `parked` counts a delivery that has a ticket.
    fn counter_for(&mut self, delivery: &Delivery) -> &mut u64 {
        if delivery.state().is_parked() { &mut self.parked } else { &mut self.waiting }
    }

    fn advance(&mut self, txn: &mut Txn) {
        txn.delete::<Slot>(&self.head);
        self.head = self.head.saturating_add(1);
        self.outages = 0;
        self.not_before = Time::default();
    }

    fn save(&self, txn: &mut Txn) -> Result<()> {
        if self.head == self.tail && self.waiting == 0 && self.parked == 0 && !self.paused {
            txn.delete::<Self>(&());
            return Ok(());
        }
        txn.put(&(), self, Time::NEVER)
    }
}

impl Record for Queue {
    type Name = ();

    const KIND: &'static Kind = Kind::QUEUE;
    const DESCRIPTION: &'static str = "queue";
}

impl Record for Slot {
    type Name = u64;

    const KIND: &'static Kind = Kind::QUEUE_SLOT;
    const DESCRIPTION: &'static str = "queue slot";
    const VERSION: u8 = 2;

    fn upgrade(_: u8, fields: &[u8]) -> Option<Self> {
        version1::queue_slot(fields).map(Self)
    }
}
