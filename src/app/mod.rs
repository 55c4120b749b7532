//! The running guard. Only this layer sees all the parts: it makes them, joins them and starts them.

mod admin;
mod concerns;
mod control;
mod drain;
mod process;
mod purge;
mod recent;
mod reload;
mod replace;
mod report;
mod router;
mod signals;
mod socket_file;
mod systemd;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};

use self::admin::Admin;
use self::control::ControlServer;
use self::drain::Drain;
use self::recent::RecentCounts;
use self::reload::{Configurable, Reloader};
use self::replace::{Holdings, Predecessor};
use self::report::Reporter;
use self::router::Router;
use self::signals::Signals;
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
use crate::{api, webhook};

const MAX_THREADS: usize = 256;
const ADMIN_CONNECTIONS: usize = 64;
const ADMIN_MEMORY: usize = 16 << 20;
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const LAST_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until TERM or INT, or until another guard replaces it.
pub(crate) fn run(config: Config, replace: bool) -> anyhow::Result<()> {
    process::raise_descriptor_limit();
    reload::log_home_errors(&config);
    let (holdings, listeners, predecessor) = replace::acquire(&config, replace)?;
    let threads = config.threads.or_else(|| std::thread::available_parallelism().ok());
    let threads = threads.map_or(1, |count| count.get().min(MAX_THREADS));
    let app = App::assemble(Arc::new(config), Addresses::of(&listeners)?)?;
    process::run(threads, app.serve(holdings.into(), listeners, predecessor))
}

struct App {
    router: Router,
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
            config.clone(),
            store.clone(),
            forwarder.clone(),
            metrics.clone(),
            shutdown.ending_waits.clone(),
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
                shutdown.ending_waits.clone(),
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
        Ok(Self { router, workers, reloader, reporter, shutdown })
    }

    /// Whatever can fail comes before `predecessor` is retired.
    async fn serve(
        self,
        holdings: Arc<Holdings>,
        listeners: Vec<Listener>,
        predecessor: Option<Predecessor>,
    ) -> anyhow::Result<()> {
        let Self { reporter, reloader, shutdown, .. } = &self;
        let mut signals = Signals::catch()?;
        if predecessor.as_ref().is_some_and(|old| old.hermes_has_started) {
            reporter.hermes.assume_started();
        }
        self.prepare().await;
        // Otherwise this guard would retire the other, and then stop too.
        if predecessor.is_some() && signals.has_asked_to_stop().await {
            bail!("stopped before it took over from the running guard");
        }

        // The admin port and the control socket close last, so that a drain can be watched.
        let for_operator = shutdown.closing_last();
        let control = ControlServer {
            reporter: reporter.clone(),
            reloader: reloader.clone(),
            workers: self.workers.clone(),
            webhooks: self.router.webhooks.clone(),
            holdings: holdings.clone(),
            tasks: for_operator.tasks.clone(),
        };
        let mut socket_file = control.listen(&reporter.config.snapshot().state_dir)?;
        self.listen(listeners, &for_operator)?;
        if let Some(old) = &predecessor {
            old.retire().await;
        }
        match socket_file.publish() {
            Err(error) if predecessor.is_some() => tracing::error!(%error, "cannot make the control socket"),
            published => published.context("cannot make the control socket")?,
        }
        drop(predecessor);
        self.start_background_tasks();
        let routes = reporter.config.snapshot().routes.len();
        tracing::info!(version = env!("CARGO_PKG_VERSION"), routes, "ready");
        systemd::notify("READY=1");

        while shutdown.replaced.run_until_cancelled(signals.asks_for_reload()).await == Some(true) {
            // A failure is in the log.
            let _ = reloader.reload().await;
        }
        let limits = reporter.config.snapshot().limits;
        Drain { shutdown, holdings: &holdings, limits, operator_tasks: &for_operator.tasks }
            .run(&mut signals)
            .await;
        let _ = tokio::time::timeout(LAST_FLUSH_TIMEOUT, reporter.history.journal.flush()).await;
        Ok(())
    }

    /// So that the first request, `/health` and `/readyz` are already answered truly.
    async fn prepare(&self) {
        let Reporter { config, store, losses, hermes, hermes_api, .. } = &*self.reporter;
        // After a failure, `watch_learned` tries again.
        let _ = self.reloader.load_learned().await;
        let config = config.snapshot();
        let target = config.probe_target();
        let (_, _, stats, _) = tokio::join!(
            hermes.probe(&target, FIRST_PROBE_TIMEOUT),
            hermes_api.probe(config.api_in_use(), FIRST_PROBE_TIMEOUT),
            store.maintain(),
            self.router.webhooks.keys.follow(&config),
        );
        if let Some(id) = stats.unwrap_or_default().id {
            losses.observe_if_first(id);
        }
        if !hermes.is_up() {
            tracing::warn!(url = %target.url, "Hermes is down");
        }
        self.workers.forwarder.record_pending(&config).await;
    }

    fn listen(&self, listeners: Vec<Listener>, for_operator: &Shutdown) -> anyhow::Result<()> {
        let Reporter { certificates, resources, .. } = &*self.reporter;
        let tls = certificates.acceptors()?;
        let [public, api] = [Port::Public, Port::Api].map(|port| {
            Arc::new(Server {
                handler: Router { port, ..self.router.clone() },
                tls: Some(tls.clone()),
                resources: resources.clone(),
                shutdown: self.shutdown.clone(),
            })
        });
        // With resources of its own, so that a flood can be watched.
        let admin = Arc::new(Server {
            handler: Admin::new(self.reporter.clone(), self.shutdown.clone()),
            tls: None,
            resources: resources.set_aside(ADMIN_CONNECTIONS, ADMIN_MEMORY),
            shutdown: for_operator.clone(),
        });
        for Listener { port, socket, .. } in listeners {
            let address = socket.local_addr()?;
            match port {
                Port::Public => public.serve(socket).map(|()| tracing::info!(%address, "listening")),
                Port::Api => api.serve(socket).map(|()| tracing::info!(%address, "API listening")),
                Port::Admin => admin.serve(socket).map(|()| tracing::info!(%address, "admin listening")),
            }?;
        }
        Ok(())
    }

    fn start_background_tasks(&self) {
        let Self { reporter, reloader, workers, shutdown, .. } = self;
        let Reporter {
            config,
            store,
            losses,
            hermes,
            hermes_api,
            certificates,
            metrics,
            history,
            recent,
            ..
        } = &**reporter;
        tokio::spawn(purge::run());
        tokio::spawn(watch::hermes(hermes.clone(), config.clone()));
        tokio::spawn(watch::hermes_api(hermes_api.clone(), config.clone()));
        tokio::spawn(watch::store(store.clone(), losses.clone(), metrics.clone(), workers.clone()));
        tokio::spawn(reloader.clone().watch_files());
        tokio::spawn(reloader.clone().watch_learned());
        tokio::spawn(recent.clone().sample_forever());
        tokio::spawn(Journal::write_forever(history.clone()));
        // A successor sees to these.
        let (renew, notify) = (
            certificates.clone().renew_forever(),
            watch::concerns(reporter.clone(), workers.forwarder.hermes.clone()),
        );
        tokio::spawn(shutdown.replaced.clone().run_until_cancelled_owned(renew));
        tokio::spawn(shutdown.replaced.clone().run_until_cancelled_owned(notify));
        workers.start();
    }
}
