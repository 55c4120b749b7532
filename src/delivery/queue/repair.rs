//! Making a queue whole again after the store has lost some of its records.

use super::{Head, Queue};
use crate::delivery::id::DeliveryId;
use crate::delivery::record::Delivery;
use crate::delivery::state::State;
use crate::store::{Durability, Result, Store, Txn};

/// New events can keep the counts moving. After this many tries they are left as they are.
const RECOUNTS: usize = 5;

/// Puts the counts right, and requeues the events that have no slot. Returns how many had none.
pub(crate) async fn repair(store: &Store, route: &str) -> Result<usize> {
    let mut queued = Vec::new();
    for _ in 0..RECOUNTS {
        let before = store.transact(route, Durability::ProcessCrash, Queue::load).await?;
        let mut recounted = Queue { waiting: 0, parked: 0, bytes: 0, ..before };
        queued.clear();
        let count = |delivery: Delivery| {
            let Some(ticket) = delivery.state().ticket() else { return };
            let count = recounted.counter_for(&delivery);
            *count = count.saturating_add(1);
            recounted.bytes = recounted.bytes.saturating_add(ticket.size);
            queued.push(delivery.id);
        };
        store.for_each(route, count).await?;
        let save_if_unchanged = move |txn: &mut Txn| {
            let is_unchanged = Queue::load(txn)? == before;
            if is_unchanged {
                recounted.save(txn)?;
            }
            Ok(is_unchanged)
        };
        if store.transact(route, Durability::ProcessCrash, save_if_unchanged).await? {
            break;
        }
    }
    let mut strays: usize = 0;
    for id in queued {
        if store.transact(route, Durability::PowerLoss, move |txn| requeue_if_stray(txn, id)).await? {
            strays = strays.saturating_add(1);
        }
    }
    Ok(strays)
}

/// Events leave in order, so one that has waited as long as the first in the queue has no slot. If it
/// does have one, the worker steps over that later.
fn requeue_if_stray(txn: &mut Txn, id: DeliveryId) -> Result<bool> {
    let Some(mut delivery) = txn.get::<Delivery>(&id)? else { return Ok(false) };
    let ticket = match delivery.state() {
        State::Waiting(ticket) => ticket.clone(),
        State::Sending(ticket, lease) if !lease.is_live(txn) => ticket.clone(),
        // Its timer may be lost too, and an early retry does no harm.
        State::BackingOff(ticket) => {
            let size = ticket.size;
            return super::requeue(txn, &mut delivery, size).map(|()| true);
        }
        _ => return Ok(false),
    };
    let queue = Queue::load(txn)?;
    let is_stray = match queue.first(txn)? {
        Head::Waiting(first) => {
            first.id != id && first.state().ticket().is_some_and(|first| first.queued >= ticket.queued)
        }
        _ => queue.head == queue.tail,
    };
    if is_stray {
        super::requeue(txn, &mut delivery, ticket.size)?;
    }
    Ok(is_stray)
}
