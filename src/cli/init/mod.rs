//! `init`

mod edge;
mod file;
mod tunnel;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;

use self::edge::Edge;
use super::output::{Format, table};
use crate::config::{Adoption, Config};
use crate::doctor;
use crate::hermes::home::Home;

const NO_ROUTES: &str = "Hermes has no webhook routes, under platforms.webhook.extra.routes or from `hermes webhook subscribe`; \
    add them there and here, or set follow = true";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Hermes's home. Default: $HERMES_HOME, then ~/.hermes
    #[arg(long, value_name = "DIR")]
    hermes_home: Option<PathBuf>,
    #[command(flatten)]
    edge: Edge,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    file: PathBuf,
    hermes_home: Option<PathBuf>,
    routes: Vec<ServedRoute>,
    left_out: Vec<LeftOut>,
    /// What is still for the operator to do.
    notes: Vec<String>,
    /// How to set up what `--behind` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    tunnel: Option<String>,
}

#[derive(Serialize)]
struct ServedRoute {
    name: String,
    url: String,
    scheme: String,
    delivery: String,
    evidence: String,
}

#[derive(Serialize)]
struct LeftOut {
    name: String,
    reason: String,
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    args.edge.check()?;
    ensure!(
        file.symlink_metadata().is_err(),
        "{} exists already; move it, or pass another --config",
        file.display()
    );
    let dir = std::path::absolute(args.hermes_home.clone().unwrap_or_else(Home::default_dir))?;
    ensure!(args.hermes_home.is_none() || dir.is_dir(), "--hermes-home: {} is not a folder", dir.display());
    let home = read_home(&dir)?;

    let mut report = Report {
        file: file.to_owned(),
        hermes_home: home.as_ref().map(|home| home.dir.clone()),
        ..Report::default()
    };
    let findings = home.as_ref().map(doctor::examine_home).unwrap_or_default();
    let mut adopted = Vec::new();
    let body = match &home {
        Some(home) => {
            for (name, route) in &home.routes {
                match Adoption::of(name, route, None) {
                    Ok(adoption) => adopted.push(adoption),
                    Err(reason) => report.left_out.push(LeftOut { name: name.clone(), reason }),
                }
            }
            if home.api.enabled
                && let Err(fault) = &home.api_key
            {
                report
                    .left_out
                    .push(LeftOut { name: "the API server".into(), reason: format!("its key {fault}") });
            }
            report.notes.extend(findings.iter().map(ToString::to_string));
            if home.routes.is_empty() {
                report.notes.push(NO_ROUTES.into());
            }
            file::for_home(home, &adopted)
        }
        None => {
            let secret = file.with_file_name(file::STARTER_SECRET);
            if !secret.exists() {
                create(&secret, &format!("{}\n", super::key::generate()?))?;
            }
            report.notes.push(format!(
                "There is no Hermes home at {}, so this is a starter file. Give Hermes a webhook route named {} with the secret in {}, and set its `host` to 127.0.0.1.",
                dir.display(),
                file::STARTER_ROUTE,
                secret.display()
            ));
            file::starter()
        }
    };
    // Telegram's webhook mode has the same default.
    let is_taken = |port| home.iter().flat_map(|home| &home.other_doors).any(|door| door.port == port);
    let port = if is_taken(8443) { 9443 } else { 8443 };
    create(file, &(file::head(&args.edge, port) + &body))?;

    let config = Config::load(file)?;
    let base = config.listen.public_url.clone().unwrap_or(format!("https://THIS-HOST:{port}"));
    let served = config.routes.values().map(|route| ServedRoute {
        name: route.name.clone(),
        url: format!("{base}{}", route.path),
        scheme: route.scheme().name.clone(),
        delivery: route.delivery.to_string(),
        evidence: (adopted.iter().find(|adoption| adoption.name == route.name))
            .map_or("the default".into(), |adoption| adoption.evidence.clone()),
    });
    report.routes = served.collect();
    report.notes.extend(doctor::new_warnings(&config, &findings).map(ToString::to_string));
    if args.edge.domain.is_some() {
        report.notes.push("Port 443 of that name must reach this guard, which needs root or CAP_NET_BIND_SERVICE to listen there.".into());
    }
    report.notes.extend(args.edge.note().map(String::from));
    report.tunnel = args.edge.instructions(edge::loopback(port));
    args.format.report(&report, describe);
    Ok(())
}

/// If it matters which version reads it, a Hermes that is running is asked.
fn read_home(dir: &Path) -> anyhow::Result<Option<Home>> {
    let read = |running| Home::read(dir, running).map_err(|cause| anyhow!(cause));
    match read(None)? {
        Some(home) if !home.caveats.is_empty() => read(doctor::version::ask(doctor::version::api_of(&home))?),
        home => Ok(home),
    }
}

fn describe(report: &Report) -> String {
    let source = report.hermes_home.as_ref().map(|home| format!(", from {}", home.display()));
    let mut parts = vec![format!("Wrote {}{}.", report.file.display(), source.unwrap_or_default())];
    if !report.routes.is_empty() {
        let row = |route: &ServedRoute| {
            [route.url.clone(), route.delivery.clone(), format!("{} ({})", route.scheme, route.evidence)]
        };
        let header = ["URL TO GIVE THE SENDER", "DELIVERY", "SCHEME"].map(String::from);
        parts.push(table([header].into_iter().chain(report.routes.iter().map(row))));
    }
    let left_out = report
        .left_out
        .iter()
        .map(|left| format!("left out: {}: {}", super::output::printable(&left.name), left.reason));
    let notes: Vec<_> = left_out.chain(report.notes.iter().map(|note| format!("note: {note}"))).collect();
    parts.extend((!notes.is_empty()).then(|| notes.join("\n")));
    parts.extend(report.tunnel.clone());
    parts.push("Next: hermes-guard run".into());
    parts.join("\n\n")
}

/// For its owner alone, and never over a file that exists.
fn create(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(Path::new("")))?;
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
