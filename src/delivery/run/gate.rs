//! Whether an event may go to Hermes now: the budgets, the caps, the provider, and whose turn it is.

use std::time::Duration;

use super::board::Board;
use super::budget::{self, Charge};
use crate::config::{Budget, Route, Unit};
use crate::delivery::deliver_only;
use crate::delivery::record::Delivery;
use crate::hermes::plugin::{Token, Tracking};
use crate::outcome::{Outcome, Refusal};
use crate::store::{Result, Txn};

/// A queue's worker asks twice a second.
const QUEUE_TURN: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// A direct sender keeps its turn until it has had time to come back.
const SENDER_TURN: Duration = Duration::from_secs(10);

/// Who is asking.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Caller {
    Queue,
    Sender,
}

/// Why an event must wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold {
    Budget(Budget, Duration),
    Cap,
    Outage,
}

/// What an attempt has taken, and must give back unless it starts a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Booking {
    /// Sent with the event, to have its run tracked.
    pub token: Option<Token>,
    pub has_place: bool,
    /// It has spent one of any budget of runs.
    pub is_charged: bool,
}

/// A route that is held for want of a place joins the line for one.
pub(crate) fn hold(
    txn: &mut Txn,
    route: &Route,
    delivery: &Delivery,
    tracking: Tracking,
    caller: Caller,
) -> Result<Option<Hold>> {
    if !applies(txn, route, tracking)? {
        return Ok(None);
    }
    let spent = budget::exhausted(txn, route)?.map(|(budget, wait)| Hold::Budget(budget, wait));
    if tracking.instance().is_none() {
        return Ok(spent);
    }
    Board::update(txn, |txn, board| {
        // An earlier attempt's answer was lost, and this one takes its place.
        if board.place(&delivery.upstream_id()).is_some() {
            return Ok(None);
        }
        let is_at_own_cap = route.runs.max_concurrent.is_some_and(|cap| board.count(&route.name) >= cap);
        if let Some(hold) = spent.or(is_at_own_cap.then_some(Hold::Cap)) {
            board.leave_line(&route.name);
            return Ok(Some(hold));
        }
        let free = route.runs.overall.max_concurrent().saturating_sub(board.places.len());
        let (ahead, free, hold) = match (board.provider.down_since(), caller) {
            (None, _) => (board.ahead_of(&route.name), free, Hold::Cap),
            // The queues in the line cannot use the places, so they do not keep a sender from them.
            (Some(_), Caller::Sender) => (0, free, Hold::Cap),
            (Some(_), Caller::Queue) => {
                let is_probing = board.places.iter().any(|place| place.is_probe);
                let may_probe = !is_probing && board.provider.is_probe_due(txn.now);
                (board.ahead_of(&route.name), free.min(may_probe.into()), Hold::Outage)
            }
        };
        if ahead < free {
            return Ok(None);
        }
        board.join_line(txn.now, &route.name, if caller == Caller::Queue { QUEUE_TURN } else { SENDER_TURN });
        Ok(Some(hold))
    })
}

/// For an attempt that has begun, in the transaction in which [`hold`] let it go.
pub(crate) fn book(
    txn: &mut Txn,
    route: &Route,
    delivery: &Delivery,
    tracking: Tracking,
    caller: Caller,
) -> Result<Booking> {
    // If the plugin proves to be there after all, the run is tracked, though it was not counted.
    let token =
        (tracking != Tracking::Absent).then(|| Token::new(&route.hermes_key, &delivery.upstream_id()));
    let mut booking = Booking { token, ..Booking::default() };
    if !applies(txn, route, tracking)? {
        return Ok(booking);
    }
    booking.is_charged = true;
    if let Some((token, instance)) = token.zip(tracking.instance()) {
        booking.has_place = true;
        booking.is_charged = Board::update(txn, |txn, board| {
            let is_new = board.place(&delivery.upstream_id()).is_none();
            let is_probe = caller == Caller::Queue && board.provider.down_since().is_some();
            board.leave_line(&route.name);
            board.occupy(txn.now, &route.name, delivery, token, |place| {
                (place.instance, place.attempt) = (Some(instance), delivery.attempts);
                (place.heard, place.is_probe) = (txn.now, is_probe);
            });
            Ok(is_new)
        })?;
    }
    if booking.is_charged {
        budget::charge(txn, &budget::of(route), Charge::Add(Unit::Runs, 1))?;
    }
    Ok(booking)
}

/// With no plugin and no budget this reads nothing. A `deliver_only` route starts no run.
fn applies(txn: &mut Txn, route: &Route, tracking: Tracking) -> Result<bool> {
    let has_budget = budget::of(route).iter().any(|(_, budgets)| !budgets.is_empty());
    Ok((has_budget || tracking.instance().is_some()) && !deliver_only::applies(txn, Some(route))?)
}

impl Hold {
    /// Each text that [`blockage`](Self::blockage) gives.
    pub(crate) const BLOCKAGES: [&str; 2] = ["a budget is spent", "the model's provider is failing"];

    /// What to show on a queue's first event. Waiting at a cap is no fault.
    pub(crate) fn blockage(self) -> Option<&'static str> {
        let [budget, outage] = Self::BLOCKAGES;
        match self {
            Self::Budget(..) => Some(budget),
            Self::Outage => Some(outage),
            Self::Cap => None,
        }
    }
}

impl From<Hold> for Refusal {
    fn from(hold: Hold) -> Self {
        match hold {
            Hold::Budget(budget, wait) => Outcome::RunLimited
                .log_detail(format!("the budget of {budget} is spent"))
                .with_retry_after(wait),
            Hold::Cap | Hold::Outage => {
                Outcome::RunLimited.log_detail("max_concurrent is reached").with_retry_after(RETRY_AFTER)
            }
        }
    }
}
