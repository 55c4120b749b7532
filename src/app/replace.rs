//! `run --replace`: one guard takes over from another, and no connection is refused meanwhile.
//!
//! The two share the listening sockets, the lock on `state_dir` and the store. The old one serves until the
//! new one does, and then only finishes what it has in flight.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;

use super::systemd;
use crate::config::Config;
use crate::control::handover::{self, Handover, Process};
use crate::state_dir::{self, Lock, Owner};
use crate::store::Settings;
use crate::transport::Listener;

/// What a guard holds while it serves, and gives to its successor.
pub(super) struct Holdings {
    pub process: Process,
    lock: Mutex<Option<Lock>>,
    /// Copies of those that it accepts on.
    listeners: Mutex<Vec<Listener>>,
}

/// The guard that this one is about to replace.
pub(super) struct Predecessor {
    pub hermes_has_started: bool,
    pid: u32,
    state_dir: PathBuf,
    /// Keeps a third guard waiting, so that it replaces this one and not the same.
    _replacing: Lock,
}

/// Takes `state_dir` and the ports. With `replace`, from the guard that has them, if one does.
pub(super) fn acquire(
    config: &Config,
    replace: bool,
) -> anyhow::Result<(Holdings, Vec<Listener>, Option<Predecessor>)> {
    let dir = &config.state_dir;
    let taken = if replace { take_over(config).context("cannot replace the running guard")? } else { None };
    let (lock, inherited, predecessor) = match taken {
        Some((lock, inherited, predecessor)) => (lock, inherited, Some(predecessor)),
        // Before the ports open, so that a command which has seen them open waits for this guard.
        None => (state_dir::lock(dir, || crate::control::is_serving(dir))?, Vec::new(), None),
    };
    let listeners = Listener::open_all(&config.listen, config.admin, inherited)?;
    let copies = listeners.iter().map(Listener::try_clone).collect::<Result<Vec<_>, _>>()?;
    let holdings = Holdings { process: Process::this(), lock: Some(lock).into(), listeners: copies.into() };
    Ok((holdings, listeners, predecessor))
}

fn take_over(config: &Config) -> anyhow::Result<Option<(Lock, Vec<Listener>, Predecessor)>> {
    let state_dir = config.state_dir.clone();
    if !state_dir::is_used(&state_dir) {
        return Ok(None);
    }
    // Root must leave no file that the guard's own user cannot open.
    let replacing = Owner::of(&state_dir)?.run(|| state_dir::lock_replacing(&state_dir))?;
    let Some((old, descriptors)) = handover::request(&state_dir)? else { return Ok(None) };
    require_replaceable(&old, config)?;
    let mut descriptors = descriptors.into_iter();
    let mut next = || descriptors.next().context("it did not send all its sockets");
    let lock = Lock(next()?.into());
    let listener = |&(port, configured)| Ok(Listener { port, configured, socket: next()?.into() });
    let listeners = old.listeners.iter().map(listener).collect::<anyhow::Result<_>>()?;
    let Handover { hermes_has_started, process: Process { pid, .. }, .. } = old;
    Ok(Some((lock, listeners, Predecessor { hermes_has_started, pid, state_dir, _replacing: replacing })))
}

fn require_replaceable(old: &Handover, config: &Config) -> anyhow::Result<()> {
    let this = Process::this();
    ensure!(old.store == config.store.location(), "it has another [store]; restart it instead");
    ensure!(
        !matches!(config.store, Settings::Memory { .. }),
        "what the memory store knows cannot be handed on, so events could run twice; restart it, or use sqlite"
    );
    ensure!(
        this.is_service || !old.process.is_service,
        "it is a service; run `systemctl reload hermes-guard` instead"
    );
    ensure!(old.process.pid != 1, "it is its container's first process, whose end would end this one too");
    ensure!(old.process.user == this.user, "it runs as user {}; run this as that user too", old.process.user);
    Ok(())
}

impl Holdings {
    /// The reply to a successor, and the descriptors to send with it.
    pub(super) fn hand_over(
        &self,
        store: &Settings,
        hermes_has_started: bool,
    ) -> anyhow::Result<(Handover, Vec<OwnedFd>)> {
        let (lock, listeners) = (self.lock.lock(), self.listeners.lock());
        let lock = match &*lock {
            Some(Lock(lock)) if !listeners.is_empty() => lock,
            _ => bail!("it is stopping; start this one once it has"),
        };
        let sockets = listeners.iter().map(|listener| listener.socket.try_clone().map(OwnedFd::from));
        let descriptors = [lock.try_clone().map(OwnedFd::from)].into_iter().chain(sockets);
        let handover = Handover {
            process: self.process.clone(),
            store: store.location(),
            hermes_has_started,
            listeners: listeners.iter().map(|listener| (listener.port, listener.configured)).collect(),
        };
        Ok((handover, descriptors.collect::<Result<_, _>>()?))
    }

    /// A socket that nobody accepts on must refuse connections, and not leave them waiting.
    pub(super) fn release_sockets(&self) {
        self.listeners.lock().clear();
    }

    /// So that a guard can start at once if the successor dies while this one is still finishing.
    pub(super) fn release_lock(&self) {
        self.lock.lock().take();
    }
}

impl Predecessor {
    /// The point of no return. Even if it does not answer it may have heard, so this guard serves regardless.
    pub(super) async fn retire(&self) {
        // First, or systemd would take the old guard's exit for the end of the service.
        systemd::notify(&format!("MAINPID={}", std::process::id()));
        let state_dir = self.state_dir.clone();
        match tokio::task::spawn_blocking(move || handover::retire(&state_dir)).await {
            Ok(Ok(())) => tracing::info!(pid = self.pid, "took over from the running guard"),
            _ => tracing::warn!(
                pid = self.pid,
                fix = "end it with TERM",
                "the guard that is replaced did not answer"
            ),
        }
    }
}
