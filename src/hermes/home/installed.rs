//! Which Hermes is installed, as far as files tell. No program is run: the agent could have chosen it.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::read_bounded;
use super::gateway;
use crate::hermes::version::{Found, Version};

/// What the gateway that ran last has written of itself.
#[derive(Default, Deserialize)]
#[serde(default)]
struct LastRun {
    /// 0.19.0 has none.
    code_version: Option<String>,
    argv: Vec<PathBuf>,
}

/// `root` is the home that holds the profiles, where the installer puts its checkout.
pub(super) fn version(home: &Path, root: &Path) -> Option<Found> {
    let state = read_bounded(&home.join(gateway::STATE)).unwrap_or_default();
    let LastRun { code_version, argv } = serde_json::from_slice(&state).unwrap_or_default();
    if let Some(version) = code_version.as_deref().and_then(Version::parse) {
        return Some(Found { version, source: gateway::STATE });
    }
    // The program is `bin/hermes` in a virtual environment, which may be inside a checkout.
    let program = argv.first().filter(|path| path.is_absolute()).and_then(|path| path.canonicalize().ok());
    let near_program = program.iter().flat_map(|program| program.ancestors().skip(2).take(2));
    let packages = near_program.flat_map(|dir| {
        let pythons = (11..=14).map(move |minor| dir.join(format!("lib/python3.{minor}/site-packages")));
        pythons.chain([dir.to_owned()])
    });
    let version = packages.chain([root.join("hermes-agent")]).find_map(|dir| version_in(&dir))?;
    Some(Found { version, source: "its installed code" })
}

fn version_in(packages: &Path) -> Option<Version> {
    let source = String::from_utf8(read_bounded(&packages.join("hermes_cli/__init__.py")).ok()?).ok()?;
    let value = source.lines().find_map(|line| line.strip_prefix("__version__ = "))?;
    Version::parse(value.trim_start_matches(['"', '\'']))
}
