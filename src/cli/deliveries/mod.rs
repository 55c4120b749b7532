//! `deliveries list|show|retry|stop|forget`

mod select;
mod show;

use std::path::Path;
use std::process::ExitCode;

use clap::error::ErrorKind;
use serde_json::json;

use self::select::Selectors;
use self::show::{details, listing, name, print_body};
use super::output::{Format, counted};
use crate::control::{self, StoreCommand};
use crate::delivery::{Action, Changed, Row, Selection, Shown, Stage};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the latest deliveries and their runs, oldest first
    List {
        #[command(flatten)]
        selectors: Selectors,
        /// How many at most
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Show one delivery, with its run and the agent's answer
    Show {
        route: String,
        /// The sender's ID, or the guard's
        id: String,
        /// Print the body as Hermes gets it, instead
        #[arg(long)]
        body: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Queue parked, delivered, coalesced or ignored events again. The agent runs again. A held one runs only if it is named, or with --held
    Retry(Change),
    /// Stop runs that are in progress. They are not retried
    Stop(Change),
    /// Erase deliveries, their bodies and their answers, so that the sender's redelivery runs
    Forget(Change),
}

#[derive(clap::Args)]
pub(super) struct Change {
    #[command(flatten)]
    selectors: Selectors,
    /// Only list what would be touched
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List { selectors, limit, format } => {
            let list = StoreCommand::List { selection: selectors.into(), limit };
            let rows: Vec<Row> = control::run_store_command(file, list)?;
            format.report(&rows, |rows| listing(rows));
            if rows.len() == limit {
                eprintln!("These are the latest {limit}; pass a higher --limit for more.");
            }
        }
        Command::Show { route, id, body, format } => {
            let shown: Shown =
                control::run_store_command(file, StoreCommand::Show { route, id, with_body: body })?;
            if body && !format.json { print_body(&shown)? } else { format.report(&shown, details) }
        }
        Command::Retry(change) => return change.run(file, Action::Retry),
        Command::Stop(change) => return change.run(file, Action::Stop),
        Command::Forget(change) => return change.run(file, Action::Forget),
    }
    Ok(ExitCode::SUCCESS)
}

impl Change {
    fn run(self, file: &Path, action: Action) -> anyhow::Result<ExitCode> {
        let Self { selectors, dry_run, format } = self;
        let mut selection = Selection::from(selectors);
        let Selection { route, ids, states, runs, since, until } = &selection;
        let has_filter = !states.is_empty() || !runs.is_empty() || since.is_some() || until.is_some();
        match (route, &**ids) {
            (_, []) if !has_filter => {
                let usage =
                    "say which: a ROUTE and IDs, or --state, --parked, --held, --run, --since or --until\n";
                clap::Error::raw(ErrorKind::MissingRequiredArgument, usage).exit()
            }
            (Some(route), [id]) if !has_filter && !dry_run => {
                let change = StoreCommand::Change { action, route: route.clone(), id: id.clone() };
                let row: Row = execute(file, action, change)?;
                format.report(&row, |row| describe_one(action, row));
                return Ok(ExitCode::SUCCESS);
            }
            (_, []) if action == Action::Retry && states.is_empty() => {
                selection.states = vec![Stage::Parked, Stage::Delivered, Stage::Coalesced, Stage::Ignored];
            }
            _ => {}
        }
        let names_ids = !selection.ids.is_empty();
        let changed: Changed = execute(file, action, StoreCommand::ChangeAll { action, selection, dry_run })?;
        let key = match action {
            Action::Retry => "retried",
            Action::Forget => "forgotten",
            Action::Stop => "stopped",
        };
        let report =
            json!({ key: changed.count, "skipped": changed.skipped, "deliveries": changed.deliveries });
        format.report(&report, |_| describe_many(action, &changed, dry_run));
        Ok(if names_ids && !changed.skipped.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// Only a running guard can stop a run.
fn execute<T: serde::de::DeserializeOwned>(
    file: &Path,
    action: Action,
    command: StoreCommand,
) -> anyhow::Result<T> {
    if action == Action::Stop {
        control::request(file, &control::Command::Store(command))
    } else {
        control::run_store_command(file, command)
    }
}

fn describe_one(action: Action, row: &Row) -> String {
    let (name, route) = (name(row), &row.route);
    match action {
        Action::Retry => format!("queued {name} again on {route}"),
        Action::Forget => format!("forgot {name} on {route}; if it is sent again, it runs"),
        Action::Stop => format!("stopping the run of {name} on {route}"),
    }
}

fn describe_many(action: Action, changed: &Changed, dry_run: bool) -> String {
    let (events, runs) = (counted(changed.count, "event"), counted(changed.count, "run"));
    let mut lines = Vec::new();
    if dry_run && changed.count > 0 {
        let mut rows = changed.deliveries.clone();
        rows.sort_by(|a, b| a.guard_id.cmp(&b.guard_id));
        lines.push(listing(&rows));
        let more = changed.count.saturating_sub(changed.deliveries.len() as u64);
        lines.extend((more > 0).then(|| format!("and {more} more")));
    }
    lines.push(match (action, dry_run) {
        (Action::Retry, true) => format!("would queue {events} again"),
        (Action::Retry, false) => format!("queued {events} again"),
        (Action::Forget, true) => format!("would forget {events}"),
        (Action::Forget, false) => format!("forgot {events}"),
        (Action::Stop, true) => format!("would stop {runs}"),
        (Action::Stop, false) => format!("stopping {runs}"),
    });
    lines.extend(changed.skipped.iter().map(|(why, count)| format!("skipped {count}: {why}")));
    lines.join("\n")
}
