//! The open database, which only the store's thread uses.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rusqlite::Connection;

use super::file::{self, Watched};
use super::migrate::{migrate, require_current};
use super::sharing::Sharing;
use super::space;
use crate::state_dir;
use crate::store::clock::Clock;
use crate::store::{Durability, ErrorKind, Result, Stats};
use crate::time::Time;

/// In rounds of maintenance. Truncating the log erases the last copy of each deleted body, but it must then grow again.
const TRUNCATE_EVERY: u64 = 10;

/// The layout of SQLite's log, in bytes.
const LOG_HEADER: u64 = 32;
const LOG_PAGE_SIZE_AT: u64 = 8;
const FRAME_HEADER: u64 = 24;

pub(super) struct Database {
    pub connection: Connection,
    /// After `connection`, since closing any descriptor of a file drops the process's locks on it.
    pub files: Files,
    sharing: Sharing,
    /// Whether another guard had the file open, when that was last looked at.
    pub is_shared: Arc<AtomicBool>,
    /// What the connection's commits now survive.
    pub durability: Durability,
    /// How many bytes of the file were in use at the last commit.
    pub size: u64,
    pub clock: Clock,
    pub opened: (Instant, Time),
    /// When a rebuild last failed.
    pub failed_rebuild: Option<Instant>,
    /// When there were last too few bodies to evict, and how many bytes they came to.
    pub failed_eviction: Option<(Instant, u64)>,
    pub evicted: u64,
    maintenances: u64,
}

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

impl Database {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let sharing = Sharing::join(path)?;
        let is_shared = sharing.is_shared()?;
        if is_shared {
            require_current(path)?;
        }
        let (connection, files) = match Files::open(path) {
            Err(error) if error.kind == ErrorKind::Full && space::release_reserve(path) => Files::open(path),
            opened => opened,
        }?;
        Ok(Self {
            size: size_of(&connection)?,
            connection,
            files,
            sharing,
            is_shared: Arc::new(is_shared.into()),
            durability: Durability::PowerLoss,
            clock: Clock::default(),
            opened: (Instant::now(), Time::now()),
            failed_rebuild: None,
            failed_eviction: None,
            evicted: 0,
            maintenances: 0,
        })
    }

    /// Looks whether another guard has the file open.
    pub(super) fn check_sharing(&self) -> Result<bool> {
        let is_shared = self.sharing.is_shared()?;
        self.is_shared.store(is_shared, Relaxed);
        Ok(is_shared)
    }

    pub(super) fn maintain(&mut self) -> Result<Stats> {
        self.sharing.restore()?;
        self.check_sharing()?;
        if file::id_of(&self.connection)?.is_none() {
            let id = fastrand::i32(1..);
            self.write(|db, _| Ok(db.connection.pragma_update(None, "application_id", id)?))?;
        }
        self.checkpoint(self.maintenances.is_multiple_of(TRUNCATE_EVERY))?;
        self.maintenances = self.maintenances.wrapping_add(1);
        self.keep_reserve();
        Ok(Stats {
            size: self.size,
            id: file::id_of(&self.connection)?,
            evicted: std::mem::take(&mut self.evicted),
        })
    }

    /// Copies the log into the main file, and with `truncate` gives the log's room back.
    pub(super) fn checkpoint(&mut self, truncate: bool) -> Result<()> {
        self.check_files()?;
        // To another guard, a shorter log would look like damage.
        let truncate = truncate && !self.check_sharing()?;
        let mode = if truncate { "PRAGMA wal_checkpoint(TRUNCATE)" } else { "PRAGMA wal_checkpoint" };
        let result = self.connection.execute_batch(mode);
        // Another program's VACUUM may have made the store smaller.
        self.files.note_lengths(size_of(&self.connection).unwrap_or(self.size))?;
        self.check_checkpoint(result.is_ok())?;
        Ok(result?)
    }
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

impl Durability {
    /// The value of `PRAGMA synchronous` that gives it.
    pub(super) fn pragma(self) -> &'static str {
        match self {
            Self::ProcessCrash => "NORMAL",
            Self::PowerLoss => "FULL",
        }
    }
}

pub(super) fn size_of(connection: &Connection) -> Result<u64> {
    let pragma = |sql| connection.prepare_cached(sql)?.query_one([], |row| row.get(0).map(i64::unsigned_abs));
    Ok(pragma("PRAGMA page_count")?.saturating_mul(pragma("PRAGMA page_size")?))
}
