//! Each client's `max_concurrent`. The count is this process's own, and outlasts a reload.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Client;
use crate::outcome::{Outcome, Refusal};

/// A client's slots are the clones of its `Arc`.
#[derive(Default)]
pub struct Slots(Mutex<HashMap<String, Arc<()>>>);

/// Given back when dropped.
pub struct Slot {
    _count: Arc<()>,
}

impl Slots {
    pub fn take(&self, client: &Client) -> Result<Slot, Refusal> {
        let mut slots = self.0.lock();
        let count = slots.entry(client.name.clone()).or_default();
        if Arc::strong_count(count) > client.max_concurrent {
            let message = format!("This key already has {} calls in progress", client.max_concurrent);
            return Err(Outcome::RateLimited.saying(message).wait(Duration::from_secs(1)));
        }
        Ok(Slot { _count: count.clone() })
    }
}
