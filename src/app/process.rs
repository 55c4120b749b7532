//! The life of the process: its threads, its signals, and the drain at its end.

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora_core::server::configuration::ServerConf;
use pingora_core::server::{ListenFds, RunArgs, Server, ShutdownSignal, ShutdownSignalWatch, ShutdownWatch};
use pingora_core::services::Service;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::systemd;
use crate::shutdown::Shutdown;
use crate::transport::Limits;

/// The usual soft limit of 1,024 descriptors is far below `max_connections`.
pub(super) fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Runs `main` to its end, as the one service of a Pingora server.
pub(super) fn run(
    threads: usize,
    main: impl Future<Output = anyhow::Result<()>> + Send + 'static,
) -> anyhow::Result<()> {
    let finished = CancellationToken::new();
    let result = Arc::new(Mutex::new(None));
    let task = {
        // Stops the server when the task ends, even by a panic.
        let stop_server = finished.clone().drop_guard();
        let result = result.clone();
        async move {
            let outcome = main.await;
            *result.lock() = Some(outcome);
            drop(stop_server);
        }
    };
    let settings = ServerConf { threads, work_stealing: threads > 1, ..ServerConf::default() };
    let mut server = Server::new_with_opt_and_conf(None, settings);
    server.add_service(Main(Mutex::new(Some(Box::pin(task)))));
    server.run(RunArgs { shutdown_signal: Box::new(Finished(finished)) });
    result.lock().take().unwrap_or_else(|| Err(anyhow::anyhow!("the server stopped unexpectedly")))
}

pub(super) struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
    /// SIGXFSZ would kill the process. Caught, a limit on file size is a failed write like any other.
    _file_too_large: Signal,
}

impl Signals {
    pub(super) fn catch() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
            _file_too_large: signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?,
        })
    }

    /// Waits for a signal: true for HUP, and false for TERM or INT.
    pub(super) async fn asks_for_reload(&mut self) -> bool {
        tokio::select! {
            _ = self.hangup.recv() => true,
            _ = self.terminate.recv() => false,
            _ = self.interrupt.recv() => false,
        }
    }

    /// Another INT cuts the drain short.
    pub(super) async fn drain(&mut self, shutdown: &Shutdown, limits: Limits) {
        tokio::select! {
            () = drain(shutdown, limits) => {}
            _ = self.interrupt.recv() => tracing::warn!("interrupted while draining"),
        }
    }
}

/// Goes unready, gives load balancers `drain_delay` to notice, then finishes what is in flight.
async fn drain(shutdown: &Shutdown, limits: Limits) {
    tracing::info!("draining");
    systemd::notify("STOPPING=1");
    shutdown.draining.cancel();
    sleep(limits.drain_delay).await;
    shutdown.closing.cancel();
    shutdown.tasks.close();
    match timeout(limits.drain_timeout, shutdown.tasks.wait()).await {
        Ok(()) => tracing::info!("stopped"),
        Err(_) => tracing::warn!("stopped at drain_timeout, with requests still in flight"),
    }
}

/// In a mutex only because a service must be `Sync`.
struct Main(Mutex<Option<Task>>);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

#[async_trait]
impl Service for Main {
    async fn start_service(&mut self, _: Option<ListenFds>, _: ShutdownWatch, _: usize) {
        if let Some(task) = self.0.get_mut().take() {
            task.await;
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
