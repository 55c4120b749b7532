//! Indexing the deliveries that version 0.1.0 wrote, before the upgrade or as a replica beside this one.
//!
//! That version keeps no index. But it deletes one key every second, to see whether Redis takes writes,
//! and so that key can say how far the index is to be trusted:
//!
//! - Absent: 0.1.0 is running, or no later version has looked yet.
//! - A time: 0.1.0 has not run since then. After [`QUIET`], a `SCAN` in the background indexes all.
//! - [`COMPLETE`]: that has been done.
//!
//! Until it is complete, each range first scans for its own records. Neither scan takes the room that new
//! events need: it fails instead.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use tokio::time::Instant;

use super::{Memory, Redis};
use crate::store::{Error, Kind, Result};
use crate::time::Time;

pub(super) const COMPLETE: &str = "indexed";
const QUIET: Duration = Duration::from_secs(5);
/// How much of each maintenance may go to the scan.
const SLICE: Duration = Duration::from_millis(250);
/// The most that one step of a scan adds to Redis.
const STEP_SIZE: u64 = 1 << 20;
const NO_ROOM: &str = "Redis has no room to index the deliveries of version 0.1.0; raise its maxmemory";

static BACKFILL: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("index.lua"), include_str!("backfill.lua"))));

static REPLACE_IF_EQUAL: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL') end",
    )
});

/// How far the background scan has come.
#[derive(Default)]
pub(super) struct Progress {
    /// The marker under which the scan began.
    marker: String,
    cursor: String,
    indexed: u64,
    has_warned: bool,
}

/// What one step of a scan did.
struct Step {
    /// The next cursor, unless this step was the last.
    next: Option<String>,
    indexed: u64,
}

impl Redis {
    pub(super) async fn backfill_scopes(&self, scopes: &[&str], kind: &Kind) -> Result<()> {
        if kind.tag != Kind::DELIVERY.tag || self.marker().await?.as_deref() == Some(COMPLETE) {
            return Ok(());
        }
        // A scan looks at every key, however few match.
        let pattern = if let [scope] = scopes { scope } else { "*" };
        let mut next = Some(String::new());
        while let Some(cursor) = next {
            next = self.backfill_step(pattern, &cursor).await?.ok_or_else(|| Error::new(NO_ROOM))?.next;
        }
        Ok(())
    }

    /// Takes the background scan a slice further, if one is due.
    pub(super) async fn backfill_in_background(&self) -> Result<()> {
        let marker = self.marker().await?;
        if marker.as_deref() == Some(COMPLETE) {
            return Ok(());
        }
        let (time,) = self.connection.query(redis::pipe().cmd("TIME")).await?;
        let now = super::time_of(time);
        let Some(marker) = marker else {
            return self.set_if_absent(&self.keys.index_marker(), now.millis().to_string()).await;
        };
        if now.distance(Time::from_millis(marker.parse().unwrap_or_default())) < QUIET {
            return Ok(());
        }
        let mut progress = self.backfill.lock().await;
        if progress.marker != marker {
            *progress = Progress { marker, has_warned: progress.has_warned, ..Progress::default() };
        }
        let started = Instant::now();
        loop {
            let Some(step) = self.backfill_step("*", &progress.cursor).await? else {
                if !progress.has_warned {
                    tracing::warn!("{NO_ROOM}");
                    progress.has_warned = true;
                }
                return Ok(());
            };
            progress.indexed = progress.indexed.saturating_add(step.indexed);
            let Some(next) = step.next else { break };
            progress.cursor = next;
            if started.elapsed() > SLICE {
                return Ok(());
            }
        }
        if progress.indexed > 0 {
            tracing::info!(deliveries = progress.indexed, "indexed the deliveries of version 0.1.0");
        }
        self.connection
            .invoke(REPLACE_IF_EQUAL.key(self.keys.index_marker()).arg(&progress.marker).arg(COMPLETE))
            .await
    }

    /// Indexes what one step of a `SCAN` finds in the scopes that match, or returns `None` if it has no room to.
    async fn backfill_step(&self, scope_pattern: &str, cursor: &str) -> Result<Option<Step>> {
        let pattern = self.keys.in_scope(scope_pattern, format_args!("{}:*", Kind::DELIVERY.text));
        let (next, found) = self.scan(&pattern, cursor).await?;
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for (scope, key) in found.iter().filter_map(|text| self.keys.parse(text)) {
            scopes.entry(scope).or_default().push(key);
        }
        let has_room = scopes.is_empty() || self.has_room_to_index().await?;
        let mut missing = 0_u64;
        for (scope, keys) in scopes {
            let mut script = BACKFILL.key(self.keys.absent());
            script.key(&self.keys.index(scope, Kind::DELIVERY)).arg(has_room);
            for key in keys {
                script.key(self.keys.record(scope, &key)).arg(key.bytes());
            }
            missing = missing.saturating_add(self.connection.invoke(&script).await?);
        }
        Ok((has_room || missing == 0).then_some(Step { next, indexed: missing }))
    }

    /// Whether a tenth of `maxmemory` would still be free. A Redis that does not say is taken to have room.
    async fn has_room_to_index(&self) -> Result<bool> {
        let read = |mut redis| async move { Ok(Memory::read(&mut redis).await) };
        let Memory { used, limit } = self.connection.call(read).await?;
        Ok(limit == 0 || limit.saturating_sub(used).saturating_sub(STEP_SIZE) > limit / 10)
    }

    async fn marker(&self) -> Result<Option<String>> {
        let (marker,) = self.connection.query(redis::pipe().get(self.keys.index_marker())).await?;
        Ok(marker)
    }
}
