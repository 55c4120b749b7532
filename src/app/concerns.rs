//! What needs an operator right now, for `status`, the console and notifications.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::control::{RouteStatus, Status};
use crate::delivery::{BudgetUse, Summary};
use crate::history::Streak;
use crate::notify::Concern;
use crate::time::Time;
use crate::tls;

/// So many failures in a row are "keeps failing".
pub(super) const STREAK: u64 = 3;
const MAX_NAMES: usize = 5;

/// `streaks` are those of [`STREAK`] or more, by route or client.
pub(super) fn of(
    status: &Status,
    certificate: Option<Range<Time>>,
    streaks: &[(String, Streak)],
) -> Vec<Concern> {
    let mut concerns = outages(status);
    concerns.extend(status.queues.iter().filter(|queue| queue.parked > 0).map(|queue| {
        let (route, level) = (&queue.route, queue.parked);
        let events = if level == 1 { "1 event is".into() } else { format!("{level} events are") };
        let fix = format!("See `hermes-guard deliveries list {route} --parked`, then retry or forget.");
        let all_clear = format!("No event is parked on {route}.");
        Concern {
            level,
            can_fall: true,
            ..concern(format!("parked:{route}"), format!("{events} parked on {route}."), fix, all_clear)
        }
    }));
    concerns.extend(status.queues.iter().filter(|queue| queue.held > 0).map(held));
    concerns.extend(status.routes.iter().filter_map(unfetched_keys));
    concerns.extend(status.runs.summary.budgets.iter().filter_map(spent_budget));
    let mut seen = BTreeSet::new();
    let own = streaks.iter().filter(|(name, streak)| !streak.is_of_strangers && seen.insert(name));
    concerns.extend(own.map(|(name, streak)| failing(name, streak)));
    concerns.extend(bad_signatures(streaks));
    concerns.extend(certificate.and_then(ending_certificate));
    concerns
}

fn outages(status: &Status) -> Vec<Concern> {
    let outages = [
        (
            !status.hermes_up,
            "hermes",
            "Hermes is down.",
            "Queued routes keep their events; direct ones refuse them. Start its gateway.",
            "Hermes is up again.",
        ),
        (
            status.hermes_api_up == Some(false),
            "hermes_api",
            "Hermes's API server is down.",
            "Run `hermes-guard doctor`.",
            "Hermes's API server is up again.",
        ),
        (
            status.runs.summary.provider_down_since.is_some(),
            "provider",
            "Hermes's model provider is failing.",
            "The queues are held. Check its key, credit and status.",
            "The model provider works again.",
        ),
        (
            !status.store_up,
            "store",
            "The guard's store is down.",
            "Events are refused meanwhile. See the guard's log.",
            "The store is up again.",
        ),
    ];
    let present = outages.into_iter().filter(|outage| outage.0);
    present.map(|(_, key, text, fix, all_clear)| concern(key, text, fix, all_clear)).collect()
}

fn held(&Summary { ref route, held: level, held_at_bound, .. }: &Summary) -> Concern {
    let requests = if level == 1 { "1 request is".into() } else { format!("{level} requests are") };
    let bound = if held_at_bound {
        " The route or one such body is at its bound, so more are refused and not kept."
    } else {
        ""
    };
    let concern = concern(
        format!("held:{route}"),
        format!("{requests} held on {route}, with the same signed bytes as an earlier event.{bound}"),
        format!(
            "See `hermes-guard deliveries list {route} --held`, then retry what the sender sent and forget any replay. With `trust_from`, the sender's own run unasked."
        ),
        format!("No request is held on {route}."),
    );
    Concern { level, can_fall: true, ..concern }
}

fn unfetched_keys(route: &RouteStatus) -> Option<Concern> {
    let (name, (cause, stale_until)) = (&route.name, route.key_trouble()?);
    let (level, effect) = match stale_until {
        Some(until) => (1, format!("The last ones serve until {until}.")),
        None => (2, "Its sender gets 503 meanwhile.".into()),
    };
    let concern = concern(
        format!("keys:{name}"),
        format!("The keys of {name} cannot be fetched: {cause}."),
        format!("{effect} Run `hermes-guard doctor`."),
        format!("The keys of {name} have been fetched."),
    );
    Some(Concern { level, is_in_memory: true, ..concern })
}

fn spent_budget(BudgetUse { route, budget, spent_until, .. }: &BudgetUse) -> Option<Concern> {
    let (until, of) = (spent_until.as_ref()?, route.as_deref().unwrap_or("all routes"));
    Some(concern(
        format!("budget:{}:{budget}", route.as_deref().unwrap_or_default()),
        format!("The budget of {budget} for {of} is spent."),
        format!("No run starts until {until}, unless you raise it."),
        format!("The budget of {budget} for {of} has room again."),
    ))
}

fn failing(name: &str, Streak { step, count, outcome, .. }: &Streak) -> Concern {
    let last = if outcome == "failed" { String::new() } else { format!(", the last with `{outcome}`") };
    let concern = concern(
        format!("failing:{name}"),
        format!("{name} keeps failing: {count} {step}s in a row{last}."),
        format!("`hermes-guard history --route {name} --outcome failed` says why."),
        format!("{name} has stopped failing."),
    );
    Concern { is_in_memory: true, ..concern }
}

/// One concern for all routes, since a stranger can raise it on each. It is told again on each day that
/// brings more, or a stranger's on one route would hide a wrong secret on another.
fn bad_signatures(streaks: &[(String, Streak)]) -> Option<Concern> {
    let streaks = streaks.iter().filter(|(_, streak)| streak.is_of_strangers);
    let day = streaks.clone().map(|(_, streak)| streak.at.secs().unsigned_abs() / 86_400).max()?;
    let routes = Vec::from_iter(streaks.map(|(route, _)| &**route));
    let more = if routes.len() > MAX_NAMES { " and more" } else { "" };
    let names = routes.chunks(MAX_NAMES).next()?.join(", ");
    let concern = concern(
        "signatures",
        format!("The latest requests to {names}{more} were all refused, for their signature or their path."),
        "They may be a stranger's; `hermes-guard history --outcome refused` says more. If a secret is wrong, mend it without a restart, and `history recheck` saves the events.",
        "Requests have stopped being refused for their signature or their path.",
    );
    Some(Concern { level: day, is_of_strangers: true, ..concern })
}

fn ending_certificate(life: Range<Time>) -> Option<Concern> {
    let (end, now) = (life.end, Time::now());
    if !tls::is_near_expiry(&life, now) {
        return None;
    }
    let left = end.since(now);
    let (text, level) = match left.as_secs() / 86_400 {
        _ if end == Time::default() => ("No certificate has been issued yet.".into(), 3),
        _ if left.is_zero() => (format!("The certificate expired at {end}."), 3),
        days => (format!("The certificate expires at {end}."), if days < 2 { 2 } else { 1 }),
    };
    let fix = "Renew it, or see in `hermes-guard status` why ACME has not.";
    Some(Concern { level, ..concern("certificate", text, fix, "The certificate has been renewed.") })
}

fn concern(
    key: impl Into<String>,
    text: impl Into<String>,
    fix: impl Into<String>,
    all_clear: impl Into<String>,
) -> Concern {
    Concern {
        key: key.into(),
        text: text.into(),
        fix: fix.into(),
        all_clear: all_clear.into(),
        ..Concern::default()
    }
}
