//! Deliveries and their runs, as text.

use anyhow::Context;

use crate::cli::output::{self, counted, table};
use crate::delivery::{CallbackState, Row, RunReport, Shown};
use crate::hermes::plugin::{RunState, Target};

pub(super) fn listing(rows: &[Row]) -> String {
    if rows.is_empty() {
        return "no deliveries".into();
    }
    let header = ["RECEIVED", "ROUTE", "ID", "STATE", "RUN", "TRIES", "EVENT", "DETAIL"].map(String::from);
    let line = |row: &Row| {
        let (state, tries, event) =
            (row.state.to_string(), row.attempts.to_string(), row.event.clone().unwrap_or("-".into()));
        let run = row.run.as_ref().map_or("-".into(), |run| run.state.to_string());
        let detail = Some(row.detail.clone()).filter(|detail| !detail.is_empty());
        let detail = detail.or_else(|| row.run.as_ref().map(trouble)).unwrap_or_default();
        [row.received.clone(), row.route.clone(), name(row), state, run, tries, event, detail]
    };
    table([header].into_iter().chain(rows.iter().map(line)))
}

pub(super) fn details(Shown { row, body_bytes, .. }: &Shown) -> String {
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
    let lines = lines.into_iter().chain(row.run.iter().flat_map(run_details));
    let mut text =
        table(lines.filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]));
    let Some(run) = &row.run else { return text };
    if run.state == RunState::Succeeded && run.answer.is_none() {
        text += "\n\nthe answer is no longer kept; see the route's queue.keep_delivered";
    }
    let answer = if run.answer_truncated { "the start of the answer" } else { "the answer" };
    for (title, words) in [(answer, &run.answer), ("what Hermes said", &run.error)] {
        if let Some(words) = words {
            // Indented, so that nothing in it can pass for a line of the record.
            text += &format!("\n\n{title}:\n  {}", Vec::from_iter(words.lines()).join("\n  "));
        }
    }
    text
}

fn run_details(run: &RunReport) -> [(&'static str, String); 10] {
    fn or_blank(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let tools = run.tools.as_ref().map(|tools| {
        let calls = Vec::from_iter(tools.iter().map(|(name, count)| format!("{name} ({count})")));
        if calls.is_empty() { "none".into() } else { calls.join(", ") }
    });
    [
        ("run", run.state.to_string()),
        ("reason", reason(run)),
        ("started", or_blank(run.started.as_ref())),
        ("duration", or_blank(run.duration_seconds.map(|seconds| format!("{seconds:.1} s")))),
        ("tools", or_blank(tools)),
        ("model", or_blank(run.model.as_ref())),
        ("tokens", or_blank(run.tokens)),
        ("estimated cost", or_blank(run.cost_usd.map(|usd| format!("{usd:.4} usd")))),
        ("answer to target", or_blank(run.target)),
        ("callback", or_blank(run.callback)),
    ]
}

fn reason(run: &RunReport) -> String {
    Vec::from_iter(run.reason.iter().chain(&run.detail).map(String::as_str)).join(": ")
}

/// What went wrong with a run, if anything did.
fn trouble(run: &RunReport) -> String {
    match (run.state, run.target) {
        (RunState::Succeeded, Some(Target::Failed)) => "its answer did not reach the target".into(),
        (RunState::Succeeded, Some(Target::Unknown)) => "its answer may not have reached the target".into(),
        _ if run.callback == Some(CallbackState::Failed) => "its callback was given up".into(),
        _ if run.callback == Some(CallbackState::Pending) && run.reason.is_none() => {
            "its callback is pending".into()
        }
        _ => reason(run),
    }
}

pub(super) fn print_body(shown: &Shown) -> anyhow::Result<()> {
    let not_kept = "the body is not kept; only a queued route keeps one, for keep_delivered";
    output::print_body(shown.body_base64.as_ref().context(not_kept)?)
}

/// The sender's ID, unless it has none, or one too long to show.
pub(super) fn name(row: &Row) -> String {
    output::printable(row.id.as_ref().filter(|id| id.len() <= 80).unwrap_or(&row.guard_id))
}
