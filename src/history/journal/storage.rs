//! Where the journal is kept: on the store's engine, but apart from the store.
//!
//! With a file, a thread or a connection of its own, a long search holds up no event.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use prometheus::IntCounter;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::state_dir;
use crate::store::{Error, RedisSettings, Result, Settings, Store};

/// Events need the disk more.
const MIN_FREE_DISK: u64 = 128 << 20;

pub(crate) struct JournalStore {
    settings: Settings,
    dir: PathBuf,
    /// The store of the events themselves.
    events: Store,
    /// Opened when it is first needed.
    store: OnceCell<Store>,
    /// Counts the entries that were never written.
    pub(super) dropped: IntCounter,
}

impl JournalStore {
    /// `settings` are those of `events`.
    pub(crate) fn new(settings: &Settings, state_dir: &Path, events: Store, dropped: IntCounter) -> Self {
        let settings = match settings {
            // The journal keeps to a size of its own.
            Settings::Memory { .. } => Settings::Memory { max_size: usize::MAX },
            // No promise rests on it.
            Settings::Redis(redis) => Settings::Redis(RedisSettings { wait_replicas: 0, ..redis.clone() }),
            Settings::Sqlite => Settings::Sqlite,
        };
        Self { settings, dir: state_dir.join(state_dir::HISTORY), events, store: OnceCell::new(), dropped }
    }

    pub(super) fn expires_by_itself(&self) -> bool {
        matches!(self.settings, Settings::Redis(_))
    }

    /// `None` if nothing has ever been written.
    pub(super) async fn for_reading(&self) -> Result<Option<&Store>> {
        let exists = match self.settings {
            _ if self.store.initialized() => true,
            Settings::Memory { .. } => false,
            Settings::Sqlite => state_dir::has_database(&self.dir)?,
            Settings::Redis(_) => true,
        };
        if exists { self.open().await.map(Some) } else { Ok(None) }
    }

    pub(super) async fn for_writing(&self) -> Result<&Store> {
        // A memory store's limit is not the journal's.
        if self.events.recent_refusal().is_some() && !matches!(self.settings, Settings::Memory { .. }) {
            return Err(Error::new("the store is full, and events come first"));
        }
        if self.settings == Settings::Sqlite && state_dir::free_space(&self.dir)? < MIN_FREE_DISK {
            return Err(Error::new("the disk has less than 128 MiB free, which is left for events"));
        }
        self.open().await
    }

    async fn open(&self) -> Result<&Store> {
        let open = async || {
            let (settings, dir) = (self.settings.clone(), self.dir.clone());
            let opening = spawn_blocking(move || {
                if settings == Settings::Sqlite {
                    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
                }
                // Not the store's counter, since these errors cost no event.
                let errors = IntCounter::new("history_errors", "Not exported.").map_err(Error::new)?;
                Store::open(&settings, &dir, errors)
            });
            opening.await.map_err(Error::new)?
        };
        self.store.get_or_try_init(open).await
    }
}
