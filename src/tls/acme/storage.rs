//! ACME's files. Certificate authorities rate-limit new accounts and certificates, so a file that cannot
//! be written stays in memory until it can.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use crate::state_dir;

#[derive(Debug, Default)]
pub struct Storage {
    unsaved: Mutex<BTreeMap<PathBuf, SecretString>>,
}

impl Storage {
    pub fn read(&self, path: &Path) -> Option<SecretString> {
        let unsaved = self.unsaved.lock().get(path).cloned();
        unsaved.or_else(|| {
            let bytes = std::fs::read(path).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned().into())
        })
    }

    pub fn list(&self, dir: &Path) -> BTreeSet<PathBuf> {
        let saved = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        saved.chain(self.unsaved()).collect()
    }

    pub fn write(&self, path: PathBuf, text: SecretString) {
        match state_dir::write(&path, text.expose_secret().as_bytes()) {
            Ok(()) => self.unsaved.lock().remove(&path),
            Err(error) => {
                tracing::error!(file = %path.display(), %error, "cannot save an ACME file; keeping it in memory");
                self.unsaved.lock().insert(path, text)
            }
        };
    }

    /// Tries again to write what is only in memory. Only the task that calls [`Self::write`] may
    /// call this, or an older text could replace a newer one.
    pub fn flush(&self) {
        let unsaved = self.unsaved.lock().clone();
        for (path, text) in unsaved {
            if state_dir::write(&path, text.expose_secret().as_bytes()).is_ok() {
                self.unsaved.lock().remove(&path);
                tracing::info!(file = %path.display(), "saved an ACME file");
            }
        }
    }

    pub fn unsaved(&self) -> Vec<PathBuf> {
        self.unsaved.lock().keys().cloned().collect()
    }
}
