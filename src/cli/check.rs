//! `check`

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::output::{Format, counted, printable, table};
use crate::config::{Config, Problem};
use crate::state_dir::{self, Owner};
use crate::store::Store;

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    errors: Vec<Problem>,
    warnings: Vec<Problem>,
    /// Nothing is wrong, but a setting would do better.
    notes: Vec<String>,
    routes: Vec<RouteLine>,
    clients: Vec<String>,
}

#[derive(Serialize)]
struct RouteLine {
    name: String,
    path: String,
    scheme: String,
    delivery: String,
}

pub(super) fn run(file: &Path, format: Format) -> ExitCode {
    let report = match Config::load(file) {
        Ok(config) => inspect(config),
        Err(invalid) => Report {
            errors: invalid.errors.iter().chain(invalid.origin.faults()).cloned().collect(),
            warnings: invalid.origin.warnings,
            ..Report::default()
        },
    };
    if !format.json {
        report.errors.iter().for_each(|problem| eprintln!("error: {}", printable(&problem.to_string())));
        report.warnings.iter().for_each(|problem| eprintln!("warning: {}", printable(&problem.to_string())));
        report.notes.iter().for_each(|note| eprintln!("note: {note}"));
    }
    format.report(&report, |report| {
        let (file, warnings) = (file.display(), counted(report.warnings.len(), "warning"));
        if !report.ok {
            return format!("{file} has {} and {warnings}", counted(report.errors.len(), "error"));
        }
        let routes = table(
            report
                .routes
                .iter()
                .map(|route| [&route.path, &route.scheme, &route.delivery].map(String::clone)),
        );
        let counts =
            [counted(report.routes.len(), "route"), counted(report.clients.len(), "API client"), warnings];
        format!("{routes}\n{file} is ok: {}", counts.join(", ")).trim_start().to_owned()
    });
    if report.ok { ExitCode::SUCCESS } else { super::BAD_CONFIGURATION.into() }
}

/// Looks at what `run` would open, and changes none of it.
fn inspect(config: Config) -> Report {
    let failures = inspect_state(&config).unwrap_or_else(|error| vec![format!("state_dir: {error:#}")]);
    let problem = |message| Problem { file: config.origin.file.clone(), line: None, message };
    let errors: Vec<_> = config.origin.faults().cloned().chain(failures.into_iter().map(problem)).collect();
    let leftovers = state_dir::root_leftovers(&config.state_dir).map(problem);
    let routes = config.routes.values().map(|route| RouteLine {
        name: route.name.clone(),
        path: route.path.clone(),
        scheme: route.scheme().name.clone(),
        delivery: route.delivery.to_string(),
    });
    Report {
        ok: errors.is_empty(),
        errors,
        notes: config.advice_on_same_bytes().iter().map(ToString::to_string).collect(),
        routes: routes.collect(),
        clients: config.clients.keys().cloned().collect(),
        warnings: config.origin.warnings.iter().cloned().chain(leftovers).collect(),
    }
}

/// Root looks as the folder's owner, since root itself can write anywhere.
fn inspect_state(config: &Config) -> anyhow::Result<Vec<String>> {
    let dir = &config.state_dir;
    let faults = || Vec::from_iter(state_dir::check(dir).iter().map(|fault| format!("state_dir: {fault}")));
    let owner = Owner::of(dir)?;
    if !owner.is_within_reach() {
        // Merely opening an SQLite store makes files beside it, which would be this user's.
        return Ok(faults());
    }
    owner.run(|| match faults() {
        faults if faults.is_empty() => {
            Ok(Vec::from_iter(Store::check(&config.store, dir).err().map(|error| error.to_string())))
        }
        faults => Ok(faults),
    })
}
