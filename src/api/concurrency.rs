//! Each client's `max_concurrent`, and its line of calls that wait for their turn. Both are this
//! process's own, and outlast a reload.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Client;
use crate::outcome::{Outcome, Refusal};

/// For one client. A further call is refused at once.
const MAX_WAITING: usize = 256;

/// By client, where it has any calls.
#[derive(Clone, Default)]
pub(crate) struct Concurrency(Arc<Mutex<HashMap<String, Calls>>>);

#[derive(Default)]
struct Calls {
    running: usize,
    /// First come, first served. The first is woken at each change.
    waiting: VecDeque<Arc<Notify>>,
}

/// Counts against its client until it is dropped.
pub(crate) struct RunningCall {
    concurrency: Concurrency,
    client: String,
}

/// A call's place in its client's line, until it is dropped.
pub(crate) struct WaitingCall {
    concurrency: Concurrency,
    client: Arc<Client>,
    wake: Arc<Notify>,
}

impl Concurrency {
    /// Whether there is room for a new call now, without taking it.
    pub(crate) fn check(&self, client: &Client) -> Result<(), Refusal> {
        self.0.lock().get(&client.name).map_or(Ok(()), |calls| calls.require_room(client, false))
    }

    /// `is_first` says that the call is first in line. No other may pass those that wait.
    pub(crate) fn take(&self, client: &Client, is_first: bool) -> Result<RunningCall, Refusal> {
        let mut all = self.0.lock();
        let calls = all.entry(client.name.clone()).or_default();
        calls.require_room(client, is_first)?;
        calls.running = calls.running.saturating_add(1);
        Ok(RunningCall { concurrency: self.clone(), client: client.name.clone() })
    }

    pub(crate) fn join_line(&self, client: &Arc<Client>) -> Result<WaitingCall, Refusal> {
        let mut all = self.0.lock();
        let calls = all.entry(client.name.clone()).or_default();
        if calls.waiting.len() >= MAX_WAITING {
            return Err(busy(format!("This key already has {MAX_WAITING} calls waiting")));
        }
        let wake = Arc::new(Notify::new());
        calls.waiting.push_back(wake.clone());
        Ok(WaitingCall { concurrency: self.clone(), client: client.clone(), wake })
    }

    fn leave(&self, client: &str, remove: impl FnOnce(&mut Calls)) {
        let mut all = self.0.lock();
        let Some(calls) = all.get_mut(client) else { return };
        remove(calls);
        match calls.waiting.front() {
            Some(first) => first.notify_one(),
            None if calls.running == 0 => drop(all.remove(client)),
            None => {}
        }
    }
}

impl Calls {
    fn require_room(&self, client: &Client, is_first: bool) -> Result<(), Refusal> {
        if self.running >= client.max_concurrent {
            Err(busy(format!("This key already has {} calls in progress", client.max_concurrent)))
        } else if !is_first && !self.waiting.is_empty() {
            Err(busy("Earlier calls with this key are still waiting".into()))
        } else {
            Ok(())
        }
    }
}

impl WaitingCall {
    pub(crate) fn is_first(&self) -> bool {
        self.concurrency.0.lock().get(&self.client.name).is_some_and(|calls| self.heads(calls))
    }

    /// Returns once it is first in line, and there is room.
    pub(crate) async fn turn(&self) {
        let has_turn = |calls: &Calls| self.heads(calls) && calls.running < self.client.max_concurrent;
        while !self.concurrency.0.lock().get(&self.client.name).is_some_and(has_turn) {
            self.wake.notified().await;
        }
    }

    fn heads(&self, calls: &Calls) -> bool {
        calls.waiting.front().is_some_and(|first| Arc::ptr_eq(first, &self.wake))
    }
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        self.concurrency.leave(&self.client, |calls| calls.running = calls.running.saturating_sub(1));
    }
}

impl Drop for WaitingCall {
    fn drop(&mut self) {
        let remove = |calls: &mut Calls| calls.waiting.retain(|other| !Arc::ptr_eq(other, &self.wake));
        self.concurrency.leave(&self.client.name, remove);
    }
}

fn busy(message: String) -> Refusal {
    Outcome::RateLimited.public_message(message).with_retry_after(Duration::from_secs(1))
}
