//! `enrol`

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;

use super::output::{Format, counted, table};
use crate::config::{EnrolledSecret, Enrolment};
use crate::control::{self, Command, StoreCommand};
use crate::time::Time;
use crate::units;
use crate::webhook::enrolment::Change;

const MAX_WINDOW: Duration = Duration::from_hours(1);
const POLL: Duration = Duration::from_millis(250);
const NEXT: &str = "If the sender reports a failure, run this with --undo, in case a stranger was quicker. For Notion, --show prints the token to enter there.";

#[derive(clap::Args)]
pub(super) struct Args {
    route: String,
    /// How long the window stays open, unless a secret comes sooner
    #[arg(long = "for", value_name = "DURATION", default_value = "5m", value_parser = window, conflicts_with = "instead")]
    window: Duration,
    /// Return only when a secret has come, or the window has closed
    #[arg(long, conflicts_with = "instead")]
    wait: bool,
    /// Open no window, but print the secrets that have come
    #[arg(long, group = "instead")]
    show: bool,
    /// Close the window, and drop the secret that came in it, if one did
    #[arg(long, group = "instead")]
    undo: bool,
    /// Close the window, and drop every secret
    #[arg(long, group = "instead")]
    clear: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    route: &'a str,
    /// `None` while the window is closed.
    open_until: Option<String>,
    secrets: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    since: String,
    source: &'a str,
    /// Only with `--show`.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<&'a str>,
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<()> {
    let command = |change| StoreCommand::Enrol { route: args.route.clone(), change };
    let on_store = |change| control::run_store_command::<Enrolment>(file, command(change));
    let enrolment = match args {
        Args { show: true, .. } => on_store(Change::Nothing)?,
        Args { undo: true, .. } => on_store(Change::Undo)?,
        Args { clear: true, .. } => on_store(Change::Clear)?,
        // Only a running guard could take a secret.
        _ => control::request(file, &Command::Store(command(Change::Open(args.window))))?,
    };
    let enrolment =
        if args.wait { wait(&args.route, &enrolment, || on_store(Change::Nothing))? } else { enrolment };
    let rows = enrolment.secrets.iter().map(|EnrolledSecret { secret, since, source }| Row {
        since: since.to_string(),
        source,
        secret: args.show.then_some(secret),
    });
    let open_until = (Time::now() < enrolment.open_until).then(|| enrolment.open_until.to_string());
    let report = Report { route: &args.route, open_until, secrets: rows.collect() };
    args.format.report(&report, |report| describe(report, args));
    Ok(())
}

fn wait(
    route: &str,
    opened: &Enrolment,
    look: impl Fn() -> anyhow::Result<Enrolment>,
) -> anyhow::Result<Enrolment> {
    eprintln!("{}", invitation(route, &opened.open_until.to_string()));
    loop {
        sleep(POLL);
        let enrolment = look()?;
        if enrolment.secrets.len() > opened.secrets.len() {
            return Ok(enrolment);
        }
        ensure!(
            Time::now() < enrolment.open_until,
            "the window has closed, and no secret came; `hermes-guard history --route {route}` shows what did"
        );
    }
}

fn describe(Report { route, open_until, secrets }: &Report, args: &Args) -> String {
    match (open_until, secrets.last()) {
        (_, Some(latest)) if args.wait => {
            format!("{route} has enrolled a secret from {}.\n{NEXT}", latest.source)
        }
        (_, Some(_)) if args.show => {
            let row = |row: &Row| [&row.since, row.source, row.secret.unwrap_or_default()].map(String::from);
            table([["SINCE", "FROM", "SECRET"].map(String::from)].into_iter().chain(secrets.iter().map(row)))
        }
        (Some(until), _) if args.show => {
            format!("{route} has no enrolled secret yet; it takes one until {until}")
        }
        (Some(until), _) => format!("{}\n{NEXT}", invitation(route, until)),
        (None, _) => {
            format!("{route} has {}, and its window is closed", counted(secrets.len(), "enrolled secret"))
        }
    }
}

fn invitation(route: &str, until: &str) -> String {
    format!(
        "{route} takes the first secret that it is offered, until {until}. Register its URL with the sender now, with ?verify_token=… if the route has one."
    )
}

fn window(text: &str) -> Result<Duration, String> {
    let window = units::duration(text)?;
    if window > MAX_WINDOW {
        return Err("the most is 1h".into());
    }
    Ok(window)
}
