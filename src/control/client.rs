//! The command line's end of the control socket.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;

use super::{Command, SOCKET, StoreCommand, at_socket, offline};
use crate::config::ControlPaths;
use crate::state_dir::{self, LOCK_TIMEOUT};

const POLL: Duration = Duration::from_millis(20);

/// Sends a command to the guard that `config_file` describes. `None` means that it is not running.
pub(crate) fn request_if_running<T: DeserializeOwned>(
    config_file: &Path,
    command: &Command,
) -> anyhow::Result<Option<T>> {
    let state_dir = ControlPaths::load(config_file)?.state_dir;
    send(&state_dir, command, Duration::from_mins(10))?.map(read_reply).transpose()
}

/// For a command that needs a running guard.
pub(crate) fn request<T: DeserializeOwned>(config_file: &Path, command: &Command) -> anyhow::Result<T> {
    let socket = ControlPaths::load(config_file)?.state_dir.join(SOCKET);
    request_if_running(config_file, command)?.with_context(|| {
        format!(
            "the guard is not running: nothing answers at {} (start it with `hermes-guard run`; a change of state_dir needs a restart)",
            socket.display()
        )
    })
}

/// Through the guard if it is running, and otherwise on its store.
pub(crate) fn run_store_command<T: DeserializeOwned>(
    config_file: &Path,
    command: StoreCommand,
) -> anyhow::Result<T> {
    // The loop repeats only if another process took the lock in between, and `request_if_running` waits for that.
    let started = Instant::now();
    loop {
        if let Some(reply) = request_if_running(config_file, &Command::Store(command.clone()))? {
            return Ok(reply);
        }
        if let Some(reply) = offline::execute(config_file, command.clone())? {
            return Ok(serde_json::from_value(reply)?);
        }
        ensure!(started.elapsed() < LOCK_TIMEOUT, "other commands keep the state_dir busy; try again");
        std::thread::sleep(POLL);
    }
}

/// Whether a guard answers at the socket right now.
pub(crate) fn is_serving(state_dir: &Path) -> bool {
    at_socket(state_dir, |path| UnixStream::connect(path)).is_ok()
}

/// Returns the socket, on which the reply has `timeout` to come.
pub(super) fn send(
    state_dir: &Path,
    command: &Command,
    timeout: Duration,
) -> anyhow::Result<Option<UnixStream>> {
    let Some(mut socket) = connect(state_dir)? else { return Ok(None) };
    socket.set_read_timeout(Some(timeout))?;
    socket.write_all(&serde_json::to_vec(command)?)?;
    socket.shutdown(Shutdown::Write)?;
    Ok(Some(socket))
}

pub(super) fn read_reply<T: DeserializeOwned>(socket: UnixStream) -> anyhow::Result<T> {
    let reply: Result<T, String> =
        serde_json::from_reader(io::BufReader::new(socket)).context("the guard did not reply")?;
    reply.map_err(|error| anyhow!(error))
}

/// A lock with no socket is a guard that is starting or stopping, or another command. This waits
/// for either the socket to open or the lock to go.
fn connect(dir: &Path) -> anyhow::Result<Option<UnixStream>> {
    let started = Instant::now();
    loop {
        match at_socket(dir, |path| UnixStream::connect(path)) {
            Ok(socket) => return Ok(Some(socket)),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {}
            Err(error) => {
                return Err(error)
                    .context(format!("cannot open {}; run this as the guard's user", dir.display()));
            }
        }
        if !state_dir::is_locked(dir) {
            return Ok(None);
        }
        ensure!(
            started.elapsed() < LOCK_TIMEOUT,
            "another hermes-guard is using {}, and does not answer at {SOCKET}",
            dir.display()
        );
        std::thread::sleep(POLL);
    }
}
