//! `reload`

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::output::{Format, counted};
use crate::config::InvalidConfig;
use crate::control::handover::Process;
use crate::control::{self, Command, Reloaded};

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(super) struct Args {
    /// If the guard runs another binary than this, or a setting needs a restart, start `run --replace` in the background
    #[arg(long)]
    or_replace: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, &Args { or_replace, format }: &Args) -> anyhow::Result<ExitCode> {
    if or_replace && needs_replacing(file)? {
        return replace(file, format);
    }
    let reloaded: Result<Reloaded, _> = control::request(file, &Command::Reload)?;
    let reloaded = reloaded.map_err(|errors| InvalidConfig { errors, origin: Box::default() })?;
    format.report(&reloaded, |reloaded| {
        let warnings: String =
            reloaded.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
        format!("{warnings}reloaded: {}", counted(reloaded.routes, "route"))
    });
    Ok(ExitCode::SUCCESS)
}

fn needs_replacing(file: &Path) -> anyhow::Result<bool> {
    let running: Process = control::request(file, &Command::Process)?;
    let settings: Vec<String> = control::request(file, &Command::NeedsRestart)?;
    Ok(running.program != Process::this().program || !settings.is_empty())
}

/// Returns once the new guard serves, or with its exit status. It logs to this command's standard error.
fn replace(file: &Path, format: Format) -> anyhow::Result<ExitCode> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.arg("--config").arg(file).args(["run", "--replace"]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0);
    let mut successor = command.spawn().context("cannot start the new guard")?;
    let pid = successor.id();
    while !control::request::<Process>(file, &Command::Process).is_ok_and(|running| running.pid == pid) {
        if let Some(status) = successor.try_wait()? {
            let code = status.code().and_then(|code| u8::try_from(code).ok()).filter(|&code| code != 0);
            return Ok(code.map_or(ExitCode::FAILURE, ExitCode::from));
        }
        std::thread::sleep(POLL);
    }
    format
        .report(&json!({ "replaced": true, "pid": pid }), |_| format!("replaced: process {pid} serves now"));
    Ok(ExitCode::SUCCESS)
}
