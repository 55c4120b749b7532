//! One task for each route, which sends its queued events to Hermes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::attempt::Attempt;
use super::entries;
use super::forward::Forwarder;
use super::queue::{self, Step, registry};
use super::record::Delivery;
use super::run::{Follower, Scheduler};
use super::settle::park_unsent;
use crate::config::{Config, LiveConfig, Route};
use crate::hermes::health::{Monitor, PROBE_TIMEOUT, Probe};
use crate::hermes::webhook::{OutboundRequest, Reply, Verdict};
use crate::history::Party;
use crate::shutdown::Shutdown;
use crate::store::{Durability, ErrorKind, Result, Store, Txn};
use crate::telemetry::{Metrics, log};
use crate::transport::Resources;

/// The longest sleep while there is work, or while another replica may make some.
const POLL: Duration = Duration::from_millis(500);
/// For a direct route, which another replica may still have as queued.
const SLOW_POLL: Duration = Duration::from_secs(5);
/// All workers have one share of `buffer_memory` between them. No route can have this name.
const TENANT: &str = "_queues";
const UPDATE_REGISTRY_EVERY: Duration = Duration::from_mins(30);

pub(crate) struct Workers {
    pub config: LiveConfig,
    pub store: Store,
    pub forwarder: Arc<Forwarder>,
    pub hermes: Arc<Monitor>,
    pub metrics: Arc<Metrics>,
    pub resources: Resources,
    pub shutdown: Shutdown,
}

/// Why a claimed event was not sent.
enum Unsent {
    Transient(String),
    Permanent(&'static str),
}

impl Workers {
    pub(crate) fn start(self: &Arc<Self>) {
        tokio::spawn(self.clone().update_registry_forever());
        tokio::spawn(Follower::run(self.clone()));
        tokio::spawn(Scheduler::run(self.clone()));
        self.wake_all();
    }

    /// Starts a worker for each new route, and wakes the others. A removed route's worker then ends.
    /// Direct routes have a worker too, since one that used to be queued still sends what it has waiting.
    pub(crate) fn wake_all(self: &Arc<Self>) {
        let mut workers = self.forwarder.wakeups.workers.lock();
        workers.values().for_each(|wakeup| wakeup.notify_one());
        for route in self.config.snapshot().routes.keys() {
            if !workers.contains_key(route) {
                let wakeup = workers.entry(route.clone()).or_default().clone();
                self.shutdown.tasks.spawn(self.clone().work(route.clone(), wakeup));
            }
        }
        self.forwarder.wakeups.registry.notify_one();
        self.forwarder.wakeups.wake_follower();
        self.forwarder.wakeups.timers.notify_one();
    }

    /// For when the store has lost some of its records.
    pub(crate) fn repair_all(self: &Arc<Self>) {
        self.forwarder.wakeups.losses.fetch_add(1, Relaxed);
        self.wake_all();
    }

    async fn update_registry_forever(self: Arc<Self>) {
        loop {
            while registry::update(&self.store, &self.config.snapshot()).await.is_err() {
                sleep(POLL).await;
            }
            let _ = timeout(UPDATE_REGISTRY_EVERY, self.forwarder.wakeups.registry.notified()).await;
        }
    }

    async fn work(self: Arc<Self>, name: String, wakeup: Arc<Notify>) {
        let (mut was_failing, mut needs_repair, mut seen_losses) = (false, false, 0);
        while !self.shutdown.closing.is_cancelled() {
            let config = {
                // Under the lock, so that a route which comes back finds this worker or starts another.
                let mut workers = self.forwarder.wakeups.workers.lock();
                let config = self.config.snapshot();
                if !config.routes.contains_key(&name) {
                    workers.remove(&name);
                }
                config
            };
            let Some(route) = config.routes.get(&name) else { return };
            let losses = self.forwarder.wakeups.losses.load(Relaxed);
            needs_repair |= losses != seen_losses;
            seen_losses = losses;
            // Boxed, because a thousand sleeping workers should not each hold memory for a forward.
            let result = Box::pin(self.take_step(&config, route, &mut needs_repair)).await;
            if let Err(error) = &result
                && !was_failing
                && route.is_queued()
            {
                tracing::error!(route = %name, %error, "the queue cannot move");
            }
            was_failing = result.is_err();
            drop(config);
            let pause = result.unwrap_or(POLL);
            if !pause.is_zero() {
                let _ = self.shutdown.closing.run_until_cancelled(timeout(pause, wakeup.notified())).await;
            }
        }
    }

