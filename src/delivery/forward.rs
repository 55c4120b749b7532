//! One attempt at a delivery, direct or queued: sending it, and recording what Hermes said.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use super::attempt::Attempt;
use super::entries;
use super::pending::PendingVerdict;
use super::record::Delivery;
use super::settle::{Settled, settle};
use super::wakeups::Wakeups;
use crate::config::{Config, Route};
use crate::hermes::client::HermesClient;
use crate::hermes::health::Monitor;
use crate::hermes::webhook::{OutboundRequest, Reply, Verdict};
use crate::history::{History, Party};
use crate::store::{Durability, Result, Store, Txn};
use crate::telemetry::{DoorKind, Metrics};

/// A verdict that the store has not taken by now is written to `state_dir` too.
const PENDING_AFTER: Duration = Duration::from_millis(250);

pub(crate) struct Forwarder {
    store: Store,
    pub hermes: Arc<HermesClient>,
    pub monitor: Arc<Monitor>,
    metrics: Arc<Metrics>,
    pub history: Arc<History>,
    state_dir: PathBuf,
    pub wakeups: Wakeups,
}

/// A reply on its way into the store.
#[derive(Clone)]
struct Settlement {
    route: Arc<Route>,
    attempt: Attempt,
    reply: Reply,
}

impl Forwarder {
    pub(crate) fn new(
        store: Store,
        hermes: Arc<HermesClient>,
        monitor: Arc<Monitor>,
        metrics: Arc<Metrics>,
        history: Arc<History>,
        state_dir: &Path,
    ) -> Self {
        Self {
            store,
            hermes,
            monitor,
            metrics,
            history,
            state_dir: state_dir.to_owned(),
            wakeups: Wakeups::default(),
        }
    }

    /// Makes an attempt for a sender that is waiting, and returns the reply to give it.
    pub(crate) async fn forward(
        self: &Arc<Self>,
        config: &Config,
        route: &Arc<Route>,
        attempt: Attempt,
        request: &OutboundRequest,
    ) -> Result<Reply> {
        let reply = self
            .store
            .with_lease(&route.name, &attempt, pin!(self.send(config, route, &attempt, request)))
            .await;
        match self.record(route, attempt, reply.clone(), |_| Ok(())).await {
            Ok((settled, ())) if settled.is_unconfirmed => Ok(Reply::unconfirmed()),
            // Only the store can say what it is a duplicate of.
            Err(error) if reply.verdict == Verdict::Duplicate => Err(error),
            _ => Ok(reply),
        }
    }

    pub(super) async fn send(
        &self,
        config: &Config,
        route: &Route,
        attempt: &Attempt,
        request: &OutboundRequest,
    ) -> Reply {
        let started = Instant::now();
        let Attempt { upstream_id, booking, .. } = attempt;
        let reply =
            self.hermes.deliver(&config.destination(route), upstream_id, booking.token, request).await;
        match reply.plugin {
            Some(mark) => self.monitor.observe_plugin(mark),
            None if booking.has_place && reply.verdict == Verdict::Accepted => {
                self.metrics.runs.untracked(&route.name);
                tracing::warn!(route = %route.name, id = upstream_id, "the plugin did not track a run");
            }
            None => {}
        }
        if reply.verdict != Verdict::Unreachable {
            self.metrics.hermes_answered(DoorKind::Webhook, started.elapsed());
            if attempt.follows_unknown {
                self.metrics.forwarded_after_unknown(&route.name);
            }
        }
        reply
    }

    /// Records a reply. After an error it is still recorded, once the store is back, by this process
    /// or by the next: a 502 that was forgotten would have the retry's `duplicate` count as done.
    ///
    /// `then` runs in the same commit, but only in the first try.
    pub(super) async fn record<T: Send + 'static>(
        self: &Arc<Self>,
        route: &Arc<Route>,
        attempt: Attempt,
        reply: Reply,
        then: impl Fn(&mut Txn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<(Settled, T)> {
        let settlement = Settlement { route: route.clone(), attempt, reply };
        let mut recording = pin!(self.record_once(&settlement, then));
        let early = timeout(PENDING_AFTER, &mut recording).await;
        if let Ok(Ok(settled)) = early {
            return Ok(settled);
        }
        let pending =
            PendingVerdict::new(&self.state_dir, &route.name, &settlement.attempt, settlement.reply.verdict);
        let written = spawn_blocking({
            let pending = pending.clone();
            move || pending.write()
        });
        let result = match early {
            Ok(failure) => failure,
            Err(_) => recording.await,
        };
        let (forwarder, settlement, is_recorded) = (self.clone(), settlement.clone(), result.is_ok());
        tokio::spawn(async move {
            let _ = written.await;
            if is_recorded {
                pending.remove()
            } else {
                forwarder.record_with_retry(settlement, pending).await
            }
        });
        result
    }

    /// Records what the last process heard and could not, before anything is sent again.
    pub(crate) async fn record_pending(self: &Arc<Self>, config: &Config) {
        for pending in PendingVerdict::find(&self.state_dir) {
            // Its file waits for the route to come back.
            let Some(route) = config.routes.get(&pending.route).cloned() else { continue };
            let reply = Reply::without_answer(pending.verdict, pending.detail());
            let settlement = Settlement { route, attempt: pending.attempt.clone(), reply };
            if self.store.is_up() && self.record_once(&settlement, |_| Ok(())).await.is_ok() {
                pending.remove();
            } else {
                tokio::spawn(self.clone().record_with_retry(settlement, pending));
            }
        }
    }

    async fn record_once<T: Send + 'static>(
        &self,
        settlement: &Settlement,
        then: impl Fn(&mut Txn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<(Settled, T)> {
        let settle = settlement.work();
        let work = move |txn: &mut Txn| Ok((settle(txn)?, then(txn)?));
        let (settled, output) =
            self.store.transact(&settlement.route.name, settlement.durability(), work).await?;
        self.follow_up(settlement, &settled);
        Ok((settled, output))
    }

    /// There are no more of these than there were attempts in flight when the store went away.
    async fn record_with_retry(self: Arc<Self>, settlement: Settlement, pending: PendingVerdict) {
        let (route, durability) = (&settlement.route, settlement.durability());
        if let Ok(settled) = self.store.transact_with_retry(&route.name, durability, settlement.work()).await
        {
            self.follow_up(&settlement, &settled);
        }
        pending.remove();
    }

    pub(super) fn observe_parked(&self, route: &str, delivery: &Delivery) {
        tracing::warn!(%route, delivery_id = delivery.id_for_log(), detail = delivery.detail, "parked");
        self.history.record(Party::route(route), entries::parked(delivery));
    }

    fn follow_up(&self, Settlement { route, attempt, reply }: &Settlement, settled: &Settled) {
        if attempt.booking.has_place || reply.plugin.is_some() {
            self.wakeups.wake_follower();
        }
        if let Some(delivery) = &settled.parked {
            self.observe_parked(&route.name, delivery);
        }
        if settled.is_late {
            self.wakeups.wake(&route.name);
        }
    }
}

impl Settlement {
    fn work(&self) -> impl Fn(&mut Txn) -> Result<Settled> + Clone + use<> {
        let Self { route, attempt, reply } = self.clone();
        move |txn| settle(txn, &route, &attempt, &reply)
    }

    /// A direct sender retries what a power cut forgets, but a forgotten 502 would lose its event.
    fn durability(&self) -> Durability {
        let is_direct = !self.route.is_queued() && self.attempt.queued.is_none();
        if is_direct && self.reply.verdict != Verdict::Undelivered {
            Durability::ProcessCrash
        } else {
            Durability::PowerLoss
        }
    }
}
