//! The open database, which only the store's thread uses.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use rusqlite::Connection;

use super::checkpoint::Background;
use super::file;
use super::migrate::require_current;
use super::sharing::Sharing;
use super::space;
use super::watch::Files;
use crate::store::clock::Clock;
use crate::store::{Durability, ErrorKind, Result, Stats};
use crate::time::Time;

/// In rounds of maintenance. Truncating the log erases the last copy of each deleted body, but it must then grow again.
const TRUNCATE_EVERY: u64 = 10;

pub(super) struct Database {
    pub connection: Connection,
    /// After `connection`, since closing any descriptor of a file drops the process's locks on it.
    pub files: Files,
    pub background: Option<Background>,
    /// Whether the last checkpoint had to leave part of the log.
    pub is_log_pinned: bool,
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
            background: None,
            is_log_pinned: false,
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
        self.checkpoint_soon(self.maintenances.is_multiple_of(TRUNCATE_EVERY))?;
        self.maintenances = self.maintenances.wrapping_add(1);
        self.keep_reserve();
        Ok(Stats {
            size: self.size,
            id: file::id_of(&self.connection)?,
            evicted: std::mem::take(&mut self.evicted),
        })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.await_background();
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
