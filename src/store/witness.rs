//! Notices a store that has lost its records, by keeping its ID outside it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Settings;
use crate::state_dir;
use crate::time::Time;

const FILE: &str = "store.json";

pub struct Witness {
    path: PathBuf,
    seen: Seen,
    is_saved: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    /// Which store the configuration named. Naming another is no loss.
    store: String,
    id: Option<u32>,
    lost_at: Option<Time>,
}

impl Witness {
    pub fn open(settings: &Settings, state_dir: &Path) -> Self {
        let store = match settings {
            Settings::Memory { .. } => "memory".into(),
            Settings::Sqlite => "sqlite".into(),
            Settings::Redis(redis) => format!("redis {}", redis.prefix),
        };
        let path = state_dir.join(FILE);
        let seen = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Seen>(&json).ok());
        let seen = seen.filter(|seen| seen.store == store).unwrap_or(Seen { store, ..Seen::default() });
        Self { path, seen, is_saved: true }
    }

    /// When a loss was last noticed.
    pub fn lost_at(&self) -> Option<Time> {
        self.seen.lost_at
    }

    /// Returns whether the store is not the one that was here before.
    pub fn observe(&mut self, id: u32) -> bool {
        let before = self.seen.id.replace(id);
        let lost = before.is_some_and(|before| before != id);
        if lost {
            self.seen.lost_at = Some(Time::now());
        }
        if before != Some(id) || !self.is_saved {
            let json = serde_json::to_vec(&self.seen).expect("the fields are plain");
            self.is_saved = state_dir::write(&self.path, &json).is_ok();
        }
        lost
    }
}
