//! The engine that replicas share.

mod backfill;
mod cache;
mod commit;
mod connection;
mod evict;
mod export;
mod import;
mod index;
mod keys;
mod large;
mod primary;
mod rounds;
mod settings;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redis::InfoDict;
use tokio::sync::Mutex;

use self::commit::Commands;
use self::connection::Connection;
use self::evict::Eviction;
pub(super) use self::export::Export;
use self::keys::Keys;
use self::primary::Link;
use self::rounds::Rounds;
pub(crate) use self::settings::{Primary, RedisSettings, Topology};
use self::transaction::Progress;
use super::{Durability, Engine, Error, ErrorKind, Key, Kind, Page, Query, Result, Stats, Value, Work};
use crate::time::Time;

/// How many keys one step of a `SCAN` looks at.
const SCAN_STEP: usize = 2000;
/// Every key that no queue holds has an expiry. The store's ID and the like have one that never comes.
const MARKER_LIFE: Duration = Duration::from_hours(24 * 365 * 50);
const COUNT_REPLICAS_FOR: Duration = Duration::from_millis(500);

pub(super) struct Redis {
    connection: Arc<Connection>,
    keys: Keys,
    rounds: Arc<Rounds>,
    /// Held by the one transaction that is uploading a large value.
    uploading: Mutex<()>,
    eviction: Eviction,
    backfill: Mutex<backfill::Progress>,
}

/// What the primary says of its own set-up. Managed services and ACLs withhold some of it.
pub(crate) struct RedisReport {
    /// Whether keys of two scopes can be read together, as in a commit.
    pub access: Result<()>,
    pub replicas: Option<u32>,
    pub info: Option<InfoDict>,
    pub appendfsync: Option<String>,
}

impl RedisSettings {
    /// Says whether they are well formed, and contacts nothing.
    pub(crate) fn check(&self) -> Result<()> {
        Connection::new(self).map(drop)
    }

    pub(crate) async fn report(&self) -> Result<RedisReport> {
        let ask = |mut redis: Link| async move {
            redis::cmd("PING").exec_async(&mut redis).await?;
            let keys = Keys::new(self);
            let access =
                redis::cmd("EXISTS").arg(&[keys.absent(), keys.probe()]).exec_async(&mut redis).await;
            // For one more than is wanted, so that it counts any that a write would not wait for.
            let wait = (self.wait_replicas.saturating_add(1), COUNT_REPLICAS_FOR.as_millis() as u64);
            let replicas = redis::cmd("WAIT").arg(wait).query_async(&mut redis).await.ok();
            let info = redis::cmd("INFO").query_async(&mut redis).await.ok();
            let setting: Option<(String, String)> =
                redis::cmd("CONFIG").arg(("GET", "appendfsync")).query_async(&mut redis).await.ok();
            Ok(RedisReport {
                access: access.map_err(Error::from),
                replicas,
                info,
                appendfsync: setting.map(|(_, value)| value),
            })
        };
        Connection::new(self)?.call(ask).await
    }
}

impl Redis {
    pub(super) fn new(settings: &RedisSettings) -> Result<Self> {
        Self::with_commands(settings, Commands::new(Keys::new(settings), false))
    }

    fn with_commands(settings: &RedisSettings, commands: Commands) -> Result<Self> {
        let connection = Arc::new(Connection::new(settings)?);
        Ok(Self {
            keys: commands.keys.clone(),
            rounds: Arc::new(Rounds::new(connection.clone(), commands, settings.wait_replicas)),
            connection,
            uploading: Mutex::default(),
            eviction: Eviction::default(),
            backfill: Mutex::default(),
        })
    }

    async fn run(&self, scope: &str, durability: Durability, work: &Arc<Work>) -> Result<Value> {
        let attempt = |staged| self.rounds.run(scope, durability, work, staged);
        if let Progress::Done(value) = attempt(None).await? {
            return Ok(value);
        }
        // To bound memory, the large value has been dropped. It is encoded again once this lock is held.
        let _uploading = self.uploading.lock().await;
        let staged = match attempt(None).await? {
            Progress::Done(value) => return Ok(value),
            Progress::Stage(value) => self.stage(scope, value).await?,
        };
        let result = attempt(Some(staged.clone())).await;
        self.unstage(&staged.key).await;
        match result? {
            Progress::Done(value) => Ok(value),
            Progress::Stage(_) => Err(Error::new("a transaction may write only one large value")),
        }
    }

    /// One step of a `SCAN`: the next cursor, unless that was the last, and the keys found.
    async fn scan(&self, pattern: &str, cursor: &str) -> Result<(Option<String>, Vec<String>)> {
        let cursor = if cursor.is_empty() { "0" } else { cursor };
        let mut commands = redis::pipe();
        // Any node of a cluster would answer the scan, but only the right one a command with a key.
        commands.exists(self.keys.absent()).ignore();
        commands.cmd("SCAN").arg((cursor, "MATCH", pattern, "COUNT", SCAN_STEP));
        let ((next, keys),): ((String, _),) = self.connection.query(&commands).await?;
        Ok(((next != "0").then_some(next), keys))
    }

    async fn set_if_absent(&self, key: &str, value: String) -> Result<()> {
        self.connection
            .query(redis::pipe().cmd("SET").arg((key, value, "NX", "EX", MARKER_LIFE.as_secs())))
            .await
    }

    async fn inspect(&self, mut redis: Link) -> Result<Stats> {
        // A write, so that it fails while Redis is loading its data or has become a replica.
        redis::cmd("DEL").arg(self.keys.probe()).exec_async(&mut redis).await?;
        if redis::cmd("EXISTS").arg(self.keys.importing()).query_async(&mut redis).await? {
            return Err(Error::new("a `store copy` into this store has not finished"));
        }
        let key = self.keys.store_id();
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
    async fn read(redis: &mut Link) -> Self {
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
    /// What a commit survives is for Redis's own `appendfsync` to say, and for `wait_replicas`.
    async fn transact(&self, scope: &str, durability: Durability, work: Work) -> Result<Value> {
        let work = Arc::new(work);
        loop {
            let round = self.eviction.round();
            match self.run(scope, durability, &work).await {
                Err(error) if error.kind == ErrorKind::Full && self.evict(round, error.shortfall).await? => {}
                result => return result,
            }
        }
    }

    async fn load(&self, scope: &str, key: Key) -> Result<Option<Bytes>> {
        self.download(&self.keys.record(scope, &key)).await
    }

    async fn prepare_range(&self, scopes: &[&str], kind: &'static Kind) -> Result<()> {
        self.backfill_scopes(scopes, kind).await
    }

    async fn page(&self, scope: &str, query: &Query) -> Result<Page> {
        self.read_page(scope, query).await
    }

    fn is_shared(&self) -> bool {
        true
    }

    /// Redis prunes by itself.
    async fn maintain(&self) -> Result<Stats> {
        // First, since its probe is also how `store copy` learns of a running guard.
        let stats = self.connection.call(|redis| self.inspect(redis)).await?;
        self.rounds.check_replicas().await?;
        // A failure only leaves ranges slow until the next try.
        let _ = self.backfill_in_background().await;
        Ok(stats)
    }
}
