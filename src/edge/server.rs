//! The life of the process: start, signals, drain.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora_core::server::configuration::ServerConf;
use pingora_core::server::{ListenFds, RunArgs, Server, ShutdownSignal, ShutdownSignalWatch, ShutdownWatch};
use pingora_core::services::Service;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::accept::Listeners;
use crate::config::Config;
use crate::guard::Guard;
use crate::telemetry::systemd;
use crate::{control, reload, state_dir};

/// Serves until TERM or INT.
pub fn run(config: Config) -> anyhow::Result<()> {
    // The usual soft limit of 1,024 descriptors is far below `max_connections`.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    reload::log_home_errors(&config);
    // Before the ports open, so that a command which has seen them open waits for this guard.
    let lock = state_dir::lock(&config.state_dir, || control::is_serving(&config.state_dir))?;
    let (listeners, addresses) = Listeners::bind(&config)?;
    let settings =
        ServerConf { threads: config.threads, work_stealing: config.threads > 1, ..ServerConf::default() };
    let guard = Guard::open(config, addresses, lock)?;

    let (finished, result) = (CancellationToken::new(), Arc::new(Mutex::new(None)));
    let mut server = Server::new_with_opt_and_conf(None, settings);
    server.add_service(Main {
        parts: Some((guard, listeners, finished.clone().drop_guard())),
        result: result.clone(),
    });
    server.run(RunArgs { shutdown_signal: Box::new(Finished(finished)) });
    result.lock().take().unwrap_or_else(|| Err(anyhow::anyhow!("the server stopped unexpectedly")))
}

async fn serve(guard: &Arc<Guard>, listeners: Listeners) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // Handled, a file-size limit is a failed write like any other, instead of death.
    let _file_too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;

    // So that the first `/health` and `/readyz` are already true.
    let (hermes_up, _) = tokio::join!(guard.probe_hermes(Duration::from_secs(1)), guard.store.upkeep());
    if !hermes_up {
        tracing::warn!(url = %guard.config().health_url(), "Hermes is down");
    }
    guard.record_leftovers().await;
    let _socket = control::listen(guard)?;
    listeners.serve(guard)?;
    tokio::spawn(guard.clone().watch_hermes());
    tokio::spawn(guard.clone().watch_files());
    tokio::spawn(guard.clone().keep_store());
    tokio::spawn(guard.clone().keep_roll());
    tokio::spawn(guard.clone().keep_certificate());
    tokio::spawn(guard.clone().keep_tallies());
    guard.wake_queues();
    tracing::info!(version = env!("CARGO_PKG_VERSION"), routes = guard.config().routes.len(), "ready");
    systemd::notify("READY=1");

    loop {
        tokio::select! {
            _ = hangup.recv() => drop(guard.reload().await),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    tokio::select! {
        () = drain(guard) => {}
        _ = interrupt.recv() => tracing::warn!("interrupted while draining"),
    }
    Ok(())
}

/// Goes unready, gives load balancers `drain_delay` to notice, then finishes what is in flight.
async fn drain(guard: &Guard) {
    let limits = guard.config().limits;
    tracing::info!("draining");
    systemd::notify("STOPPING=1");
    guard.draining.cancel();
    sleep(limits.drain_delay).await;
    guard.closing.cancel();
    guard.tasks.close();
    match timeout(limits.drain_timeout, guard.tasks.wait()).await {
        Ok(()) => tracing::info!("stopped"),
        Err(_) => tracing::warn!("stopped at drain_timeout, with requests still in flight"),
    }
}

/// The guard as Pingora's one service. It accepts connections itself, because Pingora's listener
/// can neither shed them nor bound a handshake.
struct Main {
    parts: Option<(Arc<Guard>, Listeners, DropGuard)>,
    result: Arc<Mutex<Option<anyhow::Result<()>>>>,
}

#[async_trait]
impl Service for Main {
    async fn start_service(&mut self, _: Option<ListenFds>, _: ShutdownWatch, _: usize) {
        if let Some((guard, listeners, _finished)) = self.parts.take() {
            let result = serve(&guard, listeners).await;
            *self.result.lock() = Some(result);
        }
    }

    fn name(&self) -> &str {
        "guard"
    }
}

/// Stands in for Pingora's signal handling, which sleeps five minutes on TERM and dies on HUP.
struct Finished(CancellationToken);

#[async_trait]
impl ShutdownSignalWatch for Finished {
    async fn recv(&self) -> ShutdownSignal {
        self.0.cancelled().await;
        ShutdownSignal::FastShutdown
    }
}
