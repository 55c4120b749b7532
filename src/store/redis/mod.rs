//! The engine that replicas share.

mod backfill;
mod connection;
mod evict;
mod index;
mod large;
mod transaction;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use redis::{Client, FromRedisValue, InfoDict, Pipeline, ScriptInvocation, TlsCertificates};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Mutex, Semaphore};

use self::connection::Connection;
use self::evict::Eviction;
use self::transaction::Turns;
use super::{Durability, Engine, ErrorKind, Key, Kind, LARGE, Page, Query, Result, Stats, Value, Work};
use crate::time::Time;

/// How many keys one step of a `SCAN` looks at.
const SCAN_STEP: usize = 2000;
/// Every key that no queue holds has an expiry. The store's ID and the like have one that never comes.
const MARKER_LIFE: Duration = Duration::from_hours(24 * 365 * 50);

#[derive(Clone)]
pub struct RedisSettings {
    pub url: SecretString,
    pub prefix: String,
    /// PEM certificates to trust instead of the system's.
    pub ca: Option<Vec<u8>>,
}

impl RedisSettings {
    pub fn client(&self) -> Result<Client> {
        let url = self.url.expose_secret();
        Ok(match self.ca.clone() {
            None => Client::open(url)?,
            root_cert => Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert })?,
        })
    }
}

impl PartialEq for RedisSettings {
    fn eq(&self, other: &Self) -> bool {
        (self.url.expose_secret(), &self.prefix, &self.ca)
            == (other.url.expose_secret(), &other.prefix, &other.ca)
    }
}

impl fmt::Debug for RedisSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisSettings").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}

pub(super) struct Redis {
    connection: Connection,
    prefix: String,
    turns: Turns,
    /// Bounds the copies that commits make, and how long the connection is busy with them.
    bytes_in_flight: Semaphore,
    /// Held by the one transaction that is uploading a large value.
    uploading: Mutex<()>,
    eviction: Eviction,
    backfill: Mutex<backfill::Progress>,
}

impl Redis {
    pub(super) fn new(settings: &RedisSettings) -> Result<Self> {
        Ok(Self {
            connection: Connection::new(settings.client()?),
            prefix: settings.prefix.clone(),
            turns: Turns::default(),
            bytes_in_flight: Semaphore::new(3 * LARGE),
            uploading: Mutex::default(),
            eviction: Eviction::default(),
            backfill: Mutex::default(),
        })
    }

    /// The braces keep a scope's keys in one cluster slot.
    fn key(&self, scope: &str, key: impl fmt::Display) -> String {
        format!("{}:{{{scope}}}:{key}", self.prefix)
    }

    /// A record has the same key in every version of the guard. So an older replica finds a record that
    /// it cannot read and fails closed, where a missing one would let its event run again.
    fn record_key(&self, scope: &str, key: &Key) -> String {
        self.key(key.kind.scope(scope), key)
    }

    /// One step of a `SCAN`: the next cursor, unless that was the last, and the keys found.
    async fn scan(&self, pattern: &str, cursor: &str) -> Result<(Option<String>, Vec<String>)> {
        let cursor = if cursor.is_empty() { "0" } else { cursor };
        let ((next, keys),): ((String, _),) =
            self.query(redis::pipe().cmd("SCAN").arg((cursor, "MATCH", pattern, "COUNT", SCAN_STEP))).await?;
        Ok(((next != "0").then_some(next), keys))
    }

    async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.connection.call(|mut redis| async move { Ok(commands.query_async(&mut redis).await?) }).await
    }

    async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        self.connection.call(|mut redis| async move { Ok(script.invoke_async(&mut redis).await?) }).await
    }

    async fn set_if_absent(&self, key: &str, value: String) -> Result<()> {
        self.query(redis::pipe().cmd("SET").arg((key, value, "NX", "EX", MARKER_LIFE.as_secs()))).await
    }

    async fn inspect(&self, mut redis: MultiplexedConnection) -> Result<Stats> {
        // A write, so that it fails while Redis is loading its data or has become a replica.
        redis::cmd("DEL").arg(self.key("_health", "probe")).exec_async(&mut redis).await?;
        let key = format!("{}:store-id", self.prefix);
        let get = redis::cmd("GET").arg(&key).clone();
        let mut id: Option<String> = get.query_async(&mut redis).await?;
        if id.is_none() {
            // A full Redis refuses this, and is up all the same.
            let _ = self.set_if_absent(&key, fastrand::u32(..).to_string()).await;
            id = get.query_async(&mut redis).await?;
        }
        Ok(Stats {
            size: Memory::read(&mut redis).await.used,
            id: id.map(|id| id.parse().unwrap_or_default()),
            evicted: self.eviction.take_count(),
        })
    }
}

/// In bytes. Both are 0 where a managed service withholds `INFO`.
struct Memory {
    used: u64,
    /// 0 for no limit.
    limit: u64,
}

impl Memory {
    async fn read(redis: &mut MultiplexedConnection) -> Self {
        let info = redis::cmd("INFO").arg("memory").query_async::<InfoDict>(redis).await.ok();
        let field = |name| info.as_ref().and_then(|info| info.get(name)).unwrap_or_default();
        Self { used: field("used_memory"), limit: field("maxmemory") }
    }
}

/// From the answer to `TIME`.
fn time_of((seconds, micros): (i64, u64)) -> Time {
    Time::from_secs(seconds) + Duration::from_micros(micros)
}

#[async_trait]
impl Engine for Redis {
    /// What a commit survives is for Redis's own `appendfsync` to say.
    async fn transact(&self, scope: &str, _: Durability, work: Work) -> Result<Value> {
        loop {
            let round = self.eviction.round();
            match self.run(scope, &work).await {
                Err(error) if error.kind == ErrorKind::Full && self.evict(round, error.shortfall).await? => {}
                result => return result,
            }
        }
    }

    async fn load(&self, scope: &str, key: Key) -> Result<Option<Bytes>> {
        self.download(&self.record_key(scope, &key)).await
    }

    async fn prepare_range(&self, scope: &str, kind: &'static Kind) -> Result<()> {
        self.backfill_scope(scope, kind).await
    }

    async fn page(&self, scope: &str, query: &Query) -> Result<Page> {
        self.read_page(scope, query).await
    }

    /// Redis prunes by itself.
    fn is_shared(&self) -> bool {
        true
    }

    async fn maintain(&self) -> Result<Stats> {
        self.turns.forget_idle();
        let stats = self.connection.call(|redis| self.inspect(redis)).await?;
        // A failure only leaves ranges slow until the next try.
        let _ = self.backfill_in_background().await;
        Ok(stats)
    }
}
