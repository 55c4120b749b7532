//! Each client's `max_concurrent`, and its line of calls that wait for their turn. Both are this
//! process's own, and outlast a reload.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Client;
use crate::hermes::api::{Endpoint, Kind};
use crate::outcome::{Outcome, Refusal};

/// In one lane. A further call is refused at once.
const MAX_WAITING: usize = 256;

/// By lane, where it has any calls.
#[derive(Clone, Default)]
pub(crate) struct Concurrency(Arc<Mutex<HashMap<LaneName, Calls>>>);

/// A client's name, and whether these are its calls that are counted apart.
type LaneName = (String, bool);

/// The calls that count against one `max_concurrent`.
#[derive(Clone)]
pub(crate) struct Lane {
    all: Concurrency,
    name: LaneName,
    max_concurrent: usize,
}

#[derive(Default)]
struct Calls {
    running: usize,
    /// First come, first served. The first is woken at each change.
    waiting: VecDeque<Arc<Notify>>,
}

/// Counts against its lane until it is dropped.
pub(crate) struct RunningCall(Lane);

/// A call's place in its lane's line, until it is dropped.
pub(crate) struct WaitingCall {
    lane: Lane,
    wake: Arc<Notify>,
}

impl Concurrency {
    /// Where runs wait in line, the calls that start none are counted apart, or a poll would wait behind them.
    pub(crate) fn lane(&self, client: &Client, endpoint: &Endpoint) -> Lane {
        let is_apart = !client.max_wait.is_zero() && endpoint.kind != Kind::Run;
        Lane {
            all: self.clone(),
            name: (client.name.clone(), is_apart),
            max_concurrent: client.max_concurrent,
        }
    }
}

impl Lane {
    /// Whether there is room for a new call now, without taking it.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.with_calls(|calls| self.require_room(calls, false))
    }

    /// `is_first` says that the call is first in line. No other may pass those that wait.
    pub(crate) fn take(&self, is_first: bool) -> Result<RunningCall, Refusal> {
        self.with_calls(|calls| {
            self.require_room(calls, is_first)?;
            calls.running = calls.running.saturating_add(1);
            Ok(RunningCall(self.clone()))
        })
    }

    pub(crate) fn join_line(&self) -> Result<WaitingCall, Refusal> {
        self.with_calls(|calls| {
            if calls.waiting.len() >= MAX_WAITING {
                return Err(busy(format!("This key already has {MAX_WAITING} calls waiting")));
            }
            let wake = Arc::new(Notify::new());
            calls.waiting.push_back(wake.clone());
            Ok(WaitingCall { lane: self.clone(), wake })
        })
    }

    fn leave(&self, remove: impl FnOnce(&mut Calls)) {
        self.with_calls(|calls| {
            remove(calls);
            if let Some(first) = calls.waiting.front() {
                first.notify_one();
            }
        });
    }

    fn with_calls<T>(&self, work: impl FnOnce(&mut Calls) -> T) -> T {
        let mut all = self.all.0.lock();
        let calls = all.entry(self.name.clone()).or_default();
        let result = work(calls);
        if calls.running == 0 && calls.waiting.is_empty() {
            all.remove(&self.name);
        }
        result
    }

    fn require_room(&self, calls: &Calls, is_first: bool) -> Result<(), Refusal> {
        if calls.running >= self.max_concurrent {
            Err(busy(format!("This key already has {} calls in progress", self.max_concurrent)))
        } else if !is_first && !calls.waiting.is_empty() {
            Err(busy("Earlier calls with this key are still waiting".into()))
        } else {
            Ok(())
        }
    }
}

impl WaitingCall {
    pub(crate) fn is_first(&self) -> bool {
        self.lane.with_calls(|calls| self.is_first_in(calls))
    }

    /// Returns once it is first in line, and there is room.
    pub(crate) async fn turn(&self) {
        while !self
            .lane
            .with_calls(|calls| self.is_first_in(calls) && calls.running < self.lane.max_concurrent)
        {
            self.wake.notified().await;
        }
    }

    fn is_first_in(&self, calls: &Calls) -> bool {
        calls.waiting.front().is_some_and(|first| Arc::ptr_eq(first, &self.wake))
    }
}

impl Drop for RunningCall {
    fn drop(&mut self) {
        self.0.leave(|calls| calls.running = calls.running.saturating_sub(1));
    }
}

impl Drop for WaitingCall {
    fn drop(&mut self) {
        self.lane.leave(|calls| calls.waiting.retain(|other| !Arc::ptr_eq(other, &self.wake)));
    }
}

fn busy(message: String) -> Refusal {
    Outcome::RateLimited.public_message(message).with_retry_after(Duration::from_secs(1))
}
