//! `gateway.pid`. Hermes's gateway writes it at each start, when its version may have changed, and
//! removes it at a clean stop.

use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files::read_bounded;

#[derive(Deserialize)]
pub(super) struct Process {
    pid: u32,
    /// 0.19.0 writes none.
    hermes_home: Option<IgnoredAny>,
}

impl Process {
    pub(super) fn file(home: &Path) -> PathBuf {
        home.join("gateway.pid")
    }

    pub(super) fn read(home: &Path) -> Option<Self> {
        serde_json::from_slice(&read_bounded(&Self::file(home)).ok()?).ok()
    }

    pub(super) fn is_0_19(&self) -> bool {
        self.hermes_home.is_none()
    }

    /// From another container, a process that runs seems not to.
    pub(super) fn seems_alive(&self) -> bool {
        let pid = self.pid.try_into().ok().and_then(Pid::from_raw);
        pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
    }
}
