//! `history`

mod follow;
mod recheck;
mod rows;
mod show;

use std::path::Path;
use std::process::ExitCode;

use anyhow::anyhow;

use super::output::Format;
use super::time::parse_time;
use crate::control::{self, Command as ControlCommand, Status, StoreCommand};
use crate::inspect::{Page, Selection};
use crate::time::Time;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Of this route or API client
    #[arg(long)]
    route: Option<String>,
    /// With one of these outcomes, or in one of the classes ok, skipped, refused and failed
    #[arg(long, value_delimiter = ',')]
    outcome: Vec<String>,
    /// At or after this: a time such as 2027-01-31T09:00:00Z, a date, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Time>,
    /// Likewise, before this
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "follow")]
    until: Option<Time>,
    /// With this text in an ID, event type, address, path or detail. Payloads and diagnoses are not searched
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// The newest so many
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: usize,
    /// Go on to print entries as they come. With --json, each is one line
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show an event's whole story, with its payload and the agent's answer
    Show(show::Args),
    /// Verify refused requests again, as of their arrival, and deliver those that are now authentic
    Recheck(recheck::Args),
}

pub(super) fn run(file: &Path, args: Args) -> anyhow::Result<ExitCode> {
    let Args { command, route, outcome: outcomes, since, until, search, limit, follow, format } = args;
    let selection = Selection { route, outcomes, since, until, search, before: None, limit };
    match command {
        Some(Command::Recheck(args)) => return recheck::run(file, args),
        Some(Command::Show(args)) => show::run(file, args)?,
        None if follow => follow::run(file, &selection, format)?,
        None => list(file, &selection, format)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(file: &Path, selection: &Selection, format: Format) -> anyhow::Result<()> {
    let Page { entries, next, journal_error } =
        read(selection, |command| control::run_store_command(file, command))?;
    format
        .report(&entries, |entries| if entries.is_empty() { why_empty(file) } else { rows::table(entries) });
    if next.is_some() && !format.json {
        eprintln!("These are the newest {}; there are more with a higher --limit.", entries.len());
    }
    journal_error.map_or(Ok(()), |error| {
        Err(anyhow!("authentic requests are missing, since the journal cannot be read: {error}"))
    })
}

/// The newest `selection.limit` entries as one page, but oldest first.
fn read(selection: &Selection, ask: impl Fn(StoreCommand) -> anyhow::Result<Page>) -> anyhow::Result<Page> {
    let mut all = Page::default();
    while all.entries.len() < selection.limit {
        let limit = selection.limit.saturating_sub(all.entries.len());
        let page = ask(StoreCommand::History(Selection { before: all.next, limit, ..selection.clone() }))?;
        all.entries.extend(page.entries);
        all.next = page.next;
        all.journal_error = all.journal_error.or(page.journal_error);
        if all.next.is_none() {
            break;
        }
    }
    all.entries.reverse();
    Ok(all)
}

fn why_empty(file: &Path) -> String {
    match control::request_if_running::<Status>(file, &ControlCommand::Status) {
        Ok(Some(status)) if !status.history_enabled => "no entries: [history] has enabled = false",
        Ok(None) => "no entries; the guard is not running, and refused requests were only in its memory",
        _ => "no entries",
    }
    .into()
}
