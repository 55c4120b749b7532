//! Putting back in line the events whose places the store has lost.

use std::collections::BTreeSet;

use super::{Head, Queue};
use crate::delivery::{Delivery, State};
use crate::store::{Result, Store, Survives, Txn};

/// Returns how many there were.
pub async fn requeue_strays(store: &Store, route: &str) -> Result<usize> {
    let mut waiting = BTreeSet::new();
    let note = |delivery: Delivery| waiting.extend(delivery.is_in_line().then_some(delivery.key));
    store.scan(route, note).await?;
    let mut strays = 0;
    for key in waiting {
        let requeued = store.transact(route, Survives::PowerLoss, move |txn| requeue_if_stray(txn, &key));
        strays += usize::from(requeued.await?);
    }
    Ok(strays)
}

/// Events leave in order, so one that has waited longer than the first in line has no place in it.
fn requeue_if_stray(txn: &mut Txn, key: &str) -> Result<bool> {
    let Some(delivery) = txn.get::<Delivery>(key)? else { return Ok(false) };
    let Some(ticket) = delivery.ticket.clone() else { return Ok(false) };
    let is_idle = match delivery.state {
        State::Sending(lease) => !lease.is_live(txn),
        state => state == State::Waiting,
    };
    let is_passed = match Queue::load(txn)?.first(txn)? {
        Head::Waiting(first) => {
            first.key != key && first.ticket.is_some_and(|first| first.queued >= ticket.queued)
        }
        Head::Lost => true,
        Head::Gone | Head::Damaged(_) => false,
    };
    if is_idle && is_passed {
        super::send_again(txn, delivery, ticket.size)?;
    }
    Ok(is_idle && is_passed)
}
