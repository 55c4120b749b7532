//! `idempotency show|forget`

use std::path::Path;

use anyhow::Context;

use super::output::{Format, print_body, printable, table};
use crate::api::operator::{KeyName, KeyReport, KeyState};
use crate::control::{self, StoreCommand};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show what became of the call with this key, and what a retry gets
    Show {
        #[command(flatten)]
        key: Key,
        /// Print the kept answer, instead
        #[arg(long)]
        body: bool,
    },
    /// Erase the key and its answer, so that the client's retry runs the agent again
    Forget(Key),
}

#[derive(clap::Args)]
pub(super) struct Key {
    /// Its name under `clients`
    client: String,
    /// The Idempotency-Key that it sent
    #[arg(allow_hyphen_values = true)]
    key: String,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Show { key: Key { client, key, format }, body } => {
            let report = control::run_store_command(file, StoreCommand::ShowKey(KeyName { client, key }))?;
            let KeyReport { body_base64, state, .. } = &report;
            if body && !format.json {
                return print_body(
                    body_base64.as_ref().with_context(|| format!("no answer is kept: {state}"))?,
                );
            }
            let body_base64 = if body { report.body_base64 } else { None };
            format.report(&KeyReport { body_base64, ..report }, details);
        }
        Command::Forget(Key { client, key, format }) => {
            let report = control::run_store_command(file, StoreCommand::ForgetKey(KeyName { client, key }))?;
            format.report(&KeyReport { body_base64: None, ..report }, |KeyReport { name, state, .. }| {
                format!("forgot {} ({state}); {}'s next call with it runs", printable(&name.key), name.client)
            });
        }
    }
    Ok(())
}

fn details(KeyReport { name, state, .. }: &KeyReport) -> String {
    let retry = match state {
        KeyState::Running => "its answer, when that comes",
        KeyState::Answered => "the kept answer; --body prints it",
        KeyState::Started => "the ID of that run, whose status says how it went; --body prints it",
        KeyState::RunFailed => "that failure again, until `idempotency forget`; --body prints it",
        KeyState::Streamed => "409 idempotency_key_conflict",
        KeyState::TooLarge | KeyState::Unknown => "409 outcome_unknown",
    };
    let lines = [
        ("client", &*name.client),
        ("key", &name.key),
        ("state", &state.to_string()),
        ("a retry gets", retry),
    ];
    table(lines.map(|(name, value)| [name.into(), value.into()]))
}
