//! A command on the store of a guard that is stopped.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::StoreCommand;
use crate::config::Config;
use crate::delivery::Operator;
use crate::state_dir::{self, Owner};
use crate::store::{Settings, Store};
use crate::telemetry::{Metrics, log};

/// `None` if another process has taken `state_dir` first.
pub(super) fn execute(config_file: &Path, command: StoreCommand) -> anyhow::Result<Option<Value>> {
    let config = Config::load(config_file)?;
    let dir = &config.state_dir;
    let has_database =
        || state_dir::has_database(dir).with_context(|| format!("cannot open {}", dir.display()));
    // Every other command needs a record to act on.
    let creates_store = matches!(command, StoreCommand::Pause { paused: true, .. });
    match &config.store {
        Settings::Memory { .. } => bail!("the guard is not running, and its memory store went with it"),
        Settings::Sqlite if !creates_store && !has_database()? => {
            run(command, &config, &Settings::Memory { max_size: usize::MAX }).map(Some)
        }
        Settings::Redis(_) if !state_dir::is_used(dir) => run(command, &config, &config.store).map(Some),
        settings => {
            let owner = Owner::of(dir)?;
            ensure!(
                owner.is_certain(),
                "there is no store in {} yet, and several users could be its owner; start the guard first",
                dir.display()
            );
            owner.run(|| state_dir::try_lock(dir)?.map(|_lock| run(command, &config, settings)).transpose())
        }
    }
}

fn run(command: StoreCommand, config: &Config, settings: &Settings) -> anyhow::Result<Value> {
    let errors = Metrics::new()?.store_errors;
    // Opening it may migrate it, which the operator should hear of.
    let store = log::to_stderr(|| Store::open(settings, &config.state_dir, errors))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(command.execute(&Operator { store: &store, config }))
}
