//! The task that carries out timers as they fall due.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::board::SCOPE;
use super::callback::{self, CallbackBody};
use super::record::CallbackState;
use super::timer::{PendingCallback, Task, Timer};
use crate::delivery::{Workers, entries};
use crate::history::Party;
use crate::outbound;
use crate::store::{Durability, Order, Result, Txn};

/// The longest sleep while any timer is set.
const POLL: Duration = Duration::from_secs(1);
/// For the timers of a replica that has died.
const SLOW_POLL: Duration = Duration::from_secs(5);
/// So that a receiver that hangs holds up no other route's.
const CALLBACKS_PER_ROUTE: usize = 4;
const MAX_BATCH: usize = 256;

pub(crate) struct Scheduler {
    workers: Arc<Workers>,
    /// Made for the first callback.
    client: OnceCell<reqwest::Client>,
    /// The callbacks in flight, by route.
    sending: Mutex<HashMap<String, usize>>,
}

impl Scheduler {
    pub(crate) async fn run(workers: Arc<Workers>) {
        let scheduler = Arc::new(Self { workers, client: OnceCell::new(), sending: Mutex::default() });
        let Workers { shutdown, forwarder, .. } = &*scheduler.workers;
        while !shutdown.closing.is_cancelled() {
            let pause = scheduler.carry_out_due().await.unwrap_or(POLL);
            let _ = timeout(pause, forwarder.wakeups.timers.notified()).await;
        }
    }

    /// Returns how long to sleep.
    async fn carry_out_due(self: &Arc<Self>) -> Result<Duration> {
        let Workers { store, forwarder, .. } = &*self.workers;
        let now = store.transact(SCOPE, Durability::ProcessCrash, |txn| Ok(txn.now)).await?;
        let mut pause = if store.is_shared() { SLOW_POLL } else { Duration::MAX };
        let (mut due, mut sending) = (Vec::new(), self.sending.lock().clone());
        let visit = |timer: Timer| {
            if timer.due > now || due.len() == MAX_BATCH {
                pause = timer.due.since(now).min(POLL);
                return ControlFlow::Break(());
            }
            let count = sending.entry(timer.route.clone()).or_default();
            match timer.task {
                Task::Retry => due.push(timer),
                Task::Callback(_) if *count < CALLBACKS_PER_ROUTE => {
                    *count = count.saturating_add(1);
                    due.push(timer);
                }
                // One that ends wakes this task.
                Task::Callback(_) => {}
            }
            ControlFlow::Continue(())
        };
        store.range(SCOPE, .., Order::Ascending, visit).await?;

        for timer in due {
            let route = timer.route.clone();
            let result = match timer.task.clone() {
                Task::Callback(pending) => self.start_callback(timer, pending).await,
                Task::Retry => {
                    let retried =
                        store.transact(&route, Durability::ProcessCrash, move |txn| timer.retry(txn));
                    retried.await.map(|()| forwarder.wakeups.wake(&route))
                }
            };
            if result.is_err() {
                pause = POLL;
            }
        }
        Ok(pause)
    }

    async fn start_callback(self: &Arc<Self>, timer: Timer, pending: PendingCallback) -> Result<()> {
        let (scheduler, route) = (self.clone(), timer.route.clone());
        let claim = {
            let pending = pending.clone();
            move |txn: &mut Txn| callback::claim(txn, &timer, &pending)
        };
        let Some(claimed) = self.workers.store.transact(&route, Durability::ProcessCrash, claim).await?
        else {
            self.workers.forwarder.wakeups.timers.notify_one();
            return Ok(());
        };
        self.count_sending(&route, 1);
        self.workers.shutdown.tasks.spawn(async move {
            // After an error of the store's, the claim lapses and the callback is sent again.
            let _ = scheduler.call_back(claimed, pending).await;
            scheduler.count_sending(&route, -1);
            scheduler.workers.forwarder.wakeups.timers.notify_one();
        });
        Ok(())
    }

    async fn call_back(&self, claimed: Timer, pending: PendingCallback) -> Result<()> {
        let Workers { store, metrics, forwarder, .. } = &*self.workers;
        let (route, id, is_first) =
            (claimed.route.clone(), pending.upstream_id.clone(), pending.attempts == 0);
        let result = self.post(&route, &id).await;
        let is_sent = result.is_ok();
        let settle = move |txn: &mut Txn| {
            let state = callback::settle(txn, &claimed, &pending, is_sent)?;
            Ok((state, txn.get_unless_damaged(&claimed.delivery)?))
        };
        let (state, delivery) = store.transact(&route, Durability::ProcessCrash, settle).await?;
        if let Some(delivery) = delivery {
            let cause = result.as_ref().err().map_or("", String::as_str);
            forwarder.history.record(Party::route(&route), entries::callback(&delivery, state, cause));
        }
        metrics.runs.called_back(&route, is_sent, state == CallbackState::Failed);
        match (result, state) {
            (Err(cause), CallbackState::Failed) => {
                tracing::error!(%route, webhook_id = id, cause, "gave up a callback")
            }
            (Err(cause), _) if is_first => {
                tracing::warn!(%route, webhook_id = id, cause, "a callback will be retried")
            }
            _ => {}
        }
        Ok(())
    }

    async fn post(&self, route: &str, id: &str) -> std::result::Result<(), String> {
        let route = self.workers.config.snapshot().routes.get(route).cloned();
        let route = route.ok_or("its route has left the configuration")?;
        let callback = route.runs.callback.as_ref().ok_or("its route no longer has a callback")?;
        let body = self.workers.store.load::<CallbackBody>(&route.name, id).await;
        let body = body.map_err(|error| error.to_string())?.ok_or("its body is no longer kept")?;
        let client = self.client.get_or_try_init(async || outbound::client()).await;
        let signed = outbound::sign(callback.scheme, &callback.credential, id, body.0.into_vec())?;
        outbound::post(client.map_err(|error| error.to_string())?, &callback.url, signed).await
    }

    fn count_sending(&self, route: &str, change: isize) {
        let mut sending = self.sending.lock();
        let count = sending.entry(route.to_owned()).or_default();
        *count = count.saturating_add_signed(change);
        sending.retain(|_, count| *count > 0);
    }
}
