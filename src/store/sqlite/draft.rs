//! Writing a whole new file, which appears under its name only once it is on disk.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::{file, rows};
use crate::state_dir;
use crate::store::Result;
use crate::store::txn::Write;
use crate::time::Time;

/// A new file beside the one that it is to become. It is deleted unless it is installed.
pub(in crate::store) struct Draft {
    pub(super) db: Connection,
    /// After `db`, since closing any descriptor of a file drops the process's locks on it.
    descriptor: File,
    path: PathBuf,
    pub(super) destination: PathBuf,
}

impl Draft {
    /// With today's tables, and a transaction open.
    pub(in crate::store) fn with_tables(destination: &Path) -> Result<Self> {
        let mut draft = Self::empty(destination)?;
        draft.db.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -8192",
        )?;
        file::create_tables(&mut draft.db)?;
        draft.db.execute_batch("BEGIN")?;
        Ok(draft)
    }

    pub(super) fn empty(destination: &Path) -> Result<Self> {
        let destination = file::resolve(destination);
        let path = destination.with_added_extension("new");
        let descriptor = state_dir::create_afresh(&path)
            .map_err(|error| io::Error::other(format!("cannot create {}: {error}", path.display())))?;
        // Only root may give a file away, and only a copy that root made would lock the owner out.
        if let Ok(original) = destination.metadata() {
            let _ = fchown(&descriptor, Some(original.uid()), Some(original.gid()));
        }
        Ok(Self { db: Connection::open(&path)?, descriptor, path, destination })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(in crate::store) fn write(&self, scope: &str, Write { key, change }: Write) -> Result<()> {
        rows::write(&self.db, scope, &key, change, Time::default())
    }

    /// Commits what has been written, and syncs it to disk.
    pub(in crate::store) fn finish(&self) -> Result<()> {
        if !self.db.is_autocommit() {
            self.db.execute_batch("COMMIT")?;
        }
        Ok(self.descriptor.sync_all()?)
    }

    /// Takes the place of its destination, which must be closed, in one step.
    pub(in crate::store) fn install(self) -> io::Result<()> {
        // SQLite would apply the old file's log to the new one.
        for suffix in ["-wal", "-shm"] {
            let _ = fs::remove_file(file::companion(&self.destination, suffix));
        }
        fs::rename(&self.path, &self.destination)?;
        File::open(self.destination.with_file_name("."))?.sync_all()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
