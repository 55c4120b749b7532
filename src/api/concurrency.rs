//! Each client's `max_concurrent`. The count is this process's own, and outlasts a reload.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::config::Client;
use crate::outcome::{Outcome, Refusal};

/// How many calls each client has in progress, where it has any.
#[derive(Clone, Default)]
pub(crate) struct Concurrency(Arc<Mutex<HashMap<String, usize>>>);

/// Counts against its client until it is dropped.
pub(crate) struct RunningCall {
    concurrency: Concurrency,
    client: String,
}

impl Concurrency {
    /// Whether there is room for a call now, without taking it.
    pub(crate) fn check(&self, client: &Client) -> Result<(), Refusal> {
        require_free(&self.0.lock(), client)
    }

    pub(crate) fn take(&self, client: &Client) -> Result<RunningCall, Refusal> {
        let mut taken = self.0.lock();
        require_free(&taken, client)?;
        let count = taken.entry(client.name.clone()).or_default();
        *count = count.saturating_add(1);
        Ok(RunningCall { concurrency: self.clone(), client: client.name.clone() })
    }
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        let mut taken = self.concurrency.0.lock();
        let Some(count) = taken.get_mut(&self.client) else { return };
        *count = count.saturating_sub(1);
        if *count == 0 {
            taken.remove(&self.client);
        }
    }
}

fn require_free(taken: &HashMap<String, usize>, client: &Client) -> Result<(), Refusal> {
    if taken.get(&client.name).is_some_and(|&count| count >= client.max_concurrent) {
        let message = format!("This key already has {} calls in progress", client.max_concurrent);
        return Err(Outcome::RateLimited.public_message(message).with_retry_after(Duration::from_secs(1)));
    }
    Ok(())
}
