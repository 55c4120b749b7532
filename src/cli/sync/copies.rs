//! Copies of Hermes's secrets, for a guard that cannot read Hermes's home. One is written for each that
//! the configuration names. A route's is removed once it is no longer named.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::process::geteuid;
use secrecy::{ExposeSecret, SecretString};
use toml::{Table, Value};

use super::{disk, rights};
use crate::units;

/// From the configuration's folder.
pub(in crate::cli) const FOLDER: &str = "secrets/from-hermes";
/// No route's name can begin with `_`.
pub(in crate::cli) const API_KEY: &str = "_api-key";
/// With a generated key after it, this is a secret that any scheme takes and that no sender has.
const REVOKED: &str = "revoked0";

pub(super) struct Copies {
    dir: PathBuf,
    /// The guard's group, through which root shares them.
    group: Option<u32>,
    /// Whether a new route gets one, and not `{ hermes = true }`.
    pub are_needed: bool,
}

impl Copies {
    pub(super) fn beside(config: &Path, state_dir: &Path, home: &Path) -> anyhow::Result<Self> {
        let (folder, is_root) = (disk::folder_of(config), geteuid().is_root());
        let dir = folder.join(FOLDER);
        let groups = [config, folder, state_dir].into_iter().filter_map(|path| path.metadata().ok());
        let group = groups.map(|file| file.gid()).find(|&gid| is_root && gid != 0);
        Ok(Self { are_needed: dir.is_dir() || (is_root && rights::owner(home)? != 0), dir, group })
    }

    pub(super) fn holds(&self, name: &str, secret: &SecretString) -> bool {
        fs::read_to_string(self.dir.join(name)).is_ok_and(|text| text == line(secret))
    }

    pub(super) fn is_revoked(&self, name: &str) -> bool {
        fs::read_to_string(self.dir.join(name)).is_ok_and(|text| text.starts_with(REVOKED))
    }

    pub(super) fn write(&self, name: &str, secret: &SecretString) -> anyhow::Result<()> {
        let mask = if self.group.is_some() { 0o750 } else { 0o700 };
        disk::make_folders(&self.dir, mask, self.group)?;
        disk::replace(&self.dir.join(name), line(secret).as_bytes(), 0o666 & mask, self.group)
    }

    pub(super) fn remove(&self, name: &str) -> anyhow::Result<()> {
        let path = self.dir.join(units::name(name).map_err(anyhow::Error::msg)?);
        match fs::remove_file(&path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

/// As the configuration names it.
pub(in crate::cli) fn path(name: &str) -> String {
    format!("{FOLDER}/{name}")
}

/// Those that a configuration's text names.
pub(super) fn named_in(text: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    each_table(&mut Value::Table(text.parse().unwrap_or_default()), &mut |table| {
        names.extend(named_by(table))
    });
    names
}

/// The copy that a `{ file = "…" }` names, if it names one.
pub(super) fn named_by(source: &Table) -> Option<String> {
    let path = source.get("file")?.as_str()?.trim().trim_start_matches("./");
    let name = path.strip_prefix(FOLDER)?.strip_prefix('/')?;
    (name == API_KEY || units::name(name).is_ok()).then(|| name.to_owned())
}

/// At any depth.
pub(super) fn each_table(value: &mut Value, visit: &mut impl FnMut(&mut Table)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_table(item, visit)),
        Value::Table(table) => {
            visit(table);
            table.iter_mut().for_each(|(_, inner)| each_table(inner, visit));
        }
        _ => {}
    }
}

/// A byte-order mark at the start of a secret's file is not read as part of it.
pub(super) fn can_hold(secret: &SecretString) -> bool {
    !secret.expose_secret().starts_with('\u{feff}')
}

pub(super) fn revoked() -> anyhow::Result<SecretString> {
    Ok(format!("{REVOKED}{}", crate::cli::key::generate()?).into())
}

/// One line ending is dropped when the file is read.
fn line(secret: &SecretString) -> String {
    let secret = secret.expose_secret();
    format!("{secret}{}", if secret.ends_with('\r') { "\r\n" } else { "\n" })
}
