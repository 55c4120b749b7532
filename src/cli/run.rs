//! `run`

use std::path::Path;

use crate::config::{Config, ControlPaths};
use crate::telemetry::log;
use crate::{app, control};

pub(super) fn run(file: &Path, replace: bool) -> anyhow::Result<()> {
    let result = serve(file, replace);
    let is_serving = || ControlPaths::load(file).is_ok_and(|paths| control::is_serving(&paths.state_dir));
    if replace && result.is_err() && is_serving() {
        eprintln!("The running guard is not replaced, and serves on.");
    }
    result
}

fn serve(file: &Path, replace: bool) -> anyhow::Result<()> {
    let config = Config::load(file)?;
    let _log = log::start(config.log);
    app::run(config, replace)
}
