//! `reload`

use std::path::Path;

use super::output::{Format, counted};
use crate::config::InvalidConfig;
use crate::control::{self, Command, Reloaded};

pub(super) fn run(file: &Path, format: Format) -> anyhow::Result<()> {
    let reloaded: Result<Reloaded, _> = control::request(file, &Command::Reload)?;
    let reloaded = reloaded.map_err(|errors| InvalidConfig { errors, origin: Box::default() })?;
    format.report(&reloaded, |reloaded| {
        let warnings: String =
            reloaded.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
        format!("{warnings}reloaded: {}", counted(reloaded.routes, "route"))
    });
    Ok(())
}
