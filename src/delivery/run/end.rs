//! The end of a run, and what follows from it: nothing, a retry, or parking.

use std::time::Duration;

use super::board::{Board, Place, Stop};
use super::budget::{self, Charge, OVERALL};
use super::callback;
use super::record::{CallbackState, End, Queued, Run, RunText};
use super::timer::{Task, Timer};
use crate::config::{Budget, Config, QueueLimits, Route, Unit, micros};
use crate::delivery::queue;
use crate::delivery::record::Delivery;
use crate::delivery::state::Move;
use crate::hermes::plugin::{Fault, Report, RunState};
use crate::hermes::webhook::OutboundRequest;
use crate::store::{Result, Txn};
use crate::time::Time;

const FIRST_BACKOFF: Duration = Duration::from_secs(4);
const MAX_BACKOFF: Duration = Duration::from_mins(10);
/// Where `keep_delivered` is shorter, a sender that is waiting still needs time to read the answer.
const MIN_KEEP_FOR_RESULTS: Duration = Duration::from_secs(5);

/// Whether the store takes new records. A full one must still free the run's place, or its queues
/// could never drain. So the answer and the callback are then given up, and a retry is parked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Room {
    Enough,
    Full,
}

pub(super) struct Ending<'a> {
    pub config: &'a Config,
    /// `None` once it has left the configuration.
    pub route: Option<&'a Route>,
    pub place: &'a Place,
    pub report: &'a Report,
    pub room: Room,
}

/// For the log and the metrics.
#[derive(Debug)]
pub(super) struct Ended {
    pub delivery: Delivery,
    pub end: End,
    /// It has no cost, though a budget counts money.
    pub is_unpriced: bool,
}

enum Fate {
    Done,
    Retry { backoff: Duration, why: String },
    Park(String),
}

