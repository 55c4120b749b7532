//! `store backup|copy`

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::output::{Format, counted};
use crate::config::Config;
use crate::delivery::PendingVerdict;
use crate::runtime::block_on;
use crate::state_dir::{self, Lock, Owner};
use crate::store::transfer::{self, Source, Target};
use crate::store::{LossDetector, Settings};

const IN_MEMORY: &str = "a memory store is only in its guard's process; use SQLite or Redis";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Write the store to a file, as it stands at one instant. Guards may be running
    Backup {
        /// A new file. It holds bodies, so only its owner can read it
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Copy a whole store into an empty one: to move between SQLite and Redis, or to restore a backup
    Copy {
        /// A backup, or the configuration whose store is read. Default: --config
        #[arg(long, value_name = "FILE", required_unless_present = "to")]
        from: Option<PathBuf>,
        /// The configuration whose store is filled. Default: --config
        #[arg(long, value_name = "FILE")]
        to: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) fn run(config: &Path, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Backup { file, format } => {
            block_on(back_up(&Config::load(config)?, &file))??;
            let (bytes, file) = (file.metadata()?.len(), file.display().to_string());
            format.report(&json!({ "file": file, "bytes": bytes }), |_| {
                format!("wrote {file}, of {}; restore it with `store copy --from`", bytesize::ByteSize(bytes))
            });
        }
        Command::Copy { from, to, format } => {
            let (from, to) = (from.as_deref().unwrap_or(config), load(to.as_deref().unwrap_or(config))?);
            let old = if is_backup(from) { None } else { Some(load(from)?) };
            let records = block_on(copy(old.as_ref().map_or(Origin::Backup(from), Origin::Store), &to))??;
            let (from, to) = (old.as_ref().map_or(from.display().to_string(), place), place(&to));
            format.report(&json!({ "from": from, "to": to, "records": records }), |_| {
                let next = match old {
                    Some(_) => "start no guard on the old store again, or its waiting events run twice",
                    None => {
                        "events that were waiting in the backup are sent again; `pause` first to look at them"
                    }
                };
                format!("copied {} from {from} to {to}\n{next}", counted(records, "record"))
            });
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    Backup(&'a Path),
    Store(&'a Config),
}

async fn back_up(config: &Config, file: &Path) -> anyhow::Result<()> {
    ensure!(file.symlink_metadata().is_err(), "{} exists already; name a new file", file.display());
    match &config.store {
        Settings::Memory { .. } => bail!(IN_MEMORY),
        Settings::Sqlite => transfer::back_up_file(&existing_database(config)?, file)?,
        Settings::Redis(redis) => {
            let target = Target::files(file, None)?;
            transfer::copy(Source::redis(redis).await?, target).await?;
        }
    }
    Ok(())
}

async fn copy(from: Origin<'_>, to: &Config) -> anyhow::Result<u64> {
    if let Origin::Store(from) = from {
        ensure!(place(from) != place(to), "both name the same store, {}", place(to));
    }
    let (source, _old_lock, with_history) = match from {
        Origin::Backup(file) => (Source::files([file])?, None, false),
        Origin::Store(from) => {
            let (source, lock) = stopped_source(from).await?;
            (source, lock, to.history.is_enabled)
        }
    };
    let opening = async { anyhow::Ok((require_stopped(to).await?, empty_target(to, with_history).await?)) };
    let (_new_lock, target) = match opening.await {
        Ok(opened) => opened,
        Err(error) => {
            source.end().await;
            return Err(error);
        }
    };
    let records = transfer::copy(source, target).await.context("the copy is not whole; run this again")?;
    LossDetector::forget(&to.state_dir);
    Ok(records)
}

async fn stopped_source(config: &Config) -> anyhow::Result<(Source, Option<Lock>)> {
    // Before the lock, which would make the folder.
    let files = if config.store == Settings::Sqlite { database_files(config)? } else { Vec::new() };
    let lock = require_stopped(config).await?;
    ensure!(
        PendingVerdict::find(&config.state_dir).is_empty(),
        "{} has answers of Hermes's that the store lacks; start and stop its guard to record them",
        config.state_dir.display()
    );
    let source = match &config.store {
        Settings::Redis(redis) => Source::redis(redis).await?,
        _ => Source::files(files.iter().map(PathBuf::as_path))?,
    };
    Ok((source, lock))
}

/// Returns the lock that keeps a guard from starting on an SQLite store.
async fn require_stopped(config: &Config) -> anyhow::Result<Option<Lock>> {
    let in_use = || {
        format!("a guard is running on {}, or another command is using it; stop each first", place(config))
    };
    match &config.store {
        Settings::Memory { .. } => bail!(IN_MEMORY),
        Settings::Sqlite => {
            let dir = &config.state_dir;
            Owner::of(dir)?.run(|| state_dir::try_lock(dir))?.map(Some).with_context(in_use)
        }
        Settings::Redis(redis) => {
            ensure!(!transfer::is_in_use(redis).await?, in_use());
            Ok(None)
        }
    }
}

async fn empty_target(config: &Config, with_history: bool) -> anyhow::Result<Target> {
    let has_records = |fix| format!("{} has records already; {fix}", place(config));
    let dir = &config.state_dir;
    if let Settings::Redis(redis) = &config.store {
        let target = Target::redis(redis, with_history).await?;
        return target.with_context(|| has_records("choose another store.prefix, or delete its keys"));
    }
    let [events, history] =
        [dir.clone(), dir.join(state_dir::HISTORY)].map(|dir| dir.join(state_dir::DATABASE));
    if state_dir::has_database(dir)? {
        let is_unused = Source::files([&*events])?.holds_no_event().await?;
        ensure!(is_unused, has_records("move it away, with its -wal and -shm files"));
    }
    Owner::of(dir)?.run(|| {
        if with_history {
            state_dir::create(&dir.join(state_dir::HISTORY))?;
        }
        Ok(Target::files(&events, with_history.then_some(&history))?)
    })
}

/// The store's file, and the history's if there is one.
fn database_files(config: &Config) -> anyhow::Result<Vec<PathBuf>> {
    let history = config.state_dir.join(state_dir::HISTORY);
    let history = state_dir::has_database(&history)?.then(|| history.join(state_dir::DATABASE));
    Ok([existing_database(config)?].into_iter().chain(history).collect())
}

fn existing_database(config: &Config) -> anyhow::Result<PathBuf> {
    let dir = &config.state_dir;
    let exists = state_dir::has_database(dir).with_context(|| format!("cannot open {}", dir.display()))?;
    ensure!(exists, "there is no store in {}", dir.display());
    Ok(dir.join(state_dir::DATABASE))
}

fn load(file: &Path) -> anyhow::Result<Config> {
    // A URL is not quoted, since it may hold a password.
    ensure!(
        !file.to_string_lossy().contains("://"),
        "name a configuration file, and not a URL: a copy of guard.toml with the other [store] will do"
    );
    let name = file.display();
    let size = file.metadata().with_context(|| format!("cannot read {name}"))?.len();
    ensure!(size > 0, "{name} is empty");
    ensure!(!is_backup(file), "{name} is a backup; restore it with --from, or write one with `store backup`");
    Ok(Config::load(file)?)
}

fn is_backup(file: &Path) -> bool {
    let mut start = [0; 13];
    File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"SQLite format"
}

/// Which store a configuration names.
fn place(config: &Config) -> String {
    match config.store {
        Settings::Sqlite => {
            let dir = fs::canonicalize(&config.state_dir).unwrap_or_else(|_| config.state_dir.clone());
            dir.join(state_dir::DATABASE).display().to_string()
        }
        _ => config.store.location(),
    }
}
