//! The running guard's end of the control socket.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::{Value, json, to_value};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::task::spawn_blocking;
use tokio_util::task::TaskTracker;

use super::reload::Reloader;
use super::replace::Holdings;
use super::report::Reporter;
use super::socket_file::SocketFile;
use crate::config::InvalidConfig;
use crate::control::handover;
use crate::control::{Activity, Command, Reloaded, StoreCommand};
use crate::delivery::{RunSummary, Workers};
use crate::hermes::home::Gateway;
use crate::inspect::{self, Submitter};
use crate::notify::{self, Message};
use crate::{doctor, webhook};

const MAX_REQUEST: u64 = 1 << 20;

pub(super) struct ControlServer {
    pub reporter: Arc<Reporter>,
    pub reloader: Arc<Reloader>,
    pub workers: Arc<Workers>,
    pub webhooks: Arc<webhook::Door>,
    pub holdings: Arc<Holdings>,
    /// The commands being answered, which a guard that is replaced finishes.
    pub tasks: TaskTracker,
}

impl ControlServer {
    pub(super) fn listen(self, state_dir: &Path) -> anyhow::Result<SocketFile> {
        let (file, listener) = SocketFile::bind(state_dir, self.workers.shutdown.replaced.clone())?;
        let server = Arc::new(self);
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => {
                        server.tasks.spawn(server.clone().serve_connection(socket));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(file)
    }

    async fn serve_connection(self: Arc<Self>, mut socket: tokio::net::UnixStream) -> anyhow::Result<()> {
        let mut request = Vec::new();
        tokio::time::timeout(
            Duration::from_secs(10),
            (&mut socket).take(MAX_REQUEST).read_to_end(&mut request),
        )
        .await??;
        let mut descriptors = Vec::new();
        let reply = match serde_json::from_slice::<Command>(&request) {
            Ok(command) => {
                self.execute(command, &mut descriptors).await.map_err(|error| format!("{error:#}"))
            }
            Err(_) => Err("the running guard does not know this command; it may be another version".into()),
        };
        let mut reply = &*serde_json::to_vec(&reply)?;
        if !descriptors.is_empty() {
            let sent =
                socket.async_io(Interest::WRITABLE, || handover::send(&socket, reply, &descriptors)).await?;
            reply = reply.get(sent..).unwrap_or_default();
        }
        Ok(socket.write_all(reply).await?)
    }

    /// `descriptors` go with the reply.
    async fn execute(&self, command: Command, descriptors: &mut Vec<OwnedFd>) -> anyhow::Result<Value> {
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
            Command::Process => Ok(to_value(&self.holdings.process)?),
            Command::NeedsRestart => {
                let changed =
                    move || config.reload().map(|next| config.needs_restart(&next)).unwrap_or_default();
                Ok(to_value(spawn_blocking(changed).await?)?)
            }
            // Its successor has died before it could take this socket's place, so no guard is serving.
            Command::Handover if self.workers.shutdown.replaced.is_cancelled() => Ok(Value::Null),
            Command::Handover => {
                let hermes_has_started = self.reporter.hermes.readiness().hold(Duration::MAX).is_none();
                let (reply, held) = self.holdings.hand_over(&config.store, hermes_has_started)?;
                *descriptors = held;
                Ok(to_value(reply)?)
            }
            Command::Retire => {
                self.workers.shutdown.replaced.cancel();
                Ok(true.into())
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
                let changes = command.log_if_change();
                let changes_routes =
                    matches!(command, StoreCommand::ClearPin { .. } | StoreCommand::Enrol { .. });
                let reply = command.execute(&self.reporter.store, &config, history).await;
                if changes_routes {
                    self.reloader.load_learned().await?;
                }
                if changes {
                    self.workers.wake_all();
                }
                reply
            }
        }
    }
}
