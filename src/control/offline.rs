//! A command on the store of a guard that is stopped.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::StoreCommand;
use crate::config::Config;
use crate::history::{History, JournalStore};
use crate::runtime::block_on;
use crate::state_dir::{self, Owner};
use crate::store::{Settings, Store};
use crate::telemetry::{Metrics, log};
use crate::webhook::learned;

/// `None` if another process has taken `state_dir` first.
pub(super) fn execute(config_file: &Path, command: StoreCommand) -> anyhow::Result<Option<Value>> {
    let config = Arc::new(Config::load(config_file)?);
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

fn run(command: StoreCommand, config: &Arc<Config>, settings: &Settings) -> anyhow::Result<Value> {
    let Metrics { store_errors, history_dropped, .. } = Metrics::new()?;
    // Opening it may migrate it, which the operator should hear of.
    let store = log::to_stderr(|| Store::open(settings, &config.state_dir, store_errors))?;
    let history =
        History::new(JournalStore::new(settings, &config.state_dir, store.clone(), history_dropped));
    history.configure(config.history, &config.parties());
    block_on(async {
        let learned = learned::load(&store, config).await?;
        let config = Arc::new(Config::clone(config).with_learned(&learned, None));
        let reply = command.execute(&store, &config, &history).await;
        history.journal.flush().await;
        reply
    })?
}
