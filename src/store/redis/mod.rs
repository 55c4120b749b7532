//! The engine that replicas share.

mod connection;
mod evict;
mod large;
mod transaction;

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use redis::aio::MultiplexedConnection;
use redis::{Client, InfoDict, TlsCertificates};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Mutex, Semaphore};

use self::connection::Connection;
use self::evict::Eviction;
use self::transaction::Turns;
use super::{Durability, Engine, ErrorKind, LARGE, Page, Result, Stats, Value, Work};

/// The store's ID expires, as every key does that no queue holds, but not within the store's life.
const ID_LIFE: Duration = Duration::from_hours(24 * 365 * 50);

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

pub struct Redis {
    connection: Connection,
    prefix: String,
    turns: Turns,
    /// Bounds the copies that commits make, and how long the connection is busy with them.
    bytes_in_flight: Semaphore,
    /// Held by the one transaction that is uploading a large value.
    uploading: Mutex<()>,
    eviction: Eviction,
}

impl Redis {
    pub fn new(settings: &RedisSettings) -> Result<Self> {
        Ok(Self {
            connection: Connection::new(settings.client()?),
            prefix: settings.prefix.clone(),
            turns: Turns::default(),
            bytes_in_flight: Semaphore::new(3 * LARGE),
            uploading: Mutex::default(),
            eviction: Eviction::default(),
        })
    }

    /// The braces keep a scope's keys in one cluster slot.
    fn key(&self, scope: &str, key: &str) -> String {
        format!("{}:{{{scope}}}:{key}", self.prefix)
    }

    /// One step of a `SCAN`: the next cursor, unless that was the last, and the keys found.
    async fn find(&self, pattern: &str, cursor: &str) -> Result<(Option<String>, Vec<String>)> {
        let mut scan = redis::pipe();
        scan.cmd("SCAN").arg(if cursor.is_empty() { "0" } else { cursor }).arg((
            "MATCH",
            pattern,
            "COUNT",
            Page::SIZE * 4,
        ));
        let ((next, keys),): ((String, _),) = self.query(&scan).await?;
        Ok(((next != "0").then_some(next), keys))
    }

    async fn query<T: redis::FromRedisValue>(&self, commands: &redis::Pipeline) -> Result<T> {
        self.connection.call(|mut redis| async move { Ok(commands.query_async(&mut redis).await?) }).await
    }

    async fn inspect(&self, mut redis: MultiplexedConnection) -> Result<Stats> {
        // A write, so that it fails while Redis is loading its data or has become a replica.
        redis::cmd("DEL").arg(self.key("_upkeep", "probe")).exec_async(&mut redis).await?;
        let key = format!("{}:store-id", self.prefix);
        let get = redis::cmd("GET").arg(&key).clone();
        let mut id: Option<String> = get.query_async(&mut redis).await?;
        if id.is_none() {
            let set = redis::cmd("SET").arg((&key, fastrand::u32(..), "NX", "EX", ID_LIFE.as_secs())).clone();
            // A full Redis refuses this, and is up all the same.
            let _ = set.exec_async(&mut redis).await;
            id = get.query_async(&mut redis).await?;
        }
        // Many a managed Redis withholds this command.
        let info = redis::cmd("INFO").arg("memory").query_async::<InfoDict>(&mut redis).await;
        let size = info.ok().and_then(|info| info.get("used_memory")).unwrap_or_default();
        Ok(Stats {
            size,
            id: id.map(|id| id.parse().unwrap_or_default()),
            evicted: self.eviction.take_count(),
        })
    }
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

    async fn load(&self, scope: &str, key: String) -> Result<Option<Bytes>> {
        self.download(&self.key(scope, &key)).await
    }

    async fn scan(&self, scope: &str, kind: &'static str, cursor: String) -> Result<Page> {
        let (next, keys) = self.find(&self.key(scope, &format!("{kind}:*")), &cursor).await?;
        let mut values: Vec<Option<Vec<u8>>> = Vec::new();
        if !keys.is_empty() {
            (values,) = self.query(redis::pipe().cmd("MGET").arg(keys)).await?;
        }
        Ok(Page { values: values.into_iter().flatten().map(Bytes::from).collect(), next })
    }

    /// Redis prunes by itself.
    async fn maintain(&self) -> Result<Stats> {
        self.turns.forget_idle();
        self.connection.call(|redis| self.inspect(redis)).await
    }
}
