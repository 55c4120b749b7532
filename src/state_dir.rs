//! The folder that holds the store, generated certificates and the control socket.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};

/// The right to use the folder, which ends with the process, however that ends.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

/// Makes the folder, for its owner alone, and takes it.
pub fn lock(dir: &Path) -> anyhow::Result<Lock> {
    let open = || {
        fs::create_dir_all(dir)?;
        match fs::set_permissions(dir, Permissions::from_mode(0o700)) {
            // A container's volume may belong to root and be shared through its group.
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => Err(error),
            _ => File::create(dir.join("lock")),
        }
    };
    let file = open().with_context(|| format!("cannot use the state_dir {}", dir.display()))?;
    // Long enough for a command that holds it, or a guard that was killed, to let go.
    for _ in 0..20 {
        match file.try_lock() {
            Ok(()) => return Ok(Lock { _file: file }),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(50)),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the state_dir"),
        }
    }
    bail!("another hermes-guard is using {}; stop it, or give this one its own state_dir", dir.display())
}

/// Replaces a file whole or not at all. Only its owner can read it.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, path)
}
