//! Faults that lie between the guard's configuration and the world, each with its fix.

mod files;
mod ports;
mod redis;
mod routes;

use std::fmt;
use std::path::Path;

use serde::Serialize;

pub use self::ports::bindings;
use crate::config::Config;
use crate::hermes::home::Home;
use crate::store;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// One word for the kind of fault.
    pub check: &'static str,
    pub what: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// Breaks a promise, loses events, or soon will.
    Problem,
    Warning,
}

/// Problems first. Changes nothing, and sends Hermes nothing but a health probe.
pub fn examine(config: &Config, home_dir: &Path) -> anyhow::Result<Vec<Finding>> {
    let mut findings = ports::reachability(config)?;
    let home = Home::read(home_dir)
        .and_then(|home| home.ok_or(format!("{} is not a Hermes home", home_dir.display())));
    match &home {
        Ok(home) => {
            findings.extend(ports::bindings(home));
            findings.extend(ports::agreement(config, home));
            findings.extend(routes::examine(config, home));
        }
        Err(cause) => findings.push(warning(
            "home",
            format!("Hermes's own settings were not checked: {cause}"),
            "set hermes.home, or pass --hermes-home",
        )),
    }
    findings.extend(ports::sockets(config, home.as_ref().ok()));
    findings.extend(files::permissions(config, home.as_ref().ok()));
    findings.extend(files::certificate(config));
    if let store::Settings::Redis(settings) = &config.store {
        findings.extend(redis::examine(settings));
    }
    findings.extend(config.origin.warnings.iter().map(|found| {
        let found = found.to_string();
        let (what, fix) = found.rsplit_once("; ").unwrap_or((&found, "see that line"));
        warning("configuration", what, fix)
    }));
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

fn problem(check: &'static str, what: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Problem, check, what: what.into(), fix: fix.into() }
}

fn warning(check: &'static str, what: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Warning, ..problem(check, what, fix) }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.what, self.fix)
    }
}
