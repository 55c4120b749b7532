//! One task for each route, which sends its queued events to Hermes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Step, roll};
use crate::config::{self, Config, Route};
use crate::delivery::Delivery;
use crate::guard::Guard;
use crate::store::{Result, Survives, Txn};
use crate::telemetry::log;

/// The longest sleep while there is work, or while another replica may make some.
const POLL: Duration = Duration::from_millis(500);

/// For a direct route, which another replica may still have as queued.
const SLOW_POLL: Duration = Duration::from_secs(5);

/// A worker outlives its route, asleep, in case the route comes back.
#[derive(Default)]
pub struct Workers {
    alarms: Mutex<HashMap<String, Arc<Notify>>>,
}

impl Guard {
    /// Has the route's worker look at its queue, starting one if there is none.
    pub fn wake_queue(self: &Arc<Self>, route: &str) {
        let mut alarms = self.workers.alarms.lock();
        if let Some(alarm) = alarms.get(route) {
            return alarm.notify_one();
        }
        let alarm = alarms.entry(route.to_owned()).or_default().clone();
        self.tasks.spawn(work(self.clone(), route.to_owned(), alarm));
    }

    /// Direct routes too: one that used to be queued still sends what it has waiting.
    pub fn wake_queues(self: &Arc<Self>) {
        self.config().routes.keys().for_each(|route| self.wake_queue(route));
    }
}

async fn work(guard: Arc<Guard>, name: String, alarm: Arc<Notify>) {
    let mut enrolled = false;
    while !guard.closing.is_cancelled() {
        let config = guard.config();
        let pause = match config.routes.get(&name) {
            // Boxed, because a thousand sleeping workers should not each hold room for a forward.
            Some(route) => Box::pin(turn(&guard, &config, route, &mut enrolled)).await.unwrap_or(POLL),
            None => Duration::MAX,
        };
        drop(config);
        if !pause.is_zero() {
            let _ = guard.closing.run_until_cancelled(tokio::time::timeout(pause, alarm.notified())).await;
        }
    }
}

/// Takes one step, and returns how long to sleep before the next.
async fn turn(guard: &Guard, config: &Config, route: &Arc<Route>, enrolled: &mut bool) -> Result<Duration> {
    let (store, queued) = (&guard.store, route.delivery == config::Delivery::Queued);
    if queued && !*enrolled {
        roll::enrol(store, &route.name).await?;
        *enrolled = true;
    }
    let step = {
        let route = route.clone();
        move |txn: &mut Txn| super::step(txn, &route)
    };
    let (delivery, attempt, parcel) = match store.transact(&route.name, Survives::Kill, step).await? {
        Step::Idle if store.is_shared() => return Ok(if queued { POLL } else { SLOW_POLL }),
        Step::Idle => return Ok(Duration::MAX),
        Step::Wait(pause) => return Ok(pause.min(POLL)),
        Step::Parked(delivery) => {
            log_parked(route, &delivery);
            return Ok(Duration::ZERO);
        }
        Step::Send(delivery, attempt, parcel) => (delivery, attempt, parcel),
    };

    let reply = guard.forward(config, route, &attempt, &parcel).await;
    let outcome = reply.verdict.outcome();
    guard.metrics.queue_attempts.with_label_values(&[&route.name, outcome.word()]).inc();
    if log::has_room(outcome) {
        let detail = Some(&*reply.detail).filter(|detail| !detail.is_empty());
        tracing::info!(route = %route.name, outcome = %outcome.word(), delivery_id = shown(&delivery), detail, "attempt");
    }

    let settle = {
        let route = route.clone();
        move |txn: &mut Txn| super::settle(txn, &route, &attempt, &reply)
    };
    // Nothing else can be sent until this is recorded. At shutdown it is left as an unknown outcome.
    loop {
        match store.transact(&route.name, Survives::PowerLoss, settle.clone()).await {
            Ok(parked) => {
                parked.inspect(|delivery| log_parked(route, delivery));
                return Ok(Duration::ZERO);
            }
            Err(error) if guard.closing.is_cancelled() => return Err(error),
            Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

fn log_parked(route: &Route, delivery: &Delivery) {
    tracing::warn!(route = %route.name, delivery_id = shown(delivery), detail = delivery.detail, "parked");
}

fn shown(delivery: &Delivery) -> &str {
    delivery.shown_id.as_deref().unwrap_or(&delivery.key)
}
