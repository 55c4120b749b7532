//! Bringing a file of an earlier format up to today's.
//!
//! The old file is only read, until a whole copy is on disk. One rename then replaces it, so a crash
//! at any moment leaves either the old store or the new one.

use std::path::Path;

use rusqlite::Connection;

use super::copy::{Losses, Replacement};
use super::file;
use super::rows::FORMAT;
use crate::store::{Error, ErrorKind, LossDetector, Result, Settings};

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
    let copy = Replacement::make(&old, format, path).map_err(explain_full_disk)?;
    old.execute_batch("ROLLBACK")?;
    empty_log(&old).map_err(explain_full_disk)?;
    drop(old);
    if copy.losses.bodies > 0 || copy.losses.other_records {
        report_losses(&copy, path)?;
    }
    copy.install()?;
    tracing::info!("the store is migrated");
    Ok(())
}

/// For a file that another guard is using, which a migration would take from under it.
pub(super) fn require_current(path: &Path) -> Result<()> {
    let db = Connection::open(path)?;
    db.busy_timeout(file::BUSY_TIMEOUT)?;
    match file::format_of(&db)? {
        0 | FORMAT => Ok(()),
        _ => Err(Error::new(
            "this version must migrate the store, so stop the running guard and start this one",
        )),
    }
}

/// What could not be copied may yet be recovered by hand, so the old file must be kept.
fn report_losses(copy: &Replacement, path: &Path) -> Result<()> {
    let old_file = copy.keep_original().ok_or_else(|| {
        Error::new("part of it is corrupt, and it cannot be kept as guard.db.old; restore it from a backup")
    })?;
    let Losses { bodies, other_records } = copy.losses;
    if other_records {
        LossDetector::open(&Settings::Sqlite, &path.with_file_name(".")).expect_loss();
    }
    tracing::warn!(
        lost_bodies = bodies,
        lost_records = other_records,
        old_file,
        "part of the store is corrupt, and is left behind"
    );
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
