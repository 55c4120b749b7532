//! `plugin install|status|uninstall`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde::Serialize;
use url::Url;

use super::HomeArgs;
use super::output::table;
use crate::config::Config;
use crate::hermes::client::HermesClient;
use crate::hermes::health::PROBE_TIMEOUT;
use crate::hermes::home::{Home, LastGood};
use crate::hermes::plugin::files::{self, DATABASE, Installed, NAME};
use crate::runtime::block_on;
use crate::state_dir::Owner;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write the plugin into Hermes's home, or bring it up to date
    Install(HomeArgs),
    /// Say whether it is installed, enabled and running. Exits 1 unless it is installed and current
    Status(HomeArgs),
    /// Remove it from Hermes's home
    Uninstall(HomeArgs),
}

#[derive(Serialize)]
struct Report {
    folder: PathBuf,
    installed: Installed,
    /// In Hermes's `config.yaml`.
    enabled: bool,
    /// `None` if Hermes does not answer, or was not asked.
    running: Option<bool>,
}

pub(super) fn run(file: &Path, command: &Command) -> anyhow::Result<ExitCode> {
    let (Command::Install(args) | Command::Status(args) | Command::Uninstall(args)) = command;
    // The plugin may be installed before there is a configuration, and by a user who cannot read its secrets.
    let configured = Config::hermes_home(file);
    let dir = args.hermes_home.clone().or(configured).unwrap_or_else(Home::default_dir);
    ensure!(dir.is_dir(), "{} is not a folder; pass Hermes's home with --hermes-home", dir.display());
    let home = Home::load(&dir, &LastGood::default(), None);
    let dir = home.dir.clone();
    let was_installed = files::inspect(&dir).with_context(|| format!("cannot read {}", dir.display()))?;
    match command {
        Command::Install(_) => as_owner(&dir, files::install)?,
        Command::Uninstall(_) => as_owner(&dir, files::uninstall)?,
        Command::Status(_) => {}
    }
    let report = Report {
        folder: files::folder(&dir),
        installed: files::inspect(&dir)?,
        enabled: home.has_enabled(NAME),
        running: if matches!(command, Command::Status(_)) { is_running(&home)? } else { None },
    };
    args.format.report(&report, |report| match command {
        Command::Install(_) => installed(report, &home),
        Command::Status(_) => status(report, &home),
        Command::Uninstall(_) if was_installed == Installed::No => {
            format!("there is no plugin in {}", report.folder.display())
        }
        Command::Uninstall(_) => uninstalled(report, &dir),
    });
    let is_missing = matches!(command, Command::Status(_)) && report.installed != Installed::Current;
    Ok(if is_missing { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The agent can leave links in its home, so root writes there only as the home's owner.
fn as_owner(dir: &Path, change: fn(&Path) -> std::io::Result<()>) -> anyhow::Result<()> {
    let change = || {
        change(dir).with_context(|| format!("cannot write to {}; run this as Hermes's user", dir.display()))
    };
    if rustix::process::geteuid().is_root() { Owner::of(dir)?.run(change) } else { change() }
}

fn is_running(home: &Home) -> anyhow::Result<Option<bool>> {
    if !home.webhook.enabled {
        return Ok(None);
    }
    let url = Url::parse(&home.webhook.url())?;
    let health = block_on(async { HermesClient::default().probe(&url, PROBE_TIMEOUT).await })?;
    Ok(health.is_hermes().then_some(health.plugin.is_some()))
}

/// The command that enables the plugin in this home.
fn enable(home: &Home) -> String {
    let (dir, profile) = (&home.dir, if home.has_other_active() { " -p default" } else { "" });
    let is_default = std::path::absolute(dir).ok() == std::path::absolute(Home::default_dir()).ok();
    let home = if is_default { String::new() } else { format!("HERMES_HOME='{}' ", dir.display()) };
    format!("{home}hermes{profile} plugins enable {NAME} --no-allow-tool-override")
}

fn installed(report: &Report, home: &Home) -> String {
    let mut lines = vec![format!("installed the plugin in {}", report.folder.display())];
    if !home.report.found {
        lines.push(format!(
            "warning: {} has none of Hermes's files; is it Hermes's home?",
            home.dir.display()
        ));
    }
    if !report.enabled {
        lines.push(format!("Enable it with:\n  {}", enable(home)));
    }
    lines.push(
        "Restart Hermes for it to take effect. `hermes-guard plugin status` then says that it runs.".into(),
    );
    lines.join("\n")
}

fn status(report: &Report, home: &Home) -> String {
    let installed = match report.installed {
        Installed::No => "no; run `hermes-guard plugin install`".into(),
        Installed::Current => format!("yes, in {}", report.folder.display()),
        Installed::Different => "another version, or edited; run `hermes-guard plugin install`".into(),
    };
    let enabled = if report.enabled { "yes".into() } else { format!("no; run `{}`", enable(home)) };
    let running = match report.running {
        Some(true) => "yes, so runs are tracked".into(),
        Some(false) if report.enabled && report.installed != Installed::No => {
            "no; restart Hermes, and if that does not help, look for \"hermes-guard\" in its log".into()
        }
        Some(false) => "no, so runs are not tracked".into(),
        None if home.webhook.enabled => {
            format!("not known: Hermes does not answer at {}", home.webhook.url())
        }
        None => "not known: this home does not enable Hermes's webhook platform".into(),
    };
    table([["installed".into(), installed], ["enabled".into(), enabled], ["running".into(), running]])
}

fn uninstalled(report: &Report, dir: &Path) -> String {
    let mut lines = vec![format!("removed {}", report.folder.display())];
    if report.enabled {
        lines.push(format!("Take {NAME} out of plugins.enabled in {}.", dir.join("config.yaml").display()));
    }
    lines.push(format!(
        "Run `hermes-guard pause --wait`, and restart Hermes. You can then delete {}*.",
        dir.join(DATABASE).display()
    ));
    lines.join("\n")
}
