//! `history show`

use std::path::Path;

use super::rows;
use crate::cli::output::{Format, table};
use crate::control::{self, StoreCommand};
use crate::inspect::Story;

#[derive(clap::Args)]
pub(super) struct Args {
    /// From the first column of `history`, or the sender's or the guard's ID of the event
    id: String,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, Args { id, format }: Args) -> anyhow::Result<()> {
    let story: Story = control::run_store_command(file, StoreCommand::Story { id })?;
    format.report(&story, |Story { entry, steps, delivery, request, payload, no_payload }| {
        let mut parts = vec![rows::table(steps)];
        if let Some(shown) = delivery {
            let detail =
                if shown.row.detail.is_empty() { String::new() } else { format!(": {}", shown.row.detail) };
            parts.push(table([[format!("It is now {}{detail}", shown.row.state)]]));
        }
        if let Some(request) = request {
            let start = format!("{} {}", request.method, entry.path.as_deref().unwrap_or_default());
            let headers = request.headers.iter().map(|(name, value)| [format!("{name}: {value}")]);
            parts.push(table([[start]].into_iter().chain(headers)));
        }
        parts.push(match payload {
            Some(payload) => {
                let cut = if payload.truncated { ", cut short here" } else { "" };
                quoted(&format!("Payload, {} bytes{cut}:", payload.bytes), &payload.text)
            }
            None => format!("No payload. {}", no_payload.as_deref().unwrap_or_default()),
        });
        let answer = delivery.as_ref().and_then(|shown| shown.row.run.as_ref()?.answer.as_ref());
        parts.extend(answer.map(|answer| quoted("The agent's answer:", answer)));
        parts.join("\n\n")
    });
    Ok(())
}

/// Indented, so that none of its lines can pass for the guard's own.
fn quoted(heading: &str, text: &str) -> String {
    text.lines().fold(heading.to_owned(), |quoted, line| quoted + "\n    " + line)
}
