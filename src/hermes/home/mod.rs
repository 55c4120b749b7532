//! Hermes's home folder, read as the installed Hermes reads it. Nothing here writes to it, and no
//! error quotes it.

mod fields;
mod files;
mod gateway;
mod installed;
mod listener;
mod other_doors;
mod platform;
mod process;
pub(crate) mod profile;
mod route;
mod value;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::files::{Files, Sources};
pub(crate) use self::files::{LastGood, LoadReport, read_bounded};
pub(crate) use self::gateway::Gateway;
pub(crate) use self::listener::{Exposure, Listener};
pub(crate) use self::other_doors::OtherDoor;
use self::platform::Platform;
use self::process::Process;
use self::profile::{ApiKeys, Profile};
pub(crate) use self::route::HomeRoute;
pub(crate) use self::value::{Fault, HomeSecret};
use self::value::{is_true, number, read_secret};
use super::version::{Found, Reading, Readings};

/// Hermes's own limits, unless its configuration has others.
pub(crate) const RATE_LIMIT: u64 = 30;
pub(crate) const MAX_BODY: u64 = 1 << 20;
pub(crate) const DASHBOARD_PORT: u16 = 9119;

const WEBHOOK_KEYS: [&str; 7] =
    ["enabled", "host", "port", "secret", "routes", "rate_limit", "max_body_bytes"];
const API_KEYS: [&str; 4] = ["enabled", "host", "port", "key"];

#[derive(Debug)]
pub(crate) struct Home {
    /// The folder that was asked for, or its active profile's.
    pub dir: PathBuf,
    pub version: Option<Found>,
    pub readings: Readings,
    pub webhook: Listener,
    pub api: Listener,
    pub dashboard: Listener,
    pub other_doors: Vec<OtherDoor>,
    /// Requests to one route in any minute.
    pub rate_limit: u64,
    pub max_body: u64,
    pub routes: BTreeMap<String, HomeRoute>,
    pub api_key: HomeSecret,
    /// Whether its gateway serves the other profiles too, under `/p/NAME`.
    pub is_multiplexing: bool,
    /// The `plugins` of `config.yaml`.
    plugins: Value,
    pub caveats: Vec<Caveat>,
    /// The files whose change can change any of this.
    pub depends_on: Vec<PathBuf>,
    pub report: LoadReport,
}

/// Something in Hermes's files that an operator should know of, and its fix.
#[derive(Debug, thiserror::Error)]
#[error("{what}; {fix}")]
pub(crate) struct Caveat {
    pub what: String,
    pub fix: String,
}

impl Home {
    /// Where Hermes itself looks.
    pub(crate) fn default_dir() -> PathBuf {
        let given = std::env::var_os("HERMES_HOME").filter(|dir| !dir.is_empty());
        given.map_or_else(|| std::env::home_dir().unwrap_or_default().join(".hermes"), PathBuf::from)
    }

    pub(crate) fn files(dir: &Path) -> [PathBuf; 4] {
        files::NAMES.map(|name| dir.join(name))
    }

    /// Those of `dir` and of its active profile, and the file that names that.
    pub(crate) fn files_that_may_count(dir: &Path) -> Vec<PathBuf> {
        let dirs = [Some(dir.to_owned()), profile::active(dir)].into_iter().flatten();
        dirs.flat_map(|dir| Self::files(&dir)).chain([dir.join(profile::ACTIVE)]).collect()
    }

    /// The whole home, or its first error. `None` if the folder has none of Hermes's files.
    pub(crate) fn read(dir: &Path, running: Option<Found>) -> Result<Option<Self>, String> {
        let home = Self::load(dir, &LastGood::default(), running);
        match home.report.errors.first() {
            Some(error) => Err(error.clone()),
            None => Ok(home.report.found.then_some(home)),
        }
    }

    /// As much of the home as can be used, with `previous` standing in for the rest. `running` is the
    /// version that Hermes itself has given.
    ///
    /// After `hermes profile use`, Hermes works in that profile's folder. But a gateway that was
    /// running stays where it is, and so does one whose service names its profile.
    pub(crate) fn load(dir: &Path, previous: &LastGood, running: Option<Found>) -> Self {
        let mut root = Self::load_folder(dir, previous, running);
        root.depends_on.push(dir.join(profile::ACTIVE));
        let Some(active) = profile::active(dir) else {
            root.caveats.extend(profile::named_active(dir).map(|name| Caveat::of_missing_profile(&name)));
            return root;
        };
        let active = Self::load_folder(&active, previous, running);
        let [root_is_alive, active_is_alive] =
            [dir, &active.dir].map(|dir| Process::read(dir).is_some_and(|process| process.seems_alive()));
        let stays = match [dir, &active.dir].map(|dir| Process::file(dir).exists()) {
            // One of them may have been killed.
            [true, true] => root_is_alive || !active_is_alive,
            [false, false] => previous.is_of(dir),
            [has_root_started, _] => has_root_started,
        };
        let uses_root = root.has_doors() && (stays || !active.has_doors());
        let caveat =
            (root.has_doors() && active.has_doors()).then(|| Caveat::of_profiles(&root, &active, uses_root));
        let (mut home, other) = if uses_root { (root, active) } else { (active, root) };
        home.caveats.extend(caveat);
        home.depends_on.extend(other.depends_on);
        home
    }

