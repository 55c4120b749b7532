//! Recovering when the file is deleted, cut short or corrupt: all that can still be read is copied
//! into a new one.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

use super::copy::Replacement;
use super::database::{Database, size_of};
use super::rows::FORMAT;
use super::watch::{Files, Tampering};
use crate::store::{Error, ErrorKind, Result};

/// A rebuild holds up every request, so one that fails is not soon tried again.
const BACKOFF: Duration = Duration::from_secs(30);

/// What becomes of the file that a rebuild replaces.
#[derive(PartialEq)]
enum OldFile {
    /// It may hold what the new one lacks.
    Keep,
    Discard,
}

/// Why the log is shorter than the guard left it.
#[derive(PartialEq)]
enum ShortLog {
    Checkpointed,
    Truncated,
}

impl Database {
    /// Runs `call`, and rebuilds the file if that finds it corrupt.
    pub(super) fn rebuilding_if_corrupt<T>(
        &mut self,
        call: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let result = call(self);
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Corrupt) {
            let _ =
                self.check_files().and_then(|()| self.recover("is corrupt", |db| db.rebuild(OldFile::Keep)));
        }
        result
    }

    /// Succeeds only if what is committed next will be found by the next start.
    pub(super) fn check_files(&mut self) -> Result<()> {
        if self.connection.path().is_none_or(str::is_empty) {
            return self.recover("is closed", |db| db.reopen(|| Ok(())));
        }
        if let Some(what) = self.files.hidden_damage {
            return self.recover(what, |db| db.rebuild(OldFile::Keep));
        }
        let Files { main, log, index, .. } = &self.files;
        match (main.tampering()?, log.tampering()?, index.tampering()?) {
            (None, None, None) => Ok(()),
            (Some(how), ..) => self.recover(&format!("was {how}"), |db| db.rebuild(OldFile::Keep)),
            (None, Some(Tampering::Truncated), _) => self.check_short_log().map(drop),
            (None, ..) => self.recover("had its log deleted", |db| db.rebuild(OldFile::Discard)),
        }
    }

    /// Fails if the log was emptied while the last commit was being written to it.
    pub(super) fn check_commit(&mut self) -> Result<()> {
        if self.files.log_page_size().is_some() || self.check_short_log()? == ShortLog::Checkpointed {
            return Ok(());
        }
        Err(Error::of(ErrorKind::Unavailable, "the store's log was truncated during a commit"))
    }

    /// A checkpoint hides a cut in the main file by writing past it. One whose log is cut stops part way,
    /// and leaves the main file with pages of different commits.
    pub(super) fn check_checkpoint(&mut self, is_complete: bool) -> Result<()> {
        if !self.files.main_has_header() {
            self.files.hidden_damage = Some("was truncated");
        } else if self.files.log.tampering()? == Some(Tampering::Truncated)
            && self.check_short_log()? == ShortLog::Truncated
            && !is_complete
        {
            self.files.hidden_damage = Some("had a checkpoint cut short");
        }
        self.check_files()
    }

    /// Any program's checkpoint shortens the log too, but tells SQLite so.
    fn check_short_log(&mut self) -> Result<ShortLog> {
        let counts = |row: &rusqlite::Row| <(i64, i64, i64)>::try_from(row);
        let counted = self.connection.query_one("PRAGMA wal_checkpoint(NOOP)", [], counts);
        let (_, frames, copied) = counted.unwrap_or((0, 1, 0));
        let length = self.files.log_descriptor.metadata()?.len();
        if frames.unsigned_abs() <= self.files.frames_in_log(length) {
            self.files.log.length = length;
            return Ok(ShortLog::Checkpointed);
        }
        // The connection would go on reading what is no longer there.
        self.recover("had its log truncated", |db| {
            db.reopen(|| Ok(()))?;
            if copied < frames {
                db.connection.pragma_update(None, "application_id", 0)?;
            }
            Ok(())
        })?;
        Ok(ShortLog::Truncated)
    }

    fn recover(&mut self, what: &str, repair: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let cause = format!("{} {what}", self.files.main.path.display());
        // Each would put its own copy in place of the other's.
        if self.check_sharing()? {
            let why = format!("{cause}, and is rebuilt once the guard that was replaced has ended");
            return Err(Error::of(ErrorKind::Unavailable, why));
        }
        if self.failed_rebuild.is_none_or(|at| at.elapsed() > BACKOFF) {
            tracing::error!(cause, "rebuilding the store");
            self.await_background();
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
        let copy = Replacement::make(&self.connection, FORMAT, &self.files.main.path)?;
        let losses = copy.losses;
        let old_file = if old_file == OldFile::Keep { copy.keep_original() } else { None };
        // Where a link has been deleted, these are no longer beside the file.
        let companions = [self.files.log.path.clone(), self.files.index.path.clone()];
        self.reopen(|| {
            for companion in companions {
                let _ = fs::remove_file(companion);
            }
            copy.install()
        })?;
        tracing::warn!(
            lost_bodies = losses.bodies,
            lost_records = losses.other_records,
            old_file,
            "the store is rebuilt"
        );
        Ok(())
    }

    /// Closes the files without another write to them, runs `meanwhile`, and opens what is there.
    fn reopen(&mut self, meanwhile: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
        self.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Should opening fail, this has no table, and so takes no write.
        self.connection = Connection::open_in_memory()?;
        let path = self.files.main.path.clone();
        self.files.descriptor = File::open("/dev/null")?;
        self.files.log_descriptor = File::open("/dev/null")?;
        meanwhile()?;
        (self.connection, self.files) = Files::open(&path)?;
        self.size = size_of(&self.connection)?;
        Ok(self.connection.pragma_update(None, "synchronous", self.durability.pragma())?)
    }
}
