//! Whether another guard has the file open too: one that is being replaced, or its successor.
//!
//! Each holds a shared lock on a file beside the database, which ends with the process however that ends.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::file;

pub(super) struct Sharing {
    path: PathBuf,
    file: File,
}

impl Sharing {
    pub(super) fn join(database: &Path) -> io::Result<Self> {
        Self::at(file::companion(database, "-open"))
    }

    /// A process never conflicts with its own lock, so any conflict is with another's.
    pub(super) fn is_shared(&self) -> io::Result<bool> {
        Ok(fcntl_getlk(&self.file, &Flock::from(FlockType::WriteLock))?.is_some())
    }

    /// If the file has been deleted, a successor would not see this guard.
    pub(super) fn restore(&mut self) -> io::Result<()> {
        if !self.path.exists() {
            *self = Self::at(self.path.clone())?;
        }
        Ok(())
    }

    fn at(path: PathBuf) -> io::Result<Self> {
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(&path)?;
        fcntl_lock(&file, FlockOperation::LockShared)?;
        Ok(Self { path, file })
    }
}
