//! The side of a command.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;

use super::{Command, SOCKET, StoreCommand, at_socket};
use crate::config::{Config, Whereabouts};
use crate::queue::operate::Operator;
use crate::state_dir;
use crate::store::{self, Store};
use crate::telemetry::Metrics;

/// Sends a command to the guard that `config_file` describes. `None` means that it is not running.
pub fn ask<T: DeserializeOwned>(config_file: &Path, command: &Command) -> anyhow::Result<Option<T>> {
    let state_dir = Whereabouts::load(config_file)?.state_dir;
    let mut socket = match at_socket(&state_dir, |path| UnixStream::connect(path)) {
        Ok(socket) => socket,
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
            return Ok(None);
        }
        Err(error) => {
            return Err(error)
                .context(format!("cannot open {}; run this as the guard's user", state_dir.display()));
        }
    };
    socket.set_read_timeout(Some(Duration::from_mins(10)))?;
    socket.write_all(&serde_json::to_vec(command)?)?;
    socket.shutdown(Shutdown::Write)?;
    let reply: Result<T, String> =
        serde_json::from_reader(io::BufReader::new(socket)).context("the guard did not reply")?;
    reply.map(Some).map_err(|error| anyhow!(error))
}

/// For a command that needs a running guard.
pub fn demand<T: DeserializeOwned>(config_file: &Path, command: &Command) -> anyhow::Result<T> {
    let socket = Whereabouts::load(config_file)?.state_dir.join(SOCKET);
    ask(config_file, command)?.with_context(|| {
        format!(
            "the guard is not running: nothing answers at {} (a change of state_dir needs a restart)",
            socket.display()
        )
    })
}

/// Through the guard if it is running, and otherwise on its store.
pub fn operate<T: DeserializeOwned>(config_file: &Path, command: StoreCommand) -> anyhow::Result<T> {
    if let Some(reply) = ask(config_file, &Command::Store(command.clone()))? {
        return Ok(reply);
    }
    let config = Config::load(config_file)?;
    if matches!(config.store, store::Settings::Memory { .. }) {
        bail!("the guard is not running, and its memory store went with it");
    }
    let _lock = state_dir::lock(&config.state_dir)?;
    let store = Store::open(&config.store, &config.state_dir, Metrics::new()?.store_errors)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(serde_json::from_value(
        runtime.block_on(command.execute(&Operator { store: &store, config: &config }))?,
    )?)
}