    /// Returns how long to sleep before the next.
    async fn take_step(
        &self,
        config: &Config,
        route: &Arc<Route>,
        needs_repair: &mut bool,
    ) -> Result<Duration> {
        let mut step =
            self.store.transact(&route.name, Durability::ProcessCrash, self.next_step(route)).await?;
        let pause = loop {
            break match step {
                Step::Idle if !self.store.is_shared() => Duration::MAX,
                Step::Idle if route.is_queued() => POLL,
                Step::Idle => SLOW_POLL,
                Step::Wait(pause) => pause.min(POLL),
                Step::BudgetSpent(budget) => {
                    tracing::warn!(route = %route.name, %budget, effect = "its events wait", "a budget is spent");
                    POLL
                }
                Step::Parked(delivery) => {
                    self.forwarder.observe_parked(&route.name, &delivery);
                    Duration::ZERO
                }
                Step::Send(delivery, attempt) => {
                    step = self.attempt(config, route, &delivery, attempt).await?;
                    continue;
                }
                Step::Gap => {
                    *needs_repair = true;
                    return Ok(Duration::ZERO);
                }
            };
        };
        // A repair judges each event against the first in the queue, so the first must be sound by now.
        if *needs_repair && !pause.is_zero() {
            let events = queue::repair(&self.store, &route.name).await?;
            *needs_repair = false;
            if events > 0 {
                tracing::warn!(route = %route.name, events, "put back in the queue");
                return Ok(Duration::ZERO);
            }
        }
        Ok(pause)
    }

    fn next_step(&self, route: &Arc<Route>) -> impl Fn(&mut Txn) -> Result<Step> + use<> {
        let (route, hermes) = (route.clone(), self.hermes.readiness());
        move |txn| queue::step(txn, &route, &hermes)
    }

    /// Returns the next step. While events go through, one commit records a verdict and claims the next.
    async fn attempt(
        &self,
        config: &Config,
        route: &Arc<Route>,
        delivery: &Delivery,
        attempt: Attempt,
    ) -> Result<Step> {
        let sent =
            self.store.with_lease(&route.name, &attempt, pin!(self.send(config, route, &attempt))).await;
        let reply = match sent {
            Ok(reply) => {
                self.observe(config, route, delivery, &reply);
                reply
            }
            Err(Unsent::Transient(why)) => Reply::without_answer(Verdict::Unreachable, why),
            Err(Unsent::Permanent(why)) => {
                let park = {
                    let route = route.clone();
                    move |txn: &mut Txn| park_unsent(txn, &route, &attempt, why)
                };
                if let Some(delivery) = self.store.transact(&route.name, Durability::PowerLoss, park).await? {
                    self.forwarder.observe_parked(&route.name, &delivery);
                }
                // It frees the place that the attempt had booked.
                self.forwarder.wakeups.wake_follower();
                return Ok(Step::Wait(Duration::ZERO));
            }
        };
        let goes_on = reply.verdict == Verdict::Accepted
            && !self.shutdown.closing.is_cancelled()
            && std::ptr::eq(config, &*self.config.snapshot());
        let next_step = self.next_step(route);
        let then = move |txn: &mut Txn| if goes_on { next_step(txn) } else { Ok(Step::Wait(Duration::ZERO)) };
        self.forwarder.record(route, attempt, reply, then).await.map(|(_, step)| step)
    }

    async fn send(
        &self,
        config: &Config,
        route: &Route,
        attempt: &Attempt,
    ) -> std::result::Result<Reply, Unsent> {
        // Behind a proxy, only a fresh probe tells a Hermes that has just come back.
        if !attempt.found_hermes_up || attempt.follows_unknown {
            self.hermes.probe(&config.probe_target(), PROBE_TIMEOUT).await;
            if let Some(why) = self.hermes.readiness().hold(Duration::ZERO) {
                return Err(Unsent::Transient(why.into()));
            }
        }
        // The body is there twice while it is decoded.
        let size = attempt.size.saturating_mul(2).try_into().unwrap_or(usize::MAX);
        let Ok(_reserved) = self.resources.reserve(TENANT, size).await else {
            return Err(Unsent::Transient("buffer_memory has no room for its body".into()));
        };
        let request = self.load(route, attempt).await?;
        Ok(self.forwarder.send(config, route, attempt, &request).await)
    }

    async fn load(&self, route: &Route, attempt: &Attempt) -> std::result::Result<OutboundRequest, Unsent> {
        const DAMAGED: &str = "its body is damaged in the store; `forget` it, and have the sender redeliver";
        const MISSING: &str =
            "its body is missing from the store; `forget` it, and have the sender redeliver";
        match self.store.load::<OutboundRequest>(&route.name, &attempt.delivery).await {
            Ok(Some(request)) => Ok(request),
            Ok(None) => Err(Unsent::Permanent(MISSING)),
            Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Corrupt) => {
                Err(Unsent::Permanent(DAMAGED))
            }
            Err(error) => Err(Unsent::Transient(format!("cannot read its body: {error}"))),
        }
    }

    /// Counts and logs an attempt that was sent.
    fn observe(&self, config: &Config, route: &Route, delivery: &Delivery, reply: &Reply) {
        if reply.verdict == Verdict::Unreachable {
            // Whatever answers next has only just started, even if no probe finds it down.
            self.hermes.observe(Probe::Nothing, None, config.hermes.startup_wait);
        }
        let outcome = reply.verdict.outcome();
        self.metrics.queue_attempted(&route.name, outcome);
        self.forwarder.history.record(Party::route(&route.name), entries::attempt(delivery, reply));
        if log::has_room(outcome) {
            let detail = Some(&*reply.detail).filter(|detail| !detail.is_empty());
            tracing::info!(route = %route.name, outcome = %outcome.word(), delivery_id = delivery.id_for_log(), detail, "attempt");
        }
    }
}
