//! The guard as shipped, with its log going to a file. Only `rate` is raised, unless a scenario says more.

use std::fmt::Write;
use std::fs;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::spawn_blocking;

use crate::event;
use crate::process::Process;
use crate::rig::{self, Rig};
use crate::wire::Target;

pub const SQLITE: &str = "";
pub const MEMORY: &str = "store.engine = 'memory'";
/// For more deliveries than the default size holds.
pub const LARGE_MEMORY: &str = "store = { engine = 'memory', max_size = '4GiB' }";
/// The key of the client that [`with_client`] adds.
pub const CLIENT_KEY: &str = "the-key-of-the-greedy-client";

/// Settings for an API client that is allowed as little as one can be.
pub fn with_client() -> String {
    format!(
        "hermes.api_key.value = 'the-api-key-that-the-sink-ignores'
         clients.greedy = {{ key.value = '{CLIENT_KEY}', allow = ['models'], rate = '1/min', max_concurrent = 1 }}"
    )
}

pub struct Guard {
    pub process: Process,
    pub target: Target,
    admin: Target,
}

/// Each series, with its labels, and its value.
pub struct Metrics(Vec<(String, f64)>);

impl Guard {
    /// On one core, and so with one thread. `settings` are lines for the top of its configuration.
    pub async fn start(rig: &Rig, routes: usize, settings: &str) -> Result<Self> {
        let ([address, admin], folder) = (rig::free_addresses()?, rig::folder()?);
        let mut config = format!(
            "{settings}
             listen = {{ address = '{address}', tls = {{ cert = 'tls.pem', key = 'tls.pem' }} }}
             admin.address = '{admin}'
             hermes.webhook_url = 'http://{}'
             defaults.scheme = 'github'
             defaults.rate = '1000000/s'\n",
            rig.sink.address,
        );
        for number in 0..routes {
            writeln!(config, "routes.{}.secret.value = '{}'", event::route(number), event::secret(number))?;
        }
        fs::write(folder.path().join("guard.toml"), config)?;
        fs::write(folder.path().join("tls.pem"), &rig.certificate.pem)?;

        let command =
            [rig.binary.to_str().context("the binary's path is not UTF-8")?, "--config", "guard.toml", "run"];
        let process = Process::start(&command, &rig.core, folder, admin).await?;
        let target = Target { address, tls: Some(rig.certificate.client("http/1.1")) };
        // It listens before it is ready, and shakes hands only after.
        target.connect().await?.close().await;
        Ok(Self { process, target, admin: Target::plain(admin) })
    }

    /// Runs a command such as `pause`, and returns what it printed. The sink goes on answering meanwhile.
    pub async fn command(&self, rig: &Rig, name: &str) -> Result<String> {
        let mut command = Command::new(&rig.binary);
        command.args(["--config", "guard.toml"]).args(name.split(' ')).current_dir(self.process.folder());
        let output = spawn_blocking(move || command.output()).await??;
        ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Sends the control socket one command, as the console does.
    pub async fn ask(&self, command: &Value) -> Result<Value> {
        // Through the open folder, since a socket's path may be only about 100 bytes long.
        let folder = fs::File::open(self.process.folder().join("state"))?;
        let mut socket =
            UnixStream::connect(format!("/proc/self/fd/{}/control.sock", folder.as_raw_fd())).await?;
        socket.write_all(command.to_string().as_bytes()).await?;
        socket.shutdown().await?;
        let mut reply = Vec::new();
        socket.read_to_end(&mut reply).await?;
        serde_json::from_slice::<Result<Value, String>>(&reply)?.map_err(anyhow::Error::msg)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let mut wire = self.admin.connect().await.context("the admin port is closed")?;
        wire.write(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").await?;
        let page = wire.read().await?;
        page.expect(200)?;
        let samples = str::from_utf8(page.body)?.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix("hermes_guard_")?.rsplit_once(' ')?;
            Some((series.to_owned(), value.parse().ok()?))
        });
        Ok(Metrics(samples.collect()))
    }
}

impl Metrics {
    pub fn series(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(series, _)| series.as_str())
    }

    pub fn sum(&self, name: &str) -> f64 {
        self.0
            .iter()
            .filter(|(series, _)| series.split('{').next() == Some(name))
            .map(|(_, value)| value)
            .sum()
    }
}
