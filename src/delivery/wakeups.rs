//! How a sleeping worker learns that there is something to do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Wakeups {
    /// By route. A worker runs for as long as its entry is here.
    pub(super) workers: Mutex<HashMap<String, Arc<Notify>>>,
    /// For the task that keeps the registry of queues.
    pub(super) registry: Notify,
    /// For the task that follows runs.
    pub(super) runs: Notify,
    /// For the task that carries out retries and callbacks.
    pub(super) timers: Notify,
    /// How often the store has been found to have lost records. A worker repairs its queue when this
    /// differs from what it last saw, which for a new worker is 0.
    pub(super) losses: AtomicU64,
}

impl Wakeups {
    /// Has the runs in progress looked at.
    pub(crate) fn wake_follower(&self) {
        self.runs.notify_one();
    }

    /// Has the route's worker look at its queue. One that has yet to start looks when it does.
    pub(crate) fn wake(&self, route: &str) {
        if let Some(wakeup) = self.workers.lock().get(route) {
            wakeup.notify_one();
        }
    }
}
