//! The configuration file, read into checked runtime types.

mod adopt;
mod advice;
mod auto;
mod body_types;
mod client;
mod client_ca;
mod filter;
mod hermes;
mod keys;
mod known_secrets;
mod learned;
mod listen;
mod notify;
mod public_keys;
mod reader;
mod route;
mod routes;
mod runs;
mod secret;
mod server;
mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use arc_swap::ArcSwap;
use secrecy::SecretString;
use toml::de::DeTable;
use url::Url;

pub(crate) use self::adopt::Adoption;
pub(crate) use self::client::Client;
use self::client_ca::ClientCaUse;
pub(crate) use self::hermes::HermesSettings;
use self::known_secrets::KnownSecrets;
pub(crate) use self::learned::{EnrolledSecret, Enrolment, Learned};
pub(crate) use self::notify::{MessageFormat, Notify, Recipient};
pub use self::reader::Problem;
pub(crate) use self::reader::WatchedFile;
pub(crate) use self::reader::suggest;
use self::reader::{Diagnostics, Reader, Section};
pub use self::route::Route;
pub(crate) use self::route::{DeliveryMode, MAX_BODY, QueueLimits};
use self::runs::OverallLimits;
pub(crate) use self::runs::{Budget, Unit, micros};
use crate::hermes::health::ProbeTarget;
use crate::hermes::version::{Readings, Version};
use crate::hermes::webhook::Destination;
use crate::history::Party;
use crate::scheme::{Scheme, Verifier};
use crate::telemetry::log::LogFormat;
use crate::transport::{self, Limits, Listen};
use crate::{history, tls, units};

/// One immutable snapshot. What must outlast a reload lives in the store instead.
#[derive(Clone, Debug)]
pub struct Config {
    pub state_dir: PathBuf,
    /// As it is configured: the cores that are available may change while the guard runs.
    pub threads: Option<NonZeroUsize>,
    pub listen: Listen,
    pub admin: SocketAddr,
    pub log: LogFormat,
    pub limits: Limits,
    pub hermes: HermesSettings,
    pub store: crate::store::Settings,
    pub history: history::Settings,
    pub notify: Option<Notify>,
    pub runs: Arc<OverallLimits>,
    pub routes: BTreeMap<String, Arc<Route>>,
    /// Those with `scheme = "auto"`, as they are while no sender is pinned.
    pub auto_routes: BTreeMap<String, Arc<Route>>,
    /// Those whose sender delivers their secret, as they are before it has.
    pub enrolling_routes: BTreeMap<String, Arc<Route>>,
    pub clients: BTreeMap<String, Arc<Client>>,
    pub client_ca_use: ClientCaUse,
    pub origin: Origin,
    /// How many reloads have led to it.
    pub generation: u64,
}

/// The configuration in force, which a reload replaces.
#[derive(Clone)]
pub(crate) struct LiveConfig(Arc<ArcSwap<Config>>);

/// Where a configuration came from, and the problems that did not stop it from loading.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub file: PathBuf,
    /// That file and all that it refers to.
    pub files: Vec<WatchedFile>,
    /// Those of them that hold a secret, Hermes's own aside.
    pub secret_files: Vec<PathBuf>,
    pub secrets: KnownSecrets,
    pub warnings: Vec<Problem>,
    /// Why routes that the file names are left out.
    pub unserved: Vec<Problem>,
    /// What cannot be used in Hermes's home: a file, the API key, or the whole folder.
    pub home_errors: Vec<Problem>,
}

impl Origin {
    /// The errors that do not stop the guard: those of Hermes's home, then the routes left unserved.
    /// `check` and `doctor` fail on them.
    pub fn faults(&self) -> impl Iterator<Item = &Problem> {
        self.home_errors.iter().chain(&self.unserved)
    }
}

#[derive(Debug)]
pub struct InvalidConfig {
    pub errors: Vec<Problem>,
    pub origin: Box<Origin>,
}

/// How to reach a running guard. Reading this much needs none of the secrets.
#[derive(Debug)]
pub(crate) struct ControlPaths {
    pub state_dir: PathBuf,
    pub admin: SocketAddr,
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, InvalidConfig> {
        Self::load_after(file, None)
    }

    /// The same file, as it now is. What cannot be used in Hermes's home keeps its last good value.
    pub fn reload(&self) -> Result<Self, InvalidConfig> {
        Self::load_after(&self.origin.file, Some(self))
    }

    fn load_after(file: &Path, previous: Option<&Self>) -> Result<Self, InvalidConfig> {
        match read(file, |root| Self::read(root, previous)) {
            (Some(config), InvalidConfig { errors, origin }) if errors.is_empty() => {
                Ok(Self { origin: *origin, ..config })
            }
            (_, invalid) => Err(invalid),
        }
    }

