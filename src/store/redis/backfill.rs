//! Indexing the deliveries that version 0.1.0 wrote, before the upgrade or as a replica beside this one.
//!
//! That version keeps no index. But it deletes one key every second, to see whether Redis takes writes,
//! and so that key can say how far the index is to be trusted:
//!
//! - Absent: 0.1.0 is running, or no later version has looked yet.
//! - A time: 0.1.0 has not run since then. After [`QUIET`], a `SCAN` in the background indexes all.
//! - [`COMPLETE`]: that has been done.
//!
//! Until it is complete, each range first scans its own scope.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use tokio::time::Instant;

use super::Redis;
use crate::store::{Key, Kind, Result};
use crate::time::Time;

const COMPLETE: &str = "indexed";
const QUIET: Duration = Duration::from_secs(5);
/// How much of each maintenance may go to the scan.
const SLICE: Duration = Duration::from_millis(250);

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
}

impl Redis {
    pub(super) async fn backfill_scope(&self, scope: &str, kind: &Kind) -> Result<()> {
        if kind.tag != Kind::DELIVERY.tag || self.marker().await?.as_deref() == Some(COMPLETE) {
            return Ok(());
        }
        let mut next = Some(String::new());
        while let Some(cursor) = next {
            next = self.backfill_step(scope, &cursor).await?;
        }
        Ok(())
    }

    /// Takes the background scan a slice further, if one is due.
    pub(super) async fn backfill_in_background(&self) -> Result<()> {
        let marker = self.marker().await?;
        if marker.as_deref() == Some(COMPLETE) {
            return Ok(());
        }
        let (time,) = self.query(redis::pipe().cmd("TIME")).await?;
        let now = super::time_of(time);
        let Some(marker) = marker else {
            return self.set_if_absent(&self.marker_key(), now.millis().to_string()).await;
        };
        if now.distance(Time::from_millis(marker.parse().unwrap_or_default())) < QUIET {
            return Ok(());
        }
        let mut progress = self.backfill.lock().await;
        if progress.marker != marker {
            *progress = Progress { marker, cursor: String::new() };
        }
        let started = Instant::now();
        while let Some(next) = self.backfill_step("*", &progress.cursor).await? {
            progress.cursor = next;
            if started.elapsed() > SLICE {
                return Ok(());
            }
        }
        self.invoke(REPLACE_IF_EQUAL.key(self.marker_key()).arg(&progress.marker).arg(COMPLETE)).await
    }

    /// Indexes what one step of a `SCAN` finds in the scopes that match, and returns the next cursor.
    async fn backfill_step(&self, scope_pattern: &str, cursor: &str) -> Result<Option<String>> {
        let pattern = self.key(scope_pattern, format_args!("{}:*", Kind::DELIVERY.text));
        let (next, found) = self.scan(&pattern, cursor).await?;
        let mut scopes = BTreeMap::<_, Vec<_>>::new();
        for (scope, key) in found.iter().filter_map(|text| self.parse_key(text)) {
            scopes.entry(scope).or_default().push(key);
        }
        for (scope, keys) in scopes {
            let mut script = BACKFILL.key(self.key(scope, "absent"));
            script.key(&self.index_keys(scope, Kind::DELIVERY));
            for key in keys {
                script.key(self.record_key(scope, &key)).arg(key.bytes());
            }
            self.invoke::<()>(&script).await?;
        }
        Ok(next)
    }

    /// The reverse of [`record_key`](Self::record_key).
    fn parse_key<'a>(&self, text: &'a str) -> Option<(&'a str, Key)> {
        let (scope, key) = text.strip_prefix(&self.prefix)?.strip_prefix(":{")?.split_once("}:")?;
        Some((scope, Key::parse(key)?))
    }

    async fn marker(&self) -> Result<Option<String>> {
        let (marker,) = self.query(redis::pipe().get(self.marker_key())).await?;
        Ok(marker)
    }

    fn marker_key(&self) -> String {
        self.key("_upkeep", "probe")
    }
}
