//! `reload`

use std::path::Path;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::output::{Format, counted};
use crate::config::Problem;
use crate::control::{self, Command};

#[derive(Serialize, Deserialize)]
struct Reloaded {
    routes: usize,
    warnings: Vec<Problem>,
}

pub fn run(file: &Path, format: Format) -> anyhow::Result<()> {
    let reloaded: Reloaded = control::ask(file, &Command::Reload)?.context("the guard is not running")?;
    format.report(&reloaded, |reloaded| {
        let warnings: String =
            reloaded.warnings.iter().map(|warning| format!("warning: {warning}\n")).collect();
        format!("{warnings}reloaded: {}", counted(reloaded.routes, "route"))
    });
    Ok(())
}