    fn read(root: &Section, previous: Option<&Self>) -> Option<Self> {
        let ControlPaths { state_dir, admin } = ControlPaths::read(root);
        let threads = root.get("threads");
        let listen = listen::read(&root.section("listen"));
        let log = server::log_format(&root.section("log"));
        let limits = server::limits(&root.section("limits"));
        let generation = previous.map_or(0, |config| config.generation.wrapping_add(1));
        let (mut hermes, home) = HermesSettings::read(
            &root.section("hermes"),
            client::need_api_key(root),
            previous.map(|config| &config.hermes),
        );
        let store = store::read(&root.section("store"));
        let history = server::history(&root.section("history"), &store);
        let runs = Arc::new(OverallLimits::read(&root.section("runs")));
        let context = routes::Context {
            listen: &listen,
            limits: &limits,
            store: &store,
            runs: &runs,
            home: &home,
            follow: hermes.follow,
            keeps_history: history.is_enabled,
            previous,
        };
        let routes = routes::read_all(root, &context);
        let clients = client::read_all(root, &hermes, &home, &listen, previous);
        let client_ca_use = ClientCaUse {
            by_routes: routes.values().any(|route| route.client_ca.is_some()),
            by_clients: clients.values().any(|client| client.client_ca.is_some()),
        };
        let those = |is_one: fn(&Scheme) -> bool| {
            let found = routes.iter().filter(|(_, route)| is_one(route.scheme()));
            found.map(|(name, route)| (name.clone(), route.clone())).collect()
        };
        let (auto_routes, enrolling_routes) = (those(Scheme::is_auto), those(Scheme::enrols));
        let notify =
            root.value("notify").and_then(|value| Notify::read(&value.section()?, &routes, hermes.follow));
        hermes.remember(home);
        Some(Self {
            state_dir,
            threads,
            listen,
            admin,
            log,
            limits,
            hermes,
            store,
            history,
            notify,
            runs,
            routes,
            auto_routes,
            enrolling_routes,
            clients,
            client_ca_use,
            origin: Origin::default(),
            generation,
        })
    }

    /// The file's `hermes.home`, if it has one. Reading this much needs none of the secrets.
    pub fn hermes_home(file: &Path) -> Option<PathBuf> {
        read(file, |root| root.section("hermes").value("home")?.path()).0
    }

    /// The keys that the file sets, of those that have no effect without the plugin.
    pub fn keys_that_need_plugin(&self) -> Vec<String> {
        let of_routes = self.routes.values().flat_map(|route| {
            route.runs.needs_plugin.iter().map(|key| format!("routes.{}.{key}", route.name))
        });
        self.runs.needs_plugin().map(String::from).chain(of_routes).collect()
    }

    /// Every route and every client.
    pub(crate) fn parties(&self) -> Vec<Party<'_>> {
        let routes = self.routes.keys().map(|name| Party::route(name));
        routes.chain(self.clients.keys().map(|name| Party::client(name))).collect()
    }

    /// The route of that name, or an error that lists those that there are.
    pub(crate) fn route(&self, name: &str) -> anyhow::Result<&Arc<Route>> {
        let known = || Vec::from_iter(self.routes.keys().map(String::as_str)).join(", ");
        self.routes.get(name).with_context(|| format!("there is no route {name:?}; there are: {}", known()))
    }

    /// Those of the other routes, by name.
    pub(crate) fn verifiers_beside(&self, route: &Route) -> impl Iterator<Item = (&str, &Verifier)> {
        let others = self.routes.values().filter(|other| other.name != route.name);
        others.map(|other| (other.name.as_str(), &other.verifier))
    }

    pub fn tls(&self) -> tls::Settings {
        tls::Settings {
            source: self.listen.tls.clone(),
            state_dir: self.state_dir.clone(),
            host_names: self.listen.host_names(),
            required_names: self.listen.names.clone(),
        }
    }

    /// Where the health of Hermes is looked for.
    pub fn probe_target(&self) -> ProbeTarget<'_> {
        let api_only = self.routes.is_empty() && !self.clients.is_empty();
        // Only a queue waits for Hermes to finish starting.
        let reads_home = self.routes.values().any(|route| route.is_queued());
        ProbeTarget {
            url: if api_only { &self.hermes.api_url } else { &self.hermes.webhook_url },
            home: if reads_home { self.local_home() } else { None },
            startup_wait: self.hermes.startup_wait,
        }
    }

    /// Hermes's home, unless Hermes may be elsewhere.
    pub(crate) fn local_home(&self) -> Option<&Path> {
        (!self.hermes.allow_remote).then_some(&self.hermes.home_in_use)
    }

    /// Hermes's API server, if there is a client to call it.
    pub fn api_in_use(&self) -> Option<&Url> {
        (!self.clients.is_empty()).then_some(&self.hermes.api_url)
    }

    /// The key under which a client's calls go to Hermes, whose version is `running` if it has said so.
    pub(crate) fn hermes_key<'a>(
        &'a self,
        client: &'a Client,
        running: Option<Version>,
    ) -> Option<&'a SecretString> {
        if running.is_some()
            && let Some(keys) = &client.keys_in_hermes
            && let Ok(key) = keys.taken_by(Readings::of(running))
        {
            return Some(key);
        }
        client.hermes_key.as_ref().or(self.hermes.api_key.as_ref())
    }

    /// Where a route's events go.
    pub fn destination<'a>(&'a self, route: &'a Route) -> Destination<'a> {
        Destination {
            url: &self.hermes.webhook_url,
            path: &route.path,
            key: &route.hermes_key,
            timeout: self.hermes.timeout,
        }
    }

    /// The settings in which `next` differs, of those that only a restart can change.
    pub fn needs_restart(&self, next: &Self) -> Vec<&'static str> {
        let settings = [
            ("state_dir", self.state_dir == next.state_dir),
            ("threads", self.threads == next.threads),
            ("listen.address", self.listen.addresses == next.listen.addresses),
            ("listen.api", self.listen.api == next.listen.api),
            ("admin.address", self.admin == next.admin),
            ("log.format", self.log == next.log),
            ("store", self.store == next.store),
        ];
        settings.into_iter().filter(|(_, same)| !same).map(|(name, _)| name).collect()
    }
}

