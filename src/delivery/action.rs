//! What an operator's `retry`, `forget` and `stop` do to one delivery.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::event::Event;
use super::record::Delivery;
use super::run::board::{Board, Stop};
use super::state::State;
use super::{deliver_only, filtered, queue};
use crate::config::Route;
use crate::store::{Result, Txn};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Action {
    /// Puts a parked, held, delivered, coalesced, ignored or filtered event at the back of the queue.
    Retry,
    /// Erases it, so that the sender's next copy is a new event.
    Forget,
    /// Has its run stopped.
    Stop,
}

/// What an action needs to know beyond the delivery's record.
pub(super) struct Subject {
    /// Of its route.
    pub name: String,
    /// `None` once the route has left the configuration.
    pub route: Option<Arc<Route>>,
    /// `None` if the body is not kept.
    pub body_size: Option<u64>,
    /// For a filtered event that is to be retried: what the filter now passes on, or why it cannot go.
    pub refiltered: Option<std::result::Result<Event, &'static str>>,
}

impl Subject {
    /// `refiltered`, less the items of a batch that have gone to Hermes since.
    fn unsent(&self, txn: &mut Txn) -> Result<Option<std::result::Result<Event, &'static str>>> {
        let (Some(Ok(event)), Some(route)) = (&self.refiltered, &self.route) else { return Ok(None) };
        filtered::unsent(txn, route, event).map(Some)
    }
}

impl Action {
    /// The time by which `--since` and `--until` select it.
    pub(super) fn time_of(self, delivery: &Delivery) -> Time {
        if self == Self::Retry { delivery.updated } else { delivery.received }
    }

    /// Why it cannot be done, if it cannot.
    pub(super) fn obstacle(
        self,
        txn: &mut Txn,
        subject: &Subject,
        delivery: &Delivery,
    ) -> Result<Option<&'static str>> {
        let is_being_sent = delivery.has_live_lease(txn);
        Ok(match self {
            Self::Stop => (!delivery.is_running()).then_some("it has no tracked run in progress"),
            _ if delivery.is_running() => Some("its run is in progress; wait for its end, or `stop` it"),
            Self::Forget => is_being_sent.then_some("it is being sent right now; try again in a moment"),
            Self::Retry => obstacle_to_retry(txn, subject, delivery)?,
        })
    }

    pub(super) fn apply(self, txn: &mut Txn, subject: &Subject, delivery: &mut Delivery) -> Result<()> {
        match self {
            Self::Retry => retry(txn, subject, delivery),
            Self::Forget => queue::erase(txn, delivery),
            Self::Stop => stop(txn, &subject.name, delivery),
        }
    }
}

fn obstacle_to_retry(txn: &mut Txn, subject: &Subject, delivery: &Delivery) -> Result<Option<&'static str>> {
    use State::*;
    Ok(match (delivery.state(), subject.body_size, &subject.route) {
        (state, ..) if state.is_on_its_way() => Some("it is on its way already"),
        (Filtered, ..) if let Some(Err(why)) = subject.refiltered => Some(why),
        (Filtered, ..) if let Some(Err(why)) = subject.unsent(txn)? => Some(why),
        (Filtered | Refused, ..) if subject.refiltered.is_none() => {
            Some("it was never queued, and its body is not kept; have the sender redeliver it")
        }
        (state, ..) if subject.refiltered.is_some() && *state != Filtered => {
            Some("it has moved on meanwhile")
        }
        (_, None, _) => Some(
            "its body is not kept (only a queued route keeps one, for keep_delivered and while there is room)",
        ),
        // A parked event is counted already.
        (Parked(_), ..) | (_, _, None) => None,
        (_, Some(size), Some(route)) => queue::refusal(txn, route, size)?.map(|_| "the queue is full"),
    })
}

fn retry(txn: &mut Txn, subject: &Subject, delivery: &mut Delivery) -> Result<()> {
    // A parked event whose answer was lost keeps its ID, so that Hermes can say if it has run. Of a
    // `deliver_only` one, Hermes cannot say.
    let is_deliver_only = deliver_only::applies(txn, subject.route.as_deref())?;
    if delivery.state().is_taken() || !delivery.is_in_doubt || is_deliver_only {
        delivery.change_upstream_id();
    }
    if let Some(run) = &mut delivery.run {
        // So it has all of its retries again.
        run.queued = None;
    }
    let size = subject.body_size.unwrap_or_default();
    match (subject.unsent(txn)?, &subject.route) {
        (Some(Ok(event)), Some(route)) => filtered::enqueue(txn, route, &event, delivery),
        _ if delivery.state().is_held() => queue::enqueue_held(txn, delivery, size),
        _ => queue::requeue(txn, delivery, size),
    }
}

/// If the store has lost the run's place, this gives it one, so that it is followed to its end.
fn stop(txn: &mut Txn, route: &str, delivery: &Delivery) -> Result<()> {
    let Some(run) = delivery.current_run() else { return Ok(()) };
    Board::update(txn, |txn, board| {
        board.occupy(txn.now, route, delivery, run.token, |place| {
            place.started.get_or_insert(txn.now);
            place.stop = Some(Stop::Operator);
        });
        Ok(())
    })
}
