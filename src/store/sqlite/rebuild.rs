//! Going on when the file is deleted, cut short or corrupt: all that can still be read is copied
//! into a new one.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

use super::database::{Database, Files, size_of};
use super::file::{self, Tampering};
use crate::store::{BODY, Error, ErrorKind, Result};

/// A rebuild holds up every request, so one that fails is not soon tried again.
const BACKOFF: Duration = Duration::from_secs(30);

/// Each lists every row from pages of its own, so one that is corrupt is made up for by the next.
const ROW_LISTS: [&str; 3] = [
    "SELECT rowid FROM entries NOT INDEXED",
    "SELECT rowid FROM entries INDEXED BY entries_by_expiry ORDER BY expires",
    "SELECT rowid FROM entries INDEXED BY sqlite_autoindex_entries_1 ORDER BY scope, key",
];

/// What becomes of the file that a rebuild replaces.
#[derive(PartialEq)]
enum OldFile {
    /// It may hold what the new one lacks.
    Keep,
    Discard,
}

/// What could not be copied.
#[derive(Default)]
struct Losses {
    /// The queue parks their events.
    bodies: usize,
    other_records: bool,
}

impl Database {
    /// Runs `call`, and mends the file if that finds it corrupt.
    pub fn watching<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = call(self);
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Corrupt) {
            let _ = self.check_files().and_then(|()| self.mend("is corrupt", |db| db.rebuild(OldFile::Keep)));
        }
        result
    }

    /// Succeeds only if what is committed next will be found by the next start.
    pub fn check_files(&mut self) -> Result<()> {
        if self.connection.path().is_none_or(str::is_empty) {
            return self.mend("is closed", |db| db.reopen(|| Ok(())));
        }
        let Files { main, log, index, .. } = &self.files;
        match (main.look()?, log.look()?, index.look()?) {
            (None, None, None) => Ok(()),
            (Some(how), ..) => self.mend(&format!("was {how}"), |db| db.rebuild(OldFile::Keep)),
            (None, Some(Tampering::Truncated), _) => self.check_short_log(),
            (None, ..) => self.mend("had its log deleted", |db| db.rebuild(OldFile::Discard)),
        }
    }

    /// Another program's checkpoint shortens the log too, but tells SQLite so.
    fn check_short_log(&mut self) -> Result<()> {
        let counts = |row: &rusqlite::Row| <(i64, i64, i64)>::try_from(row);
        let counted = self.connection.query_one("PRAGMA wal_checkpoint(NOOP)", [], counts);
        let (_, frames, copied) = counted.unwrap_or((0, 1, 0));
        if frames == 0 {
            return Ok(self.files.note_lengths(self.size)?);
        }
        // The connection would go on reading what is no longer there.
        self.mend("had its log truncated", |db| {
            db.reopen(|| Ok(()))?;
            if copied < frames {
                db.connection.pragma_update(None, "application_id", 0)?;
            }
            Ok(())
        })
    }

    fn mend(&mut self, what: &str, repair: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let cause = format!("{} {what}", self.files.main.path.display());
        if self.failed_rebuild.is_none_or(|at| at.elapsed() > BACKOFF) {
            tracing::error!(cause, "rebuilding the store");
            let result =
                repair(self).inspect_err(|error| tracing::error!(%error, "cannot rebuild the store"));
            self.failed_rebuild = result.is_err().then(Instant::now);
        }
        match self.failed_rebuild {
            None => Ok(()),
            Some(_) => Err(Error::of(ErrorKind::Unavailable, format!("{cause}, and cannot be rebuilt"))),
        }
    }

    fn rebuild(&mut self, old_file: OldFile) -> Result<()> {
        let path = file::resolve(&self.files.main.path);
        let companions = [
            self.files.log.path.clone(),
            self.files.index.path.clone(),
            file::companion(&path, "-wal"),
            file::companion(&path, "-shm"),
        ];
        let (draft, old) = (path.with_added_extension("new"), path.with_added_extension("old"));
        let losses = self.copy_to(&draft).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        let is_kept = old_file == OldFile::Keep && path.exists() && {
            let _ = fs::remove_file(&old);
            fs::hard_link(&path, &old).is_ok()
        };
        self.reopen(|| {
            let _ = companions.map(fs::remove_file);
            fs::rename(&draft, &path)?;
            File::open(path.with_file_name("."))?.sync_all()
        })?;
        let old_file = is_kept.then(|| old.display().to_string());
        tracing::warn!(
            lost_bodies = losses.bodies,
            lost_records = losses.other_records,
            old_file,
            "the store is rebuilt"
        );
        Ok(())
    }

    /// Closes the files without another write to them, does `meanwhile`, and opens what is there.
    fn reopen(&mut self, meanwhile: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
        self.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Should opening fail, this has no table, and so takes no write.
        self.connection = Connection::open_in_memory()?;
        let path = self.files.main.path.clone();
        self.files.descriptor = File::open("/dev/null")?;
        meanwhile()?;
        (self.connection, self.files) = Files::open(&path)?;
        self.size = size_of(&self.connection)?;
        Ok(self.connection.pragma_update(None, "synchronous", self.durability.pragma())?)
    }

    /// The copy has the same ID, unless records other than bodies are missing from it.
    fn copy_to(&self, draft: &Path) -> Result<Losses> {
        let descriptor = file::create(draft)?;
        descriptor.set_len(0)?;
        let mut copy = Connection::open(draft)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        file::migrate(&mut copy)?;
        let transaction = copy.transaction()?;
        let mut losses = None;
        for list in ROW_LISTS {
            if losses.is_none() {
                losses = copy_rows(&self.connection, list, &transaction)?;
            }
        }
        let losses = losses.unwrap_or(Losses { bodies: 0, other_records: true });
        if let Some(id) = self.id().ok().flatten().filter(|_| !losses.other_records) {
            transaction.pragma_update(None, "application_id", id)?;
        }
        transaction.commit()?;
        descriptor.sync_all()?;
        Ok(losses)
    }
}

/// Returns `None` if `list` itself could not be read to its end.
fn copy_rows(from: &Connection, list: &str, to: &Connection) -> Result<Option<Losses>> {
    let mut insert = to.prepare(
        "INSERT OR IGNORE INTO entries (rowid, scope, key, expires, value) VALUES (?, ?, ?, ?, ?)",
    )?;
    let Ok(mut list) = from.prepare(list) else { return Ok(None) };
    let mut losses = Losses::default();
    for rowid in list.query_map([], |row| row.get::<_, i64>(0))? {
        let Ok(rowid) = rowid else { return Ok(None) };
        let select = from.prepare_cached("SELECT scope, key, expires, value FROM entries WHERE rowid = ?");
        let row = select.and_then(|mut select| {
            select.query_row([rowid], |row| <(String, String, i64, Vec<u8>)>::try_from(row))
        });
        let key = || {
            from.query_row("SELECT key FROM entries WHERE rowid = ?", [rowid], |row| row.get::<_, String>(0))
        };
        match row {
            Ok((scope, key, expires, value)) => _ = insert.execute((rowid, scope, key, expires, value))?,
            Err(_) if key().is_ok_and(|key| key.starts_with(BODY)) => losses.bodies += 1,
            Err(_) => losses.other_records = true,
        }
    }
    Ok(Some(losses))
}
