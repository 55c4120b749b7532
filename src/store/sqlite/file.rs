//! The database's files: opening them, and noticing when another program has taken them away.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use crate::store::{Error, FORMAT, Result};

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
    db.and_then(|db| format_of(&db))
        .map(drop)
        .map_err(|error| Error::new(format!("{}: {error}", path.display())))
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
         PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = -8192;",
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
    /// The database at `path`, or with the `suffix` `-wal` or `-shm` a companion of it.
    pub fn new(path: &Path, suffix: &str) -> std::io::Result<Self> {
        let mut path = path.canonicalize()?.into_os_string();
        path.push(suffix);
        let file = fs::metadata(&path)?;
        Ok(Self { path: path.into(), inode: (file.dev(), file.ino()), length: file.len() })
    }

    /// Takes note of growth. Before the guard shortens the file itself, it lowers `length`.
    pub fn look(&mut self) -> std::io::Result<Option<Tampering>> {
        Ok(match fs::metadata(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Some(Tampering::Deleted),
            Err(error) => return Err(error),
            Ok(file) if (file.dev(), file.ino()) != self.inode => Some(Tampering::Replaced),
            Ok(file) if file.len() < self.length => Some(Tampering::Truncated),
            Ok(file) => {
                self.length = file.len();
                None
            }
        })
    }
}
