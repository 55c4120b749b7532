//! `sync`

pub(super) mod copies;
pub(super) mod disk;
mod draft;
mod keys;
mod merge;
pub(super) mod record;
pub(super) mod rights;
mod text;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;

use self::copies::Copies;
use self::merge::{Change, Merge, Merged};
use self::record::Record;
use super::HomeArgs;
use super::output::{printable, table};
use crate::config::{Config, ControlPaths, InvalidConfig, Problem};
use crate::hermes::home::Home;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Bring back a route that you deleted from the configuration
    #[arg(long, value_name = "ROUTE")]
    restore: Vec<String>,
    #[command(flatten)]
    home: HomeArgs,
}

#[derive(Serialize)]
pub(super) struct Report {
    file: PathBuf,
    hermes_home: PathBuf,
    dry_run: bool,
    changes: Vec<Change>,
    pub left_out: Vec<LeftOut>,
    notes: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct LeftOut {
    pub name: String,
    pub reason: String,
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    let paths = ControlPaths::load(file)?;
    let report = rights::as_owner_of(file, || {
        let dir = args.home.hermes_home.clone().or_else(|| Config::hermes_home(file));
        sync(file, &paths.state_dir, &dir.unwrap_or_else(Home::default_dir), &args.restore, args.dry_run)
    })?;
    args.home.format.report(&report, describe);
    Ok(())
}

pub(super) fn sync(
    file: &Path,
    state_dir: &Path,
    home_dir: &Path,
    restore: &[String],
    dry_run: bool,
) -> anyhow::Result<Report> {
    // One at a time, or an older reading of Hermes could be written over a newer one.
    let folder = File::open(disk::folder_of(file))?;
    folder.lock().context("cannot lock the configuration's folder")?;
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let home = read_home(home_dir)?;
    let copies = Copies::beside(file, state_dir, home_dir)?;
    let old_record = Record::read(file)?;
    let mut record = old_record.clone();
    for name in restore {
        ensure!(home.routes.contains_key(name), "--restore: Hermes has no route {name:?}");
    }
    let settings = parse(file, &text)?;
    record.routes.retain(|name, _| !restore.contains(name) || merge::route(&settings, name).is_some());

    // The agent must not be able to hold up every route by spoiling one.
    let mut held_back = BTreeMap::new();
    let merged = loop {
        let merge =
            Merge { text: &text, settings: &settings, home: &home, copies: &copies, held_back: &held_back };
        let merged = merge.run(record.clone())?;
        let errors = draft::errors(file, parse(file, &merged.text)?, &merged, &home, &held_back)?;
        if errors.is_empty() {
            break merged;
        }
        let before = held_back.len();
        held_back.extend(draft::by_route(&errors, home.routes.keys().chain(record.routes.keys())));
        if held_back.len() == before {
            let invalid = anyhow!(InvalidConfig { errors, origin: Box::default() });
            return Err(invalid.context("nothing is changed, as the result would not load"));
        }
    };
    if !dry_run {
        apply(file, &text, &old_record, &merged, &copies)?;
    }
    let Merged { changes, left_out, notes, .. } = merged;
    Ok(Report { file: file.to_owned(), hermes_home: home.dir, dry_run, changes, left_out, notes })
}

/// With no more rights than Hermes's own user has.
pub(super) fn read_home(dir: &Path) -> anyhow::Result<Home> {
    let missing = || format!("{} is not a Hermes home; pass the right one with --hermes-home", dir.display());
    ensure!(!matches!(dir.try_exists(), Ok(false)), missing());
    let read = || Home::read(dir, None).map_err(|cause| anyhow!(cause))?.with_context(missing);
    // A home that is root's may have parts that are not.
    let parts = [dir.to_owned(), dir.join("profiles")].into_iter().chain(Home::files_that_may_count(dir));
    let mut parts = parts.flat_map(|part| [disk::folder_of(&part).to_owned(), part]).skip(1);
    let others = parts.find(|part| part.exists() && !matches!(rights::owner(part), Ok(0)));
    rights::as_owner_of(others.as_deref().unwrap_or(dir), read)
}

/// In an order that leaves a configuration that loads after each step.
fn apply(file: &Path, text: &str, record: &Record, merged: &Merged, copies: &Copies) -> anyhow::Result<()> {
    for (name, secret) in &merged.secrets {
        copies.write(name, secret)?;
    }
    if merged.text != text {
        ensure!(fs::read_to_string(file)? == text, "{} was changed meanwhile; sync again", file.display());
        disk::rewrite(file, &merged.text)?;
    }
    let mut unused = record.routes.keys().filter(|name| !merged.copies_in_use.contains(*name));
    unused.try_for_each(|name| copies.remove(name))?;
    if merged.record != *record {
        merged.record.write(file)?;
    }
    Ok(())
}

/// The parser's own `Display` is avoided, since it quotes the line, which may hold a secret.
fn parse(file: &Path, text: &str) -> Result<toml::Table, InvalidConfig> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| before.split('\n').count());
        let message = format!("this is not TOML: {}", error.message());
        InvalidConfig {
            errors: vec![Problem { file: file.to_owned(), line, message }],
            origin: Box::default(),
        }
    })
}

fn describe(report: &Report) -> String {
    let [file, home] = [&report.file, &report.hermes_home].map(|path| printable(&path.to_string_lossy()));
    let row = |change: &Change| [change.change.into(), change.name.clone(), change.detail.clone()];
    let mut lines = match (report.changes.is_empty(), report.dry_run) {
        (true, _) => vec![format!("{file} is up to date with {home}.")],
        (false, true) => vec![format!("Would sync {file} with {home}:")],
        (false, false) => vec![format!("Synced {file} with {home}:")],
    };
    lines.extend((!report.changes.is_empty()).then(|| table(report.changes.iter().map(row))));
    lines.extend(report.left_out.iter().map(LeftOut::to_string));
    lines.extend(report.notes.iter().map(|note| format!("note: {}", printable(note))));
    lines.join("\n")
}

impl std::fmt::Display for LeftOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "left out: {}: {}", printable(&self.name), printable(&self.reason))
    }
}
