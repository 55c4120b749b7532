//! The one connection to Redis, and how long it is waited for.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::ConnectionLike;
use redis::{FromRedisValue, Pipeline, RedisError, ScriptInvocation, Value};
use tokio::time::{Instant, timeout, timeout_at};

use super::RedisSettings;
use super::primary::{Connector, Link};
use crate::store::{Error, ErrorKind, Result};

/// How long Redis may finish nothing before it counts as stalled.
const STALL_TIMEOUT: Duration = Duration::from_millis(1500);
/// For a call, or a whole transaction with its retries, while Redis is busy with others.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(6);
/// Longer than any request waits, since the way to the primary may lead past servers that have stalled.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    /// Made when needed and dropped when Redis is unavailable, which is all the recovery there is.
    current: Arc<Mutex<Option<Arc<Link>>>>,
    /// Held while connecting, so that a thousand requests do not make a thousand connections.
    connector: Arc<tokio::sync::Mutex<Connector>>,
    last_answer: Mutex<Instant>,
}

impl Connection {
    pub(super) fn new(settings: &RedisSettings) -> Result<Self> {
        let connector = Arc::new(Connector::new(settings)?.into());
        Ok(Self { current: Arc::default(), connector, last_answer: Instant::now().into() })
    }

    pub(super) async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        self.call(|mut redis| async move { Ok(commands.query_async(&mut redis).await?) }).await
    }

    /// One reply for each command, which may be an error of its own.
    pub(super) async fn send(&self, commands: &Pipeline) -> Result<Vec<Value>> {
        let count = commands.len();
        self.call(|mut redis| async move { Ok(redis.req_packed_commands(commands, 0, count).await?) }).await
    }

    pub(super) async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        self.call(|mut redis| async move { Ok(script.invoke_async(&mut redis).await?) }).await
    }

    /// Runs `commands` on the connection, within the timeouts.
    pub(super) async fn call<T, F>(&self, commands: impl FnOnce(Link) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        let link = self.unless_stalled(started, self.get()).await?;
        let result = self.unless_stalled(started, commands(Link::clone(&link))).await;
        match &result {
            Err(error) if error.kind == ErrorKind::Unavailable => {
                self.current.lock().take_if(|current| Arc::ptr_eq(current, &link));
            }
            _ => *self.last_answer.lock() = Instant::now(),
        }
        result
    }

    /// Has the next call look for the primary again.
    pub(super) fn reset(&self) {
        *self.current.lock() = None;
    }

    async fn unless_stalled<T>(&self, started: Instant, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = pin!(call);
        let deadline = || (started.max(*self.last_answer.lock()) + STALL_TIMEOUT).min(started + MAX_WAIT);
        loop {
            match timeout_at(deadline(), &mut call).await {
                Ok(result) => return result,
                Err(_) if Instant::now() < deadline() => {}
                // The connection is good, and others are using it.
                Err(_) if self.last_answer.lock().elapsed() < STALL_TIMEOUT => return Err(too_busy()),
                Err(_) => return Err(stalled()),
            }
        }
    }

    async fn get(&self) -> Result<Arc<Link>> {
        if let Some(link) = self.current.lock().clone() {
            return Ok(link);
        }
        let mut connector = self.connector.clone().lock_owned().await;
        if let Some(link) = self.current.lock().clone() {
            return Ok(link);
        }
        let current = self.current.clone();
        // In a task of its own, which goes on when this caller gives up.
        let connecting = tokio::spawn(async move {
            let link = timeout(CONNECT_TIMEOUT, connector.connect()).await.map_err(|_| stalled())??;
            Ok(current.lock().insert(Arc::new(link)).clone())
        });
        connecting.await.map_err(Error::new)?
    }
}

pub(super) fn too_busy() -> Error {
    Error::new("Redis is too busy to answer in time")
}

fn stalled() -> Error {
    Error::of(ErrorKind::Unavailable, "Redis did not answer in time")
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        // Redis 6 wraps a script's errors in one of its own, so the code alone does not tell.
        let text = error.to_string();
        let kind = match error.code() {
            _ if text.contains("OOM") => ErrorKind::Full,
            _ if text.contains("WRONGTYPE") => ErrorKind::Corrupt,
            Some("NOPERM") => ErrorKind::Other,
            _ => ErrorKind::Unavailable,
        };
        Self::of(kind, format!("Redis: {text}"))
    }
}

impl From<redis::ParsingError> for Error {
    fn from(_: redis::ParsingError) -> Self {
        // Its text quotes the reply, which may hold a record.
        Self::of(ErrorKind::Unavailable, "Redis gave a reply of another form than was asked for")
    }
}
