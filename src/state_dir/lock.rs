//! One process at a time uses the folder: a guard, or a command while the guard is stopped. A guard
//! hands its lock on to the one that replaces it.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::LOCK;

/// How long a guard waits for a command to finish, and a command for a guard to start.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_mins(1);
/// Long enough for a guard that was killed to let go.
const EXIT_GRACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

/// The right to use the folder, which ends with the process, however that ends.
#[derive(Debug)]
pub(crate) struct Lock(pub File);

/// Takes the folder for a guard. It waits for any holder but another guard that `is_serving`.
pub(crate) fn lock(dir: &Path, is_serving: impl Fn() -> bool) -> anyhow::Result<Lock> {
    let started = Instant::now();
    let mut logged = false;
    loop {
        if let Some(lock) = try_lock(dir)? {
            return Ok(lock);
        }
        if started.elapsed() > EXIT_GRACE {
            if is_serving() || started.elapsed() > LOCK_TIMEOUT {
                bail!(
                    "another hermes-guard is using {}; stop it, pass --replace, or give this one its own state_dir",
                    dir.display()
                );
            }
            if !logged {
                logged = true;
                tracing::info!(state_dir = %dir.display(), "waiting for another process to release the lock");
            }
        }
        std::thread::sleep(POLL);
    }
}

/// Makes the folder if need be, and takes it. `None` if another process has it.
pub(crate) fn try_lock(dir: &Path) -> anyhow::Result<Option<Lock>> {
    let file = open(dir, LOCK).with_context(|| format!("cannot use the state_dir {}", dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock(file))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock the state_dir"),
    }
}

/// Waits until no other guard is in the middle of replacing the running one.
pub(crate) fn lock_replacing(dir: &Path) -> anyhow::Result<Lock> {
    let file =
        open(dir, "replacing").with_context(|| format!("cannot use the state_dir {}", dir.display()))?;
    let started = Instant::now();
    while let Err(error) = file.try_lock() {
        if !matches!(error, TryLockError::WouldBlock) || started.elapsed() > LOCK_TIMEOUT {
            return Err(error).context("another `run --replace` is under way");
        }
        std::thread::sleep(POLL);
    }
    Ok(Lock(file))
}

/// Whether some process has the folder. Creates nothing.
pub(crate) fn is_locked(dir: &Path) -> bool {
    File::open(dir.join(LOCK))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn open(dir: &Path, name: &str) -> io::Result<File> {
    super::create(dir)?;
    let file = super::open_or_create(&dir.join(name))?;
    // Whoever can read the file can hold the lock, so it is made private. That fails, harmlessly, for
    // another user's file on a volume that is shared through its group.
    let _ = file.set_permissions(Permissions::from_mode(0o600));
    Ok(file)
}
