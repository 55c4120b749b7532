//! Everything the guard remembers: an expiring, transactional map, divided into scopes.
//!
//! An engine only keeps bytes. The rules for identity, rates, the queue and idempotency are
//! written once, as plain functions of a [`Txn`], and so are the same on every engine.

mod lease;
mod memory;
pub mod rate;
mod redis;
mod sqlite;
#[cfg(test)]
mod tests;
mod txn;

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use prometheus::IntCounter;

pub use self::lease::{Lease, Patience};
pub use self::redis::RedisSettings;
pub use self::txn::{Record, Txn};
use crate::outcome::{Outcome, Refusal};

/// The version of everything stored: SQLite's schema, and the encoding of each [`Record`].
const FORMAT: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Settings {
    Memory { max_size: usize },
    Sqlite,
    Redis(RedisSettings),
}

/// What a transaction has survived by the time it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Survives {
    /// The death of the process.
    Kill,
    /// The death of the machine: the write is synced to disk.
    PowerLoss,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Arc<str>);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Store {
    engine: Arc<dyn Engine>,
    shared: bool,
    up: Arc<AtomicBool>,
    errors: IntCounter,
}

impl Store {
    /// The caller holds the lock on `state_dir`. Redis is not contacted until it is needed.
    pub fn open(settings: &Settings, state_dir: &Path, errors: IntCounter) -> Result<Self> {
        let engine: Arc<dyn Engine> = match settings {
            Settings::Memory { max_size } => Arc::new(memory::Memory::new(*max_size)),
            Settings::Sqlite => Arc::new(sqlite::Sqlite::open(&state_dir.join(sqlite::FILE))?),
            Settings::Redis(settings) => Arc::new(redis::Redis::new(settings)?),
        };
        let shared = matches!(settings, Settings::Redis(_));
        Ok(Self { engine, shared, up: Arc::new(AtomicBool::new(!shared)), errors })
    }

    /// Says whether `open` would succeed, without creating or changing anything.
    pub fn check(settings: &Settings, state_dir: &Path) -> Result<()> {
        match settings {
            Settings::Memory { .. } => Ok(()),
            Settings::Sqlite => sqlite::check(&state_dir.join(sqlite::FILE)),
            Settings::Redis(settings) => settings.client().map(drop),
        }
    }

    /// Whether other processes write to this store too.
    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// Whether the last upkeep succeeded.
    pub fn is_up(&self) -> bool {
        self.up.load(Ordering::Relaxed)
    }

    /// Runs `work` atomically on one scope. It may run more than once, so it must do nothing but
    /// use its [`Txn`]. After an error the writes have either all been made or none has.
    pub async fn transact<T: Send + 'static>(
        &self,
        scope: &str,
        survives: Survives,
        work: impl Fn(&mut Txn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let work: Work = Box::new(move |txn| Ok(Box::new(work(txn)?)));
        let value = self.engine.transact(scope, survives, work).await.inspect_err(|_| self.errors.inc())?;
        Ok(*value.downcast().expect("an engine returns what the work returned"))
    }

    /// Records something that has already happened. If the store fails, goes on trying in the
    /// background for ten minutes, so `work` must be harmless to apply twice.
    pub async fn insist(
        &self,
        scope: &str,
        survives: Survives,
        work: impl Fn(&mut Txn) -> Result<()> + Clone + Send + Sync + 'static,
    ) {
        if self.transact(scope, survives, work.clone()).await.is_ok() {
            return;
        }
        let (store, scope) = (self.clone(), scope.to_owned());
        tokio::spawn(tokio::time::timeout(Duration::from_mins(10), async move {
            while store.transact(&scope, survives, work.clone()).await.is_err() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }));
    }

    /// Visits each live `R` of a scope, in no order and perhaps twice, a page at a time so that
    /// transactions go on meanwhile.
    pub async fn scan<R: Record>(&self, scope: &str, mut visit: impl FnMut(R)) -> Result<()> {
        let mut cursor = String::new();
        loop {
            let page = self.engine.scan(scope, R::KIND, cursor).await.inspect_err(|_| self.errors.inc())?;
            for value in page.values {
                visit(txn::decode(&value)?);
            }
            let Some(next) = page.next else { return Ok(()) };
            cursor = next;
        }
    }

    /// Prunes what has expired, notes whether the store is up, and returns its size in bytes.
    pub async fn upkeep(&self) -> Result<u64> {
        let size = self.engine.upkeep().await.inspect_err(|_| self.errors.inc());
        self.up.store(size.is_ok(), Ordering::Relaxed);
        size
    }
}

#[async_trait]
trait Engine: Send + Sync {
    async fn transact(&self, scope: &str, survives: Survives, work: Work) -> Result<Value>;

    /// The next page of one kind of record. The first page's cursor is empty.
    async fn scan(&self, scope: &str, kind: &'static str, cursor: String) -> Result<Page>;

    async fn upkeep(&self) -> Result<u64>;
}

type Value = Box<dyn Any + Send>;
type Work = Box<dyn Fn(&mut Txn) -> Result<Value> + Send + Sync>;

struct Page {
    values: Vec<Bytes>,
    next: Option<String>,
}

impl Page {
    const SIZE: usize = 500;
}

impl Error {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string().into())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Outcome::StoreUnavailable.because(error.to_string())
    }
}
