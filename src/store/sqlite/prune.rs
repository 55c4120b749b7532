//! Deleting what has expired and, for room, delivered bodies that have not.

use std::time::{Duration, Instant};

use rusqlite::{Params, params};

use super::database::Database;
use super::rows;
use crate::store::{Key, Kind, Result};
use crate::time::Time;

/// The most that one commit deletes. Each deleted page is overwritten, by way of the log.
const SLICE_ROWS: u32 = 200;
const SLICE_BYTES: u64 = 2 << 20;

/// A machine may start with its clock far ahead. So for this long, what expired well before the
/// start is only hidden, and is there again if the clock is put right.
const CAUTION: Duration = Duration::from_mins(10);

/// What an eviction frees beyond the need, so that the next events fit too.
const EVICTION_SPARE: u64 = 1 << 20;
const EVICTION_ROWS: u32 = 100_000;
const EVICTION_BACKOFF: Duration = Duration::from_secs(1);

const EXPIRED: &str = "
    SELECT id, expires, length(entries.value) + ifnull(length(bodies.value), 0) FROM entries LEFT JOIN bodies USING (id)
    WHERE expires BETWEEN ? AND ? LIMIT ?";
/// Scope by scope, so that only the keys of bodies are looked at.
const DELIVERED_BODIES: &str = "
    WITH RECURSIVE scopes (name) AS (
        SELECT min(scope) FROM entries
        UNION ALL SELECT (SELECT min(scope) FROM entries WHERE scope > name) FROM scopes WHERE name NOTNULL
    )
    SELECT id, expires, length(bodies.value) FROM scopes CROSS JOIN entries ON scope = name CROSS JOIN bodies USING (id)
    WHERE key > ? AND key < ? AND +expires < ? ORDER BY +expires LIMIT ?";

const IS_UNCHANGED: &str = "SELECT 1 FROM entries WHERE id = ? AND expires = ?";

struct Row {
    id: i64,
    expires: i64,
    /// Of its value.
    size: u64,
}

impl Database {
    /// Deletes one slice, and returns whether there may be more.
    pub(super) fn prune(&mut self) -> Result<bool> {
        let (opened, opened_at) = self.opened;
        let now = self.clock.read().now;
        let from = if opened.elapsed() < CAUTION { opened_at.min(now) - CAUTION } else { Time::default() };
        let rows = self.select(EXPIRED, params![from.millis(), now.millis(), SLICE_ROWS], SLICE_BYTES)?;
        self.delete(&rows).map(|()| !rows.is_empty())
    }

    /// Frees room toward `shortfall` bytes, and returns whether it has. No body is evicted for
    /// a write that would not fit even then.
    pub(super) fn evict(&mut self, shortfall: u64) -> Result<bool> {
        if self
            .failed_eviction
            .is_some_and(|(at, bytes)| at.elapsed() < EVICTION_BACKOFF && shortfall >= bytes)
        {
            return Ok(false);
        }
        let (now, wanted) = (self.clock.read().now, shortfall.saturating_add(EVICTION_SPARE));
        let expired = self.select(EXPIRED, params![0, now.millis(), EVICTION_ROWS], wanted)?;
        if !expired.is_empty() {
            return self.delete(&expired).map(|()| true);
        }
        let (start, end) = (Key::new(Kind::BODY, &()), Key::end_of(Kind::BODY));
        let bounds = params![start.bytes(), end.bytes(), Time::NEVER.millis(), EVICTION_ROWS];
        let bodies = self.select(DELIVERED_BODIES, bounds, wanted)?;
        if size(&bodies) < shortfall {
            self.failed_eviction = Some((Instant::now(), size(&bodies)));
            return Ok(false);
        }
        self.evicted = self.evicted.saturating_add(bodies.len() as u64);
        self.delete(&bodies).map(|()| true)
    }

    /// The rows that `query` gives, until they come to `bytes`.
    fn select(&self, query: &str, values: impl Params, bytes: u64) -> Result<Vec<Row>> {
        let (mut rows, mut total) = (Vec::new(), 0_u64);
        for row in self.connection.prepare_cached(query)?.query_map(values, |row| row.try_into())? {
            let (id, expires, size): (i64, i64, i64) = row?;
            rows.push(Row { id, expires, size: size.unsigned_abs() });
            total = total.saturating_add(size.unsigned_abs());
            if total >= bytes {
                break;
            }
        }
        Ok(rows)
    }

    fn delete(&mut self, rows: &[Row]) -> Result<()> {
        let mut bytes = 0_u64;
        let slices = rows.split_inclusive(|Row { size, .. }| {
            bytes = if bytes >= SLICE_BYTES { *size } else { bytes.saturating_add(*size) };
            bytes >= SLICE_BYTES
        });
        for slice in slices {
            self.write(|db, need| {
                need.deletes = true;
                for row in slice {
                    // A guard that shares the file may have written it since it was selected.
                    if db.connection.prepare_cached(IS_UNCHANGED)?.exists([row.id, row.expires])? {
                        rows::delete(&db.connection, row.id)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn size(rows: &[Row]) -> u64 {
    rows.iter().map(|row| row.size).sum()
}
