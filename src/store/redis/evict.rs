//! Evicting delivered bodies, when Redis has no room for a new event.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::Script;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Redis;
use crate::store::{Kind, Result};

/// What a round frees beyond the need, so that the next events fit too.
const SPARE: u64 = 2 << 20;
/// How long one request searches for bodies. The next request continues its search.
const SEARCH: Duration = Duration::from_secs(1);
/// After a search that found nothing.
const BACKOFF: Duration = Duration::from_secs(2);

/// Returns the size of each body that has an expiry, which `retry` may take away at any moment, and
/// 0 for the others. With the argument 1 it deletes those bodies.
static DELIVERED: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local sizes = {}
         for i, key in ipairs(KEYS) do
           sizes[i] = redis.call('PTTL', key) > 0 and redis.call('STRLEN', key) or 0
           if sizes[i] > 0 and ARGV[1] == '1' then redis.call('DEL', key) end
         end
         return sizes",
    )
});

#[derive(Default)]
pub(super) struct Eviction {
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
    pub(super) fn round(&self) -> u64 {
        self.rounds.load(Relaxed)
    }

    pub(super) fn take_count(&self) -> u64 {
        self.bodies.swap(0, Relaxed)
    }
}

impl Redis {
    /// Returns whether any room has been made since `round`. No body is evicted for a write that
    /// would still not fit.
    pub(super) async fn evict(&self, round: u64, shortfall: u64) -> Result<bool> {
        let mut search = self.eviction.search.lock().await;
        if self.eviction.round() != round {
            return Ok(true);
        }
        let started = Instant::now();
        if search.not_before.is_some_and(|not_before| started < not_before) {
            return Ok(false);
        }
        let (pattern, mut found) =
            (self.keys.in_scope("*", format_args!("{}:*", Kind::BODY.text)), BTreeSet::new());
        // The first pass may have begun in the middle.
        let (mut bytes, mut passes) = (0_u64, 0_u8);
        let wanted = shortfall.saturating_add(SPARE);
        while bytes < wanted && passes < 2 && started.elapsed() < SEARCH {
            let (next, keys) = self.scan(&pattern, &search.cursor).await?;
            let sizes = self.delivered(&keys, false).await?;
            for (key, size) in keys.into_iter().zip(sizes) {
                if size > 0 && bytes < wanted && found.insert(key) {
                    bytes = bytes.saturating_add(size);
                }
            }
            passes = passes.saturating_add(next.is_none().into());
            search.cursor = next.unwrap_or_default();
        }
        if bytes == 0 {
            search.not_before = Some(Instant::now() + BACKOFF);
        }
        if bytes == 0 || bytes < shortfall {
            return Ok(false);
        }
        let deleted = self.delivered(&Vec::from_iter(found), true).await?;
        self.eviction.bodies.fetch_add(deleted.iter().filter(|&&size| size > 0).count() as u64, Relaxed);
        self.eviction.rounds.fetch_add(1, Relaxed);
        Ok(true)
    }

    async fn delivered(&self, keys: &[String], delete: bool) -> Result<Vec<u64>> {
        self.connection.invoke(DELIVERED.key(keys).arg(delete)).await
    }
}
