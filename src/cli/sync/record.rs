//! What `sync` remembers, in a file beside the configuration. It holds no secret.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::disk;
use crate::config::Adoption;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::cli) struct Record {
    /// Hermes's routes that the configuration has had, each with the table that it last came to.
    /// `None` for one that the operator wrote.
    pub(super) routes: BTreeMap<String, Option<String>>,
}

impl Record {
    /// For a configuration that `init` has written with these.
    pub(in crate::cli) fn of(routes: &[Adoption]) -> Self {
        Self { routes: routes.iter().map(|route| (route.name.clone(), Some(route.to_toml()))).collect() }
    }

    pub(super) fn read(config: &Path) -> anyhow::Result<Self> {
        let path = path(config);
        match std::fs::read_to_string(&path) {
            Ok(text) => serde_json::from_str(text.trim_start_matches('\u{feff}')).ok().with_context(|| {
                format!("{} is damaged; delete it, and sync takes every route for your own", path.display())
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub(in crate::cli) fn write(&self, config: &Path) -> anyhow::Result<()> {
        disk::replace(&path(config), (serde_json::to_string_pretty(self)? + "\n").as_bytes(), 0o600, None)
    }
}

fn path(config: &Path) -> PathBuf {
    config.with_added_extension("sync")
}
