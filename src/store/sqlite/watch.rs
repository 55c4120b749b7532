//! The open database's files, watched for another program that deletes, replaces or cuts them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::database::size_of;
use super::file;
use super::migrate::migrate;
use crate::state_dir;
use crate::store::Result;

/// The layout of SQLite's log, in bytes.
const LOG_HEADER: u64 = 32;
const LOG_PAGE_SIZE_AT: u64 = 8;
const FRAME_HEADER: u64 = 24;

pub(super) struct Files {
    /// The main file, to set room aside in.
    pub descriptor: File,
    pub log_descriptor: File,
    pub main: Watched,
    pub log: Watched,
    pub index: Watched,
    /// What has happened to the main file that its length does not show. It lasts until a rebuild.
    pub hidden_damage: Option<&'static str>,
}

impl Files {
    pub(super) fn open(path: &Path) -> Result<(Connection, Self)> {
        // Before SQLite can create it with another mode. SQLite gives this one to the files that it adds.
        state_dir::open_or_create(path)?;
        migrate(path)?;
        // Only now, since a migration puts another file at this path.
        let descriptor = state_dir::open_or_create(path)?;
        let connection = file::connect(path)?;
        // The first read makes the log.
        let size = size_of(&connection)?;
        let [log, index] = ["-wal", "-shm"].map(|suffix| Watched::new(file::companion(path, suffix)));
        let (main, log, index) = (Watched::new(path.to_owned())?, log?, index?);
        let log_descriptor = File::open(&log.path)?;
        let mut files = Self { descriptor, log_descriptor, main, log, index, hidden_damage: None };
        files.note_lengths(size)?;
        Ok((connection, files))
    }

    pub(super) fn are_untouched(&self) -> bool {
        let is_untouched = |file: &Watched| matches!(file.tampering(), Ok(None));
        self.hidden_damage.is_none() && [&self.main, &self.log, &self.index].into_iter().all(is_untouched)
    }

    /// An emptied main file has none, even once a checkpoint has given it its length again.
    pub(super) fn main_has_header(&self) -> bool {
        let mut magic = [0; 6];
        self.descriptor.read_exact_at(&mut magic, 0).is_ok() && magic == *b"SQLite"
    }

    /// From the log's header. An emptied log has none, even once a write has given it its length again.
    pub(super) fn log_page_size(&self) -> Option<u32> {
        let mut size = [0; 4];
        self.log_descriptor.read_exact_at(&mut size, LOG_PAGE_SIZE_AT).ok()?;
        Some(u32::from_be_bytes(size)).filter(|&size| size > 0)
    }

    /// How many frames a log of this length holds.
    pub(super) fn frames_in_log(&self, length: u64) -> u64 {
        let frame = self.log_page_size().map(|page| u64::from(page).saturating_add(FRAME_HEADER));
        frame.and_then(|frame| length.saturating_sub(LOG_HEADER).checked_div(frame)).unwrap_or(0)
    }

    /// Any program's checkpoint may trim the main file to the `size` that is in use. Any other
    /// shrinking is left for `check_files` to judge.
    pub(super) fn note_lengths(&mut self, size: u64) -> std::io::Result<()> {
        self.main.length = self.main.length.max(self.descriptor.metadata()?.len()).min(size);
        self.log.length = self.log.length.max(self.log.path.metadata()?.len());
        Ok(())
    }
}

/// A file's identity and length, as the guard last left it. SQLite goes on writing to one that has been deleted or cut
/// short, and reports success.
pub(super) struct Watched {
    pub path: PathBuf,
    inode: (u64, u64),
    /// It should be no shorter than this.
    pub length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Tampering {
    Deleted,
    Replaced,
    Truncated,
}

impl Watched {
    pub(super) fn new(path: PathBuf) -> std::io::Result<Self> {
        let file = fs::metadata(&path)?;
        Ok(Self { path, inode: (file.dev(), file.ino()), length: 0 })
    }

    pub(super) fn tampering(&self) -> std::io::Result<Option<Tampering>> {
        Ok(match fs::metadata(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some(Tampering::Deleted),
            Err(error) => return Err(error),
            Ok(file) if (file.dev(), file.ino()) != self.inode => Some(Tampering::Replaced),
            Ok(file) => (file.len() < self.length).then_some(Tampering::Truncated),
        })
    }
}