    fn load_folder(dir: &Path, previous: &LastGood, running: Option<Found>) -> Self {
        let Files { sources, subscriptions, report } = Files::load(dir, previous);
        let version = running.or_else(|| installed::version(dir, profile::split(dir).0));
        let readings = Readings::of(version.map(|found| found.version));
        let [webhook, api] =
            ["webhook", "api_server"].map(|name| Platform { name, sources: &sources, readings });

        let inherited = secret(&webhook, "secret");
        let routes = |table: Value, subscribed| -> Vec<_> {
            let entries = table.as_object().into_iter().flatten();
            entries
                .map(|(name, route)| (name.clone(), HomeRoute::new(route, &inherited, subscribed, readings)))
                .collect()
        };
        let caveats = WEBHOOK_KEYS.iter().filter_map(|key| webhook.caveat(key));
        Self {
            dir: dir.to_owned(),
            version,
            readings,
            webhook: Listener::of(&webhook, "", 8644),
            api: Listener::of(&api, "127.0.0.1", 8642),
            dashboard: dashboard(&sources),
            other_doors: other_doors::find(&sources, readings),
            rate_limit: number(&webhook.get("rate_limit")).unwrap_or(RATE_LIMIT),
            max_body: number(&webhook.get("max_body_bytes")).unwrap_or(MAX_BODY),
            // A route in the configuration wins over a subscription of the same name.
            routes: routes(subscriptions, true)
                .into_iter()
                .chain(routes(webhook.get("routes"), false))
                .collect(),
            api_key: secret(&api, "key"),
            is_multiplexing: is_multiplexing(&sources),
            plugins: sources.config.get("plugins").cloned().unwrap_or_default(),
            caveats: caveats.chain(API_KEYS.iter().filter_map(|key| api.caveat(key))).collect(),
            depends_on: Self::files(dir).into_iter().chain([Process::file(dir)]).collect(),
            report,
        }
    }

    /// The name of the profile that this is the home of.
    pub(crate) fn own_profile(&self) -> &str {
        profile::split(&self.dir).1
    }

    pub(crate) fn profile_dir(&self, name: &str) -> PathBuf {
        profile::dir(profile::split(&self.dir).0, name)
    }

    /// Whether Hermes's command line works in another profile, unless told.
    pub(crate) fn has_other_active(&self) -> bool {
        profile::active(&self.dir).is_some()
    }

    pub(crate) fn api_keys_of(&self, profile: Option<&str>) -> ApiKeys {
        let missing =
            Fault { what: "is that of a profile that Hermes lacks", fix: "run `hermes profile create`" };
        let own = match profile.filter(|&name| name != self.own_profile()) {
            Some(name) => {
                Profile::load(&self.profile_dir(name)).map_or(Err(missing), |profile| profile.api_key)
            }
            None => self.api_key.clone(),
        };
        ApiKeys { of_gateway: self.api_key.clone(), own }
    }

    pub(crate) fn has_enabled(&self, plugin: &str) -> bool {
        let lists = |key| {
            let names = self.plugins.get(key).and_then(Value::as_array);
            names.is_some_and(|names| names.iter().any(|name| name == plugin))
        };
        lists("enabled") && !lists("disabled")
    }

    fn has_doors(&self) -> bool {
        self.webhook.enabled || self.api.enabled || !self.routes.is_empty()
    }
}

impl Caveat {
    fn of_missing_profile(name: &str) -> Self {
        Self {
            what: format!(
                "Hermes's active profile, {name}, has no folder, so Hermes may not start: the guard reads the default one"
            ),
            fix: "run `hermes -p default profile use default`".into(),
        }
    }

    fn of_profiles(root: &Home, active: &Home, uses_root: bool) -> Self {
        let (name, root, active) = (active.own_profile(), root.dir.display(), active.dir.display());
        let read = if uses_root {
            format!("{root}, whose gateway is the one in use")
        } else {
            format!("{active}, and not {root}")
        };
        Self {
            what: format!(
                "Hermes's active profile is {name}, and the default one has webhooks or an API too: the guard reads {read}"
            ),
            fix: format!("to settle it, give {active} as Hermes's home, or run `hermes profile use default`"),
        }
    }
}

/// A secret that an unusable file could override is not used, since that file may have replaced it.
fn secret(platform: &Platform, key: &str) -> HomeSecret {
    let value = platform.get(key);
    let is_unset = value.is_null() || value == "";
    let unread = if is_unset { platform.under(Reading::V0_22, key) } else { None };
    let (what, fix) = match unread {
        _ if platform.sources.env.is_none() => ("may be set in .env, which cannot be used", "mend that file"),
        Some(unread) if !platform.readings.maybe(unread.since) && unread.place.starts_with("WEBHOOK_") => (
            "is in WEBHOOK_SECRET, which this Hermes does not read by itself",
            "set WEBHOOK_ENABLED=true in its .env",
        ),
        Some(unread) if !platform.readings.maybe(unread.since) => {
            ("is where this Hermes does not look", "move it into its platform's `extra`, under `platforms`")
        }
        _ => return read_secret(&value),
    };
    Err(Fault { what, fix })
}

fn dashboard(sources: &Sources) -> Listener {
    let variable = |name| sources.variable(name).map(Value::from).unwrap_or_default();
    Listener::new(
        is_true(&variable("HERMES_DASHBOARD")),
        sources.variable("HERMES_DASHBOARD_HOST").unwrap_or("127.0.0.1").trim(),
        value::port(&variable("HERMES_DASHBOARD_PORT")).unwrap_or(DASHBOARD_PORT),
    )
}

fn is_multiplexing(sources: &Sources) -> bool {
    let in_config = ["/multiplex_profiles", "/gateway/multiplex_profiles"]
        .map(|path| sources.config.pointer(path).cloned());
    let variable = sources.variable("GATEWAY_MULTIPLEX_PROFILES").map(Value::from);
    variable.or(in_config.into_iter().flatten().next()).is_some_and(|value| is_true(&value))
}
