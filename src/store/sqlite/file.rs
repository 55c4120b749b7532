//! Opening the database's file, and reading what it says of itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::rows::{FORMAT, SCHEMA};
use crate::store::{Error, ErrorKind, Result};

/// How long to wait for another program's lock.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

/// Says whether the file could be opened, and changes nothing.
pub(crate) fn check(path: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(Error::from);
    db.and_then(|db| format_of(&db)).map(drop).map_err(|error| explain(path, &error))
}

/// Why the file cannot be opened.
pub(super) fn explain(path: &Path, error: &Error) -> Error {
    let fix = match error.kind {
        ErrorKind::Corrupt => {
            "; restore it from a backup, or move it away to start afresh without its records"
        }
        _ => "",
    };
    Error::new(format!("{}: {error}{fix}", path.display()))
}

/// The file itself, where `path` is a link to it.
pub(super) fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// SQLite's `-wal` or `-shm` file.
pub(super) fn companion(path: &Path, suffix: &str) -> PathBuf {
    let mut name = resolve(path).into_os_string();
    name.push(suffix);
    name.into()
}

/// Opens a file that is new, or has today's format.
pub(super) fn connect(path: &Path) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    let is_new = format_of(&db)? == 0;
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
         PRAGMA wal_autocheckpoint = 16000; PRAGMA cache_size = -8192;",
    )?;
    if is_new {
        create_tables(&mut db)?;
    }
    Ok(db)
}

pub(super) fn create_tables(db: &mut Connection) -> Result<()> {
    let transaction = db.transaction()?;
    transaction.execute_batch(SCHEMA)?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    Ok(transaction.commit()?)
}

/// The store's ID, unless it has yet to be given one.
pub(super) fn id_of(db: &Connection) -> Result<Option<u32>> {
    let id: i32 = db.pragma_query_value(None, "application_id", |row| row.get(0))?;
    Ok((id != 0).then_some(id.unsigned_abs()))
}

/// 0 for a new file. A newer format than this guard's is an error.
pub(super) fn format_of(db: &Connection) -> Result<u8> {
    let format: i64 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    u8::try_from(format).ok().filter(|&format| format <= FORMAT).ok_or_else(|| {
        Error::new(format!(
            "the store has format {format}, but this hermes-guard reads up to {FORMAT}; upgrade it"
        ))
    })
}
