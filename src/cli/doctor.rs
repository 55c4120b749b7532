//! `doctor`

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::HomeArgs;
use super::output::{counted, printable};
use crate::config::Config;
use crate::control::{self, Command};
use crate::doctor::{self, Finding, Severity};

pub(super) fn run(file: &Path, args: &HomeArgs) -> anyhow::Result<ExitCode> {
    let config = Config::load(file)?;
    let running = control::request_if_running(file, &Command::Status).ok().flatten();
    let findings =
        doctor::examine(&config, args.hermes_home.as_ref().unwrap_or(&config.hermes.home), running.as_ref())?;
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let problems = count(Severity::Problem);
    args.format.report(&json!({ "ok": problems == 0, "findings": findings }), |_| {
        let describe = |Finding { severity, what, fix, .. }: &Finding| {
            format!("{severity}: {}\n    fix: {}\n", printable(what), printable(fix))
        };
        let counts = [counted(problems, "problem"), counted(count(Severity::Warning), "warning")];
        findings.iter().map(describe).chain([counts.join(", ")]).collect()
    });
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
