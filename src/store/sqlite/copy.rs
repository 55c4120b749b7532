//! Copying all that can be read of a database, of any format, into a new file of today's.
//!
//! It goes a row at a time, so its memory does not grow with the store.

use std::path::Path;
use std::{fs, io};

use rusqlite::{Connection, ErrorCode, Row, params};

use super::draft::Draft;
use super::{file, rows};
use crate::store::kind::Class;
use crate::store::{Key, Result};

/// Each lists every row from pages of its own, so one that is corrupt is made up for by the next.
const ROW_LISTS: [&str; 3] = [
    "SELECT rowid FROM entries NOT INDEXED",
    "SELECT rowid FROM entries INDEXED BY entries_by_expiry ORDER BY expires",
    "SELECT rowid FROM entries INDEXED BY sqlite_autoindex_entries_1 ORDER BY scope, key",
];

/// A whole copy, synced to disk beside the original.
pub(super) struct Replacement {
    draft: Draft,
    pub losses: Losses,
}

/// What could not be read.
#[derive(Clone, Copy, Default)]
pub(super) struct Losses {
    /// The queue parks their events.
    pub bodies: usize,
    pub other_records: bool,
}

struct Source<'a> {
    db: &'a Connection,
    format: u8,
}

impl Replacement {
    /// The copy has the same ID, unless records other than bodies are missing from it.
    pub(super) fn make(db: &Connection, format: u8, original: &Path) -> Result<Self> {
        let draft = Draft::with_tables(original)?;
        let losses = Source { db, format }.copy_all(&draft.db)?;
        if let Ok(Some(id)) = file::id_of(db)
            && !losses.other_records
        {
            draft.db.pragma_update(None, "application_id", id)?;
        }
        draft.finish()?;
        Ok(Self { draft, losses })
    }

    /// Keeps the original as `guard.db.old` too, and returns that path if it could.
    pub(super) fn keep_original(&self) -> Option<String> {
        let original = &self.draft.destination;
        if !original.exists() {
            return None;
        }
        let old = original.with_added_extension("old");
        let _ = fs::remove_file(&old);
        fs::hard_link(original, &old).ok()?;
        Some(old.display().to_string())
    }

    /// Replaces the original, which must be closed, in one step.
    pub(super) fn install(self) -> io::Result<()> {
        self.draft.install()
    }
}

impl Source<'_> {
    fn copy_all(&self, target: &Connection) -> Result<Losses> {
        for list in ROW_LISTS {
            if let Some(losses) = self.copy_listed(list, target)? {
                return Ok(losses);
            }
        }
        Ok(Losses { bodies: 0, other_records: true })
    }

    /// Returns `None` if `list` itself is corrupt.
    fn copy_listed(&self, list: &str, target: &Connection) -> Result<Option<Losses>> {
        let mut insert = target.prepare("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?)")?;
        let Some(mut list) = unless_corrupt(self.db.prepare(list))? else { return Ok(None) };
        let mut losses = Losses::default();
        for id in list.query_map([], |row| row.get::<_, i64>(0))? {
            let Some(id) = unless_corrupt(id)? else { return Ok(None) };
            let Some((scope, key, expires)) = self.entry(id)? else {
                losses.other_records = true;
                continue;
            };
            let is_body = key.kind.class == Class::Body;
            match self.value(id, is_body)? {
                Some(body) if is_body => {
                    insert.execute(params![id, scope, key.bytes(), expires, b""])?;
                    rows::write_body(target, id, &body)?;
                }
                Some(value) => {
                    insert.execute(params![id, scope, key.bytes(), expires, value])?;
                }
                None if is_body => losses.bodies = losses.bodies.saturating_add(1),
                None => losses.other_records = true,
            }
        }
        Ok(Some(losses))
    }

    /// The scope, the key and the expiry.
    fn entry(&self, id: i64) -> Result<Option<(String, Key, i64)>> {
        let sql = "SELECT scope, CAST(key AS BLOB), expires FROM entries WHERE rowid = ?";
        let row: Option<(_, Vec<u8>, _)> = self.select(sql, id, |row| row.try_into())?;
        Ok(row.and_then(|(scope, key, expires)| Some((scope, rows::key_of(self.format, &key)?, expires))))
    }

    fn value(&self, id: i64, is_body: bool) -> Result<Option<Vec<u8>>> {
        let sql = if is_body && self.format > 1 {
            "SELECT value FROM bodies WHERE id = ?"
        } else {
            "SELECT value FROM entries WHERE rowid = ?"
        };
        self.select(sql, id, |row| row.get(0))
    }

    fn select<T>(
        &self,
        sql: &str,
        id: i64,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        unless_corrupt(self.db.prepare_cached(sql).and_then(|mut select| select.query_row([id], read)))
    }
}

/// A read that failed for want of memory, or in the system, may succeed next time. It stops the copy,
/// where corruption only leaves a gap in it.
fn unless_corrupt<T>(read: rusqlite::Result<T>) -> Result<Option<T>> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(error) => match error.sqlite_error_code() {
            Some(ErrorCode::OutOfMemory | ErrorCode::SystemIoFailure) => Err(error.into()),
            _ => Ok(None),
        },
    }
}