impl Ending<'_> {
    /// `delivery` is `None` if it has been forgotten, or has moved on.
    pub(super) fn record(
        &self,
        txn: &mut Txn,
        board: &mut Board,
        delivery: Option<Delivery>,
    ) -> Result<Option<Ended>> {
        let Self { place, report, .. } = *self;
        let mut end = End::of(report);
        if end.state == RunState::Stopped {
            end.reason = place.stop.map(|stop| stop.to_string());
        }
        board.remove(&place.upstream_id);
        let is_in_outage = board.provider.observe(txn.now, place, report);
        let is_unpriced = self.charge(txn, &end)?;

        let Some((mut delivery, mut run)) = delivery.and_then(take_run) else { return Ok(None) };
        let fate = match &mut run.queued {
            Some(queued) => self.fate(txn.now, queued, &end, is_in_outage),
            None => Fate::Done,
        };
        end.is_final = !matches!(fate, Fate::Retry { .. });
        run.end = Some(end.clone());
        // The plugin has vouched for it, whatever became of Hermes's reply.
        delivery.is_in_doubt = false;
        self.save(txn, &mut delivery, run, fate)?;
        Ok(Some(Ended { delivery, end, is_unpriced }))
    }

    /// Uses up one of the event's retries, if that is what it decides.
    fn fate(&self, now: Time, queued: &mut Queued, end: &End, is_in_outage: bool) -> Fate {
        if matches!(end.state, RunState::Succeeded | RunState::Untracked)
            || self.place.stop == Some(Stop::Operator)
        {
            return Fate::Done;
        }
        let what = format!("run {}", end.describe());
        let park = |why: &str| Fate::Park(format!("{what}{why}"));
        let Some(route) = self.route else { return park("; its route is gone") };
        // A probe has only shown that the outage goes on, even if that is a bad key.
        let is_waiting_out = is_in_outage && (self.report.transient || self.place.is_probe);
        match &end.tools {
            None => park("; it may have used a tool"),
            Some(tools) if !tools.is_empty() => park("; it had used a tool"),
            _ if !end.is_safe_to_repeat() || !(self.report.transient || is_waiting_out) => park(""),
            _ if self.room == Room::Full => park("; the store is full"),
            _ if now.since(queued.since) > route.queue.max_age => park("; older than queue.max_age"),
            _ if is_waiting_out => {
                Fate::Retry { backoff: Duration::ZERO, why: format!("{what}; waiting for the provider") }
            }
            _ if queued.retries >= route.runs.retries => park("; no retries are left"),
            _ => {
                let backoff =
                    FIRST_BACKOFF.saturating_mul(3_u32.saturating_pow(queued.retries)).min(MAX_BACKOFF);
                queued.retries = queued.retries.saturating_add(1);
                let why = format!("{what}; retry {} of {}", queued.retries, route.runs.retries);
                Fate::Retry { backoff, why }
            }
        }
    }

    fn save(&self, txn: &mut Txn, delivery: &mut Delivery, mut run: Box<Run>, fate: Fate) -> Result<()> {
        let keep = self.route.map_or(QueueLimits::KEEP_DELIVERED, |route| route.queue.keep_delivered);
        let has_results = self.route.is_some_and(|route| route.runs.results);
        let keep_text = if has_results { keep.max(MIN_KEEP_FOR_RESULTS) } else { keep };
        let text = RunText::of(self.report);
        if self.room == Room::Enough
            && let Some(text) = &text
        {
            let expires =
                if matches!(fate, Fate::Done) { queue::kept_until(txn, keep_text) } else { Time::NEVER };
            txn.put(&delivery.id, text, expires)?;
        }
        delivery.expires = delivery.expires.max(txn.latest + keep_text);
        if self.route.is_some_and(|route| route.runs.callback.is_some()) {
            run.callback = Some(match self.room {
                Room::Enough => callback::schedule(txn, &self.place.route, delivery, &run, text)?,
                Room::Full => CallbackState::Failed,
            });
        }
        let ticket = run.queued.as_ref().map(|queued| queued.ticket.clone());
        delivery.run = Some(run);
        match (fate, ticket) {
            (Fate::Retry { backoff, why }, Some(ticket)) => {
                Timer::new(txn.now + backoff, &self.place.route, delivery.id, Task::Retry).save(txn)?;
                delivery.change_upstream_id();
                queue::take_back(txn, delivery, ticket, Move::BackOff, &why)
            }
            (Fate::Park(why), Some(ticket)) => {
                queue::take_back(txn, delivery, ticket, Move::ParkAfterRun, &why)
            }
            (_, ticket) => {
                if ticket.is_some() {
                    txn.expire::<OutboundRequest>(&delivery.id, queue::kept_until(txn, keep));
                }
                delivery.save(txn)
            }
        }
    }

    /// Returns whether a budget of money has missed this run's cost for want of prices.
    fn charge(&self, txn: &mut Txn, end: &End) -> Result<bool> {
        let own: &[Budget] = self.route.map_or(&[], |route| &route.runs.budgets);
        let accounts = [(OVERALL, &*self.config.runs.budgets), (&*self.place.route, own)];
        if end.tokens == 0 {
            // Otherwise the probes of an outage would leave no budget for the backlog.
            if end.is_safe_to_repeat() && self.report.fault != Some(Fault::Event) {
                budget::charge(txn, &accounts, Charge::RefundRun)?;
            }
            return Ok(false);
        }
        budget::charge(txn, &accounts, Charge::Add(Unit::Tokens, end.tokens))?;
        match end.cost_usd {
            Some(cost) => {
                budget::charge(txn, &accounts, Charge::Add(Unit::Usd, micros(cost))).map(|()| false)
            }
            // Hermes prices a run at its end, which this one did not reach.
            None if end.state == RunState::Interrupted => Ok(false),
            None => {
                budget::charge(txn, &accounts, Charge::Unknown(Unit::Usd))?;
                Ok(accounts.iter().flat_map(|(_, budgets)| *budgets).any(|budget| budget.unit == Unit::Usd))
            }
        }
    }
}

fn take_run(mut delivery: Delivery) -> Option<(Delivery, Box<Run>)> {
    let run = delivery.run.take()?;
    Some((delivery, run))
}
