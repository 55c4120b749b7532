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
use crate::delivery::{Workers, entries};
use crate::hermes::plugin::{Question, Response, RunState, Token, Tracking};
use crate::history::Party;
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
    /// The runs that have ended. Once they are off the board, the plugin is told to erase their answers.
    ended: Vec<Token>,
    /// As last logged.
    is_provider_down: bool,
    is_refused: bool,
}

impl Follower {
    pub(crate) async fn run(workers: Arc<Workers>) {
        let mut follower =
            Self { workers: workers.clone(), ended: Vec::new(), is_provider_down: false, is_refused: false };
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
        let mark_timeouts = {
            let config = config.clone();
            move |txn: &mut Txn| follow::mark_timeouts(txn, &config)
        };
        let board = workers.store.transact(SCOPE, Durability::ProcessCrash, mark_timeouts).await?;
        self.log_provider(board.provider.down_since().is_some());
        if self.is_provider_down {
            workers.forwarder.history.streaks.forget_runs();
        }
        if board.places.is_empty() && self.ended.is_empty() {
            return Ok(match workers.hermes.tracking() {
                _ if !workers.store.is_shared() => Duration::MAX,
                Tracking::Present(_) => POLL,
                _ => SLOW_POLL,
            });
        }
        let runs = Vec::from_iter(board.places.iter().map(|place| place.token));
        self.ended.retain(|token| !runs.contains(token));
        let question = Question {
            runs,
            stop: board.places.iter().filter(|place| place.stop.is_some()).map(|place| place.token).collect(),
            collected: self.ended.clone(),
        };
        let asked_at = Instant::now();
        let mut response = self.ask(&config, &question).await;

        let mut pace = if matches!(response, Some(Response::Reports(..))) { PACE } else { POLL };
        for place in &board.places {
            let Some(news) = self.news(&mut response, place.token) else { continue };
            let has_ended = matches!(&news, News::Known(_, report) if report.state != RunState::Running);
            let recorded = self.record(&config, place, news, has_ended).await;
            if has_ended {
                self.ended.push(place.token);
            }
            match &recorded {
                Ok(None) => continue,
                Ok(Some(ended)) => {
                    self.observe(&place.route, ended);
                    board.line.iter().for_each(|turn| workers.forwarder.wakeups.wake(&turn.route));
                    pace = Duration::ZERO;
                }
                // The commit may still land, and set a timer.
                Err(_) => pace = POLL,
            }
            workers.forwarder.wakeups.timers.notify_one();
        }
        sleep_until(asked_at + pace).await;
        Ok(Duration::ZERO)
    }

    async fn ask(&mut self, config: &Config, question: &Question) -> Option<Response> {
        let Workers { forwarder, hermes, .. } = &*self.workers;
        let response = forwarder.hermes.ask_plugin(&config.hermes.webhook_url, question).await.ok()?;
        self.ended.clear();
        match response {
            Response::Reports(mark, _) => {
                hermes.observe_plugin(mark);
                self.is_refused = false;
            }
            Response::Other(status) if hermes.tracking().instance().is_some() && !self.is_refused => {
                let fix = "a proxy before Hermes must pass on /webhooks/_guard";
                tracing::warn!(status = status.as_u16(), fix, "cannot ask the plugin");
                self.is_refused = true;
            }
            Response::Other(_) => {}
        }
        Some(response)
    }

    /// `None` if the plugin has nothing to say of the run yet.
    fn news(&self, response: &mut Option<Response>, token: Token) -> Option<News> {
        Some(match response {
            Some(Response::Reports(mark, reports)) => match reports.take(token)? {
                Some(report) => News::Known(mark.instance, report.into()),
                None => News::NotKnown(Some(mark.instance)),
            },
            Some(Response::Other(_)) if self.workers.hermes.tracking() == Tracking::Absent => {
                News::NotKnown(None)
            }
            Some(Response::Other(_)) => News::Refused,
            None => News::NoAnswer,
        })
    }

    fn log_provider(&mut self, is_down: bool) {
        match (std::mem::replace(&mut self.is_provider_down, is_down), is_down) {
            (false, true) => tracing::warn!(effect = "the queues are held", "the provider is failing"),
            (true, false) => tracing::info!("the provider works again"),
            _ => {}
        }
    }

    async fn record(
        &self,
        config: &Arc<Config>,
        place: &Place,
        news: News,
        has_ended: bool,
    ) -> Result<Option<Ended>> {
        // The plugin erases an answer once it is collected, so an end must survive a power cut.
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
    fn observe(&self, route: &str, ended: &Ended) {
        let Ended { delivery, end, is_unpriced } = ended;
        let Workers { metrics, forwarder, .. } = &*self.workers;
        forwarder.wakeups.wake(route);
        forwarder.history.record(Party::route(route), entries::run(delivery, end));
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
        if delivery.state().is_parked() {
            forwarder.observe_parked(route, delivery);
        } else if end.has_missed_target() {
            tracing::warn!(%route, delivery_id, target = %end.target, "an answer has not reached its target");
        } else if end.needs_operator() {
            tracing::warn!(%route, delivery_id, "a run has failed, and will not be retried");
        }
        if delivery.run.as_ref().is_some_and(|run| run.callback == Some(CallbackState::Failed)) {
            let cause = "the store is full";
            metrics.runs.called_back(route, false, true);
            forwarder
                .history
                .record(Party::route(route), entries::callback(delivery, CallbackState::Failed, cause));
            tracing::error!(%route, delivery_id, cause, "gave up a callback");
        }
        if *is_unpriced {
            tracing::warn!(%route, model = end.model, "a usd budget cannot count a run that Hermes has no price for");
        }
    }
}
