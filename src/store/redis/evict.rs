//! Giving up delivered bodies, when Redis has no room for a new event.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::Script;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Redis;
use crate::store::{BODY, Result};

/// How many bytes one round frees.
const ROUND: u64 = 2 << 20;
/// How long a request looks for them. The next goes on from there.
const SEARCH: Duration = Duration::from_secs(1);
/// After a search in vain.
const BACKOFF: Duration = Duration::from_secs(2);

/// Only those with an expiry, which `retry` may take away at any moment. Returns bytes and bodies.
static EVICT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local bytes, bodies = 0, 0
         for _, key in ipairs(KEYS) do
           if bytes < tonumber(ARGV[1]) and redis.call('PTTL', key) > 0 then
             bytes, bodies = bytes + redis.call('STRLEN', key), bodies + redis.call('DEL', key)
           end
         end
         return { bytes, bodies }",
    )
});

#[derive(Default)]
pub struct Eviction {
    search: Mutex<Search>,
    /// The rounds that have freed something.
    rounds: AtomicU64,
    bodies: AtomicU64,
}

#[derive(Default)]
struct Search {
    cursor: String,
    not_before: Option<Instant>,
}

impl Eviction {
    pub fn round(&self) -> u64 {
        self.rounds.load(Relaxed)
    }

    pub fn take_count(&self) -> u64 {
        self.bodies.swap(0, Relaxed)
    }
}

impl Redis {
    /// Returns whether any room has been made since `round`.
    pub(super) async fn evict(&self, round: u64) -> Result<bool> {
        let mut search = self.eviction.search.lock().await;
        if self.eviction.round() != round {
            return Ok(true);
        }
        let started = Instant::now();
        if search.not_before.is_some_and(|not_before| started < not_before) {
            return Ok(false);
        }
        // The first pass may have begun in the middle.
        let (pattern, mut freed, mut passes) = (self.key("*", &format!("{BODY}:*")), 0, 0);
        while freed < ROUND && passes < 2 && started.elapsed() < SEARCH {
            let (next, keys) = self.find(&pattern, &search.cursor).await?;
            let mut script = EVICT.key(keys);
            script.arg(ROUND - freed);
            let (bytes, bodies): (u64, u64) = self
                .connection
                .call(|mut redis| async move { Ok(script.invoke_async(&mut redis).await?) })
                .await?;
            self.eviction.bodies.fetch_add(bodies, Relaxed);
            freed += bytes;
            passes += u8::from(next.is_none());
            search.cursor = next.unwrap_or_default();
        }
        if freed == 0 {
            search.not_before = Some(Instant::now() + BACKOFF);
        } else {
            self.eviction.rounds.fetch_add(1, Relaxed);
        }
        Ok(freed > 0)
    }
}
