//! The folder that holds the store, generated certificates and the control socket.
//!
//! An operator's own folder keeps its mode, so each file in it must be private by itself.

mod lock;
mod owner;

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::Access;

pub(crate) use self::lock::{LOCK_TIMEOUT, Lock, is_locked, lock, lock_replacing, try_lock};
pub(crate) use self::owner::Owner;

const LOCK: &str = "lock";
pub(crate) const DATABASE: &str = "guard.db";
/// The folder of the history's own database.
pub(crate) const HISTORY: &str = "history";

/// Whether a guard, or a command, has ever taken the folder.
pub(crate) fn is_used(dir: &Path) -> bool {
    dir.join(LOCK).exists()
}

/// Whether there is an SQLite store to open, as opposed to one that opening would create.
pub(crate) fn has_database(dir: &Path) -> io::Result<bool> {
    match dir.join(DATABASE).metadata() {
        Ok(file) => Ok(file.len() > 0),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// In bytes, on the disk that holds the folder, or would.
pub(crate) fn free_space(dir: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(nearest_existing(dir))?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Opens a file for writing, as it is. If it is missing, it is made so that only its owner can read it.
pub(crate) fn open_or_create(path: &Path) -> io::Result<fs::File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// A new file that only its owner can read. One that is there already may have another mode, or be a link.
pub(crate) fn create_afresh(path: &Path) -> io::Result<fs::File> {
    let _ = fs::remove_file(path);
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

/// Replaces a file whole or not at all. Only its owner can read it.
pub(crate) fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = create_afresh(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

/// What would keep a guard from using the folder, if it ran as this thread's user. Changes nothing.
pub(crate) fn check(dir: &Path) -> Vec<String> {
    let denial = |path: &Path, access| {
        let error = io::Error::from(rustix::fs::access(path, access).err()?);
        Some(format!("cannot write to {}: {error}; make it writable for the guard's user", path.display()))
    };
    let nearest = nearest_existing(dir);
    if !nearest.is_dir() {
        return vec![format!("{} cannot be a folder, as a file is in its way", dir.display())];
    }
    if let Some(denial) = denial(nearest, Access::WRITE_OK | Access::EXEC_OK) {
        return vec![denial];
    }
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let faults = entries.filter_map(|entry| {
        let (path, name) = (entry.path(), entry.file_name().into_string().ok()?);
        let is_written =
            name == LOCK || matches!(name.strip_prefix(DATABASE), Some("" | "-wal" | "-shm" | "-open"));
        let is_read = name.starts_with("self-signed.") || name.starts_with("acme-");
        match path.metadata().ok()?.is_file() {
            false if is_written => Some(format!("{} is not a regular file; move it away", path.display())),
            true if is_written => denial(&path, Access::READ_OK | Access::WRITE_OK),
            true if is_read => fs::File::open(&path)
                .err()
                .map(|error| format!("cannot read {}: {error}; give it to the guard's user", path.display())),
            _ => None,
        }
    });
    faults.collect()
}

/// A warning if root has left a store in another user's folder. Only a guard that runs as root can use it.
pub(crate) fn root_leftovers(dir: &Path) -> Option<String> {
    let (folder, database) = (dir.metadata().ok()?.uid(), dir.join(DATABASE).metadata().ok()?.uid());
    let dir = dir.display();
    (database == 0 && folder != 0).then(|| {
        format!("{dir} belongs to user {folder}, but its store to root; unless the guard runs as root, chown -R {folder} {dir}")
    })
}

/// Makes the folder, for its owner alone, unless it is there.
pub(crate) fn create(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir.parent().unwrap_or(dir))?;
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// The folder, or else the place in which it would be made.
fn nearest_existing(dir: &Path) -> &Path {
    dir.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."))
}
