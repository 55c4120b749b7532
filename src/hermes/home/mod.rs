//! Hermes's home folder, read as Hermes reads it. Nothing here writes to it, and no error quotes it.

mod files;
mod gateway;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde_json::{Map, Value};

use self::files::Files;
pub(crate) use self::files::{LastGood, LoadReport, read_bounded};
pub(crate) use self::gateway::Gateway;

/// Hermes's own limits, unless its configuration has others.
pub(crate) const RATE_LIMIT: u64 = 30;
pub(crate) const MAX_BODY: u64 = 1 << 20;
pub(crate) const DASHBOARD_PORT: u16 = 9119;

/// In bytes. Every route that inherits a secret holds a copy.
const MAX_SECRET: usize = 4096;
const OVERRIDABLE: Fault = Fault { what: "may be set in .env, which cannot be used", fix: "mend that file" };

#[derive(Debug)]
pub(crate) struct Home {
    pub dir: PathBuf,
    pub webhook: Listener,
    pub api: Listener,
    pub dashboard: Listener,
    /// Requests to one route in any minute.
    pub rate_limit: u64,
    pub max_body: u64,
    pub routes: BTreeMap<String, HomeRoute>,
    pub api_key: HomeSecret,
    /// The `plugins` of `config.yaml`.
    plugins: Value,
    pub report: LoadReport,
}

#[derive(Debug)]
pub(crate) struct Listener {
    pub enabled: bool,
    /// Empty for every interface.
    pub host: String,
    pub port: u16,
}

/// A secret of Hermes's, or what is wrong with it.
pub(crate) type HomeSecret = Result<SecretString, Fault>;

/// `what` continues a sentence that begins with the faulty thing's name: "its secret" "is not set".
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{what}; {fix}")]
pub(crate) struct Fault {
    pub what: &'static str,
    pub fix: &'static str,
}

#[derive(Debug)]
pub(crate) struct HomeRoute {
    pub secret: HomeSecret,
    pub enabled: bool,
    /// Made by `hermes webhook subscribe`.
    pub subscribed: bool,
    pub events: Vec<String>,
    pub prompt: String,
    pub deliver_only: bool,
    pub profile: Option<String>,
    /// The request headers that its filters look at, as they spell them.
    pub filtered_headers: BTreeSet<String>,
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

    /// The whole home, or its first error. `None` if the folder has none of Hermes's files.
    pub(crate) fn read(dir: &Path) -> Result<Option<Self>, String> {
        let home = Self::load(dir, &LastGood::default());
        match home.report.errors.first() {
            Some(error) => Err(error.clone()),
            None => Ok(home.report.found.then_some(home)),
        }
    }

    /// As much of the home as can be used, with `previous` standing in for the rest.
    ///
    /// Each layer overrides those before it, and `.env` overrides them all. A secret that an unusable
    /// file could override is not used, since that file may have replaced it.
    #[expect(clippy::indexing_slicing, reason = "a JSON value gives null for a key that it lacks")]
    pub(crate) fn load(dir: &Path, previous: &LastGood) -> Self {
        let Files { legacy, config, env, subscriptions, report } = Files::load(dir, previous);
        let (layers, plugins) = match config {
            Some(([gateway, platforms], plugins)) => {
                (vec![legacy.unwrap_or_default(), gateway, platforms], plugins)
            }
            None => Default::default(),
        };
        let overridable = |value: &Value| if env.is_some() { read_secret(value) } else { Err(OVERRIDABLE) };
        let variable = |name| {
            env.as_ref()?.get(name).filter(|value| !value.is_empty()).map(|value| Value::from(&**value))
        };
        let is_set = |name| variable(name).as_ref().is_some_and(is_true);

        let mut webhook = platform(&layers, "webhook");
        if is_set("WEBHOOK_ENABLED") {
            webhook.insert("enabled".into(), true.into());
            for (key, name) in [("port", "WEBHOOK_PORT"), ("secret", "WEBHOOK_SECRET")] {
                webhook.extend(variable(name).map(|value| (key.into(), value)));
            }
        }
        let mut api = platform(&layers, "api_server");
        let api_by_env = is_set("API_SERVER_ENABLED") || variable("API_SERVER_KEY").is_some();
        if api_by_env {
            api.insert("enabled".into(), true.into());
        }
        for (key, name) in
            [("key", "API_SERVER_KEY"), ("host", "API_SERVER_HOST"), ("port", "API_SERVER_PORT")]
        {
            if (api_by_env || !api.contains_key(key))
                && let Some(value) = variable(name)
            {
                api.insert(key.into(), value);
            }
        }
        let dashboard = [
            ("enabled", "HERMES_DASHBOARD"),
            ("host", "HERMES_DASHBOARD_HOST"),
            ("port", "HERMES_DASHBOARD_PORT"),
        ];
        let dashboard = dashboard.iter().filter_map(|&(key, name)| Some((key, variable(name)?))).collect();
        let (webhook, api) = (Value::Object(webhook), Value::Object(api));

        let inherited = overridable(&webhook["secret"]);
        let routes = |table: &Value, subscribed| -> Vec<_> {
            let entries = table.as_object().into_iter().flatten();
            entries
                .map(|(name, route)| (name.clone(), HomeRoute::new(route, &inherited, subscribed)))
                .collect()
        };
        Self {
            dir: dir.to_owned(),
            webhook: Listener::new(&webhook, "", 8644),
            api: Listener::new(&api, "127.0.0.1", 8642),
            dashboard: Listener::new(&dashboard, "127.0.0.1", DASHBOARD_PORT),
            rate_limit: number(&webhook["rate_limit"]).unwrap_or(RATE_LIMIT),
            max_body: number(&webhook["max_body_bytes"]).unwrap_or(MAX_BODY),
            // A route in the configuration wins over a subscription of the same name.
            routes: routes(&subscriptions.unwrap_or_default(), true)
                .into_iter()
                .chain(routes(&webhook["routes"], false))
                .collect(),
            api_key: overridable(&api["key"]),
            plugins,
            report,
        }
    }

