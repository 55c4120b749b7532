//! `init --system`. Each step can be taken twice, so a run that fails is mended by running it again.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use rustix::process::geteuid;

use super::report::{Report, SystemSteps};
use super::step::Step;
use super::{Args, edge, file, units};
use crate::cli::SYSTEM_CONFIG;
use crate::cli::sync::rights::Account;
use crate::cli::sync::{self, copies, disk};
use crate::config::Config;
use crate::hermes::home::Home;

pub(super) const USER: &str = "hermes-guard";
pub(super) const STATE_DIR: &str = "/var/lib/hermes-guard";

const AGENT_CAN_SUBSCRIBE: &str = "Each later `hermes webhook subscribe` is served within seconds. The agent can run it too, \
    and so open a route to the internet; docs/service.md says how to turn that off.";

pub(super) fn set_up(given: &Path, args: &Args) -> anyhow::Result<Report> {
    let config = Path::new(SYSTEM_CONFIG);
    ensure!(
        given == config || given == "guard.toml",
        "--system always uses {SYSTEM_CONFIG}; leave out --config, and unset HERMES_GUARD_CONFIG"
    );
    if !args.dry_run {
        ensure!(
            geteuid().is_root(),
            "--system needs root; run it with sudo, or see its steps with --dry-run"
        );
        ensure!(
            Path::new("/run/systemd/system").is_dir(),
            "--system needs systemd, which is not running here; without --system, init writes only a configuration"
        );
    }
    let home = sync::read_home(&hermes_home(args)?)?;
    let port = edge::port(Some(&home));
    let mut report = Report::new(config, Some(&home));
    let new_config = match fs::read_to_string(config) {
        Ok(text) => check_kept(&text, args, port, &home).map(|()| None)?,
        Err(error) if error.kind() == ErrorKind::NotFound || args.dry_run => {
            if error.kind() != ErrorKind::NotFound {
                report
                    .notes
                    .push(format!("Only root can tell whether {SYSTEM_CONFIG} exists. If so, it is kept."));
            }
            Some(file::for_system(&args.edge, port, &home))
        }
        Err(error) => return Err(error).context(format!("cannot read {SYSTEM_CONFIG}")),
    };

    let mut steps = user_and_folders(new_config.is_some());
    steps.extend(new_config.map(Step::Configure));
    let routes = report.adopted.iter().map(|adoption| adoption.name.clone()).collect();
    steps.push(Step::Sync { home: home.dir.clone(), routes });
    steps.extend(units::install(&home, &mut report.notes)?);
    let descriptions = steps.iter().map(|step| step.describe(args.dry_run)).collect();
    report.system = Some(SystemSteps { dry_run: args.dry_run, steps: descriptions });
    if !args.dry_run {
        for step in &steps {
            step.take(&mut report).context("the set-up stopped; once this is mended, run it again")?;
        }
        report.add_routes(&Config::load(config)?);
    }
    report.add_edge(&args.edge, port);
    report.notes.push(AGENT_CAN_SUBSCRIBE.into());
    if args.edge.domain.is_some() {
        report.notes.push("Port 443 of that name must reach this guard.".into());
    }
    if Path::new("guard.toml").canonicalize().is_ok_and(|local| local != config) {
        report.notes.push(
            "In this folder, commands use its guard.toml and not the service's; move that away.".into(),
        );
    }
    Ok(report)
}

/// Under sudo, `~` is root's.
fn hermes_home(args: &Args) -> anyhow::Result<PathBuf> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let is_under_sudo = geteuid().is_root() && variable("HERMES_HOME").is_none();
    let sudo_user = if is_under_sudo { variable("SUDO_USER") } else { None };
    let of_sudo_user = || Some(Account::find(&sudo_user?)?.home.join(".hermes"));
    let dir = args.hermes_home.clone().or_else(|| Config::hermes_home(Path::new(SYSTEM_CONFIG)));
    Ok(std::path::absolute(dir.or_else(of_sudo_user).unwrap_or_else(Home::default_dir))?)
}

/// A configuration that exists is kept, so it must agree with what was asked for.
fn check_kept(text: &str, args: &Args, port: u16, home: &Home) -> anyhow::Result<()> {
    if !args.edge.is_in(text, port) {
        bail!(
            "{SYSTEM_CONFIG} exists, with another [listen]; move it away, or edit it and pass only --system"
        );
    }
    let named = Config::hermes_home(Path::new(SYSTEM_CONFIG));
    ensure!(
        named.is_some_and(|dir| home.dir.starts_with(dir)),
        "{SYSTEM_CONFIG} exists, and does not name this Hermes; move it away, or set home = {:?} in its [hermes]",
        home.dir
    );
    Ok(())
}

fn user_and_folders(is_new: bool) -> Vec<Step> {
    let mut steps = Vec::new();
    if Account::find(USER).is_none() {
        steps.push(Step::Run(format!(
            "useradd --system --user-group --home-dir {STATE_DIR} --shell /usr/sbin/nologin {USER}"
        )));
    }
    let copies = disk::folder_of(Path::new(SYSTEM_CONFIG)).join(copies::FOLDER);
    let folders = Vec::from_iter(copies.ancestors().take(3).filter(|dir| is_new || !dir.exists()));
    let make = |dir: &&Path| Step::Run(format!("install -d -m 0750 -o root -g {USER} {}", dir.display()));
    steps.extend(folders.iter().rev().map(make));
    if !Path::new(STATE_DIR).exists() {
        steps.push(Step::Run(format!("install -d -m 0700 -o {USER} -g {USER} {STATE_DIR}")));
    }
    steps
}
