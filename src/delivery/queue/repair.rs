//! Making a queue whole again after the store has lost some of its records.

use std::collections::BTreeMap;

use super::{Head, Queue};
use crate::delivery::{Delivery, State};
use crate::store::{Durability, Result, Store, Txn};

/// New events can keep the counts moving, and then they are left as they are.
const RECOUNTS: usize = 5;

/// Puts the counts right, and the events that have no place back in line. Returns how many had none.
pub async fn repair(store: &Store, route: &str) -> Result<usize> {
    // By key, whether each event is parked, and its size.
    let mut held = BTreeMap::new();
    for _ in 0..RECOUNTS {
        let before = store.transact(route, Durability::ProcessCrash, Queue::load).await?;
        held.clear();
        let note = |Delivery { key, state, ticket, .. }| {
            held.extend(ticket.map(|ticket| (key, (state == State::Parked, ticket.size))));
        };
        store.scan(route, note).await?;
        let parked = held.values().filter(|(is_parked, _)| *is_parked).count() as u64;
        let (waiting, bytes) = (held.len() as u64 - parked, held.values().map(|(_, size)| size).sum());
        let recount = move |txn: &mut Txn| {
            let is_unchanged = Queue::load(txn)? == before;
            if is_unchanged {
                Queue { waiting, parked, bytes, ..before }.save(txn);
            }
            Ok(is_unchanged)
        };
        if store.transact(route, Durability::ProcessCrash, recount).await? {
            break;
        }
    }
    let mut strays = 0;
    for key in held.into_keys() {
        let requeued = store.transact(route, Durability::PowerLoss, move |txn| requeue_if_stray(txn, &key));
        strays += usize::from(requeued.await?);
    }
    Ok(strays)
}

/// Events leave in order, so one that has waited as long as the first in line has no place in it.
/// If it does have one, that is stepped over once it has gone.
fn requeue_if_stray(txn: &mut Txn, key: &str) -> Result<bool> {
    let Some(delivery) = txn.get::<Delivery>(key)? else { return Ok(false) };
    let Some(ticket) = delivery.ticket.clone() else { return Ok(false) };
    let is_idle = match delivery.state {
        State::Sending(lease) => !lease.is_live(txn),
        state => state == State::Waiting,
    };
    let queue = Queue::load(txn)?;
    let is_passed = match queue.first(txn)? {
        Head::Waiting(first) => {
            first.key != key && first.ticket.is_some_and(|first| first.queued >= ticket.queued)
        }
        _ => queue.head == queue.tail,
    };
    if is_idle && is_passed {
        super::send_again(txn, delivery, ticket.size)?;
    }
    Ok(is_idle && is_passed)
}
