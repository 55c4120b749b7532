//! Writing to a disk that may be full.
//!
//! Even a deletion goes to the log first, and the log is emptied only by copying it into the main
//! file. So a store that took the last byte could never free one. Three things prevent that:
//!
//! - The main file's growth is allocated before the commit that causes it, so a checkpoint fits.
//! - It may not take the last of the disk, which is left for the log.
//! - A reserve file is given up when another program has taken the rest.

use std::path::{Path, PathBuf};

use rusqlite::{Transaction, TransactionBehavior};
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use super::database::{self, Database};
use super::file;
use crate::state_dir;
use crate::store::{Error, ErrorKind, Result};

const RESERVE: u64 = 4 << 20;
/// What is left for the log: room for the largest event, or an eighth of a small disk.
const HEADROOM: u64 = 32 << 20;
/// The main file grows by this much at a time.
const STEP: u64 = 64 << 10;

/// What one write asks of the disk.
#[derive(Default)]
pub(super) struct Need {
    /// It makes new records, and so can be refused.
    pub adds: bool,
    /// It only deletes, so deleting something else first is no help.
    pub deletes: bool,
    /// It cannot be refused, and other tries have failed, so it may take the room left for the log.
    is_last_resort: bool,
    /// By how many bytes the main file could not grow. Deleting something would mend that.
    shortfall: u64,
}

impl Database {
    /// Commits what `change` does, making room for it if need be.
    pub(super) fn write<T>(&mut self, change: impl Fn(&Self, &mut Need) -> Result<T>) -> Result<T> {
        let mut has_emptied_log = false;
        loop {
            let mut need = Need::default();
            match self.write_once(&mut need, &change) {
                Err(error) if error.kind == ErrorKind::Full => {
                    if !std::mem::replace(&mut has_emptied_log, true) {
                        // A failure here shows in the next try.
                        let _ = self.checkpoint(true);
                    } else if need.shortfall > 0 && !need.deletes && self.evict(need.shortfall)? {
                        has_emptied_log = false;
                    } else if !need.adds {
                        return self.write_as_last_resort(change);
                    } else {
                        return Err(Error::of(ErrorKind::Full, format!("the disk is full: {error}")));
                    }
                }
                result => return result,
            }
        }
    }

    /// Deleted pages are not overwritten here, since the log would need room for each of them.
    fn write_as_last_resort<T>(&mut self, change: impl Fn(&Self, &mut Need) -> Result<T>) -> Result<T> {
        self.connection.pragma_update(None, "secure_delete", "FAST")?;
        let last_resort = || Need { is_last_resort: true, ..Need::default() };
        let mut result = self.write_once(&mut last_resort(), &change);
        if result.is_err() && release_reserve(&self.files.main.path) {
            result = self.write_once(&mut last_resort(), &change);
        }
        self.connection.pragma_update(None, "secure_delete", "ON")?;
        result.map_err(|error| match error.kind {
            ErrorKind::Full => {
                Error::of(ErrorKind::Unavailable, format!("the disk takes no writes ({error}); free some space on it, but delete no file of the store"))
            }
            _ => error,
        })
    }

    pub(super) fn write_once<T>(
        &mut self,
        need: &mut Need,
        change: impl Fn(&Self, &mut Need) -> Result<T>,
    ) -> Result<T> {
        let changes = self.connection.total_changes();
        // A guard that shares the file must not write between this one's reads and its writes.
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let value = change(self, need)?;
        if self.connection.total_changes() == changes {
            return Ok(transaction.commit().map(|()| value)?);
        }
        let size = database::size_of(&self.connection)?;
        let length_before = if size > self.size { self.grow(size, need)? } else { None };
        if let Err(error) = transaction.commit() {
            length_before.map_or(Ok(()), |length| self.files.descriptor.set_len(length))?;
            return Err(error.into());
        }
        self.size = size;
        self.check_commit()?;
        // The commit may have ended in a checkpoint, and so have changed either file.
        let _ = self.files.note_lengths(size);
        Ok(value)
    }

    /// Makes sure of `size` bytes for the main file. Returns its former length, if it has grown.
    fn grow(&self, size: u64, need: &mut Need) -> Result<Option<u64>> {
        let length = self.files.descriptor.metadata()?.len();
        // Growing would hide the cut from `check_files`.
        if length < self.files.main.length {
            return Err(Error::of(ErrorKind::Unavailable, "the store was truncated during a commit"));
        }
        if size <= length {
            return Ok(None);
        }
        let growth = size.next_multiple_of(STEP).saturating_sub(length);
        let (free, total) = self.disk()?;
        // Some file systems report no size.
        let takes_headroom = total > 0
            && free.saturating_add(self.files.log.length) < growth.saturating_add(HEADROOM.min(total / 8));
        let allocated = if takes_headroom && !need.is_last_resort {
            Err(Errno::NOSPC)
        } else {
            fallocate(&self.files.descriptor, FallocateFlags::empty(), length, growth)
        };
        match allocated {
            Ok(()) => Ok(Some(length)),
            Err(errno @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => {
                need.shortfall = size.saturating_sub(length);
                self.files.descriptor.set_len(length)?;
                Err(Error::of(ErrorKind::Full, errno))
            }
            // Some file systems cannot allocate ahead.
            Err(_) => Ok(None),
        }
    }

    /// Makes the reserve file, if it is missing and the disk can spare it.
    pub(super) fn keep_reserve(&self) {
        let path = reserve_path(&self.files.main.path);
        if path.exists() || !self.disk().is_ok_and(|(free, _)| free > 2 * RESERVE) {
            return;
        }
        // Where it cannot be filled it is left empty, and so is not tried again every second.
        let _ =
            state_dir::open_or_create(&path).map(|file| fallocate(file, FallocateFlags::empty(), 0, RESERVE));
    }

    /// The free and the total bytes.
    fn disk(&self) -> Result<(u64, u64)> {
        let disk = fstatvfs(&self.files.descriptor).map_err(std::io::Error::from)?;
        Ok((disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize)))
    }
}

/// Returns whether there was one.
pub(super) fn release_reserve(database: &Path) -> bool {
    let released = std::fs::remove_file(reserve_path(database)).is_ok();
    if released {
        tracing::warn!("the disk is full, so the store has given up its reserve");
    }
    released
}

fn reserve_path(database: &Path) -> PathBuf {
    file::resolve(database).with_file_name("reserve")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_that_grows_the_file_does_not_hide_that_it_was_emptied() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("guard.db");
        let mut db = Database::open(&path).unwrap();
        db.checkpoint(true).unwrap();
        let written = db.write(|db, _| {
            db.connection
                .execute_batch("CREATE TABLE large (value); INSERT INTO large VALUES (zeroblob(200000))")?;
            Ok(db.files.descriptor.set_len(0)?)
        });
        assert_eq!(written.map_err(|error| error.kind), Err(ErrorKind::Unavailable));
        db.checkpoint(true).unwrap();
        drop(db);
        let check = file::connect(&path).unwrap().query_one("PRAGMA integrity_check", [], |row| row.get(0));
        assert_eq!(check, Ok(String::from("ok")));
    }
}
