//! Reading a whole file as it stands at one instant, beside any guard that is writing to it.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags};

use super::draft::Draft;
use super::{file, rows};
use crate::store::transfer::{Batch, unknown_kind};
use crate::store::txn::{Change, Write};
use crate::store::{Error, Result};
use crate::time::Time;

/// A batch ends with the record that takes it past either.
const BATCH_RECORDS: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;

pub(in crate::store) struct Export {
    db: Connection,
    path: PathBuf,
    format: u8,
    last_row: i64,
}

/// The copy keeps the file's format, so that the version which wrote it can open it.
pub(in crate::store) fn back_up(path: &Path, to: &Path) -> Result<()> {
    let (db, _) = open(path)?;
    let draft = Draft::empty(to)?;
    db.execute("VACUUM INTO CAST(? AS TEXT)", [draft.path().as_os_str().as_encoded_bytes()])?;
    draft.finish()?;
    Ok(draft.install()?)
}

impl Export {
    /// Of any format. The file is not migrated.
    pub(in crate::store) fn begin(path: &Path) -> Result<Self> {
        let (db, format) = open(path)?;
        db.execute_batch("BEGIN")?;
        Ok(Self { db, path: path.to_owned(), format, last_row: i64::MIN })
    }

    pub(in crate::store) fn next(&mut self) -> Result<Option<Batch>> {
        let batch = self.read().map_err(|error| Error::new(format!("{}: {error}", self.path.display())))?;
        Ok((!batch.is_empty()).then_some(batch))
    }

    fn read(&mut self) -> Result<Batch> {
        let mut select = self.db.prepare_cached(match self.format {
            1 => {
                "SELECT rowid, scope, CAST(key AS BLOB), expires, value FROM entries
                  WHERE rowid > ? AND +expires > ? ORDER BY rowid"
            }
            _ => {
                "SELECT id, scope, key, expires, ifnull(bodies.value, entries.value)
                  FROM entries LEFT JOIN bodies USING (id) WHERE id > ? AND +expires > ? ORDER BY id"
            }
        })?;
        let (mut batch, mut bytes) = (Batch::new(), 0_usize);
        for row in select.query_map([self.last_row, Time::now().millis()], |row| row.try_into())? {
            let (id, scope, key, expires, value): (i64, String, Vec<u8>, i64, Vec<u8>) = row?;
            let key = rows::key_of(self.format, &key).ok_or_else(unknown_kind)?;
            (self.last_row, bytes) = (id, bytes.saturating_add(value.len()));
            batch.push((scope, Write { key, change: Change::Put(value.into(), Time::from_millis(expires)) }));
            if batch.len() >= BATCH_RECORDS || bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(batch)
    }
}

fn open(path: &Path) -> Result<(Connection, u8)> {
    let opening = || {
        // Not read-only, which would leave a log and its index behind. SQLite falls back to that by itself.
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        db.busy_timeout(file::BUSY_TIMEOUT)?;
        match file::format_of(&db)? {
            0 => Err(Error::new("it is not a store of hermes-guard's")),
            format => Ok((db, format)),
        }
    };
    opening().map_err(|error: Error| Error::new(format!("{}: {error}", path.display())))
}
