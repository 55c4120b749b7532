//! Commands to a running guard, over a Unix socket in `state_dir`: one JSON request, one JSON reply.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::config::{Config, Invalid, Problem, Whereabouts};
use crate::guard::Guard;
use crate::queue::operate::Operator;
use crate::queue::report::Selection;
use crate::state_dir;
use crate::store::{self, Store};
use crate::telemetry::Metrics;

const SOCKET: &str = "control.sock";
const MAX_REQUEST: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    Addresses,
    Reload,
    Status,
    Store(StoreCommand),
}

/// What needs only the store, and so also works while the guard is stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StoreCommand {
    List { selection: Selection, limit: usize },
    Show { route: String, id: String, with_body: bool },
    Retry { route: String, id: String },
    RetryAll { selection: Selection, dry_run: bool },
    Forget { route: String, id: String },
    Pause { route: Option<String>, paused: bool },
}

/// The reply to [`Command::Reload`], unless that is the file's errors.
#[derive(Serialize, Deserialize)]
pub struct Reloaded {
    pub routes: usize,
    pub warnings: Vec<Problem>,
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

/// Removes the socket's file when dropped.
pub struct Socket(PathBuf);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn listen(guard: &Arc<Guard>) -> anyhow::Result<Socket> {
    let state_dir = &guard.config().state_dir;
    let path = state_dir.join(SOCKET);
    // The guard holds the folder's lock, so a socket that is there already was left by a crash.
    let _ = fs::remove_file(&path);
    let listener = at_socket(state_dir, |path| UnixListener::bind(path))
        .with_context(|| format!("cannot make {}", path.display()))?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    let guard = guard.clone();
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(converse(guard.clone(), socket))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(Socket(path))
}

async fn converse(guard: Arc<Guard>, mut socket: tokio::net::UnixStream) -> anyhow::Result<()> {
    let mut request = Vec::new();
    tokio::time::timeout(Duration::from_secs(10), (&mut socket).take(MAX_REQUEST).read_to_end(&mut request))
        .await??;
    let reply = match serde_json::from_slice::<Command>(&request) {
        Ok(command) => command.execute(&guard).await.map_err(|error| format!("{error:#}")),
        Err(_) => Err("the running guard does not know this command; it may be another version".into()),
    };
    Ok(socket.write_all(&serde_json::to_vec(&reply)?).await?)
}

impl Command {
    async fn execute(self, guard: &Arc<Guard>) -> anyhow::Result<Value> {
        match self {
            Self::Addresses => Ok(to_value(&guard.addresses)?),
            Self::Status => Ok(to_value(guard.status().await)?),
            Self::Reload => {
                let reloaded = match guard.reload().await {
                    Ok(config) => Ok(Reloaded {
                        routes: config.routes.len(),
                        warnings: [&*config.origin.unserved, &config.origin.warnings].concat(),
                    }),
                    Err(error) => Err(error.downcast::<Invalid>()?.errors),
                };
                Ok(to_value(reloaded)?)
            }
            Self::Store(command) => {
                let changes = command.log();
                let reply = command.execute(&Operator { store: &guard.store, config: &guard.config() }).await;
                if changes {
                    guard.wake_queues();
                }
                reply
            }
        }
    }
}

impl StoreCommand {
    /// Logs a command that changes something, and returns whether this is one.
    fn log(&self) -> bool {
        let (command, route, id, since) = match self {
            Self::List { .. } | Self::Show { .. } | Self::RetryAll { dry_run: true, .. } => return false,
            Self::Retry { route, id } => ("retry", Some(route), Some(id), None),
            Self::RetryAll { selection, .. } => ("retry", selection.route.as_ref(), None, selection.since),
            Self::Forget { route, id } => ("forget", Some(route), Some(id), None),
            Self::Pause { route, paused } => {
                (if *paused { "pause" } else { "resume" }, route.as_ref(), None, None)
            }
        };
        tracing::info!(%command, route, delivery_id = id, since = since.map(tracing::field::display), "operator");
        true
    }

    async fn execute(self, operator: &Operator<'_>) -> anyhow::Result<Value> {
        Ok(match self {
            Self::List { selection, limit } => to_value(operator.list(&selection, limit).await?),
            Self::Show { route, id, with_body } => to_value(operator.show(&route, &id, with_body).await?),
            Self::Retry { route, id } => to_value(operator.retry(&route, &id).await?),
            Self::RetryAll { selection, dry_run } => to_value(operator.retry_all(&selection, dry_run).await?),
            Self::Forget { route, id } => to_value(operator.forget(&route, &id).await?),
            Self::Pause { route, paused } => to_value(operator.pause(route.as_deref(), paused).await?),
        }?)
    }
}

/// A socket's path may be only about 100 bytes long. A deeper one is reached through its open folder.
fn at_socket<T>(state_dir: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = state_dir.join(SOCKET);
    if path.as_os_str().len() < 100 {
        return open(&path);
    }
    let folder = File::open(state_dir)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).as_ref())
}
