//! Checks the guard's configuration against Hermes, Redis and the machine. Each finding has its fix.

mod clients;
mod files;
mod ports;
mod profiles;
mod redis;
mod routes;
mod runs;
pub(crate) mod version;

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::config::{Config, Problem};
use crate::control::Status;
use crate::hermes::home::Home;
use crate::hermes::version::Found;
use crate::outcome::Outcome;
use crate::store;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub severity: Severity,
    /// One word for the kind of fault.
    pub check: &'static str,
    pub what: String,
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Severity {
    /// Breaks a promise, loses events, or soon will.
    Problem,
    Warning,
}

/// What `doctor` has found.
pub(crate) struct Examination {
    pub version: Option<Found>,
    /// Problems first.
    pub findings: Vec<Finding>,
}

/// Changes nothing, and sends Hermes nothing but health probes.
pub(crate) fn examine(
    config: &Config,
    home_dir: &Path,
    running: Option<&Status>,
) -> anyhow::Result<Examination> {
    let mut findings = ports::reachability(config)?;
    let answered = version::ask(version::where_to_ask(config, home_dir))?;
    let home = Home::read(home_dir, answered)
        .and_then(|home| home.ok_or(format!("{} is not a Hermes home", home_dir.display())));
    let version = answered.or(home.as_ref().ok().and_then(|home| home.version));
    findings.extend(version.and_then(version::examine));
    findings.extend(clients::examine(config, home.as_ref().ok(), answered));
    findings.extend(profiles::ignored(config, answered, home.as_ref().ok())?);
    match &home {
        Ok(home) => {
            findings.extend(examine_home(home));
            findings.extend(ports::port_mismatches(config, home));
            findings.extend(ports::clashes(config, home));
            findings.extend(profiles::examine(config, home));
            findings.extend(routes::examine(config, home));
        }
        // The configuration reads that home too, and its errors say the same.
        Err(_) if home_dir == config.hermes.home && !config.origin.home_errors.is_empty() => {}
        Err(cause) => findings.push(warning(
            "home",
            format!("Hermes's own settings were not checked: {cause}"),
            "set hermes.home, or pass --hermes-home",
        )),
    }
    findings.extend(config.advice_on_size().map(|advice| warning("size", advice.what, advice.fix)));
    findings.extend(unenrolled(config));
    findings.extend(ports::sockets(config, home.as_ref().ok()));
    findings.extend(files::permissions(config, home.as_ref().ok()));
    findings.extend(files::certificate(config));
    findings.extend(files::acme(config, running));
    if let store::Settings::Redis(settings) = &config.store {
        findings.extend(redis::examine(settings));
    }
    findings.extend(running.into_iter().flat_map(refusals));
    findings.extend(running.into_iter().flat_map(unfetched_keys));
    findings.extend(runs::examine(config, home.as_ref().ok(), running));
    findings.extend(config.origin.faults().map(|found| from_config_problem(found, Severity::Problem)));
    let warnings = Vec::from_iter(new_warnings(config, &findings));
    findings.extend(warnings.into_iter().map(|found| from_config_problem(found, Severity::Warning)));
    findings.sort_by_key(|finding| finding.severity);
    Ok(Examination { version, findings })
}

/// The configuration's warnings, less those about Hermes's home that are among `findings` already.
pub(crate) fn new_warnings<'a>(
    config: &'a Config,
    findings: &[Finding],
) -> impl Iterator<Item = &'a Problem> {
    let is_new = |found: &&Problem| findings.iter().all(|finding| !found.message.contains(&finding.what));
    config.origin.warnings.iter().filter(is_new)
}

/// What is wrong with Hermes's files, whatever the guard's configuration.
pub(crate) fn examine_home(home: &Home) -> Vec<Finding> {
    let with_bom = home.report.with_bom.iter().map(|file| {
        let what = format!("{} begins with a byte-order mark, so Hermes misreads it", file.display());
        problem("home", what, "save it as UTF-8 without one")
    });
    let caveats = home.caveats.iter().map(|caveat| warning("reading", &caveat.what, &caveat.fix));
    ports::bindings(home).into_iter().chain(with_bom).chain(caveats).chain(ports::other_doors(home)).collect()
}

/// Hermes's files can agree with the guard while the running Hermes does not.
fn refusals(status: &Status) -> impl Iterator<Item = Finding> {
    let counts = status.recent_requests.iter().chain(&status.recent_calls);
    counts.filter(|(_, outcomes)| outcomes.contains_key(Outcome::HermesRefused.word())).map(|(name, _)| {
        let what =
            format!("Hermes has refused the guard for {name} at least once since {}", status.recent_since);
        warning("refused", what, "if it still does, restart Hermes: it reads config.yaml and .env only then")
    })
}

fn unenrolled(config: &Config) -> impl Iterator<Item = Finding> {
    let waiting = config.routes.values().filter(|route| route.verifier.credentials.is_empty());
    waiting.map(|route| &route.name).map(|name| {
        warning(
            "secret",
            format!("{name} has no secret yet, and takes no event"),
            format!("run `hermes-guard enrol {name}`"),
        )
    })
}

fn unfetched_keys(status: &Status) -> impl Iterator<Item = Finding> {
    status.routes.iter().filter_map(|route| {
        let (cause, stale_until) = route.key_trouble()?;
        let what = format!("the keys of {} cannot be fetched: {cause}", route.name);
        let fix = "check the URL and that this machine reaches it, name a private authority in SSL_CERT_FILE, or give the keys as a file";
        Some(if stale_until.is_some() { warning("keys", what, fix) } else { problem("keys", what, fix) })
    })
}

/// The configuration's own messages end in their fix.
fn from_config_problem(found: &Problem, severity: Severity) -> Finding {
    let found = found.to_string();
    let (what, fix) = found.rsplit_once("; ").unwrap_or((&found, "see that line"));
    Finding { severity, ..problem("configuration", what, fix) }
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
