//! `pin`

use std::path::Path;

use super::output::{Format, table};
use crate::control::{self, StoreCommand};
use crate::delivery::pin::Row;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Default: every route with scheme = "auto"
    route: Option<String>,
    /// Let the next sender that proves the route's secret be pinned instead
    #[arg(long, requires = "route")]
    clear: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, Args { route, clear, format }: Args) -> anyhow::Result<()> {
    let command = match route {
        Some(route) if clear => StoreCommand::ClearPin { route },
        route => StoreCommand::Pins { route },
    };
    let rows: Vec<Row> = control::run_store_command(file, command)?;
    format.report(&rows, |rows| match &rows[..] {
        [] => "No route has scheme = \"auto\".".into(),
        [Row { route, scheme: Some(scheme), .. }] if clear => {
            format!("{route} is no longer pinned to {scheme}; the next sender that proves its secret will be")
        }
        [Row { route, .. }] if clear => format!("{route} was not pinned"),
        rows => {
            let row = |row: &Row| {
                let [since, source] =
                    [&row.since, &row.source].map(|text| text.clone().unwrap_or("-".into()));
                [row.route.clone(), row.scheme.clone().unwrap_or("no sender yet".into()), since, source]
            };
            let header = ["ROUTE", "PINNED TO", "SINCE", "BY"].map(String::from);
            table([header].into_iter().chain(rows.iter().map(row)))
        }
    });
    Ok(())
}
