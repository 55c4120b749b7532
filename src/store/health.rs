//! The store's recent errors and outages.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntCounter;

use super::{Error, ErrorKind};
use crate::time::Time;

/// After an outage, how long the holders of leases have to renew them, or to record their results.
const RECOVERY: Duration = Duration::from_secs(5);
/// How long a failure is worth showing.
const RECENT: Duration = Duration::from_mins(1);

pub(super) struct Health {
    pub errors: IntCounter,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    up: bool,
    size: u64,
    /// Whether an outage has been seen since the last transaction ran.
    was_away: bool,
    came_back: Option<Time>,
    last_error: Option<(Error, Instant)>,
}

impl Health {
    pub(super) fn new(up: bool, errors: IntCounter) -> Self {
        Self { errors, state: Mutex::new(State { up, ..State::default() }) }
    }

    pub(super) fn is_up(&self) -> bool {
        self.state.lock().up
    }

    pub(super) fn size(&self) -> u64 {
        self.state.lock().size
    }

    /// `size` is `None` if it failed.
    pub(super) fn note_maintenance(&self, size: Option<u64>) {
        let mut state = self.state.lock();
        state.up = size.is_some();
        state.size = size.unwrap_or(state.size);
    }

    pub(super) fn note(&self, error: &Error) {
        self.errors.inc();
        let mut state = self.state.lock();
        state.was_away |= error.kind == ErrorKind::Unavailable;
        state.last_error = Some((error.clone(), Instant::now()));
    }

    pub(super) fn recent_error(&self) -> Option<Error> {
        let state = self.state.lock();
        state.last_error.as_ref().filter(|(_, at)| at.elapsed() < RECENT).map(|(error, _)| error.clone())
    }

    /// Called by each transaction, with its time.
    pub(super) fn is_recovering(&self, now: Time) -> bool {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.was_away) {
            state.came_back = Some(now);
        }
        state.came_back.is_some_and(|came_back| now.distance(came_back) < RECOVERY)
    }
}
