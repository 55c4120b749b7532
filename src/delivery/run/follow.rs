//! What each thing that the plugin can say of a run does to the store.

use std::sync::Arc;
use std::time::Duration;

use super::begin::begin;
use super::board::{Board, Place, Stop};
use super::budget::{self, Charge};
use super::end::{Ended, Ending, Room};
use super::provider::Provider;
use crate::config::Config;
use crate::delivery::queue;
use crate::delivery::record::Delivery;
use crate::delivery::state::Move;
use crate::hermes::plugin::{Instance, Report, RunState};
use crate::store::{Result, Txn};

/// Another Hermes may answer that it lacks a run. That is believed only once the Hermes that had the run has
/// been silent this long.
const LOST_AFTER: Duration = Duration::from_mins(1);
const NOTE_HEARD_EVERY: Duration = Duration::from_secs(10);

/// What one question brought of one run.
#[derive(Clone)]
pub(super) enum News {
    Known(Instance, Arc<Report>),
    /// From a plugin, or from a Hermes that has none.
    NotKnown(Option<Instance>),
    /// Something answered in the plugin's place.
    Refused,
    NoAnswer,
}

/// Marks the runs that are past their `timeout`, and returns the board.
pub(super) fn mark_timeouts(txn: &mut Txn, config: &Config) -> Result<Board> {
    Board::update(txn, |txn, board| {
        for place in &mut board.places {
            let timeout = config.routes.get(&place.route).and_then(|route| route.runs.timeout);
            if place.started.zip(timeout).is_some_and(|(started, timeout)| txn.now.since(started) >= timeout)
            {
                place.stop.get_or_insert(Stop::Timeout);
            }
        }
        Ok(board.clone())
    })
}

/// `asked` is the place as it was before the question. Harmless to apply twice, as replicas do.
pub(super) fn follow(
    txn: &mut Txn,
    config: &Config,
    asked: &Place,
    news: &News,
    room: Room,
) -> Result<Option<Ended>> {
    Board::update(txn, |txn, board| {
        let Some(place) = board.place(&asked.upstream_id).cloned() else { return Ok(None) };
        let route = config.routes.get(&place.route).map(Arc::as_ref);
        let delivery = txn.get_unless_damaged::<Delivery>(&place.delivery)?;
        let mut delivery = delivery.filter(|delivery| delivery.upstream_id() == place.upstream_id);
        // Its attempt is in flight, and Hermes's reply to that comes first.
        if delivery
            .as_ref()
            .and_then(|delivery| delivery.state().lease())
            .is_some_and(|lease| lease.is_live(txn))
        {
            return Ok(None);
        }
        let silence = txn.now.distance(place.heard);
        let report = match news {
            News::Known(instance, report) => {
                // The reply was lost, but here is proof that Hermes took the event.
                if let Some((route, delivery)) = route.zip(delivery.as_mut())
                    && delivery.current_run().is_none()
                {
                    begin(txn, board, &route.name, delivery, place.token, *instance);
                    queue::finish(txn, route, delivery, Move::Deliver, "")?;
                }
                if report.state == RunState::Running {
                    // The model has replied to it, so the queues need not wait for its end.
                    if report.tokens > 0
                        && let Some(probe) = board.place(&place.upstream_id)
                        && probe.is_probe
                    {
                        probe.is_probe = false;
                        board.provider = Provider::default();
                    }
                    if silence >= NOTE_HEARD_EVERY
                        && let Some(place) = board.place(&place.upstream_id)
                    {
                        place.heard = txn.now;
                    }
                    return Ok(None);
                }
                Report::clone(report)
            }
            // Hermes may have taken the event since it said so.
            News::NotKnown(_) if (place.attempt, place.started) != (asked.attempt, asked.started) => {
                return Ok(None);
            }
            News::NotKnown(instance) if *instance != place.instance && silence < LOST_AFTER => {
                return Ok(None);
            }
            News::Refused if silence < LOST_AFTER => return Ok(None),
            News::NotKnown(_) | News::Refused if place.started.is_none() => {
                board.remove(&place.upstream_id);
                if let Some(route) = route {
                    budget::charge(txn, &budget::of(route), Charge::RefundRun)?;
                }
                return Ok(None);
            }
            News::NotKnown(None) => Report::lost("Hermes has come back without the plugin"),
            News::NotKnown(Some(_)) => Report::lost("the plugin has no record of it"),
            // So that an operator can clear the runs of a Hermes that is gone for good.
            News::NoAnswer if place.stop == Some(Stop::Operator) && silence >= LOST_AFTER => {
                Report::lost("Hermes did not answer the stop")
            }
            News::Refused if place.stop.is_some() => Report::lost("the plugin cannot be asked"),
            News::NoAnswer | News::Refused => return Ok(None),
        };
        let delivery = delivery.filter(Delivery::is_running);
        Ending { config, route, place: &place, report: &report, room }.record(txn, board, delivery)
    })
}
