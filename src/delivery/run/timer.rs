//! Work that falls due later: a retry at the end of its backoff, or a callback.

use serde::{Deserialize, Serialize};

use crate::delivery::id::DeliveryId;
use crate::delivery::queue;
use crate::delivery::record::Delivery;
use crate::delivery::state::State;
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};
use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Timer {
    pub due: Time,
    /// Tells it from others that are due at the same time.
    nonce: u64,
    pub route: String,
    pub delivery: DeliveryId,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Task {
    Retry,
    Callback(PendingCallback),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PendingCallback {
    /// The run's. It names the body, and is the callback's `webhook-id`.
    pub upstream_id: String,
    pub attempts: u32,
    pub give_up_at: Time,
}

impl Timer {
    pub(super) fn new(due: Time, route: &str, delivery: DeliveryId, task: Task) -> Self {
        Self { due, nonce: fastrand::u64(..), route: route.to_owned(), delivery, task }
    }

    pub(super) fn save(&self, txn: &mut Txn) -> Result<()> {
        txn.put(&(self.due, self.nonce), self, Time::NEVER)
    }

    /// Deletes it, and returns whether it was there: of replicas that race for it, one gets true.
    pub(super) fn take(&self, txn: &mut Txn) -> Result<bool> {
        let name = (self.due, self.nonce);
        let exists = txn.get::<Self>(&name)?.is_some();
        if exists {
            txn.delete::<Self>(&name);
        }
        Ok(exists)
    }

    /// Puts an event whose backoff is over at the back of its queue.
    pub(super) fn retry(&self, txn: &mut Txn) -> Result<()> {
        if self.take(txn)?
            && let Some(mut delivery) = txn.get_unless_damaged::<Delivery>(&self.delivery)?
            && let State::BackingOff(ticket) = delivery.state().clone()
        {
            queue::requeue(txn, &mut delivery, ticket.size)?;
        }
        Ok(())
    }
}

impl Record for Timer {
    type Name = (Time, u64);

    const KIND: &'static Kind = Kind::RUN_TIMER;
    const DESCRIPTION: &'static str = "timer";
    const VERSION: u8 = CHECKSUMMED;
}
