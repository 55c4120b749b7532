//! The task that asks the plugin about the runs in progress, and records what it says.
//!
//! Every replica follows every run, so a run is still followed when the replica that sent it dies.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::board::{Place, SCOPE};
use super::end::{Ended, Room};
use super::follow::{self, News};
use super::record::CallbackState;
use crate::config::Config;
use crate::delivery::Workers;
use crate::delivery::forward::log_parked;
use crate::hermes::plugin::{Question, RunState, Token, Tracking};
use crate::store::{Durability, ErrorKind, Result, Txn};
use crate::telemetry::EndedRun;

/// The least time from one question to the next, if the first brought no end.
const PACE: Duration = Duration::from_millis(200);
/// After a failure, and for the runs that other replicas start.
const POLL: Duration = Duration::from_secs(1);
/// The same, where Hermes has no plugin and so there should be none.
const SLOW_POLL: Duration = Duration::from_secs(5);

pub(crate) struct Follower {
    workers: Arc<Workers>,
    /// The runs whose ends are recorded, until the plugin has been told.
    collected: Vec<Token>,
}

impl Follower {
    pub(crate) async fn run(workers: Arc<Workers>) {
        let mut follower = Self { workers: workers.clone(), collected: Vec::new() };
        while !workers.shutdown.closing.is_cancelled() {
            // Boxed, so that a guard with no runs holds no memory for them.
            let pause = Box::pin(follower.take_step()).await.unwrap_or(POLL);
            if !pause.is_zero() {
                let _ = timeout(pause, workers.forwarder.wakeups.runs.notified()).await;
            }
        }
    }

    /// Returns how long to sleep before the next.
    async fn take_step(&mut self) -> Result<Duration> {
        let workers = self.workers.clone();
        let config = workers.config.snapshot();
        let look = {
            let config = config.clone();
            move |txn: &mut Txn| follow::look(txn, &config)
        };
        let board = workers.store.transact(SCOPE, Durability::ProcessCrash, look).await?;
        if board.places.is_empty() && self.collected.is_empty() {
            return Ok(match workers.hermes.tracking() {
                _ if !workers.store.is_shared() => Duration::MAX,
                Tracking::Present(_) => POLL,
                _ => SLOW_POLL,
            });
        }
        let question = Question {
            runs: board.places.iter().map(|place| place.token).collect(),
            stop: board.places.iter().filter(|place| place.stop.is_some()).map(|place| place.token).collect(),
            collected: std::mem::take(&mut self.collected),
        };
        let asked_at = Instant::now();
        let mut reports =
            workers.forwarder.hermes.ask_plugin(&config.hermes.webhook_url, &question).await.ok();

        let mut is_failing = reports.as_ref().is_none_or(|reports| reports.instance.is_none());
        for place in board.places {
            let news = match reports.as_mut().map(|reports| (reports.instance, reports.take(place.token))) {
                None => News::NoAnswer,
                Some((_, None)) => continue,
                Some((Some(instance), Some(Some(report)))) => News::Known(instance, report.into()),
                Some((instance, Some(_))) => News::NotKnown(instance),
            };
            match self.record(&config, &place, news).await {
                Ok(Some(ended)) => {
                    self.collected.push(place.token);
                    self.observe(&config, &place.route, &ended);
                }
                Ok(None) => {}
                Err(_) => is_failing = true,
            }
        }
        if self.collected.is_empty() {
            sleep_until(asked_at + if is_failing { POLL } else { PACE }).await;
        } else {
            board.line.iter().for_each(|turn| workers.forwarder.wakeups.wake(&turn.route));
            workers.forwarder.wakeups.timers.notify_one();
        }
        Ok(Duration::ZERO)
    }

    async fn record(&self, config: &Arc<Config>, place: &Place, news: News) -> Result<Option<Ended>> {
        // The plugin erases an answer once it is collected, so an end must survive a power cut.
        let has_ended = matches!(&news, News::Known(_, report) if report.state != RunState::Running);
        let durability = if has_ended { Durability::PowerLoss } else { Durability::ProcessCrash };
        let follow = |room| {
            let (config, place, news) = (config.clone(), place.clone(), news.clone());
            move |txn: &mut Txn| follow::follow(txn, &config, &place, &news, room)
        };
        let store = &self.workers.store;
        match store.transact(&place.route, durability, follow(Room::Enough)).await {
            Err(error) if error.kind == ErrorKind::Full => {
                store.transact(&place.route, durability, follow(Room::Full)).await
            }
            result => result,
        }
    }

    /// Counts and logs an end, and wakes its route's worker. Nothing that the agent wrote is logged.
    fn observe(&self, config: &Config, route: &str, ended: &Ended) {
        let Ended { delivery, end, is_unpriced, is_provider_down } = ended;
        let Workers { metrics, forwarder, .. } = &*self.workers;
        forwarder.wakeups.wake(route);
        let delivery_id = delivery.id_for_log();
        metrics.runs.ended(
            route,
            &EndedRun {
                state: end.state.into(),
                duration: Duration::from_millis(end.duration_ms),
                tokens: end.tokens,
                cost_usd: end.cost_usd.unwrap_or_default(),
                is_retried: !end.is_final,
                is_unhandled: end.needs_operator() && !delivery.state().is_parked(),
            },
        );
        tracing::info!(
            %route,
            state = %end.state,
            delivery_id,
            reason = end.reason,
            detail = end.detail,
            duration_ms = end.duration_ms,
            tools = end.tools.as_ref().map(|tools| tools.values().copied().fold(0, u32::saturating_add)),
            tokens = end.tokens,
            target = %end.target,
            retry = !end.is_final,
            "run"
        );
        if let Some(route) = config.routes.get(route).filter(|_| delivery.state().is_parked()) {
            log_parked(route, delivery);
        }
        if end.has_missed_target() {
            tracing::warn!(%route, delivery_id, target = %end.target, "an answer has not reached its target");
        }
        if delivery.run.as_ref().is_some_and(|run| run.callback == Some(CallbackState::Failed)) {
            metrics.runs.called_back(route, false, true);
            tracing::error!(%route, delivery_id, cause = "the store is full", "gave up a callback");
        }
        if *is_unpriced {
            tracing::warn!(%route, model = end.model, "a usd budget cannot count a run that Hermes has no price for");
        }
        match is_provider_down {
            Some(true) => tracing::warn!(effect = "the queues are held", "the provider is failing"),
            Some(false) => tracing::info!("the provider works again"),
            None => {}
        }
    }
}
