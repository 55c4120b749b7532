//! `doctor`

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::HomeArgs;
use super::output::{counted, printable};
use crate::control::{self, Command};
use crate::doctor::{self, Examination, Finding, Severity};
use crate::hermes::version::{Found, Version};

pub(super) fn run(file: &Path, args: &HomeArgs) -> anyhow::Result<ExitCode> {
    let config = super::load_config(file)?;
    let running = control::request_if_running(file, &Command::Status).ok().flatten();
    let Examination { version, findings } =
        doctor::examine(&config, args.hermes_home.as_ref().unwrap_or(&config.hermes.home), running.as_ref())?;
    let count = |severity| findings.iter().filter(|finding| finding.severity == severity).count();
    let problems = count(Severity::Problem);
    let hermes = json!({
        "version": version.map(|found| found.version.to_string()),
        "source": version.map(|found| found.source),
        "tested": version.is_some_and(|found| found.version == Version::TESTED),
    });
    args.format.report(&json!({ "ok": problems == 0, "hermes": hermes, "findings": findings }), |_| {
        let describe = |Finding { severity, what, fix, .. }: &Finding| {
            format!("{severity}: {}\n    fix: {}\n", printable(what), printable(fix))
        };
        let counts = [counted(problems, "problem"), counted(count(Severity::Warning), "warning")];
        [describe_version(version)]
            .into_iter()
            .chain(findings.iter().map(describe))
            .chain([counts.join(", ")])
            .collect()
    });
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe_version(found: Option<Found>) -> String {
    let tested = Version::TESTED;
    match found {
        Some(Found { version, source }) if version == tested => {
            format!("Hermes {version}, according to {source}: the guard is tested with it\n")
        }
        Some(Found { version, source }) => format!("Hermes {version}, according to {source}: not tested\n"),
        None => format!(
            "Hermes's version is unknown, as neither its API server nor its files give it; the guard is tested with {tested}\n"
        ),
    }
}
