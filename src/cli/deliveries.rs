//! `deliveries list|show|retry|forget`

use std::io::IsTerminal;
use std::path::Path;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::ArgGroup;

use super::output::{self, Format, counted, table};
use crate::control::{self, StoreCommand};
use crate::delivery::{Retried, Row, Selection, Shown, Stage};
use crate::time::Time;
use crate::units;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the latest deliveries, oldest first
    List {
        #[arg(long)]
        route: Option<String>,
        #[arg(long, value_delimiter = ',', ignore_case = true)]
        state: Vec<Stage>,
        /// Received at or after this: a time such as 2027-01-31T09:00:00Z, or an age such as 2h
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        since: Option<Time>,
        /// Received before this
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        until: Option<Time>,
        /// How many at most
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Show one delivery
    Show {
        #[command(flatten)]
        which: Which,
        /// Print the body as Hermes gets it, instead
        #[arg(long)]
        body: bool,
    },
    /// Queue a parked, delivered or ignored event again. The agent runs again
    #[command(group(ArgGroup::new("which").required(true).multiple(true)))]
    Retry {
        route: Option<String>,
        /// The sender's ID, or the guard's
        #[arg(group = "which", conflicts_with_all = ["since", "parked", "dry_run"])]
        id: Option<String>,
        /// All that were delivered, ignored or parked at or after this time, or within this age
        #[arg(long, value_name = "TIME", value_parser = parse_time, group = "which")]
        since: Option<Time>,
        /// All that are parked, and no others
        #[arg(long, group = "which")]
        parked: bool,
        /// Only count them
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Erase a delivery and its body, so that the sender's redelivery runs
    Forget(Which),
}

#[derive(clap::Args)]
pub(super) struct Which {
    route: String,
    /// The sender's ID, or the guard's
    id: String,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { route, state, since, until, limit, format } => {
            let selection = Selection { route, states: state, since, until };
            let rows: Vec<Row> = control::run_store_command(file, StoreCommand::List { selection, limit })?;
            format.report(&rows, |rows| listing(rows));
            if rows.len() == limit {
                eprintln!("These are the latest {limit}; pass a higher --limit for more.");
            }
        }
        Command::Show { which: Which { route, id, format }, body } => {
            let shown: Shown =
                control::run_store_command(file, StoreCommand::Show { route, id, with_body: body })?;
            if body && !format.json { print_body(&shown)? } else { format.report(&shown, details) }
        }
        Command::Retry { route: Some(route), id: Some(id), format, .. } => {
            let row: Row = control::run_store_command(file, StoreCommand::Retry { route, id })?;
            format.report(&row, |row| format!("queued {} again on {}", name(row), row.route));
        }
        Command::Retry { route, since, parked, dry_run, format, .. } => {
            let states = if parked {
                vec![Stage::Parked]
            } else {
                vec![Stage::Parked, Stage::Delivered, Stage::Ignored]
            };
            let retried: Retried = control::run_store_command(
                file,
                StoreCommand::RetryAll {
                    selection: Selection { route, states, since, until: None },
                    dry_run,
                },
            )?;
            format.report(&retried, |report| {
                let skipped: String =
                    report.skipped.iter().map(|(why, count)| format!("\nskipped {count}: {why}")).collect();
                let verb = if dry_run { "would queue" } else { "queued" };
                format!("{verb} {} again{skipped}", counted(report.retried, "event"))
            });
        }
        Command::Forget(Which { route, id, format }) => {
            let row: Row = control::run_store_command(file, StoreCommand::Forget { route, id })?;
            format.report(&row, |row| {
                format!("forgot {} on {}; if it is sent again, it runs", name(row), row.route)
            });
        }
    }
    Ok(())
}

fn listing(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "no deliveries".into();
    }
    let header = ["RECEIVED", "ROUTE", "ID", "STATE", "TRIES", "EVENT", "DETAIL"].map(String::from);
    let line = |row: &Row| {
        let (state, tries, event) =
            (row.state.to_string(), row.attempts.to_string(), row.event.clone().unwrap_or("-".into()));
        [row.received.clone(), row.route.clone(), name(row), state, tries, event, row.detail.clone()]
    };
    table([header].into_iter().chain(rows.iter().map(line)))
}

fn details(Shown { row, body_bytes, .. }: &Shown) -> String {
    let lines = [
        ("route", row.route.clone()),
        ("sender's ID", row.id.clone().unwrap_or_default()),
        ("guard's ID", row.guard_id.clone()),
        ("ID at Hermes", row.upstream_id.clone()),
        ("event", row.event.clone().unwrap_or_default()),
        ("state", row.state.to_string()),
        ("detail", row.detail.clone()),
        ("attempts", row.attempts.to_string()),
        ("received", row.received.clone()),
        ("updated", row.updated.clone()),
        (
            "body",
            body_bytes
                .map_or("not kept".into(), |bytes| format!("{}; --body prints it", counted(bytes, "byte"))),
        ),
    ];
    table(lines.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]))
}

/// Byte for byte into a file or a pipe, and as safe text onto a terminal.
fn print_body(shown: &Shown) -> anyhow::Result<()> {
    let body = shown
        .body_base64
        .as_ref()
        .context("the body is not kept; only a queued route keeps one, for keep_delivered")?;
    let body = BASE64_STANDARD.decode(body)?;
    if std::io::stdout().is_terminal() {
        output::print(output::printable_lines(&String::from_utf8_lossy(&body)));
    } else {
        output::print_bytes(&body);
    }
    Ok(())
}

/// The sender's ID, unless it has none, or one too long to show.
fn name(row: &Row) -> String {
    output::printable(row.id.as_ref().filter(|id| id.len() <= 80).unwrap_or(&row.guard_id))
}

fn parse_time(text: &str) -> Result<Time, String> {
    let text = text.trim();
    let absolute = text.parse::<jiff::Timestamp>().ok().map(Time::from);
    let unix = || text.parse().ok().filter(|&secs| secs > 1_000_000_000).map(Time::from_secs);
    let ago = || {
        let age = units::delay(text).ok()?;
        if let Some(warning) = units::ambiguity(text) {
            eprintln!("warning: {warning}");
        }
        Some(Time::now() - age)
    };
    absolute
        .or_else(unix)
        .or_else(ago)
        .ok_or_else(|| "write a time with its offset, like 2027-01-31T09:00:00Z, or an age, like 2h".into())
}