impl transport::Settings for Config {
    fn listen(&self) -> &Listen {
        &self.listen
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }
}

impl LiveConfig {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self(Arc::new(config.into()))
    }

    /// A request keeps the snapshot that it began with.
    pub(crate) fn snapshot(&self) -> Arc<Config> {
        self.0.load_full()
    }

    pub(crate) fn replace(&self, config: Arc<Config>) {
        self.0.store(config);
    }
}

impl ControlPaths {
    pub(crate) fn load(file: &Path) -> Result<Self, InvalidConfig> {
        let (paths, invalid) = read(file, |root| Some(Self::read(root)));
        paths.ok_or(invalid)
    }

    fn read(root: &Section) -> Self {
        let state_dir = root.value("state_dir").and_then(|value| value.path());
        let admin = root.section("admin").parse("address", units::address);
        Self {
            state_dir: state_dir.unwrap_or_else(|| root.at.resolve("state")),
            admin: admin.unwrap_or(([127, 0, 0, 1], 9644).into()),
        }
    }
}

/// Runs `build` on as much of the file as parses. Returns its result, and every problem found.
fn read<T>(file: &Path, build: impl FnOnce(&Section) -> Option<T>) -> (Option<T>, InvalidConfig) {
    let mut diagnostics = Diagnostics { files: vec![WatchedFile::new(file)], ..Diagnostics::default() };
    let mut built = None;
    match std::fs::read_to_string(file) {
        Ok(text) => {
            let reader = Reader { file, text: &text, diagnostics: diagnostics.into() };
            let (table, syntax_errors) = DeTable::parse_recoverable(&text);
            built = build(&reader.root(table.get_ref()));
            diagnostics = reader.diagnostics.take();
            // Any other problem may be a result of the first syntax error, so only that is reported. Its
            // `Display` is avoided, since that quotes the line, which may hold a secret.
            if let Some(error) = syntax_errors.first() {
                let key = error.span().and_then(|span| text.get(span));
                let message = match (error.message(), key) {
                    ("duplicate key", Some(key)) => {
                        format!("this is not TOML: duplicate key {key:?}; keep one of the two")
                    }
                    (message, _) => format!("this is not TOML: {message}"),
                };
                diagnostics.errors = vec![reader.problem(error.span().map_or(0, |span| span.start), message)];
                diagnostics.warnings.clear();
                diagnostics.unserved.clear();
                diagnostics.home_errors.clear();
            }
        }
        Err(error) => {
            let fix = match error.kind() {
                std::io::ErrorKind::NotFound => "; write one with `hermes-guard init`, or pass --config",
                std::io::ErrorKind::InvalidData => "; save it as UTF-8",
                _ => "",
            };
            diagnostics.errors.push(Problem {
                file: file.to_owned(),
                line: None,
                message: format!("{error}{fix}"),
            });
        }
    }
    // A problem in [defaults] is found once for each route, hence the duplicates.
    let Diagnostics { errors, warnings, unserved, home_errors, files, secret_files, secrets } = diagnostics;
    let origin = Origin {
        file: file.to_owned(),
        files: distinct(files),
        secret_files: distinct(secret_files),
        secrets,
        warnings: distinct(warnings),
        unserved: distinct(unserved),
        home_errors: distinct(home_errors),
    };
    (built, InvalidConfig { errors: distinct(errors), origin: origin.into() })
}

fn distinct<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}

impl fmt::Display for InvalidConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.errors.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for InvalidConfig {}
