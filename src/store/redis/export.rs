//! Reading a whole store while guards go on writing to it.
//!
//! A scan finds every key, and each commit meanwhile notes the keys that it changes, which are read
//! again. When one step leaves none unread, what has been read is the store as it stood at that instant.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use tokio::time::Instant;

use super::{Redis, RedisSettings};
use crate::store::transfer::{Batch, unknown_kind};
use crate::store::txn::{Change, Write};
use crate::store::{Error, Key, LARGE, Result};
use crate::time::Time;

/// How long an export outlasts a command that has died.
const LIFE: Duration = Duration::from_secs(30);
/// After the scan, how long it may take to catch up with the guards.
const CATCH_UP: Duration = Duration::from_mins(2);
/// The scan waits while so many keys are unread.
const BACKLOG: u64 = 1000;

static EXPORT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("index.lua"), include_str!("export.lua"))));

/// A key, its expiry, and its value unless that is large.
type Read = (String, i64, Option<Vec<u8>>);

pub(in crate::store) struct Export {
    redis: Redis,
    token: u64,
    scan: Scan,
    unread: u64,
}

enum Scan {
    At(String),
    Ended(Instant),
}

impl Export {
    pub(in crate::store) async fn begin(settings: &RedisSettings) -> Result<Self> {
        let (redis, token) = (Redis::new(settings)?, fastrand::u64(..));
        let [exporting, _] = redis.keys.export();
        // A script, since a full Redis would refuse a plain `SET`.
        let mark =
            "redis.call('DEL', KEYS[2]) return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', ARGV[2])";
        let mut commands = redis::pipe();
        commands.cmd("EVAL").arg((mark, 2, exporting, redis.keys.absent(), token, LIFE.as_secs()));
        let (is_ours,): (bool,) = redis.connection.query(&commands).await?;
        if !is_ours {
            let life = LIFE.as_secs();
            return Err(Error::new(format!(
                "another backup or copy is reading this store; if one was cut short, try again in {life} s"
            )));
        }
        Ok(Self { redis, token, scan: Scan::At(String::new()), unread: 0 })
    }

    /// A later batch may have a newer value for a key, or its deletion.
    pub(in crate::store) async fn next(&mut self) -> Result<Option<Batch>> {
        let found = match &self.scan {
            Scan::Ended(_) if self.unread == 0 => return Ok(None),
            Scan::Ended(at) if at.elapsed() > CATCH_UP => {
                return Err(Error::new(
                    "the store changes faster than it can be read; try at a quieter time",
                ));
            }
            Scan::At(cursor) if self.unread < BACKLOG => {
                let (next, found) = self.redis.scan(&self.redis.keys.in_scope("*", "*"), cursor).await?;
                self.scan = next.map_or_else(|| Scan::Ended(Instant::now()), Scan::At);
                found
            }
            _ => Vec::new(),
        };
        let mut script = EXPORT.key(&self.redis.keys.export());
        script.arg((self.token, LIFE.as_secs(), LARGE));
        script.arg(Vec::from_iter(found.iter().filter(|key| self.is_record(key))));
        let step: Option<(u64, Vec<Read>)> = self.redis.connection.invoke(&script).await?;
        let (unread, reads) = step.ok_or_else(|| Error::new("Redis lost track of the copy; try again"))?;
        self.unread = unread;
        let mut batch = Batch::with_capacity(reads.len());
        for read in reads {
            batch.push(self.record(read).await?);
        }
        Ok(Some(batch))
    }

    /// If this fails, the export lapses.
    pub(in crate::store) async fn end(self) {
        let _ = self.redis.connection.query::<()>(redis::pipe().del(&self.redis.keys.export())).await;
    }

    /// The others are indexes, uploads and marks, which a store makes for itself.
    fn is_record(&self, key: &str) -> bool {
        let kind = self.redis.keys.split(key).and_then(|(_, name)| name.split_once(':'));
        kind.is_some_and(|(kind, _)| !matches!(kind, "index" | "staged"))
    }

    async fn record(&mut self, (name, expiry, value): Read) -> Result<(String, Write)> {
        let (scope, key): (&str, Key) = self.redis.keys.parse(&name).ok_or_else(unknown_kind)?;
        let value = match value {
            Some(value) => Some(value.into()),
            None if expiry == -2 => None,
            None => {
                // It may be deleted while it is read, and its event with it. Only another step would show that.
                let value = self.redis.download(&name).await?;
                self.unread = self.unread.max(value.is_none().into());
                value
            }
        };
        let expires = if expiry < 0 { Time::NEVER } else { Time::from_millis(expiry) };
        let change = value.map_or(Change::Delete, |value| Change::Put(value, expires));
        Ok((scope.to_owned(), Write { key, change }))
    }
}
