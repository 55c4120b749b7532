//! The plugin's files, which the binary carries, and their place in Hermes's home.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::hermes::home::read_bounded;

pub(crate) const NAME: &str = "hermes-guard";
/// In Hermes's home.
pub(crate) const DATABASE: &str = "hermes-guard-runs.db";

macro_rules! carried {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../plugin/hermes_guard/", $name)))),*] };
}

const FILES: [(&str, &str); 10] = carried![
    "plugin.yaml",
    "__init__.py",
    "adapter.py",
    "compatibility.py",
    "protocol.py",
    "records.py",
    "registration.py",
    "run.py",
    "supervisor.py",
    "tracker.py"
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Installed {
    No,
    Current,
    /// From another version of the guard, or edited.
    Different,
}

pub(crate) fn folder(home: &Path) -> PathBuf {
    home.join("plugins").join(NAME)
}

pub(crate) fn inspect(home: &Path) -> io::Result<Installed> {
    let folder = folder(home);
    let is_current = |&(name, text): &(&str, &str)| {
        read_bounded(&folder.join(name)).is_ok_and(|found| found == text.as_bytes())
    };
    Ok(match folder.try_exists()? {
        false => Installed::No,
        true if FILES.iter().all(is_current) => Installed::Current,
        true => Installed::Different,
    })
}

/// Replaces the folder. The new one is written apart, so that a full disk leaves the old one in place.
pub(crate) fn install(home: &Path) -> io::Result<()> {
    // Not in `plugins`, where Hermes would load one that was left behind.
    let draft = home.join(".hermes-guard-plugin.new");
    remove(&draft)?;
    fs::create_dir(&draft)?;
    for (name, text) in FILES {
        fs::write(draft.join(name), text)?;
    }
    fs::create_dir_all(home.join("plugins"))?;
    uninstall(home)?;
    fs::rename(draft, folder(home))
}

pub(crate) fn uninstall(home: &Path) -> io::Result<()> {
    remove(&folder(home))
}

/// Of a link, only the link is removed.
fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
