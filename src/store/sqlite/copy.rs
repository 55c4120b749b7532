//! Copying all that can be read of a database, of any format, into a new file of today's.
//!
//! It goes a row at a time, so its memory does not grow with the store.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, Row, params};

use super::{file, rows};
use crate::state_dir;
use crate::store::kind::Class;
use crate::store::{Key, Kind, Result};

/// Each lists every row from pages of its own, so one that is corrupt is made up for by the next.
const ROW_LISTS: [&str; 3] = [
    "SELECT rowid FROM entries NOT INDEXED",
    "SELECT rowid FROM entries INDEXED BY entries_by_expiry ORDER BY expires",
    "SELECT rowid FROM entries INDEXED BY sqlite_autoindex_entries_1 ORDER BY scope, key",
];

/// A whole copy, synced to disk beside the original. It is deleted unless it is installed.
pub(super) struct Replacement {
    path: PathBuf,
    original: PathBuf,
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
        let original = file::resolve(original);
        let mut copy =
            Self { path: original.with_added_extension("new"), original, losses: Losses::default() };
        let descriptor = state_dir::open_or_create(&copy.path)
            .map_err(|error| io::Error::other(format!("cannot create {}: {error}", copy.path.display())))?;
        descriptor.set_len(0)?;
        // Only root may give a file away, and only a copy that root made would lock the owner out.
        if let Ok(original) = copy.original.metadata() {
            let _ = fchown(&descriptor, Some(original.uid()), Some(original.gid()));
        }
        let mut target = Connection::open(&copy.path)?;
        target.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -8192",
        )?;
        file::create_tables(&mut target)?;
        let transaction = target.transaction()?;
        copy.losses = Source { db, format }.copy_all(&transaction)?;
        if let Ok(Some(id)) = file::id_of(db)
            && !copy.losses.other_records
        {
            transaction.pragma_update(None, "application_id", id)?;
        }
        transaction.commit()?;
        descriptor.sync_all()?;
        Ok(copy)
    }

    /// Keeps the original as `guard.db.old` too, and returns that path if it could.
    pub(super) fn keep_original(&self) -> Option<String> {
        if !self.original.exists() {
            return None;
        }
        let old = self.original.with_added_extension("old");
        let _ = fs::remove_file(&old);
        fs::hard_link(&self.original, &old).ok()?;
        Some(old.display().to_string())
    }

    /// Replaces the original, which must be closed, in one step.
    pub(super) fn install(self) -> io::Result<()> {
        // SQLite would apply the original's log to the copy.
        for suffix in ["-wal", "-shm"] {
            let _ = fs::remove_file(file::companion(&self.original, suffix));
        }
        fs::rename(&self.path, &self.original)?;
        File::open(self.original.with_file_name("."))?.sync_all()
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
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
        Ok(row.and_then(|(scope, key, expires)| Some((scope, self.key(&key)?, expires))))
    }

    fn key(&self, stored: &[u8]) -> Option<Key> {
        match self.format {
            1 => Key::parse(str::from_utf8(stored).ok()?),
            _ => Some(Key::from_bytes(Kind::tagged(*stored.first()?)?, stored)),
        }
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
