//! Reads and parses Hermes's files. The agent can write them, so each is bounded, and fails alone.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use secrecy::{ExposeSecret, SecretString};
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::other_doors;
use crate::hermes::dotenv::{self, Variables};

const LEGACY: &str = "gateway.json";
pub(super) const CONFIG: &str = "config.yaml";
const ENV: &str = ".env";
const SUBSCRIPTIONS: &str = "webhook_subscriptions.json";
pub(super) const NAMES: [&str; 4] = [LEGACY, CONFIG, ENV, SUBSCRIPTIONS];

const CONFIG_KEYS: [&str; 3] = ["platforms", "plugins", "multiplex_profiles"];

const MAX_FILE: usize = 1 << 20;
/// For the text that YAML's aliases, or `.env`'s variables, expand to.
const MAX_EXPANDED: usize = 4 * MAX_FILE;
/// In one JSON file. Once parsed, a small object takes a hundred times the memory of its text.
const MAX_BRACKETS: usize = 30_000;
/// In one file. Each route that is followed costs a task and some forty series.
const MAX_ROUTES: usize = 2000;

/// What each file holds. One that is absent is empty, as is one that cannot be used and has no last
/// good text.
pub(super) struct Files {
    pub sources: Sources,
    pub subscriptions: Value,
    pub report: LoadReport,
}

/// The files that hold settings.
pub(super) struct Sources {
    /// `gateway.json`
    pub legacy: Value,
    /// Of `config.yaml`, what bears on the guard.
    pub config: Value,
    /// `None` if it cannot be used.
    pub env: Option<Variables>,
}

/// How the reading went.
#[derive(Debug, Default)]
pub(crate) struct LoadReport {
    /// Whether the folder has any of the files.
    pub found: bool,
    /// For each file that cannot be used, why, and the fix.
    pub errors: Vec<String>,
    /// The files that begin with a byte-order mark, on which Hermes stumbles.
    pub with_bom: Vec<PathBuf>,
    /// The files that hold routes and are empty, as a failed write leaves them.
    pub emptied: Vec<PathBuf>,
    pub last_good: LastGood,
}

/// The text of each file when it was last usable, by its path.
#[derive(Clone, Debug, Default)]
pub(crate) struct LastGood(BTreeMap<PathBuf, SecretString>);

/// The error continues a sentence that begins with the file's name.
type Parser<T> = fn(&str) -> Result<T, String>;

impl Files {
    pub(super) fn load(dir: &Path, previous: &LastGood) -> Self {
        let is_absent =
            |name| dir.join(name).symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        let mut report = LoadReport { found: !NAMES.into_iter().all(is_absent), ..LoadReport::default() };
        let legacy = report.load(&dir.join(LEGACY), previous, parse_legacy);
        let config = report.load(&dir.join(CONFIG), previous, parse_config);
        let env = report.load(&dir.join(ENV), previous, parse_env);
        let subscriptions = report.load(&dir.join(SUBSCRIPTIONS), previous, parse_subscriptions);
        // An unusable `config.yaml` may have replaced anything in `gateway.json`.
        let legacy = if config.is_some() { legacy.unwrap_or_default() } else { Value::Null };
        let sources = Sources { legacy, config: config.unwrap_or_default(), env };
        Self { sources, subscriptions: subscriptions.unwrap_or_default(), report }
    }
}

impl Sources {
    /// An empty one is not set.
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.env.as_ref()?.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

impl LastGood {
    /// Whether these texts were read from `dir`.
    pub(super) fn is_of(&self, dir: &Path) -> bool {
        self.0.contains_key(&dir.join(CONFIG))
    }
}

impl LoadReport {
    /// The file's content, or else its last good one. A single file that is gone was deleted, and so
    /// is empty; if all are gone, the folder is taken to be unmounted, and the last good texts stay.
    fn load<T>(&mut self, path: &Path, previous: &LastGood, parse: Parser<T>) -> Option<T> {
        let last_good = previous.0.get(path).map(ExposeSecret::expose_secret);
        if self.found {
            match self.read(path, last_good).and_then(|text| Ok((parse(&text)?, text))) {
                Ok((content, text)) => {
                    self.last_good.0.insert(path.to_owned(), text.into());
                    return Some(content);
                }
                Err(cause) => self.errors.push(format!("{} {cause}; mend it", path.display())),
            }
        }
        let last_good = last_good?;
        self.last_good.0.insert(path.to_owned(), last_good.into());
        parse(last_good).ok()
    }

