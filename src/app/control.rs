//! The running guard's end of the control socket.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, to_value};
use socket2::{Domain, SockAddr, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::task::spawn_blocking;

use super::reload::Reloader;
use super::report::Reporter;
use crate::config::InvalidConfig;
use crate::control::{Activity, Command, Reloaded, SOCKET, at_socket};
use crate::delivery::{Operator, RunSummary, Workers};
use crate::hermes::home::Gateway;

const BACKLOG: i32 = 1024;
const MAX_REQUEST: u64 = 1 << 20;

pub(super) struct ControlServer {
    pub reporter: Arc<Reporter>,
    pub reloader: Arc<Reloader>,
    pub workers: Arc<Workers>,
}

/// Removes the socket's file when dropped.
pub(super) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl ControlServer {
    pub(super) fn listen(self, state_dir: &Path) -> anyhow::Result<SocketFile> {
        let path = state_dir.join(SOCKET);
        // The guard holds the folder's lock, so a socket that is there already was left by a crash.
        let _ = fs::remove_file(&path);
        let listener =
            at_socket(state_dir, bind_private).with_context(|| format!("cannot make {}", path.display()))?;
        let server = Arc::new(self);
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => {
                        tokio::spawn(server.clone().serve_connection(socket));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(SocketFile(path))
    }

    async fn serve_connection(self: Arc<Self>, mut socket: tokio::net::UnixStream) -> anyhow::Result<()> {
        let mut request = Vec::new();
        tokio::time::timeout(
            Duration::from_secs(10),
            (&mut socket).take(MAX_REQUEST).read_to_end(&mut request),
        )
        .await??;
        let reply = match serde_json::from_slice::<Command>(&request) {
            Ok(command) => self.execute(command).await.map_err(|error| format!("{error:#}")),
            Err(_) => Err("the running guard does not know this command; it may be another version".into()),
        };
        Ok(socket.write_all(&serde_json::to_vec(&reply)?).await?)
    }

    async fn execute(&self, command: Command) -> anyhow::Result<Value> {
        match command {
            Command::Addresses => Ok(to_value(&self.reporter.addresses)?),
            Command::Status => Ok(to_value(self.reporter.status().await)?),
            Command::Runs => {
                let config = self.reporter.config.snapshot();
                let summary = RunSummary::read(&self.reporter.store, config.clone()).await?;
                let active_agents =
                    spawn_blocking(move || Gateway::active_agents(config.local_home()?)).await?;
                Ok(to_value(Activity { runs: self.reporter.runs(summary), active_agents })?)
            }
            Command::Reload => {
                let reloaded = match self.reloader.reload().await {
                    Ok(config) => Ok(Reloaded {
                        routes: config.routes.len(),
                        warnings: config.origin.faults().chain(&config.origin.warnings).cloned().collect(),
                    }),
                    Err(error) => Err(error.downcast::<InvalidConfig>()?.errors),
                };
                Ok(to_value(reloaded)?)
            }
            Command::Store(command) => {
                let changes = command.log();
                let Workers { store, config, .. } = &*self.workers;
                let reply = command.execute(&Operator { store, config: &config.snapshot() }).await;
                if changes {
                    self.workers.wake_all();
                }
                reply
            }
        }
    }
}

/// The mode is set before the socket listens, so that nobody else can connect meanwhile.
fn bind_private(path: &Path) -> io::Result<UnixListener> {
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket.into())
}
