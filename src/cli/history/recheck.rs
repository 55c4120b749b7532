//! `history recheck`

use std::path::Path;
use std::process::ExitCode;

use crate::cli::output::{Format, table};
use crate::control::{self, Command};
use crate::inspect::{RecheckRequest, Rechecked};

#[derive(clap::Args)]
pub(super) struct Args {
    /// From the first column of `history`, or the sender's
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<String>,
    /// Every refused request that is kept
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only of this route
    #[arg(long)]
    route: Option<String>,
    /// Verify, and deliver nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, Args { ids, all, route, dry_run, format }: Args) -> anyhow::Result<ExitCode> {
    let results: Vec<Rechecked> =
        control::request(file, &Command::Recheck(RecheckRequest { ids, route, dry_run }))?;
    format.report(&results, |results| {
        if results.is_empty() { "no refused request is kept".into() } else { table(results.iter().map(row)) }
    });
    if !format.json && results.iter().any(|result| !result.authentic) {
        eprintln!(
            "To save one, give its route the secret, keys or claims that it needs, and reload. A restart loses it."
        );
    }
    // Among all of them, a stranger's are rightly still refused, and unwanted events filtered.
    let has_failed = |result: &Rechecked| match result.outcome.as_deref() {
        None => false,
        Some(outcome) => !result.delivered && (!all || (result.authentic && outcome != "filtered")),
    };
    Ok(if results.iter().any(has_failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn row(result: &Rechecked) -> [String; 4] {
    let verdict = match (&result.outcome, result.authentic, result.delivered) {
        (None, ..) => "authentic now, and would be delivered".into(),
        (Some(outcome), false, _) => format!("still refused: {outcome}"),
        (Some(outcome), true, false) => format!("authentic now, but NOT DELIVERED: {outcome}"),
        (Some(outcome), true, true) => format!("authentic now: {outcome}"),
    };
    let detail = if result.detail.is_empty() { String::new() } else { format!(" ({})", result.detail) };
    [
        result.id.clone(),
        result.route.clone(),
        result.delivery_id.clone().unwrap_or("-".into()),
        verdict + &detail,
    ]
}
