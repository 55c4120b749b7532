//! `status`

use std::collections::BTreeMap;
use std::path::Path;

use super::output::{Format, table};
use crate::control::{self, Command, RunStatus, Status};
use crate::delivery::{BudgetUse, Summary};
use crate::telemetry::{Counts, UNKNOWN};

pub(super) fn run(file: &Path, format: Format) -> anyhow::Result<()> {
    let status: Status = control::request(file, &Command::Status)?;
    format.report(&status, |status| {
        let parts = [
            overview(status),
            concerns(status),
            routes(status),
            blocked(status),
            ended_runs(status),
            budgets(status),
            clients(status),
            rotations(status),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    });
    Ok(())
}

fn overview(status: &Status) -> String {
    let up = |up| if up { "up" } else { "DOWN" }.to_owned();
    let public: Vec<_> = status.addresses.public.iter().map(ToString::to_string).collect();
    let api = String::from_iter(status.addresses.api.iter().map(|address| format!(", API {address}")));
    let certificate = match (&*status.tls, &status.certificate_expires) {
        ("off", _) => "none: TLS is off".into(),
        (source, Some(expiry)) => format!("{source}, expires {expiry}"),
        (source, None) => format!("{source}, NOT ISSUED yet"),
    };
    let reload = if status.last_reload_ok {
        "loaded"
    } else {
        "the last reload FAILED; `hermes-guard reload` says why"
    };
    let lines = [
        (
            "guard",
            format!("{}, on {}{api}, admin {}", status.version, public.join(" and "), status.addresses.admin),
        ),
        (
            "Hermes",
            if status.hermes_up && status.hermes_starting {
                "up, and still starting".into()
            } else {
                up(status.hermes_up)
            },
        ),
    ];
    let api = status.hermes_api_up.map(|is_up| ("Hermes's API", up(is_up)));
    let own =
        [("store", up(status.store_up)), ("certificate", certificate), ("configuration", reload.into())];
    let home = status.hermes_home_errors.iter().map(|error| ("Hermes's home", format!("ERROR {error}")));
    let order =
        status.acme_order_error.iter().map(|error| ("ACME", format!("the last order FAILED: {error}")));
    let unsaved = status
        .acme_unsaved_files
        .iter()
        .map(|file| ("ACME", format!("NOT SAVED, and lost at a restart: {file}")));
    let failure =
        status.store_error.iter().map(|error| ("store", format!("FAILED in the last minute: {error}")));
    let loss = status.store_lost_at.iter().map(|at| {
        (
            "store",
            format!("LOST its records at {at}; waiting events may be gone, and old requests can run again"),
        )
    });
    let history = status.history_error.iter().map(|error| ("history", format!("NOT WRITTEN: {error}")));
    let errors = failure.chain(loss).chain(history).chain(home).chain(order).chain(unsaved);
    table(
        lines
            .into_iter()
            .chain(api)
            .chain(own)
            .chain(runs(status))
            .chain(errors)
            .map(|(name, value)| [name.into(), value]),
    )
}

fn concerns(status: &Status) -> String {
    table(
        status
            .concerns
            .iter()
            .map(|concern| ["attention:".into(), format!("{} {}", concern.text, concern.fix)]),
    )
}

fn runs(status: &Status) -> Vec<(&'static str, String)> {
    let RunStatus { tracked, max_concurrent, unenforced, summary, .. } = &status.runs;
    if status.routes.is_empty() {
        return Vec::new();
    }
    let by_route = summary.in_progress.iter().map(|(route, count)| format!(", {count} on {route}"));
    let tracking = match tracked {
        Some(true) => format!(
            "tracked; {} of at most {max_concurrent} in progress{}",
            summary.in_progress.values().sum::<usize>(),
            String::from_iter(by_route)
        ),
        Some(false) => "not tracked; `hermes-guard plugin install` adds that to Hermes".into(),
        None => "not tracked until Hermes answers with the plugin".into(),
    };
    let outage = summary.provider_down_since.iter().map(|since| {
        ("provider", format!("FAILING since {since}; the queues are held, and one event at a time tries it"))
    });
    let unenforced = unenforced.iter().map(|why| ("runs", format!("NOT ENFORCED: {why}")));
    let held = summary.coalescing_seconds.iter().map(|(route, seconds)| {
        (
            "coalesced",
            format!("Hermes may hold events of {route} for {seconds} s more; a restart would lose them"),
        )
    });
    [("runs", tracking)].into_iter().chain(held).chain(outage).chain(unenforced).collect()
}

fn ended_runs(status: &Status) -> String {
    let word = |(word, count): (&String, &u64)| match word.as_str() {
        "unhandled" => format!("{count} NEED YOU (see `deliveries list`)"),
        word => format!("{count} {}", word.replace("callback_", "callback ")),
    };
    let row = |(route, counts): (&String, &BTreeMap<_, _>)| {
        [route.clone(), Vec::from_iter(counts.iter().map(word)).join(", ")]
    };
    let mut rows = vec![["RUNS OF".into(), format!("SINCE {}", status.recent_since)]];
    rows.extend(status.recent_runs.iter().map(row));
    table_unless_empty(rows)
}

fn budgets(status: &Status) -> String {
    let row = |budget: &BudgetUse| {
        let spent = budget.spent_until.as_ref().map(|until| format!(", SPENT until {until}"));
        let used = format!("{}{}", budget.used, spent.unwrap_or_default());
        [budget.budget.clone(), budget.route.clone().unwrap_or("all routes".into()), used]
    };
    let mut rows = vec![["BUDGET", "OF", "USED"].map(String::from)];
    rows.extend(status.runs.summary.budgets.iter().map(row));
    table_unless_empty(rows)
}

fn routes(status: &Status) -> String {
    let row = |name: &str, scheme: &str, delivery: &str| {
        let queue = status.queues.iter().find(|queue| queue.route == name).map_or("-".into(), queue);
        [name.into(), scheme.into(), delivery.into(), queue, outcomes(&status.recent_requests, name)]
    };
    let mut rows = vec![
        ["ROUTE", "SCHEME", "DELIVERY", "QUEUE", &format!("SINCE {}", status.recent_since)].map(String::from),
    ];
    rows.extend(status.routes.iter().map(|route| {
        let pinned = if route.pinned { " (pinned)" } else { "" };
        row(&route.name, &format!("{}{pinned}", route.scheme), &route.delivery)
    }));
    rows.extend(
        status.queues.iter().filter(|queue| !queue.configured).map(|queue| row(&queue.route, "-", "REMOVED")),
    );
    rows.extend(status.recent_requests.contains_key(UNKNOWN).then(|| row(UNKNOWN, "-", "-")));
    table_unless_empty(rows)
}

fn blocked(status: &Status) -> String {
    let line = |queue: &Summary| Some([format!("{} is blocked:", queue.route), queue.blocked.clone()?]);
    table(status.queues.iter().filter_map(line))
}

fn clients(status: &Status) -> String {
    let strangers = status.recent_calls.contains_key(UNKNOWN).then_some(UNKNOWN);
    let names = status.clients.iter().map(String::as_str).chain(strangers);
    let mut rows = vec![["API CLIENT".into(), format!("SINCE {}", status.recent_since)]];
    rows.extend(names.map(|name| [name.into(), outcomes(&status.recent_calls, name)]));
    table_unless_empty(rows)
}

/// The routes and clients that have several secrets.
fn rotations(status: &Status) -> String {
    let owners = status.routes.iter().map(|route| (&route.name, &route.secrets)).chain(&status.client_keys);
    let mut rows = vec![["ROTATING", "SECRET", "USES", "LAST USED", "UNTIL"].map(String::from)];
    for (name, secrets) in owners.filter(|(_, secrets)| secrets.len() > 1) {
        rows.extend(secrets.iter().map(|secret| {
            let [last_used, until] =
                [&secret.last_used, &secret.until].map(|at| at.clone().unwrap_or("-".into()));
            [name.clone(), secret.source.clone(), secret.uses.to_string(), last_used, until]
        }));
    }
    table_unless_empty(rows)
}

/// The first row is the heading, which is not printed alone.
fn table_unless_empty<const N: usize>(rows: Vec<[String; N]>) -> String {
    if rows.len() > 1 { table(rows) } else { String::new() }
}

fn queue(queue: &Summary) -> String {
    let notes = [
        Some(format!("{} waiting", queue.waiting)),
        (queue.waiting > 0).then(|| format!("oldest {} s", queue.oldest_age_seconds)),
        (queue.parked > 0).then(|| format!("{} PARKED", queue.parked)),
        (queue.held > 0).then(|| format!("{} HELD", queue.held)),
        queue.paused.then(|| "PAUSED".into()),
        queue.blocked.is_some().then(|| "BLOCKED".into()),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn outcomes(counts: &Counts, name: &str) -> String {
    counts.get(name).map_or("-".into(), |outcomes| {
        outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect::<Vec<_>>().join(", ")
    })
}