    fn read(&mut self, path: &Path, last_good: Option<&str>) -> Result<String, String> {
        let bytes = match read_bounded(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                return Ok(String::new());
            }
            Err(error) => return Err(format!("cannot be read: {error}")),
        };
        if bytes.starts_with("\u{feff}".as_bytes()) && !path.ends_with(CONFIG) {
            self.with_bom.push(path.to_owned());
        }
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        // A failed write leaves an empty file. Hermes, too, then serves the routes that it had.
        if is_blank(&text) && !last_good.is_none_or(is_blank) {
            return Err("has been emptied".into());
        }
        if is_blank(&text) && (path.ends_with(CONFIG) || path.ends_with(SUBSCRIPTIONS)) {
            self.emptied.push(path.to_owned());
        }
        Ok(text.into())
    }
}

pub(crate) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // The file may have been replaced by a FIFO or a terminal since that check.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let mut bytes = Vec::new();
    if file.take((MAX_FILE + 1) as u64).read_to_end(&mut bytes)? > MAX_FILE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

fn parse_legacy(text: &str) -> Result<Value, String> {
    let mut settings = parse_json(text)?;
    lower_names(settings.get_mut("platforms"));
    check_settings(&settings).map(|()| settings)
}

fn parse_config(text: &str) -> Result<Value, String> {
    let mut settings = Value::Object(parse_yaml::<Settings>(text)?.0);
    ["/platforms", "/gateway", "/gateway/platforms"]
        .iter()
        .for_each(|at| lower_names(settings.pointer_mut(at)));
    check_settings(&settings)?;
    settings.get("gateway").map_or(Ok(()), check_settings).map(|()| settings)
}

/// Hermes takes a platform's name in any letter case, except at the root of `config.yaml`.
fn lower_names(platforms: Option<&mut Value>) {
    let Some(Value::Object(platforms)) = platforms else { return };
    let lower = |(name, block): (String, Value)| match name.trim().to_lowercase() {
        lower if is_platform(&lower) => (lower, block),
        _ => (name, block),
    };
    *platforms = std::mem::take(platforms).into_iter().map(lower).collect();
}

fn is_platform(name: &str) -> bool {
    matches!(name, "webhook" | "api_server") || other_doors::has(name)
}

pub(super) fn parse_yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            enforce_alias_anchor_ratio: false,
            max_depth: 32,
            max_nodes: 100_000,
            max_total_scalar_bytes: MAX_EXPANDED,
        },
    };
    let content: Option<T> = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line());
        format!("is not valid YAML at line {line}, or is too deep or large there")
    })?;
    Ok(content.unwrap_or_default())
}

/// Of the settings in `config.yaml`, those that bear on the guard. The others are not so much as parsed.
#[derive(Default)]
struct Settings(Map<String, Value>);

impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Settings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "gateway" {
                self.0.insert(key, Value::Object(map.next_value::<Option<Self>>()?.unwrap_or_default().0));
            } else if CONFIG_KEYS.contains(&&*key) || is_platform(&key.trim().to_lowercase()) {
                self.0.insert(key, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

fn parse_env(text: &str) -> Result<Variables, String> {
    dotenv::parse(text, MAX_EXPANDED).ok_or_else(|| "expands to more than 4 MiB".into())
}

fn parse_subscriptions(text: &str) -> Result<Value, String> {
    let routes = parse_json(text)?;
    if routes.as_object().is_some_and(|routes| !routes.values().all(Value::is_object)) {
        return Err("has a route that is not a JSON object".into());
    }
    check_count(&routes).map(|()| routes)
}

fn parse_json(text: &str) -> Result<Value, String> {
    if is_blank(text) {
        return Ok(Value::Null);
    }
    if text.matches(['{', '[']).count() > MAX_BRACKETS {
        return Err(format!("has more than {MAX_BRACKETS} opening brackets"));
    }
    match serde_json::from_str(text) {
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err("is not a JSON object".into()),
        Err(error) => Err(format!("is not valid JSON at line {}", error.line())),
    }
}

/// A table of the wrong type would otherwise read as one with no routes.
fn check_settings(settings: &Value) -> Result<(), String> {
    for path in ["", "/webhook", "/webhook/extra", "/webhook/extra/routes"] {
        match settings.pointer(&format!("/platforms{path}")) {
            None | Some(Value::Null | Value::Object(_)) => {}
            Some(Value::Array(items)) if items.is_empty() => {}
            Some(_) => return Err(format!("has no table at platforms{}", path.replace('/', "."))),
        }
    }
    let blocks = ["/platforms/webhook", "/webhook"].into_iter().filter_map(|path| settings.pointer(path));
    let tables = blocks.flat_map(|block| [block.get("routes"), block.pointer("/extra/routes")]);
    tables.flatten().try_for_each(check_count)
}

fn check_count(routes: &Value) -> Result<(), String> {
    match routes.as_object() {
        Some(routes) if routes.len() > MAX_ROUTES => Err(format!("has more than {MAX_ROUTES} routes")),
        _ => Ok(()),
    }
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}
