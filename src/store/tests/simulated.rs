//! The memory engine, on a machine whose clock and outages a test decides.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::rig::errors;
use crate::store::clock::{Clock, Reading};
use crate::store::health::Health;
use crate::store::memory::Memory;
use crate::store::{
    Durability, Engine, Error, ErrorKind, Key, Page, Query, Result, Stats, Store, Value, Work,
};
use crate::time::Time;

#[derive(Default)]
pub(crate) struct Machine {
    uptime: Duration,
    /// How many seconds the system's clock is ahead.
    pub clock_offset: i64,
    pub is_store_away: bool,
    clock: Clock,
}

struct Simulated(Memory, Arc<Mutex<Machine>>);

impl Machine {
    /// The true time.
    pub(crate) fn now(&self) -> Time {
        Time::from_secs(1_800_000_000) + self.uptime
    }

    pub(crate) fn wall(&self) -> Time {
        Time::from_millis(self.now().millis() + 1000 * self.clock_offset)
    }

    /// Maintenance looks at the clock all the while.
    pub(crate) fn wait(&mut self, time: Duration) {
        self.uptime += time;
        self.clock.compare(self.wall(), self.uptime);
    }

    fn reach_store(&self) -> Result<Reading> {
        if self.is_store_away {
            return Err(Error::of(ErrorKind::Unavailable, "away"));
        }
        Ok(self.clock.compare(self.wall(), self.uptime))
    }
}

impl Store {
    /// Its transactions never wait.
    pub(crate) fn simulated(machine: Arc<Mutex<Machine>>) -> Self {
        machine.lock().wait(Duration::ZERO);
        let engine = Arc::new(Simulated(Memory::new(usize::MAX), machine));
        Self { engine, health: Health::new(true, errors()).into() }
    }

    /// The same records, as a new process has them.
    pub(crate) fn restarted(&self) -> Self {
        Self { health: Health::new(true, errors()).into(), ..self.clone() }
    }
}

#[async_trait]
impl Engine for Simulated {
    async fn transact(&self, scope: &str, _: Durability, work: Work) -> Result<Value> {
        self.0.transact_at(self.1.lock().reach_store()?, scope, &work)
    }

    async fn load(&self, scope: &str, key: Key) -> Result<Option<Bytes>> {
        Ok(self.0.load_at(self.1.lock().reach_store()?.now, scope, &key))
    }

    async fn page(&self, scope: &str, query: &Query) -> Result<Page> {
        self.0.page(scope, query).await
    }

    async fn maintain(&self) -> Result<Stats> {
        self.0.maintain().await
    }
}
