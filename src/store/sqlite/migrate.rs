//! Bringing a file of an earlier format up to today's.
//!
//! The old file is only read, until a whole copy is on disk. One rename then replaces it, so a crash
//! at any moment leaves either the old store or the new one.

use std::path::Path;

use rusqlite::Connection;

use super::copy::Copy;
use super::file;
use super::rows::FORMAT;
use crate::store::{Error, ErrorKind, Result};

/// Does nothing to a file that is new, or up to date.
pub(super) fn migrate(path: &Path) -> Result<()> {
    let old = Connection::open(path)?;
    old.busy_timeout(file::BUSY_TIMEOUT)?;
    // One snapshot throughout, so that no read can fail for another program's lock and pass for damage.
    old.execute_batch("BEGIN")?;
    let format = file::format_of(&old)?;
    if format == 0 || format == FORMAT {
        return Ok(());
    }
    tracing::info!(from = format, to = FORMAT, "migrating the store");
    let copy = Copy::make(&old, format, path).map_err(explain_full_disk)?;
    old.execute_batch("ROLLBACK")?;
    empty_log(&old).map_err(explain_full_disk)?;
    drop(old);
    let losses = copy.losses;
    if losses.bodies > 0 || losses.other_records {
        tracing::warn!(
            lost_bodies = losses.bodies,
            lost_records = losses.other_records,
            old_file = copy.keep_original(),
            "part of the store is corrupt, and is left behind"
        );
    }
    copy.install()?;
    tracing::info!("the store is migrated");
    Ok(())
}

/// The log is deleted before the rename, so by then the old file must be whole without it.
fn empty_log(old: &Connection) -> Result<()> {
    let is_busy: bool = old.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    if is_busy {
        return Err(Error::new(
            "another program is using the store, so it cannot be migrated; try again when that has ended",
        ));
    }
    Ok(())
}

fn explain_full_disk(error: Error) -> Error {
    if error.kind != ErrorKind::Full {
        return error;
    }
    let fix = "free as much space as the file takes, and try again; its records are unchanged";
    Error::of(
        ErrorKind::Full,
        format!("there is no room for the copy that migrates it to format {FORMAT}: {fix}"),
    )
}
