//! The running guard. Only this layer sees all the parts: it makes them, joins them and starts them.

mod admin;
mod concerns;
mod control;
mod process;
mod purge;
mod recent;
mod reload;
mod report;
mod router;
mod systemd;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use self::admin::Admin;
use self::control::ControlServer;
use self::process::Signals;
use self::recent::RecentCounts;
use self::reload::{Configurable, Reloader};
use self::report::Reporter;
use self::router::Router;
use crate::config::{Config, LiveConfig};
use crate::delivery::{Forwarder, Workers};
use crate::hermes::client::HermesClient;
use crate::hermes::health::{ApiMonitor, Monitor};
use crate::history::{History, Journal, JournalStore};
use crate::shutdown::Shutdown;
use crate::store::{LossDetector, Store};
use crate::telemetry::Metrics;
use crate::tls::Certificates;
use crate::transport::{Addresses, Listener, Port, Resources, Server};
use crate::{api, state_dir, webhook};

const ADMIN_CONNECTIONS: usize = 64;
const ADMIN_MEMORY: usize = 16 << 20;
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const LAST_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until TERM or INT.
pub(crate) fn run(config: Config) -> anyhow::Result<()> {
    process::raise_descriptor_limit();
    reload::log_home_errors(&config);
    // Before the ports open, so that a command which has seen them open waits for this guard.
    let _lock = state_dir::lock(&config.state_dir, || crate::control::is_serving(&config.state_dir))?;
    let listeners = Listener::open_all(&config.listen, config.admin, Vec::new())?;
    let threads = config.threads;
    let app = App::assemble(Arc::new(config), Addresses::of(&listeners)?)?;
    process::run(threads, app.serve(listeners))
}

struct App {
    router: Router,
    forwarder: Arc<Forwarder>,
    workers: Arc<Workers>,
    reloader: Arc<Reloader>,
    reporter: Arc<Reporter>,
    shutdown: Shutdown,
}

impl App {
    /// Gives each part the few others that it needs.
    fn assemble(first: Arc<Config>, addresses: Addresses) -> anyhow::Result<Self> {
        let config = LiveConfig::new(first.clone());
        let shutdown = Shutdown::default();
        let metrics = Arc::new(Metrics::new()?);
        let resources = Resources::new(Some(&metrics.shed));
        let certificates = Arc::new(Certificates::default());
        let recent = Arc::new(RecentCounts::new(metrics.clone()));
        let store = Store::open(&first.store, &first.state_dir, metrics.store_errors.clone())?;
        let journal =
            JournalStore::new(&first.store, &first.state_dir, store.clone(), metrics.history_dropped.clone());
        let history = Arc::new(History::new(journal));
        let client = Arc::new(HermesClient::new(resources.descriptors.clone()));
        let hermes = Arc::new(Monitor::new(client.clone()));

        let forwarder = Arc::new(Forwarder::new(
            store.clone(),
            client.clone(),
            hermes.clone(),
            metrics.clone(),
            history.clone(),
            &first.state_dir,
        ));
        let workers = Arc::new(Workers {
            config: config.clone(),
            store: store.clone(),
            forwarder: forwarder.clone(),
            hermes: hermes.clone(),
            metrics: metrics.clone(),
            resources: resources.clone(),
            shutdown: shutdown.clone(),
        });
        let webhooks = Arc::new(webhook::Door::new(
            store.clone(),
            forwarder.clone(),
            metrics.clone(),
            shutdown.closing.clone(),
        ));
        let hermes_api = Arc::new(ApiMonitor::new(client.clone()));
        let router = Router {
            port: Port::Public,
            config: config.clone(),
            webhooks: webhooks.clone(),
            api: Arc::new(api::Door::new(
                config.clone(),
                store.clone(),
                client,
                hermes_api.clone(),
                metrics.clone(),
                shutdown.closing.clone(),
            )),
            hermes: hermes.clone(),
            metrics: metrics.clone(),
            history: history.clone(),
        };
        let configurable = Configurable {
            certificates: certificates.clone(),
            resources: resources.clone(),
            metrics: metrics.clone(),
            history: history.clone(),
            recent: recent.clone(),
            webhooks,
        };
        let reloader = Arc::new(Reloader::new(config.clone(), configurable, workers.clone())?);
        let reporter = Arc::new(Reporter {
            config,
            addresses,
            store,
            losses: LossDetector::open(&first.store, &first.state_dir).into(),
            hermes,
            hermes_api,
            certificates,
            resources,
            metrics,
            history,
            recent,
            reloader: reloader.clone(),
        });
        Ok(Self { router, forwarder, workers, reloader, reporter, shutdown })
    }

