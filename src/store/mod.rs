//! Everything the guard remembers: an expiring, transactional map, divided into scopes.
//!
//! An engine only keeps bytes. The rules for identity, rates, the queue and idempotency are
//! written once, as plain functions of a [`Txn`], and so are the same on every engine.

mod clock;
mod error;
mod health;
mod key;
mod key_map;
mod kind;
mod lease;
mod loss;
mod memory;
mod range;
pub(crate) mod rate;
mod record;
mod redis;
mod sqlite;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod transfer;
mod txn;

use std::any::Any;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use prometheus::IntCounter;

pub(crate) use self::error::{Error, ErrorKind, Result};
use self::health::Health;
use self::key::Key;
pub(crate) use self::key::{KeyBytes, Name};
pub(crate) use self::kind::Kind;
pub(crate) use self::lease::{Lease, LeaseHolder};
pub(crate) use self::loss::LossDetector;
pub(crate) use self::range::Order;
use self::range::{Page, Query};
pub(crate) use self::record::{CHECKSUMMED, Record};
pub(crate) use self::redis::{Primary, RedisReport, RedisSettings, Topology};
pub use self::txn::Txn;

/// Past this size a value is moved in pieces, so that it is neither copied whole nor waited for.
const LARGE: usize = (1 << 20) + (64 << 10);

const RETRY_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub enum Settings {
    Memory { max_size: usize },
    Sqlite,
    Redis(RedisSettings),
}

impl Settings {
    /// Which store is meant, wherever its server may have moved.
    pub fn name(&self) -> String {
        match self {
            Self::Memory { .. } => "memory".into(),
            Self::Sqlite => "sqlite".into(),
            Self::Redis(redis) => format!("redis {}", redis.prefix),
        }
    }

    /// The same, with Redis's address and database. It holds no password.
    pub fn location(&self) -> String {
        match self {
            Self::Redis(redis) => format!("{} at {}", self.name(), redis.location()),
            _ => self.name(),
        }
    }
}

/// What a transaction has survived by the time it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// The death of the process.
    ProcessCrash,
    /// The death of the machine: the write is synced to disk.
    PowerLoss,
}

/// What an engine says of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stats {
    /// In bytes. Zero where Redis will not tell.
    pub size: u64,
    /// Chosen at random, and lost along with the records. The memory engine has none.
    pub id: Option<u32>,
    /// How many delivered bodies it has evicted since the last maintenance.
    pub evicted: u64,
}

#[derive(Clone)]
pub struct Store {
    engine: Arc<dyn Engine>,
    health: Arc<Health>,
}

impl Store {
    /// The caller holds the lock on `state_dir`, or has been handed it. Redis is not contacted until it is needed.
    pub fn open(settings: &Settings, state_dir: &Path, errors: IntCounter) -> Result<Self> {
        let engine: Arc<dyn Engine> = match settings {
            Settings::Memory { max_size } => Arc::new(memory::Memory::new(*max_size)),
            Settings::Sqlite => Arc::new(sqlite::Sqlite::open(&state_dir.join(sqlite::FILE))?),
            Settings::Redis(settings) => Arc::new(redis::Redis::new(settings)?),
        };
        let is_local = !matches!(settings, Settings::Redis(_));
        Ok(Self { engine, health: Arc::new(Health::new(is_local, errors)) })
    }

    /// Says whether `open` would succeed, without creating or changing anything.
    pub fn check(settings: &Settings, state_dir: &Path) -> Result<()> {
        match settings {
            Settings::Memory { .. } => Ok(()),
            Settings::Sqlite => sqlite::check(&state_dir.join(sqlite::FILE)),
            Settings::Redis(settings) => settings.check(),
        }
    }

    /// Whether other processes write to this store too: replicas, or on SQLite a guard that is being replaced.
    pub fn is_shared(&self) -> bool {
        self.engine.is_shared()
    }

    /// Whether the last maintenance succeeded.
    pub fn is_up(&self) -> bool {
        self.health.is_up()
    }

    /// In bytes, at the last maintenance that succeeded.
    pub fn size(&self) -> u64 {
        self.health.size()
    }

    /// The last failure, if it was within a minute.
    pub fn recent_error(&self) -> Option<Error> {
        self.health.recent_error()
    }

    /// That failure, if the store was full.
    pub fn recent_refusal(&self) -> Option<Error> {
        self.recent_error().filter(|error| error.kind == ErrorKind::Full)
    }

    /// Runs `work` atomically on one scope, and on the records that scopes share. It may run more than
    /// once, so it must do nothing but use its [`Txn`]. After an error the writes have either all been
    /// made or none has.
    pub async fn transact<T: Send + 'static>(
        &self,
        scope: &str,
        durability: Durability,
        work: impl Fn(&mut Txn) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let health = self.health.clone();
        let work: Work = Box::new(move |txn| {
            txn.recovering = health.is_recovering(txn.now);
            Ok(Box::new(work(txn)?))
        });
        let value = self.noting(self.engine.transact(scope, durability, work).await)?;
        value.downcast().map(|value| *value).map_err(|_| Error::new("the engine returned another type"))
    }

    /// Reads one record that may be large, outside any transaction.
    pub async fn load<R: Record>(&self, scope: &str, name: &R::Name) -> Result<Option<R>> {
        let value = self.engine.load(R::KIND.scope(scope), record::key::<R>(name)).await;
        self.noting(value.and_then(|value| value.as_deref().map(record::decode).transpose()))
    }

    /// The same, where a record that is damaged counts as not kept.
    pub async fn load_unless_damaged<R: Record>(&self, scope: &str, name: &R::Name) -> Result<Option<R>> {
        match self.load(scope, name).await {
            Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Corrupt) => Ok(None),
            loaded => loaded,
        }
    }

    /// Tries until the store takes it, or it meets a damaged record. An error can hide a commit, so
    /// `work` must be harmless to apply twice.
    pub async fn transact_with_retry<T: Send + 'static>(
        &self,
        scope: &str,
        durability: Durability,
        work: impl Fn(&mut Txn) -> Result<T> + Clone + Send + Sync + 'static,
    ) -> Result<T> {
        loop {
            match self.transact(scope, durability, work.clone()).await {
                Err(error) if error.kind != ErrorKind::Damaged => tokio::time::sleep(RETRY_EVERY).await,
                result => return result,
            }
        }
    }

    /// Prunes what has expired, and notes whether the store is up.
    pub async fn maintain(&self) -> Result<Stats> {
        let stats = self.noting(self.engine.maintain().await);
        self.health.note_maintenance(stats.as_ref().ok().map(|stats| stats.size));
        stats
    }

    fn noting<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.health.note(error))
    }
}

#[async_trait]
trait Engine: Send + Sync {
    async fn transact(&self, scope: &str, durability: Durability, work: Work) -> Result<Value>;

    async fn load(&self, scope: &str, key: Key) -> Result<Option<Bytes>>;

    /// Called once before the pages of a range, for an engine whose index may be incomplete.
    async fn prepare_range(&self, _scopes: &[&str], _kind: &'static Kind) -> Result<()> {
        Ok(())
    }

    async fn page(&self, scope: &str, query: &Query) -> Result<Page>;

    async fn maintain(&self) -> Result<Stats>;

    fn is_shared(&self) -> bool {
        false
    }
}

type Value = Box<dyn Any + Send>;
type Work = Box<dyn Fn(&mut Txn) -> Result<Value> + Send + Sync>;
