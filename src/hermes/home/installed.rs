//! Which Hermes is installed, as far as files tell. No program is run: the agent could have chosen it.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::read_bounded;
use super::gateway;
use super::process::Process;
use crate::hermes::version::{Found, Readings, Version};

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
    // After a downgrade, 0.19.0 keeps what the later version had written.
    let is_stale = Process::read(home).is_some_and(|process| process.is_0_19());
    let stated = if is_stale { None } else { code_version.as_deref().and_then(Version::parse) };
    let of_code = |version| Found { version, source: "its installed code" };
    match (stated, argv.first().and_then(|program| version_of(program))) {
        // The code has changed since, and either may be what runs next.
        (Some(stated), Some(code)) if Readings::of(Some(stated)) != Readings::of(Some(code)) => None,
        (Some(version), _) => Some(Found { version, source: gateway::STATE }),
        (None, code) => code.or_else(|| version_in(&root.join("hermes-agent"))).map(of_code),
    }
}

/// The program is `bin/hermes` in a virtual environment, which may be inside a checkout.
fn version_of(program: &Path) -> Option<Version> {
    if !program.is_absolute() {
        return None;
    }
    let program = program.canonicalize().ok()?;
    let mut packages = program.ancestors().skip(2).take(2).flat_map(|dir| {
        let pythons = (11..=14).map(move |minor| dir.join(format!("lib/python3.{minor}/site-packages")));
        pythons.chain([dir.to_owned()])
    });
    packages.find_map(|dir| version_in(&dir))
}

fn version_in(packages: &Path) -> Option<Version> {
    let source = String::from_utf8(read_bounded(&packages.join("hermes_cli/__init__.py")).ok()?).ok()?;
    let value = source.lines().find_map(|line| line.strip_prefix("__version__ = "))?;
    Version::parse(value.trim_start_matches(['"', '\'']))
}
