//! Hermes's profiles. Each is a home of its own, in `profiles/` of the default one, which is the root.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::{CONFIG, Files, LastGood, parse_yaml, read_bounded};
use super::value::{Fault, HomeSecret, read_secret};
use crate::hermes::version::{Reading, Readings};

pub(crate) const DEFAULT: &str = "default";
/// `hermes profile use` writes it, in the root.
pub(super) const ACTIVE: &str = "active_profile";

const NO_KEY: Fault =
    Fault { what: "is not set", fix: "put API_SERVER_KEY, from `hermes-guard key`, in that profile's .env" };

/// What a call to a profile meets there.
pub(crate) struct Profile {
    pub api_key: HomeSecret,
    /// That tool reads the transcripts of every profile.
    pub has_session_search: bool,
}

/// The keys of which Hermes takes one for a call to a profile.
#[derive(Debug)]
pub(crate) struct ApiKeys {
    pub of_gateway: HomeSecret,
    pub own: HomeSecret,
}

/// What `config.yaml` says of the API's tools.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tools {
    agent: Option<AgentTools>,
    platform_toolsets: Option<PlatformTools>,
}

#[derive(Deserialize)]
struct AgentTools {
    disabled_toolsets: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct PlatformTools {
    api_server: Option<Vec<String>>,
}

impl Profile {
    /// `None` if there is no such folder.
    pub(crate) fn load(dir: &Path) -> Option<Self> {
        let sources = dir.is_dir().then(|| Files::load(dir, &LastGood::default()).sources)?;
        let config = read_bounded(&dir.join(CONFIG)).unwrap_or_default();
        let tools: Tools = parse_yaml(&encoding_rs::UTF_8.decode(&config).0).unwrap_or_default();
        let disabled = tools.agent.and_then(|agent| agent.disabled_toolsets).unwrap_or_default();
        let listed = tools.platform_toolsets.and_then(|toolsets| toolsets.api_server);
        // The others are bundles of tools.
        let brings_it =
            |name: &String| matches!(&**name, "session_search" | "all" | "*") || name.starts_with("hermes-");
        Some(Self {
            api_key: sources.variable("API_SERVER_KEY").map_or(Err(NO_KEY), |key| read_secret(&key.into())),
            has_session_search: listed.is_none_or(|names| names.iter().any(brings_it))
                && disabled.iter().all(|name| name != "session_search"),
        })
    }
}

impl ApiKeys {
    /// 0.19.0 takes the gateway's. It is also the only version that can serve a profile with no key.
    pub(crate) fn taken_by(&self, readings: Readings) -> &HomeSecret {
        let takes_own =
            readings.surely(Reading::V0_20) || (readings.maybe(Reading::V0_20) && self.own.is_ok());
        if takes_own { &self.own } else { &self.of_gateway }
    }
}

/// The root that `home` belongs to, and the name of its profile.
pub(super) fn split(home: &Path) -> (&Path, &str) {
    let root = home.parent().filter(|parent| parent.ends_with("profiles")).and_then(Path::parent);
    root.zip(home.file_name().and_then(|name| name.to_str())).unwrap_or((home, DEFAULT))
}

pub(super) fn dir(root: &Path, name: &str) -> PathBuf {
    if name == DEFAULT { root.to_owned() } else { root.join("profiles").join(name) }
}

/// The home of the active profile, if `home` is a root and has one besides itself.
pub(super) fn active(home: &Path) -> Option<PathBuf> {
    Some(dir(home, &named_active(home)?)).filter(|dir| dir.is_dir())
}

/// Its name, whether or not it exists.
pub(super) fn named_active(home: &Path) -> Option<String> {
    let bytes = read_bounded(&home.join(ACTIVE)).ok()?;
    let name = encoding_rs::UTF_8.decode(&bytes).0.trim().to_lowercase();
    crate::units::name(&name).ok().filter(|name| name != DEFAULT && split(home).1 == DEFAULT)
}
