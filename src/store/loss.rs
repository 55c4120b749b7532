//! Notices a store that has lost its records, by keeping its ID outside it.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::state_dir;
use crate::time::Time;

const FILE: &str = "store.json";

pub(crate) struct LossDetector {
    path: PathBuf,
    seen: Mutex<Seen>,
}

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    /// Which store the configuration named. Naming another is no loss.
    store: String,
    id: Option<u32>,
    lost_at: Option<Time>,
    /// The last write of the file failed.
    #[serde(skip)]
    is_unsaved: bool,
}

impl LossDetector {
    pub(crate) fn open(settings: &Settings, state_dir: &Path) -> Self {
        let store = settings.name();
        let path = state_dir.join(FILE);
        let seen = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Seen>(&json).ok());
        let seen = seen.filter(|seen| seen.store == store).unwrap_or(Seen { store, ..Seen::default() });
        Self { path, seen: seen.into() }
    }

    /// For a store that is replaced on purpose.
    pub(crate) fn forget(state_dir: &Path) {
        let _ = std::fs::remove_file(state_dir.join(FILE));
    }

    /// When a loss was last noticed.
    pub(crate) fn lost_at(&self) -> Option<Time> {
        self.seen.lock().lost_at
    }

    /// Has the next ID count as a loss, even if none has been seen before. No SQLite store has the ID 0.
    pub(super) fn expect_loss(&self) {
        self.observe(0);
    }

    /// Notes a new store's ID before it takes an event, whose loss would otherwise go unnoticed.
    pub(crate) fn observe_if_first(&self, id: u32) {
        if self.seen.lock().id.is_none() {
            self.observe(id);
        }
    }

    /// Returns whether the store is not the one that was here before.
    pub(crate) fn observe(&self, id: u32) -> bool {
        let mut seen = self.seen.lock();
        let before = seen.id.replace(id);
        let lost = before.is_some_and(|before| before != id);
        if lost {
            seen.lost_at = Some(Time::now());
        }
        if before != Some(id) || seen.is_unsaved {
            let json = serde_json::to_vec(&*seen).map_err(std::io::Error::from);
            seen.is_unsaved = json.and_then(|json| state_dir::write(&self.path, &json)).is_err();
        }
        lost
    }
}
