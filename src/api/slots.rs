//! Each client's `max_concurrent`. The count is this process's own, and outlasts a reload.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Client;
use crate::outcome::{Outcome, Refusal};

/// How many calls each client has in progress, where it has any.
#[derive(Clone, Default)]
pub struct Slots(Arc<Mutex<HashMap<String, usize>>>);

/// Given back when dropped.
pub struct Slot {
    slots: Slots,
    client: String,
}

impl Slots {
    /// Whether a slot is free now, without taking it.
    pub fn check(&self, client: &Client) -> Result<(), Refusal> {
        require_free(&self.0.lock(), client)
    }

    pub fn take(&self, client: &Client) -> Result<Slot, Refusal> {
        let mut taken = self.0.lock();
        require_free(&taken, client)?;
        *taken.entry(client.name.clone()).or_default() += 1;
        Ok(Slot { slots: self.clone(), client: client.name.clone() })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut taken = self.slots.0.lock();
        match taken.get_mut(&self.client) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = taken.remove(&self.client),
        }
    }
}

fn require_free(taken: &HashMap<String, usize>, client: &Client) -> Result<(), Refusal> {
    if taken.get(&client.name).is_some_and(|&count| count >= client.max_concurrent) {
        let message = format!("This key already has {} calls in progress", client.max_concurrent);
        return Err(Outcome::RateLimited.saying(message).wait(Duration::from_secs(1)));
    }
    Ok(())
}
