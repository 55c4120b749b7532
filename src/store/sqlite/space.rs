//! Writing to a disk that may be full.
//!
//! Even a deletion goes to the log first, and the log is emptied only by copying it into the main
//! file. So a store that took the last byte could never free one. Three things prevent that:
//!
//! - The main file's growth is allocated before the commit that causes it, so a checkpoint fits.
//! - It may not take the last of the disk, which is left for the log.
//! - A reserve file is given up when another program has taken the rest.

use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use super::database::{self, Database};
use super::file;
use crate::store::{Error, ErrorKind, Result};

const RESERVE: u64 = 4 << 20;
/// What is left for the log: room for the largest event, or an eighth of a small disk.
const HEADROOM: u64 = 32 << 20;
/// The main file grows by this much at a time.
const STEP: u64 = 64 << 10;
/// A longer log is not left for the next upkeep to empty.
const MAX_LOG: u64 = 32 << 20;

/// What one write asks of the disk.
#[derive(Default)]
pub struct Need {
    /// It makes new records, and so can be refused.
    pub adds: bool,
    /// It only deletes, so deleting something else first is no help.
    pub deletes: bool,
    /// It is the last try of one that cannot be refused, and must write as little as it can.
    pub is_desperate: bool,
    /// It failed because the main file could not grow, which deleting something would mend.
    could_not_grow: bool,
}

impl Database {
    /// Commits what `change` does, making room for it if need be.
    pub fn write<T>(&mut self, change: impl Fn(&Self, &mut Need) -> Result<T>) -> Result<T> {
        let mut has_emptied_log = false;
        loop {
            let mut need = Need::default();
            match self.write_once(&mut need, &change) {
                Err(error) if error.kind == ErrorKind::Full => {
                    if !std::mem::replace(&mut has_emptied_log, true) {
                        // A failure here shows in the next try.
                        let _ = self.checkpoint(true);
                    } else if need.could_not_grow && !need.deletes && self.evict()? {
                        has_emptied_log = false;
                    } else if !need.adds {
                        return self.write_desperately(change);
                    } else {
                        return Err(Error::of(ErrorKind::Full, format!("the disk is full: {error}")));
                    }
                }
                result => return result,
            }
        }
    }

    /// Deleted pages are not overwritten here, since the log would need room for each of them.
    fn write_desperately<T>(&mut self, change: impl Fn(&Self, &mut Need) -> Result<T>) -> Result<T> {
        self.connection.pragma_update(None, "secure_delete", "FAST")?;
        let desperate = || Need { is_desperate: true, ..Need::default() };
        let mut result = self.write_once(&mut desperate(), &change);
        if result.is_err() && release_reserve(&self.files.main.path) {
            result = self.write_once(&mut desperate(), &change);
        }
        self.connection.pragma_update(None, "secure_delete", "ON")?;
        result.map_err(|error| match error.kind {
            ErrorKind::Full => {
                Error::of(ErrorKind::Unavailable, format!("the disk takes no writes: {error}"))
            }
            _ => error,
        })
    }

    pub fn write_once<T>(
        &mut self,
        need: &mut Need,
        change: impl Fn(&Self, &mut Need) -> Result<T>,
    ) -> Result<T> {
        let (allocated, changes) = (self.files.main.length, self.connection.total_changes());
        let transaction = self.connection.unchecked_transaction()?;
        let value = change(self, need)?;
        if self.connection.total_changes() == changes {
            return Ok(transaction.commit().map(|()| value)?);
        }
        let size = database::size_of(&self.connection)?;
        let committed = self.grow(size, need).and_then(|length| Ok(transaction.commit().map(|()| length)?));
        match committed {
            Ok(length) => (self.size, self.files.main.length) = (size, length),
            Err(error) => {
                if size > allocated && self.files.main.look()?.is_none() {
                    self.files.descriptor.set_len(allocated.max(self.size))?;
                    self.files.main.length = allocated;
                }
                return Err(error);
            }
        }
        let _ = self.files.log.look();
        if self.files.log.length > MAX_LOG {
            let _ = self.checkpoint(true);
        }
        Ok(value)
    }

    /// Makes sure of `size` bytes for the main file, and returns its length.
    fn grow(&self, size: u64, need: &mut Need) -> Result<u64> {
        let length = self.files.main.length;
        if size <= length {
            return Ok(length);
        }
        let growth = size.next_multiple_of(STEP) - length;
        let (free, total) = self.disk()?;
        let allocated =
            if !need.is_desperate && free + self.files.log.length < growth + HEADROOM.min(total / 8) {
                Err(Errno::NOSPC)
            } else {
                fallocate(&self.files.descriptor, FallocateFlags::empty(), length, growth)
            };
        match allocated {
            Ok(()) => Ok(length + growth),
            Err(errno @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => {
                need.could_not_grow = true;
                Err(Error::of(ErrorKind::Full, errno))
            }
            // Not every file system can allocate ahead.
            Err(_) => Ok(length),
        }
    }

    /// Makes the reserve file, if it is missing and the disk can spare it.
    pub fn keep_reserve(&self) {
        let path = reserve_path(&self.files.main.path);
        if path.exists() || !self.disk().is_ok_and(|(free, _)| free > 2 * RESERVE) {
            return;
        }
        // Where it cannot be filled it is left empty, and so is not tried again every second.
        let _ = file::create(&path).map(|file| fallocate(file, FallocateFlags::empty(), 0, RESERVE));
    }

    /// The free and the total bytes.
    fn disk(&self) -> Result<(u64, u64)> {
        let disk = fstatvfs(&self.files.descriptor).map_err(std::io::Error::from)?;
        Ok((disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize)))
    }
}

/// Returns whether there was one.
pub fn release_reserve(database: &Path) -> bool {
    let released = std::fs::remove_file(reserve_path(database)).is_ok();
    if released {
        tracing::warn!("the disk is full, so the store has given up its reserve");
    }
    released
}

fn reserve_path(database: &Path) -> PathBuf {
    database.with_file_name("reserve")
}
