//! Whose the folder is. A file that a command left there as any other user would stop the guard.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, bail};
use rustix::process::{Gid, Uid, geteuid};

use super::{DATABASE, LOCK, nearest_existing};

/// The guard's user, as far as the folder tells.
pub(crate) struct Owner {
    uid: Uid,
    #[cfg_attr(
        not(target_os = "linux"),
        expect(dead_code, reason = "only Linux lets a thread change its user")
    )]
    gid: Gid,
    /// False for an unused folder that others may write to, any of whom may be the guard's user.
    is_certain: bool,
    /// What is this user's, for a message.
    owns: &'static str,
}

impl Owner {
    /// The owner of the guard's files; failing those, of the folder or the place for it.
    pub(crate) fn of(dir: &Path) -> anyhow::Result<Self> {
        let file = [DATABASE, LOCK].iter().find_map(|name| dir.join(name).symlink_metadata().ok());
        let nearest = nearest_existing(dir);
        let folder = nearest.metadata().with_context(|| format!("cannot open {}", nearest.display()))?;
        // An ordinary user's group is commonly that user alone. A folder of root's may be meant for any
        // member of its group, as Kubernetes's `fsGroup` arranges.
        let others = if folder.uid() == 0 { 0o022 } else { 0o002 };
        let is_certain = file.is_some() || folder.mode() & others == 0;
        let owned = file.unwrap_or(folder);
        Ok(Self { is_certain, owns: "the state_dir", ..Self::user(owned.uid(), owned.gid()) })
    }

    /// The owner of some other folder.
    pub(crate) fn user(uid: u32, gid: u32) -> Self {
        Self { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), is_certain: true, owns: "the folder" }
    }

    /// Whether [`Owner::run`] can work.
    pub(crate) fn is_within_reach(&self) -> bool {
        geteuid() == self.uid || geteuid().is_root()
    }

    pub(crate) fn is_certain(&self) -> bool {
        self.is_certain
    }

    /// Runs `work` as the owner. Root does so on a thread that has given up its privileges.
    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
        if geteuid() == self.uid {
            return work();
        }
        let advice = || format!("{} belongs to user {}; run this as that user", self.owns, self.uid);
        if !self.is_within_reach() {
            bail!(advice());
        }
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| self.switch_thread().with_context(advice).and_then(|()| work()));
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// On Linux each thread has its own user, and passes it on to the threads that it starts.
    #[cfg(target_os = "linux")]
    fn switch_thread(&self) -> io::Result<()> {
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_gid(self.gid)?;
        Ok(rustix::thread::set_thread_uid(self.uid)?)
    }

    #[cfg(not(target_os = "linux"))]
    fn switch_thread(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
