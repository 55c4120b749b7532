//! The life of the process: its threads and its limits.

use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use pingora_core::server::configuration::ServerConf;
use pingora_core::server::{ListenFds, RunArgs, Server, ShutdownSignal, ShutdownSignalWatch, ShutdownWatch};
use pingora_core::services::Service;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;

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
