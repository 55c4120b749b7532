//! One attempt at a delivery, direct or queued: sending it, and recording what Hermes said.

pub mod settle;
pub mod unrecorded;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use self::settle::Settled;
use self::unrecorded::Unrecorded;
use crate::config::{self, Config, Route};
use crate::delivery::Attempt;
use crate::guard::Guard;
use crate::hermes::webhook::{Parcel, Reply, Verdict};
use crate::store::{ErrorKind, Result, Survives, Txn};

/// A verdict that the store has not taken by now is noted beside it.
const NOTE_AFTER: Duration = Duration::from_millis(250);
const RETRY_EVERY: Duration = Duration::from_millis(500);

impl Guard {
    /// Awaits `task`, and keeps the attempt's lease alive meanwhile.
    pub async fn leased<T>(&self, route: &Route, attempt: &Attempt, task: impl Future<Output = T>) -> T {
        let attempt = attempt.clone();
        self.store.renewing(&route.name, move |txn| attempt.renew(txn), task).await
    }

    pub async fn send(&self, config: &Config, route: &Route, attempt: &Attempt, parcel: &Parcel) -> Reply {
        let started = Instant::now();
        let reply = self.hermes.deliver(&config.hermes, route, &attempt.upstream_id, parcel).await;
        self.metrics.forwarded(&route.name, attempt, &reply, started.elapsed());
        reply
    }

    /// Records a reply. After an error it is still recorded, once the store is back, by this process
    /// or by the next: a 502 that was forgotten would have the retry's `duplicate` count as done.
    pub async fn record(
        self: &Arc<Self>,
        route: &Arc<Route>,
        attempt: Attempt,
        reply: Reply,
    ) -> Result<Settled> {
        let recording = self.try_record(route, &attempt, &reply);
        let mut recording = std::pin::pin!(recording);
        let early = timeout(NOTE_AFTER, &mut recording).await;
        if let Ok(Ok(settled)) = early {
            return Ok(settled);
        }
        let note = Unrecorded::new(&self.config().state_dir, &route.name, &attempt, reply.verdict);
        let noting = note.clone();
        let noted = spawn_blocking(move || noting.write());
        let result = match early {
            Ok(failure) => failure,
            Err(_) => recording.await,
        };
        let (guard, route, attempt, reply) = (self.clone(), route.clone(), attempt.clone(), reply.clone());
        let is_recorded = result.is_ok();
        tokio::spawn(async move {
            let _ = noted.await;
            if is_recorded {
                note.remove()
            } else {
                guard.record_eventually(note, &route, &attempt, &reply).await
            }
        });
        result
    }

    /// Records what the last process heard and could not, before anything is sent again.
    pub async fn record_leftovers(self: &Arc<Self>) {
        let config = self.config();
        for note in Unrecorded::find(&config.state_dir) {
            // Its note waits for the route to come back.
            let Some(route) = config.routes.get(&note.route).cloned() else { continue };
            let (guard, attempt) = (self.clone(), note.attempt.clone());
            let reply = Reply::without_answer(note.verdict, note.detail());
            if self.store.is_up() && self.try_record(&route, &attempt, &reply).await.is_ok() {
                note.remove();
            } else {
                tokio::spawn(async move { guard.record_eventually(note, &route, &attempt, &reply).await });
            }
        }
    }

    /// There are no more of these than there were attempts in flight when the store went away.
    async fn record_eventually(
        self: Arc<Self>,
        note: Unrecorded,
        route: &Arc<Route>,
        attempt: &Attempt,
        reply: &Reply,
    ) {
        loop {
            sleep(RETRY_EVERY).await;
            match self.try_record(route, attempt, reply).await {
                Err(error) if error.kind != ErrorKind::Damaged => {}
                _ => return note.remove(),
            }
        }
    }

    async fn try_record(
        self: &Arc<Self>,
        route: &Arc<Route>,
        attempt: &Attempt,
        reply: &Reply,
    ) -> Result<Settled> {
        let is_direct = route.delivery == config::Delivery::Direct && attempt.queued.is_none();
        let survives = if is_direct && reply.verdict != Verdict::Undelivered {
            Survives::Kill
        } else {
            Survives::PowerLoss
        };
        let work = {
            let (route, attempt, reply) = (route.clone(), attempt.clone(), reply.clone());
            move |txn: &mut Txn| settle::settle(txn, &route, &attempt, &reply)
        };
        let settled = self.store.transact(&route.name, survives, work).await?;
        if let Some(delivery) = &settled.parked {
            crate::queue::worker::log_parked(route, delivery);
        }
        if settled.is_late {
            self.wake_queue(&route.name);
        }
        Ok(settled)
    }
}
