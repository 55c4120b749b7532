//! The engine that replicas share: optimistic transactions, each committed by one script.
//!
//! A transaction first runs on the guess that no key exists. The script either commits it or
//! hands back the true values, and the transaction runs again on those.

use std::collections::HashMap;
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, InfoDict, Script, TlsCertificates};
use secrecy::{ExposeSecret, SecretString};
use sha1::{Digest, Sha1};
use tokio::time::{Instant, timeout_at};

use super::txn::Write;
use super::{Engine, Error, Page, Result, Survives, Txn, Value, Work};
use crate::time::Time;

/// How long Redis may finish nothing before it counts as stalled.
const PATIENCE: Duration = Duration::from_millis(1500);
/// For a whole transaction, with its turn and its retries, while Redis is busy with others.
const LONGEST_WAIT: Duration = Duration::from_secs(6);

static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("commit.lua")));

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
    client: Client,
    prefix: String,
    /// Made when needed and dropped at any failure, which is all the recovery there is.
    connection: Mutex<Option<MultiplexedConnection>>,
    last_success: Mutex<Instant>,
    /// A replica takes a scope's transactions in turn, so that it only ever races other replicas.
    /// It has an entry for each route and client that has been configured since the start.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

/// Redis's `TIME`: seconds and microseconds.
type Clock = (i64, i64);

impl Redis {
    pub fn new(settings: &RedisSettings) -> Result<Self> {
        let (client, prefix) = (settings.client()?, settings.prefix.clone());
        Ok(Self {
            client,
            prefix,
            connection: Mutex::default(),
            last_success: Instant::now().into(),
            turns: Mutex::default(),
        })
    }

    /// The braces keep a scope's keys in one cluster slot.
    fn key(&self, scope: &str, key: &str) -> String {
        format!("{}:{{{scope}}}:{key}", self.prefix)
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        if let Some(connection) = self.connection.lock().clone() {
            return Ok(connection);
        }
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(self.connection.lock().insert(connection).clone())
    }

    async fn within_patience<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let (mut call, started) = (pin!(call), Instant::now());
        let deadline = || (started.max(*self.last_success.lock()) + PATIENCE).min(started + LONGEST_WAIT);
        let result = loop {
            match timeout_at(deadline(), &mut call).await {
                Ok(result) => break result,
                Err(_) if Instant::now() < deadline() => {}
                Err(_) => break Err(Error::new("Redis did not answer in time")),
            }
        };
        match &result {
            Ok(_) => *self.last_success.lock() = Instant::now(),
            Err(_) => *self.connection.lock() = None,
        }
        result
    }

    async fn until_committed(&self, scope: &str, work: Work) -> Result<Value> {
        let turn = self.turns.lock().entry(scope.to_owned()).or_default().clone();
        let _turn = turn.lock().await;
        let mut connection = self.connection().await?;
        let mut clock: Clock = redis::cmd("TIME").query_async(&mut connection).await?;
        let mut seen: Vec<(String, Option<Bytes>)> = Vec::new();
        loop {
            let now = Time::from_secs(clock.0) + Duration::from_micros(clock.1.unsigned_abs());
            let result = Txn::run(&work, now, true, |key| {
                if let Some((_, value)) = seen.iter().find(|(known, _)| known == key) {
                    return Ok(value.clone());
                }
                seen.push((key.to_owned(), None));
                Ok(None)
            });
            // Even a failure counts only once the reads that led to it are confirmed.
            let writes = result.as_ref().map_or(&[][..], |(_, writes)| writes);
            let script = self.commit(scope, &seen, writes);
            let conflict: Option<(Clock, Vec<Option<Vec<u8>>>)> =
                script.invoke_async(&mut connection).await?;
            let Some((later, values)) = conflict else { return result.map(|(value, _)| value) };
            clock = later;
            seen.iter_mut().zip(values).for_each(|((_, known), value)| *known = value.map(Bytes::from));
        }
    }

    fn commit(
        &self,
        scope: &str,
        seen: &[(String, Option<Bytes>)],
        writes: &[Write],
    ) -> redis::ScriptInvocation<'static> {
        let exists = |key: &str| seen.iter().any(|(known, value)| known == key && value.is_some());
        let mut script = COMMIT.arg(seen.len());
        script.arg(writes.iter().any(|write| write.adds(exists)));
        for (key, value) in seen {
            let hash = value.as_ref().map(|value| hex::encode(Sha1::digest(value)));
            script.key(self.key(scope, key)).arg(hash.unwrap_or_default());
        }
        for Write { key, entry } in writes {
            script.key(self.key(scope, key));
            match entry {
                None => script.arg("").arg(""),
                Some((value, Time::NEVER)) => script.arg(&**value).arg(""),
                Some((value, expires)) => script.arg(&**value).arg(expires.millis()),
            };
        }
        script
    }
}

#[async_trait]
impl Engine for Redis {
    /// What a commit survives is for Redis's own `appendfsync` to say.
    async fn transact(&self, scope: &str, _: Survives, work: Work) -> Result<Value> {
        self.within_patience(self.until_committed(scope, work)).await
    }

    async fn scan(&self, scope: &str, kind: &'static str, cursor: String) -> Result<Page> {
        self.within_patience(async {
            let mut connection = self.connection().await?;
            let (next, keys): (String, Vec<String>) = (redis::cmd("SCAN"))
                .arg(if cursor.is_empty() { "0" } else { &cursor })
                .arg(("MATCH", self.key(scope, &format!("{kind}:*")), "COUNT", Page::SIZE * 4))
                .query_async(&mut connection)
                .await?;
            let mut values: Vec<Option<Vec<u8>>> = Vec::new();
            if !keys.is_empty() {
                values = redis::cmd("MGET").arg(keys).query_async(&mut connection).await?;
            }
            let values = values.into_iter().flatten().map(Bytes::from).collect();
            Ok(Page { values, next: (next != "0").then_some(next) })
        })
        .await
    }

    /// Redis prunes by itself.
    async fn upkeep(&self) -> Result<u64> {
        self.within_patience(async {
            let mut connection = self.connection().await?;
            // A write, so that it fails while Redis is loading its data or has become a replica.
            let mut probe = redis::pipe();
            probe.del(self.key("_upkeep", "probe")).ignore().cmd("INFO").arg("memory");
            let (info,): (InfoDict,) = probe.query_async(&mut connection).await?;
            Ok(info.get("used_memory").unwrap_or_default())
        })
        .await
    }
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        Self::new(format!("Redis: {error}"))
    }
}
