//! The running guard's end of the control socket.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::{Value, json, to_value};
use socket2::{Domain, SockAddr, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::task::spawn_blocking;

use super::reload::Reloader;
use super::report::Reporter;
use crate::config::InvalidConfig;
use crate::control::{Activity, Command, Reloaded, SOCKET, StoreCommand, at_socket};
use crate::delivery::{RunSummary, Workers};
use crate::hermes::home::Gateway;
use crate::inspect::{self, Submitter};
use crate::notify::{self, Message};
use crate::{doctor, webhook};

const BACKLOG: i32 = 1024;
const MAX_REQUEST: u64 = 1 << 20;

pub(super) struct ControlServer {
    pub reporter: Arc<Reporter>,
    pub reloader: Arc<Reloader>,
    pub workers: Arc<Workers>,
    pub webhooks: Arc<webhook::Door>,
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
        let (config, history) = (self.reporter.config.snapshot(), &*self.reporter.history);
        let submitter = Submitter { config: &config, history, door: &self.webhooks };
        match command {
            Command::Routes => Ok(to_value(inspect::routes(&config, &self.reporter.addresses.public))?),
            Command::Recheck(request) => Ok(to_value(submitter.recheck(request).await?)?),
            Command::Test(event) => Ok(to_value(submitter.test(event).await?)?),
            Command::TestNotification => {
                // Whoever asks has just edited the file, and means to test that.
                let config = self.reloader.reload().await.context("the configuration cannot be loaded")?;
                let sent = notify::send(&config, &self.workers.forwarder.hermes, &Message::test()).await;
                sent.map(|()| true.into()).map_err(|cause| anyhow!(cause))
            }
            Command::Doctor => {
                let status = self.reporter.status().await;
                let examine = move || doctor::examine(&config, &config.hermes.home, Some(&status));
                Ok(json!({ "findings": spawn_blocking(examine).await??.findings }))
            }
            Command::Addresses => Ok(to_value(&self.reporter.addresses)?),
            Command::Status => Ok(to_value(self.reporter.status().await)?),
            Command::Runs => {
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
                let (changes, unpins) = (command.log(), matches!(command, StoreCommand::ClearPin { .. }));
                let reply = command.execute(&self.reporter.store, &config, history).await;
                if unpins {
                    self.reloader.load_pins().await?;
                }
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
