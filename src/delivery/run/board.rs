//! The runs in progress and the routes that wait for a place, over all routes and replicas.
//!
//! It is one record, which a route's transaction changes in the same commit as its delivery. So no
//! crash or race can pass a cap, or leak a place.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::provider::{self, Provider};
use crate::delivery::id::DeliveryId;
use crate::delivery::record::Delivery;
use crate::hermes::plugin::{Instance, Token};
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};
use crate::time::Time;

/// For a transaction that belongs to no route. No route can have this name.
pub(super) const SCOPE: &str = "_runs";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Board {
    pub places: Vec<Place>,
    /// First come, first served. A route that starts a run leaves, and joins again at the back.
    pub(super) line: Vec<Turn>,
    pub(super) provider: Provider,
}

/// One run, from the attempt that may start it until its end is recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub route: String,
    pub delivery: DeliveryId,
    pub upstream_id: String,
    pub token: Token,
    /// The plugin that has it, or that it is being sent to.
    pub instance: Option<Instance>,
    /// Which of the delivery's attempts last used this place.
    pub attempt: u32,
    /// When Hermes was found to have it.
    pub started: Option<Time>,
    /// When it was booked, or its plugin last said that it runs.
    pub heard: Time,
    /// It was let through an outage, to see whether that is over.
    pub is_probe: bool,
    pub stop: Option<Stop>,
}

/// Why a run is being stopped.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Stop {
    Operator,
    Timeout,
}

/// A route's place in the line. It lapses unless the route keeps asking.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Turn {
    pub route: String,
    asked: Time,
    term: Duration,
}

impl Board {
    pub(crate) fn load(txn: &mut Txn) -> Result<Self> {
        let mut board: Self = txn.get_unless_damaged(&())?.unwrap_or_default();
        board.line.retain(|turn| txn.now.distance(turn.asked) < turn.term);
        board.provider.forget_if_stale(txn.now);
        Ok(board)
    }

    /// Runs `change`, and saves the board if that has changed it.
    pub(crate) fn update<T>(
        txn: &mut Txn,
        change: impl FnOnce(&mut Txn, &mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut board = Self::load(txn)?;
        let before = board.clone();
        let value = change(txn, &mut board)?;
        if board != before {
            let expires =
                if board.places.is_empty() { txn.latest + provider::STALE_AFTER } else { Time::NEVER };
            txn.put(&(), &board, expires)?;
        }
        Ok(value)
    }

    pub(super) fn place(&mut self, upstream_id: &str) -> Option<&mut Place> {
        self.places.iter_mut().find(|place| place.upstream_id == upstream_id)
    }

    pub(super) fn remove(&mut self, upstream_id: &str) -> Option<Place> {
        let index = self.places.iter().position(|place| place.upstream_id == upstream_id)?;
        Some(self.places.remove(index))
    }

    /// The place of the delivery's present upstream ID, which is added if there is none.
    pub(crate) fn occupy(
        &mut self,
        now: Time,
        route: &str,
        delivery: &Delivery,
        token: Token,
        edit: impl FnOnce(&mut Place),
    ) {
        let upstream_id = delivery.upstream_id();
        let mut place = self.remove(&upstream_id).unwrap_or_else(|| Place {
            route: route.to_owned(),
            delivery: delivery.id,
            upstream_id,
            token,
            instance: None,
            attempt: delivery.attempts,
            started: None,
            heard: now,
            is_probe: false,
            stop: None,
        });
        edit(&mut place);
        self.places.push(place);
    }

    pub(super) fn count(&self, route: &str) -> usize {
        self.places.iter().filter(|place| place.route == route).count()
    }

    /// How many routes have a better claim to a place.
    pub(super) fn ahead_of(&self, route: &str) -> usize {
        self.line.iter().position(|turn| turn.route == route).unwrap_or(self.line.len())
    }

    pub(super) fn join_line(&mut self, now: Time, route: &str, term: Duration) {
        match self.line.iter_mut().find(|turn| turn.route == route) {
            // Not each time, so that waiting is mostly reading.
            Some(turn) if now.distance(turn.asked) > term.div_f64(3.0) => turn.asked = now,
            Some(_) => {}
            None => self.line.push(Turn { route: route.to_owned(), asked: now, term }),
        }
    }

    pub(super) fn leave_line(&mut self, route: &str) {
        self.line.retain(|turn| turn.route != route);
    }
}

impl Record for Board {
    type Name = ();

    const KIND: &'static Kind = Kind::RUN_BOARD;
    const DESCRIPTION: &'static str = "runs in progress";
    const VERSION: u8 = CHECKSUMMED;
}
