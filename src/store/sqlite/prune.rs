//! Deleting what has expired and, for room, delivered bodies that have not.

use std::time::{Duration, Instant};

use rusqlite::{Params, params};

use super::database::Database;
use crate::store::{BODY, Result};
use crate::time::Time;

/// The most that one commit deletes. Each deleted page is overwritten, by way of the log.
const SLICE_ROWS: u16 = 200;
const SLICE_BYTES: i64 = 2 << 20;

/// A machine may start with its clock far ahead. So for this long, what expired well before the
/// start is only hidden, and is there again if the clock is put right.
const CAUTION: Duration = Duration::from_mins(10);
const EVICTION_BACKOFF: Duration = Duration::from_secs(1);

impl Database {
    /// Returns whether there may be more.
    pub fn prune(&mut self) -> Result<bool> {
        let (opened, opened_at) = self.opened;
        let now = self.clock.read().now;
        let from = if opened.elapsed() < CAUTION { opened_at.min(now) - CAUTION } else { Time::default() };
        Ok(self.delete_expired(from, now)? > 0)
    }

    /// Frees some room, and returns whether it could.
    pub fn evict(&mut self) -> Result<bool> {
        if self.failed_eviction.is_some_and(|at| at.elapsed() < EVICTION_BACKOFF) {
            return Ok(false);
        }
        if self.delete_expired(Time::default(), self.clock.read().now)? > 0 {
            return Ok(true);
        }
        // By way of each scope, so that only bodies are looked at.
        let evicted = self.delete(
            "WITH RECURSIVE scopes (name) AS (
                 SELECT min(scope) FROM entries
                 UNION ALL SELECT (SELECT min(scope) FROM entries WHERE scope > name) FROM scopes WHERE name NOTNULL
             )
             SELECT entries.rowid, length(value) FROM scopes CROSS JOIN entries ON scope = name
             WHERE key > ?1 || ':' AND key < ?1 || ';' AND +expires < ?2 ORDER BY +expires LIMIT ?3",
            params![BODY, Time::NEVER.millis(), SLICE_ROWS],
        )?;
        self.evicted += evicted as u64;
        self.failed_eviction = (evicted == 0).then(Instant::now);
        Ok(evicted > 0)
    }

    fn delete_expired(&mut self, from: Time, until: Time) -> Result<usize> {
        let expired = "SELECT rowid, length(value) FROM entries WHERE expires BETWEEN ? AND ? LIMIT ?";
        self.delete(expired, params![from.millis(), until.millis(), SLICE_ROWS])
    }

    /// Deletes a slice of the rows that `select` gives, each with its size. Returns how many.
    fn delete(&mut self, select: &str, values: impl Params) -> Result<usize> {
        let (mut slice, mut bytes) = (Vec::<i64>::new(), 0);
        for row in self.connection.prepare_cached(select)?.query_map(values, |row| row.try_into())? {
            let (rowid, size): (i64, i64) = row?;
            slice.push(rowid);
            bytes += size;
            if bytes >= SLICE_BYTES {
                break;
            }
        }
        if !slice.is_empty() {
            self.write(|db, need| {
                need.deletes = true;
                let mut delete = db.connection.prepare_cached("DELETE FROM entries WHERE rowid = ?")?;
                Ok(slice.iter().try_for_each(|rowid| delete.execute([rowid]).map(drop))?)
            })?;
        }
        Ok(slice.len())
    }
}
