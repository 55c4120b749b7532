//! One task for each route, which sends its queued events to Hermes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::step::park_unsent;
use super::{Step, repair, roll};
use crate::config::{self, Config, Route};
use crate::delivery::{Attempt, Delivery};
use crate::guard::Guard;
use crate::hermes::health::Probe;
use crate::hermes::webhook::{Parcel, Reply, Verdict};
use crate::store::{ErrorKind, Result, Survives, Txn};
use crate::telemetry::log;

/// The longest sleep while there is work, or while another replica may make some.
const POLL: Duration = Duration::from_millis(500);
/// For a direct route, which another replica may still have as queued.
const SLOW_POLL: Duration = Duration::from_secs(5);
/// All workers have one share of `buffer_memory` between them. No route can have this name.
const TENANT: &str = "_queues";
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const UPDATE_ROLL_EVERY: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct Workers {
    alarms: Mutex<HashMap<String, Arc<Notify>>>,
    roll_alarm: Notify,
    /// How often the store has been found to have lost records.
    losses: AtomicU64,
}

/// Why a claimed event did not leave.
enum Unsent {
    ForNow(String),
    ForGood(&'static str),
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

    /// Direct routes too: one that used to be queued still sends what it has waiting. The worker of
    /// a route that has gone wakes to end.
    pub fn wake_queues(self: &Arc<Self>) {
        let config = self.config();
        for (route, alarm) in self.workers.alarms.lock().iter() {
            if !config.routes.contains_key(route) {
                alarm.notify_one();
            }
        }
        config.routes.keys().for_each(|route| self.wake_queue(route));
        self.workers.roll_alarm.notify_one();
    }

    pub async fn keep_roll(self: Arc<Self>) {
        loop {
            while roll::update(&self.store, &self.config()).await.is_err() {
                sleep(POLL).await;
            }
            let _ = timeout(UPDATE_ROLL_EVERY, self.workers.roll_alarm.notified()).await;
        }
    }

    /// For when the store has lost some of its records.
    pub fn repair_queues(self: &Arc<Self>) {
        self.workers.losses.fetch_add(1, Relaxed);
        self.wake_queues();
    }
}

async fn work(guard: Arc<Guard>, name: String, alarm: Arc<Notify>) {
    let (mut is_failing, mut losses, mut needs_repair) = (false, 0, false);
    while !guard.closing.is_cancelled() {
        let config = {
            // Under the lock, so that a route which comes back finds this worker or starts another.
            let mut alarms = guard.workers.alarms.lock();
            let config = guard.config();
            if !config.routes.contains_key(&name) {
                alarms.remove(&name);
            }
            config
        };
        let Some(route) = config.routes.get(&name) else { return };
        let known_losses = guard.workers.losses.load(Relaxed);
        needs_repair |= std::mem::replace(&mut losses, known_losses) != known_losses;
        // Boxed, because a thousand sleeping workers should not each hold room for a forward.
        let result = Box::pin(turn(&guard, &config, route, &mut needs_repair)).await;
        let was_failing = std::mem::replace(&mut is_failing, result.is_err());
        if let Err(error) = &result
            && !was_failing
            && route.delivery == config::Delivery::Queued
        {
            tracing::error!(route = %name, %error, "the queue cannot move");
        }
        drop(config);
        let pause = result.unwrap_or(POLL);
        if !pause.is_zero() {
            let _ = guard.closing.run_until_cancelled(timeout(pause, alarm.notified())).await;
        }
    }
}

/// Takes one step, and returns how long to sleep before the next.
async fn turn(
    guard: &Arc<Guard>,
    config: &Config,
    route: &Arc<Route>,
    needs_repair: &mut bool,
) -> Result<Duration> {
    let step = {
        let (route, hermes) = (route.clone(), guard.hermes_monitor.readiness());
        move |txn: &mut Txn| super::step(txn, &route, &hermes)
    };
    let pause = match guard.store.transact(&route.name, Survives::Kill, step).await? {
        Step::Idle if !guard.store.is_shared() => Duration::MAX,
        Step::Idle if route.delivery == config::Delivery::Queued => POLL,
        Step::Idle => SLOW_POLL,
        Step::Wait(pause) => pause.min(POLL),
        Step::Parked(delivery) => {
            log_parked(route, &delivery);
            Duration::ZERO
        }
        Step::Send(delivery, attempt) => {
            send(guard, config, route, &delivery, attempt).await?;
            Duration::ZERO
        }
        Step::Gap => {
            *needs_repair = true;
            return Ok(Duration::ZERO);
        }
    };
    // Only once the head of the line is sound does a repair see which events have been passed.
    if *needs_repair && !pause.is_zero() {
        let events = repair::repair(&guard.store, &route.name).await?;
        *needs_repair = false;
        if events > 0 {
            tracing::warn!(route = %route.name, events, "put back in the queue");
            return Ok(Duration::ZERO);
        }
    }
    Ok(pause)
}

async fn send(
    guard: &Arc<Guard>,
    config: &Config,
    route: &Arc<Route>,
    delivery: &Delivery,
    attempt: Attempt,
) -> Result<()> {
    let sending = async {
        // Behind a proxy, only a fresh probe tells a Hermes that has just come back.
        if !attempt.found_hermes_up || attempt.follows_unknown {
            guard.probe_hermes(PROBE_TIMEOUT).await;
            if let Some(why) = guard.hermes_monitor.readiness().hold(Duration::ZERO) {
                return Err(Unsent::ForNow(why.into()));
            }
        }
        // The body is there twice while it is decoded.
        let size = attempt.size.saturating_mul(2);
        let reserved = guard.room.reserve(TENANT, size.try_into().unwrap_or(usize::MAX)).await;
        let _reserved =
            reserved.map_err(|_| Unsent::ForNow("buffer_memory has no room for its body".into()))?;
        let parcel = load(guard, route, &attempt).await?;
        Ok(guard.send(config, route, &attempt, &parcel).await)
    };
    let reply = match guard.leased(route, &attempt, sending).await {
        Ok(reply) => {
            account(guard, config, route, delivery, &reply);
            reply
        }
        Err(Unsent::ForNow(why)) => Reply::without_answer(Verdict::Unreachable, why),
        Err(Unsent::ForGood(why)) => {
            let park = {
                let route = route.clone();
                move |txn: &mut Txn| park_unsent(txn, &route, &attempt, why)
            };
            if let Step::Parked(delivery) =
                guard.store.transact(&route.name, Survives::PowerLoss, park).await?
            {
                log_parked(route, &delivery);
            }
            return Ok(());
        }
    };
    guard.record(route, attempt, reply).await.map(drop)
}

async fn load(guard: &Guard, route: &Route, attempt: &Attempt) -> std::result::Result<Parcel, Unsent> {
    const DAMAGED: &str = "its body is damaged in the store; `forget` it, and have the sender redeliver";
    const MISSING: &str = "its body is missing from the store; `forget` it, and have the sender redeliver";
    match guard.store.load::<Parcel>(&route.name, &attempt.key).await {
        Ok(Some(parcel)) if parcel.has_hole() => Err(Unsent::ForGood(DAMAGED)),
        Ok(Some(parcel)) => Ok(parcel),
        Ok(None) => Err(Unsent::ForGood(MISSING)),
        Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Corrupt | ErrorKind::Newer) => {
            Err(Unsent::ForGood(DAMAGED))
        }
        Err(error) => Err(Unsent::ForNow(format!("cannot read its body: {error}"))),
    }
}

fn account(guard: &Guard, config: &Config, route: &Route, delivery: &Delivery, reply: &Reply) {
    if reply.verdict == Verdict::Unreachable {
        // Whatever answers next has only just started, though no probe may have missed it.
        guard.hermes_monitor.observe(Probe::Nothing, None, config.hermes.startup_wait);
    }
    let outcome = reply.verdict.outcome();
    guard.metrics.queue_attempts.with_label_values(&[&route.name, outcome.word()]).inc();
    if log::has_room(outcome) {
        let detail = Some(&*reply.detail).filter(|detail| !detail.is_empty());
        tracing::info!(route = %route.name, outcome = %outcome.word(), delivery_id = shown(delivery), detail, "attempt");
    }
}

pub fn log_parked(route: &Route, delivery: &Delivery) {
    tracing::warn!(route = %route.name, delivery_id = shown(delivery), detail = delivery.detail, "parked");
}

fn shown(delivery: &Delivery) -> &str {
    delivery.shown_id.as_deref().unwrap_or(&delivery.key)
}
