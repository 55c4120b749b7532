//! The database's files: opening them, and noticing when another program has taken them away.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use crate::store::{Error, ErrorKind, FORMAT, Result};

/// The step at index N takes a file from format N to N + 1.
const MIGRATIONS: [&str; FORMAT as usize] = ["
    CREATE TABLE entries (
        scope TEXT NOT NULL, key TEXT NOT NULL, expires INTEGER NOT NULL, value BLOB NOT NULL,
        UNIQUE (scope, key)
    ) STRICT;
    CREATE INDEX entries_by_expiry ON entries (expires);
"];

/// Says whether the file could be opened, and changes nothing.
pub fn check(path: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(Error::from);
    db.and_then(|db| format_of(&db)).map(drop).map_err(|error| explain(path, &error))
}

/// Why the file cannot be opened.
pub fn explain(path: &Path, error: &Error) -> Error {
    let fix = match error.kind {
        ErrorKind::Corrupt => {
            "; restore it from a backup, or move it away to start afresh without its records"
        }
        _ => "",
    };
    Error::new(format!("{}: {error}{fix}", path.display()))
}

/// The file itself, where `path` is a link to it.
pub fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// SQLite's `-wal` or `-shm` file.
pub fn companion(path: &Path, suffix: &str) -> PathBuf {
    let mut name = resolve(path).into_os_string();
    name.push(suffix);
    name.into()
}

/// Opens a file that only its owner can read. SQLite gives the same mode to those it adds.
pub fn create(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub fn connect(path: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(1))?;
    format_of(&db)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
         PRAGMA wal_autocheckpoint = 8000; PRAGMA cache_size = -8192;",
    )?;
    migrate(&mut db)?;
    Ok(db)
}

pub fn migrate(db: &mut Connection) -> Result<()> {
    for (version, step) in (1..).zip(MIGRATIONS).skip(format_of(db)?.into()) {
        let migration = db.transaction()?;
        migration.execute_batch(step)?;
        migration.pragma_update(None, "user_version", version)?;
        migration.commit()?;
    }
    Ok(())
}

fn format_of(db: &Connection) -> Result<u8> {
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    u8::try_from(format).ok().filter(|&format| format <= FORMAT).ok_or_else(|| {
        Error::new(format!(
            "the store has format {format}, but this hermes-guard reads up to {FORMAT}; upgrade it"
        ))
    })
}

/// A file as the guard last left it. SQLite goes on writing to one that has been deleted or cut
/// short, and reports success.
pub struct Watched {
    pub path: PathBuf,
    inode: (u64, u64),
    /// It should be no shorter than this.
    pub length: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tampering {
    Deleted,
    Replaced,
    Truncated,
}

impl Watched {
    pub fn new(path: PathBuf) -> std::io::Result<Self> {
        let file = fs::metadata(&path)?;
        Ok(Self { path, inode: (file.dev(), file.ino()), length: 0 })
    }

    pub fn look(&self) -> std::io::Result<Option<Tampering>> {
        Ok(match fs::metadata(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some(Tampering::Deleted),
            Err(error) => return Err(error),
            Ok(file) if (file.dev(), file.ino()) != self.inode => Some(Tampering::Replaced),
            Ok(file) => (file.len() < self.length).then_some(Tampering::Truncated),
        })
    }
}
