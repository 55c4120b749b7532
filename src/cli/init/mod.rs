//! `init`

mod edge;
mod file;
mod report;
mod step;
mod system;
mod tunnel;
mod units;

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use self::edge::Edge;
use self::report::Report;
use super::output::Format;
use super::sync::record::Record;
use crate::config::Config;
use crate::doctor;
use crate::hermes::home::Home;

const NO_ROUTES: &str = "Hermes has no webhook routes, under platforms.webhook.extra.routes or from `hermes webhook subscribe`; \
    add them there and run `hermes-guard sync`, or set follow = true";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Hermes's home. Default: $HERMES_HOME, then ~/.hermes
    #[arg(long, value_name = "DIR")]
    hermes_home: Option<PathBuf>,
    #[command(flatten)]
    edge: Edge,
    /// Set the guard up as a systemd service with a user of its own, and start it. Needs root
    #[arg(long)]
    system: bool,
    /// Show each step of --system, and change nothing. Needs no root
    #[arg(long, requires = "system")]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    args.edge.check()?;
    if let Some(dir) = &args.hermes_home {
        ensure!(dir.is_dir(), "--hermes-home: {} is not a folder", dir.display());
    }
    let report = if args.system { system::set_up(file, args)? } else { write(file, args)? };
    args.format.report(&report, Report::describe);
    Ok(())
}

/// A configuration for whoever runs this.
fn write(file: &Path, args: &Args) -> anyhow::Result<Report> {
    ensure!(
        file.symlink_metadata().is_err(),
        "{} exists already; move it, or pass another --config. `hermes-guard sync` adds Hermes's new routes to it",
        file.display()
    );
    let dir = std::path::absolute(args.hermes_home.clone().unwrap_or_else(Home::default_dir))?;
    let home = read_home(&dir)?;
    let mut report = Report::new(file, home.as_ref());
    let body = match &home {
        Some(home) => {
            report.notes.extend(home.routes.is_empty().then(|| NO_ROUTES.into()));
            file::for_home(home, &report.adopted)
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
    let port = edge::port(home.as_ref());
    create(file, &(file::head(&args.edge, port) + &body))?;
    Record::of(&report.adopted).write(file)?;

    report.add_routes(&Config::load(file)?);
    report.add_edge(&args.edge, port);
    if args.edge.domain.is_some() {
        report.notes.push("Port 443 of that name must reach this guard, which needs root or CAP_NET_BIND_SERVICE to listen there.".into());
    }
    Ok(report)
}

/// If it matters which version reads it, a Hermes that is running is asked.
fn read_home(dir: &Path) -> anyhow::Result<Option<Home>> {
    let read = |running| Home::read(dir, running).map_err(|cause| anyhow!(cause));
    match read(None)? {
        Some(home) if !home.caveats.is_empty() => read(doctor::version::ask(doctor::version::api_of(&home))?),
        home => Ok(home),
    }
}

/// For its owner alone, and never over a file that exists.
fn create(path: &Path, text: &str) -> anyhow::Result<()> {
    let write = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(Path::new("")))?;
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