    async fn serve(self, listeners: Vec<Listener>) -> anyhow::Result<()> {
        let Self { router, forwarder, workers, reloader, reporter, shutdown } = self;
        let Reporter {
            config,
            store,
            losses,
            hermes,
            hermes_api,
            certificates,
            resources,
            metrics,
            history,
            recent,
            ..
        } = &*reporter;
        let mut signals = Signals::catch()?;

        // After a failure, `watch_pins` tries again.
        let _ = reloader.load_pins().await;
        // So that the first `/health` and `/readyz` are already true.
        let first = config.snapshot();
        let target = first.probe_target();
        let _ = tokio::join!(
            hermes.probe(&target, FIRST_PROBE_TIMEOUT),
            hermes_api.probe(first.api_in_use(), FIRST_PROBE_TIMEOUT),
            store.maintain()
        );
        if !hermes.is_up() {
            tracing::warn!(url = %target.url, "Hermes is down");
        }
        forwarder.record_pending(&first).await;

        let control = ControlServer {
            reporter: reporter.clone(),
            reloader: reloader.clone(),
            workers: workers.clone(),
            webhooks: router.webhooks.clone(),
        };
        let _socket = control.listen(&first.state_dir)?;
        let tls = certificates.server_config()?;
        let [public, api] = [Port::Public, Port::Api].map(|port| {
            Arc::new(Server {
                handler: Router { port, ..router.clone() },
                tls: Some(tls.clone().into()),
                resources: resources.clone(),
                shutdown: shutdown.clone(),
            })
        });
        // The admin port has its own resources and closes last, so that a flood and a drain can be watched.
        let admin = Arc::new(Server {
            handler: Admin::new(reporter.clone(), shutdown.draining.clone()),
            tls: None,
            resources: resources.set_aside(ADMIN_CONNECTIONS, ADMIN_MEMORY),
            shutdown: shutdown.never_closing(),
        });
        for Listener { port, socket, .. } in listeners {
            let address = socket.local_addr()?;
            match port {
                Port::Public => public.serve(socket).map(|()| tracing::info!(%address, "listening")),
                Port::Api => api.serve(socket).map(|()| tracing::info!(%address, "API listening")),
                Port::Admin => admin.serve(socket).map(|()| tracing::info!(%address, "admin listening")),
            }?;
        }

        tokio::spawn(purge::run());
        tokio::spawn(watch::hermes(hermes.clone(), config.clone()));
        tokio::spawn(watch::hermes_api(hermes_api.clone(), config.clone()));
        tokio::spawn(watch::store(store.clone(), losses.clone(), metrics.clone(), workers.clone()));
        tokio::spawn(reloader.clone().watch_files());
        tokio::spawn(reloader.clone().watch_pins());
        tokio::spawn(certificates.clone().renew_forever());
        tokio::spawn(recent.clone().sample_forever());
        tokio::spawn(Journal::write_forever(history.clone()));
        tokio::spawn(watch::concerns(reporter.clone(), forwarder.hermes.clone()));
        workers.start();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), routes = first.routes.len(), "ready");
        systemd::notify("READY=1");
        // Otherwise this snapshot, and its secrets, would outlive every reload.
        drop(first);

        while signals.asks_for_reload().await {
            // A failure is in the log.
            let _ = reloader.reload().await;
        }
        signals.drain(&shutdown, config.snapshot().limits).await;
        let _ = tokio::time::timeout(LAST_FLUSH_TIMEOUT, history.journal.flush()).await;
        Ok(())
    }
}
