//! Hermes's profiles. Each is a home of its own, in `profiles/` of the default one, which is the root.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::{Files, LastGood, read_bounded};
use super::value::{Fault, HomeSecret, read_secret};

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

impl Profile {
    /// `None` if there is no such folder.
    pub(crate) fn load(dir: &Path) -> Option<Self> {
        let sources = dir.is_dir().then(|| Files::load(dir, &LastGood::default()).sources)?;
        let names = |path| {
            let list = sources.config.pointer(path).and_then(Value::as_array);
            list.map(|list| Vec::from_iter(list.iter().filter_map(Value::as_str)))
        };
        let is_disabled =
            names("/agent/disabled_toolsets").is_some_and(|names| names.contains(&"session_search"));
        // The others are bundles of tools.
        let brings_it =
            |name: &&str| matches!(*name, "session_search" | "all" | "*") || name.starts_with("hermes-");
        let is_listed =
            names("/platform_toolsets/api_server").is_none_or(|names| names.iter().any(brings_it));
        Some(Self {
            api_key: sources.variable("API_SERVER_KEY").map_or(Err(NO_KEY), |key| read_secret(&key.into())),
            has_session_search: is_listed && !is_disabled,
        })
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
    let bytes = read_bounded(&home.join(ACTIVE)).ok()?;
    let name = encoding_rs::UTF_8.decode(&bytes).0.trim().to_lowercase();
    let is_name = crate::units::name(&name).is_ok() && name != DEFAULT && split(home).1 == DEFAULT;
    Some(dir(home, &name)).filter(|dir| is_name && dir.is_dir())
}