    pub(crate) fn has_enabled(&self, plugin: &str) -> bool {
        let lists = |key| {
            let names = self.plugins.get(key).and_then(Value::as_array);
            names.is_some_and(|names| names.iter().any(|name| name == plugin))
        };
        lists("enabled") && !lists("disabled")
    }
}

impl Listener {
    fn new(settings: &Value, default_host: &str, default_port: u16) -> Self {
        let host = settings.get("host").map_or(default_host, |host| host.as_str().unwrap_or_default());
        let port = number(&settings["port"]).and_then(|port| port.try_into().ok());
        Self {
            enabled: is_true(&settings["enabled"]),
            host: host.trim().into(),
            port: port.unwrap_or(default_port),
        }
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }

    /// Where the guard reaches it, once it is bound to loopback.
    pub(crate) fn url(&self) -> String {
        let ip = if self.is_loopback() { self.host.parse().ok() } else { None };
        format!("http://{}", std::net::SocketAddr::new(ip.unwrap_or([127, 0, 0, 1].into()), self.port))
    }
}

impl HomeRoute {
    fn new(route: &Value, inherited: &HomeSecret, subscribed: bool) -> Self {
        let events = route["events"].as_array().map_or(std::slice::from_ref(&route["events"]), Vec::as_slice);
        let mut filtered_headers = BTreeSet::new();
        find_headers(&route["filters"], &mut filtered_headers);
        Self {
            secret: route.get("secret").map_or_else(|| inherited.clone(), read_secret),
            enabled: route["enabled"] != false,
            subscribed,
            events: events.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            prompt: route["prompt"].as_str().unwrap_or_default().to_owned(),
            deliver_only: is_true(&route["deliver_only"]),
            profile: route["profile"].as_str().filter(|&name| name != "default").map(str::to_owned),
            filtered_headers,
        }
    }

    /// Hermes runs a prompt that begins with `/` as a gateway command, so no payload may have a say
    /// in the first word.
    pub(crate) fn prompt_fault(&self) -> Option<Fault> {
        if self.deliver_only {
            return None;
        }
        let first_word = self.prompt.split_whitespace().next()?;
        let (before, rest) = first_word.split_once('{')?;
        let (name, _) = rest.split_once('}')?;
        let is_field = !matches!(name, "" | "__raw__")
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'));
        (is_field && (before.is_empty() || before.starts_with('/'))).then_some(Fault {
            what: "begins with a payload field, so a payload can run gateway commands",
            fix: "put some words before that field",
        })
    }
}

/// A platform's `enabled` and the keys of its `extra`, in one map.
fn platform(layers: &[Value], name: &str) -> Map<String, Value> {
    let mut merged = Map::new();
    for block in layers.iter().map(|layer| &layer[name]) {
        merged.extend(block["extra"].as_object().cloned().unwrap_or_default());
        merged.extend(block.get("enabled").map(|enabled| ("enabled".into(), enabled.clone())));
    }
    merged
}

fn find_headers(filter: &Value, found: &mut BTreeSet<String>) {
    let field = filter["field"].as_str().and_then(|field| field.trim().strip_prefix("headers."));
    found.extend(field.map(str::to_owned));
    let inner = ["all", "any", "not"].iter().filter_map(|key| filter.get(key));
    filter.as_array().into_iter().flatten().chain(inner).for_each(|inner| find_headers(inner, found));
}

fn read_secret(value: &Value) -> HomeSecret {
    let (what, fix) = match value.as_str().map(|text| (text, text.trim())) {
        None if !value.is_null() => ("is a bare number, on which Hermes fails", "put it in quotes"),
        None | Some((_, "")) => ("is not set", "make one with `hermes-guard key`"),
        Some((_, "INSECURE_NO_AUTH")) => ("is INSECURE_NO_AUTH", "make a real one with `hermes-guard key`"),
        Some((_, text)) if text.starts_with("${") && text.ends_with('}') => {
            ("is a ${…} placeholder, which Hermes takes for the secret itself", "put the real value there")
        }
        Some((text, _)) if text.len() > MAX_SECRET => {
            ("is longer than 4096 bytes", "make one with `hermes-guard key`")
        }
        Some((text, _)) => return Ok(text.into()),
    };
    Err(Fault { what, fix })
}

fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.trim().replace('_', "").parse().ok())
}

fn is_true(value: &Value) -> bool {
    let word = value.as_str().map_or_else(|| value.to_string(), |word| word.trim().to_lowercase());
    matches!(&*word, "1" | "true" | "yes" | "on")
}
