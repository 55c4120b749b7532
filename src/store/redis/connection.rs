//! The one connection to Redis, and how long it is waited for.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisError};
use tokio::time::{Instant, timeout_at};

use crate::store::{Error, ErrorKind, Result};

/// How long Redis may finish nothing before it counts as stalled.
const STALL_TIMEOUT: Duration = Duration::from_millis(1500);
/// For a whole transaction, with its turn and its retries, while Redis is busy with others.
const MAX_WAIT: Duration = Duration::from_secs(6);

pub(super) struct Connection {
    client: Client,
    /// Made when needed and dropped when Redis is unavailable, which is all the recovery there is.
    current: Mutex<Option<MultiplexedConnection>>,
    /// Held while connecting, so that a thousand requests do not make a thousand connections.
    connecting: tokio::sync::Mutex<()>,
    last_answer: Mutex<Instant>,
}

impl Connection {
    pub(super) fn new(client: Client) -> Self {
        Self { client, current: Mutex::default(), connecting: ().into(), last_answer: Instant::now().into() }
    }

    /// Runs `commands` on the connection, within the timeouts.
    pub(super) async fn call<T, F>(&self, commands: impl FnOnce(MultiplexedConnection) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut call, started) = (pin!(async { commands(self.get().await?).await }), Instant::now());
        let deadline = || (started.max(*self.last_answer.lock()) + STALL_TIMEOUT).min(started + MAX_WAIT);
        let result = loop {
            match timeout_at(deadline(), &mut call).await {
                Ok(result) => break result,
                Err(_) if Instant::now() < deadline() => {}
                // Too many transactions wait for one route's turn. The connection is good, and others are using it.
                Err(_) if self.last_answer.lock().elapsed() < STALL_TIMEOUT => {
                    return Err(Error::new("Redis is too busy to answer in time"));
                }
                Err(_) => break Err(Error::of(ErrorKind::Unavailable, "Redis did not answer in time")),
            }
        };
        match &result {
            Err(error) if error.kind == ErrorKind::Unavailable => *self.current.lock() = None,
            _ => self.note_answer(),
        }
        result
    }

    pub(super) fn note_answer(&self) {
        *self.last_answer.lock() = Instant::now();
    }

    async fn get(&self) -> Result<MultiplexedConnection> {
        if let Some(connection) = self.current.lock().clone() {
            return Ok(connection);
        }
        let _connecting = self.connecting.lock().await;
        if let Some(connection) = self.current.lock().clone() {
            return Ok(connection);
        }
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await?;
        Ok(self.current.lock().insert(connection).clone())
    }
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
