//! How a sleeping worker learns that there is something to do.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Wakeups {
    /// By route. A worker runs for as long as its entry is here.
    pub(super) workers: Mutex<HashMap<String, Arc<Wakeup>>>,
    /// For the task that keeps the registry of queues.
    pub(super) registry: Notify,
    /// Once the store has lost records, a route that is added later needs a repair too.
    has_seen_loss: AtomicBool,
}

pub(super) struct Wakeup {
    pub notify: Notify,
    /// The store has lost records, so the queue's counts and order are in doubt.
    pub needs_repair: AtomicBool,
}

impl Wakeups {
    /// Has the route's worker look at its queue. One that has yet to start looks when it does.
    pub(crate) fn wake(&self, route: &str) {
        if let Some(wakeup) = self.workers.lock().get(route) {
            wakeup.notify.notify_one();
        }
    }

    pub(super) fn for_new_worker(&self) -> Arc<Wakeup> {
        let needs_repair = self.has_seen_loss.load(Relaxed).into();
        Arc::new(Wakeup { notify: Notify::new(), needs_repair })
    }

    pub(super) fn ask_for_repair(&self) {
        self.has_seen_loss.store(true, Relaxed);
        for wakeup in self.workers.lock().values() {
            wakeup.needs_repair.store(true, Relaxed);
            wakeup.notify.notify_one();
        }
    }
}
