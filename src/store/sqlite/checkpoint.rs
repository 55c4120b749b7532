//! Copying the log into the main file.
//!
//! A long log is copied on another thread, while commits go on. The store's thread then copies only what
//! they have added meanwhile, after which SQLite begins the log again.

use std::thread::{self, JoinHandle};

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OpenFlags};

use super::database::{Database, size_of};
use crate::store::Result;

/// In pages. So many take a millisecond or two to copy, which is not worth a thread.
const SHORT_LOG: i64 = 256;
/// A log of so many is copied without waiting for the next maintenance.
const FULL_LOG: i64 = 6000;

/// A checkpoint that another thread is making.
pub(super) struct Background {
    /// Returns whether it succeeded.
    thread: JoinHandle<bool>,
    /// Whether the log's room is to be given back afterwards.
    truncate: bool,
}

impl Database {
    /// As [`checkpoint`](Self::checkpoint), but it may only have begun.
    pub(super) fn checkpoint_soon(&mut self, truncate: bool) -> Result<()> {
        if let Some(background) = &mut self.background {
            background.truncate |= truncate;
            return self.tend_log();
        }
        if self.uncopied_pages()? > SHORT_LOG {
            self.begin_background(truncate)
        } else {
            self.checkpoint(truncate)
        }
    }

    /// Called after each commit.
    pub(super) fn tend_log(&mut self) -> Result<()> {
        match &self.background {
            Some(Background { thread, truncate }) if thread.is_finished() => self.checkpoint(*truncate),
            None if !self.is_log_pinned && self.uncopied_pages()? > FULL_LOG => self.begin_background(false),
            _ => Ok(()),
        }
    }

    /// Copies the log into the main file, and with `truncate` gives the log's room back.
    pub(super) fn checkpoint(&mut self, truncate: bool) -> Result<()> {
        if let Some(is_complete) = self.await_background() {
            self.check_checkpoint(is_complete)?;
        }
        self.check_files()?;
        // To another guard, a shorter log would look like damage.
        let truncate = truncate && !self.check_sharing()?;
        let mut result = self.connection.execute_batch("PRAGMA wal_checkpoint");
        // A reader, such as a backup, keeps part of the log from being copied. Truncating would wait for it.
        self.is_log_pinned = result.is_err() || self.uncopied_pages()? > 0;
        if truncate && !self.is_log_pinned {
            result = self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
        self.note_size()?;
        self.check_checkpoint(result.is_ok())?;
        Ok(result?)
    }

    /// Returns whether the checkpoint succeeded, if there was one.
    pub(super) fn await_background(&mut self) -> Option<bool> {
        self.background.take().map(|background| background.thread.join().unwrap_or(false))
    }

    fn begin_background(&mut self, truncate: bool) -> Result<()> {
        // The files are looked at only once they are open, so that they are known to be the right ones.
        let Some(connection) = self.connect_again().ok().filter(|_| self.files.are_untouched()) else {
            return self.checkpoint(truncate);
        };
        self.note_size()?;
        let copy = move || connection.execute_batch("PRAGMA wal_checkpoint").is_ok();
        let thread = thread::Builder::new().name("checkpoint".into()).spawn(copy)?;
        self.background = Some(Background { thread, truncate });
        Ok(())
    }

    /// After another program's VACUUM, a checkpoint makes the main file shorter.
    fn note_size(&mut self) -> Result<()> {
        Ok(self.files.note_lengths(size_of(&self.connection).unwrap_or(self.size))?)
    }

    fn connect_again(&self) -> Result<Connection> {
        let connection =
            Connection::open_with_flags(&self.files.main.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // The first read opens the log.
        size_of(&connection)?;
        Ok(connection)
    }

    fn uncopied_pages(&self) -> Result<i64> {
        let mut counts = self.connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)")?;
        let (_, written, copied): (i64, i64, i64) = counts.query_one([], |row| row.try_into())?;
        Ok(written.saturating_sub(copied))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::sqlite::file;

    /// With more in its log than the store's thread would copy.
    fn with_long_log(path: &std::path::Path) -> Database {
        let mut db = Database::open(path).unwrap();
        insert(&mut db, 1, 4 << 20);
        db
    }

    fn insert(db: &mut Database, id: i64, size: i64) {
        let sql = "INSERT INTO entries VALUES (?1, 'r', unhex('02' || hex(?1)), 0, randomblob(?2))";
        db.write(|db, _| Ok(db.connection.execute(sql, [id, size])?)).unwrap();
    }

    fn rows(path: &std::path::Path) -> i64 {
        file::connect(path).unwrap().query_one("SELECT count(*) FROM entries", [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn a_long_log_is_copied_beside_commits_and_then_truncated() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("guard.db");
        let mut db = with_long_log(&path);
        db.checkpoint_soon(true).unwrap();
        insert(&mut db, 2, 10);
        assert!(db.background.is_some());
        while db.background.is_some() {
            db.tend_log().unwrap();
        }
        assert_eq!((db.files.log.path.metadata().unwrap().len(), rows(&path)), (0, 2));
    }

    #[test]
    fn a_log_that_a_reader_pins_is_left_until_the_next_maintenance() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("guard.db");
        let (mut db, reader) = (Database::open(&path).unwrap(), file::connect(&path).unwrap());
        reader.execute_batch("BEGIN; SELECT * FROM entries").unwrap();
        insert(&mut db, 1, 30 << 20);
        db.checkpoint(true).unwrap();
        db.tend_log().unwrap();
        assert!(db.background.is_none());
        drop(reader);
        db.checkpoint_soon(false).unwrap();
        assert!(db.background.is_some());
    }

    #[test]
    fn a_file_that_is_deleted_before_or_during_that_loses_nothing() {
        for (name, is_before) in
            ["guard.db", "guard.db-wal"].into_iter().flat_map(|n| [(n, true), (n, false)])
        {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join("guard.db");
            let mut db = with_long_log(&path);
            let delete = || std::fs::remove_file(dir.path().join(name)).unwrap();
            is_before.then(delete);
            db.checkpoint_soon(false).unwrap();
            (!is_before).then(delete);
            db.checkpoint(false).unwrap();
            drop(db);
            assert_eq!(rows(&path), 1, "{name}, before: {is_before}");
        }
    }
}
