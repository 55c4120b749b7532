//! `history --follow`

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use super::{read, rows};
use crate::cli::output::Format;
use crate::control::{self, Command};
use crate::inspect::{Page, Row, Selection};
use crate::telemetry::escape;
use crate::time::Time;

const POLL: Duration = Duration::from_millis(500);
/// Another replica's entries reach the store up to a second late, and by its own clock.
const LOOK_BACK: Duration = Duration::from_secs(5);
/// What comes faster than this in one look is skipped, and a warning says so.
const MAX_PER_POLL: usize = 20_000;

/// It outlasts a restart of the guard, and ends when its reader does.
pub(super) fn run(file: &Path, selection: &Selection, format: Format) -> anyhow::Result<()> {
    let mut asked_at = Time::now();
    let first = read(selection, |command| control::run_store_command(file, command))?.entries;
    // What is older than the first entries stays unprinted, even within the look back.
    let oldest = first.first().map_or(asked_at.precise(), |row| row.at.clone());
    if !format.json {
        writeln!(std::io::stdout(), "{}", rows::heading())?;
    }
    let (mut entries, mut printed, mut last_warning) = (first, HashMap::<String, (u64, String)>::new(), None);
    loop {
        for row in entries.iter().filter(|row| {
            row.at >= oldest && printed.get(&row.id).is_none_or(|(count, _)| *count != row.count)
        }) {
            if writeln!(std::io::stdout(), "{}", line(row, format)?).is_err() {
                return Ok(());
            }
        }
        printed.retain(|_, (_, at)| *at >= (asked_at - LOOK_BACK).precise());
        printed.extend(entries.iter().map(|row| (row.id.clone(), (row.count, row.at.clone()))));
        std::thread::sleep(POLL);

        let now = Time::now();
        let recent = Selection {
            since: selection.since.max(Some(asked_at - LOOK_BACK)),
            limit: MAX_PER_POLL,
            ..selection.clone()
        };
        let found = read(&recent, |command| control::request::<Page>(file, &Command::Store(command)));
        let warning = match &found {
            Err(error) => Some(format!("{error}; waiting")),
            Ok(Page { journal_error: Some(error), .. }) => {
                Some(format!("the journal cannot be read: {error}"))
            }
            Ok(Page { next: Some(_), .. }) => {
                Some("entries come too fast to follow, and some are skipped".into())
            }
            Ok(_) => None,
        };
        if warning != last_warning {
            warning.iter().for_each(|warning| eprintln!("warning: {warning}"));
            last_warning = warning;
        }
        if let Ok(found) = found {
            // What the journal could not give is asked for again.
            asked_at = if found.journal_error.is_none() { now } else { asked_at };
            entries = found.entries;
        }
    }
}

fn line(row: &Row, format: Format) -> serde_json::Result<String> {
    Ok(if format.json { escape::json(&serde_json::to_string(row)?).into() } else { rows::line(row) })
}
