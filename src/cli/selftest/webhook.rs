//! The checks of one route.

use std::time::Duration;

use anyhow::anyhow;
use serde_json::json;

use super::{CheckResult, Checklist, Observed, new_id};
use crate::cli::sender::Sender;
use crate::config::{Config, Route};
use crate::control::{self, Command, StoreCommand};
use crate::delivery::{Row, Selection, Stage};
use crate::hermes::health::Readiness;
use crate::hermes::home::Home;
use crate::scheme::{Draft, Place};
use crate::time::Time;

const NOTE: &str = "This is a hermes-guard selftest. No action is needed.";
const IGNORED: &str = "it was authentic, but a filter ignored it; try `send` with a real payload";
const QUEUE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) fn test(
    sender: &Sender,
    config: &Config,
    route: &Route,
    run_agent: bool,
    mut checklist: Checklist,
) -> anyhow::Result<()> {
    let post = |draft: &Draft| sender.post(draft).map(Observed::from);
    let scheme = route.scheme();
    let unsigned = event(sender, config, route)?;
    let observed = post(&Draft { body: Default::default(), ..unsigned.clone() })?;
    if observed.word == "forbidden" && !route.allow_from.is_empty() {
        checklist.skip("all", "this machine is not in the route's allow_from");
        return Ok(());
    }
    if let Err(why) = sender.certificate.passes(route.client_ca.as_ref()) {
        checklist.expect("certificate", &observed, &[(401, "bad_certificate")]);
        checklist.skip("all else", &why);
        return Ok(());
    }
    checklist.expect("unsigned", &observed, &[(401, "missing_signature")]);
    let oversize = Draft { body: vec![b' '; route.max_body.saturating_add(1)].into(), ..unsigned.clone() };
    checklist.expect("oversize", &post(&oversize)?, &[(413, "too_large")]);
    if scheme.algorithm.is_public() {
        checklist.skip("signed", "only the sender has the key that signs");
        return Ok(());
    }
    if route.verifier.credentials.is_empty() {
        checklist.skip("signed", "the sender has not delivered its secret yet; see `hermes-guard enrol`");
        return Ok(());
    }

    let signed = match Sender::sign(route, unsigned.clone(), Time::now()) {
        Ok(signed) if signed.body.len() < route.max_body => signed,
        Ok(_) => {
            checklist.skip("signed", "the test's event is larger than max_body");
            return Ok(());
        }
        Err(error) => {
            checklist.add("signed", CheckResult::Fail, error.to_string());
            return Ok(());
        }
    };
    let altered = if !scheme.signs_body() {
        let wrong = scheme.credential("selftest:wrong".into(), Time::NEVER);
        wrong
            .and_then(|wrong| scheme.sign(&wrong, unsigned.clone(), Time::now()))
            .map_err(|cause| anyhow!(cause))?
    } else {
        Draft { body: [&signed.body[..], b" "].concat().into(), ..signed.clone() }
    };
    checklist.expect("altered", &post(&altered)?, &[(401, "bad_signature")]);
    if scheme.timestamp.is_some() {
        let long_ago = Time::now() - route.verifier.tolerance.saturating_mul(2) - Duration::from_mins(1);
        checklist.expect(
            "stale",
            &post(&Sender::sign(route, unsigned, long_ago)?)?,
            &[(401, "stale_timestamp")],
        );
    } else {
        checklist.skip("stale", "this sender signs no timestamp");
    }
    if run_agent { genuine(sender, config, route, &signed, checklist) } else { Ok(()) }
}

/// One run, which neither a copy nor a replay may repeat.
fn genuine(
    sender: &Sender,
    config: &Config,
    route: &Route,
    signed: &Draft,
    mut checklist: Checklist,
) -> anyhow::Result<()> {
    let post = |draft: &Draft| sender.post(draft).map(Observed::from);
    let scheme = route.scheme();
    let sent = Time::now();
    let observed = post(signed)?;
    if observed.word == "ignored" {
        checklist.skip("genuine", IGNORED);
        return Ok(());
    }
    // A 204 has no body to give the word.
    let taken = matches!(
        (observed.status, &*observed.word),
        (200 | 202, "accepted" | "coalesced" | "delivered" | "queued") | (204, _)
    );
    checklist.record("genuine", &observed, taken, "accepted, delivered or queued");
    if !taken {
        return Ok(());
    }
    if route.is_queued() {
        forwarded(config, route, sent, &mut checklist);
    }
    let duplicate =
        scheme.success.filter(|&status| status == 204).map_or((200, "duplicate"), |status| (status, ""));
    let replay = (409, "replay");
    let remembers_content =
        !scheme.is_token() && (scheme.timestamp.is_some() || route.replay_window.is_some());
    match (route.id.is_empty(), remembers_content) {
        (false, _) => checklist.expect("duplicate", &post(signed)?, &[duplicate]),
        (true, true) => checklist.expect("duplicate", &post(signed)?, &[duplicate, replay]),
        (true, false) => checklist.skip("duplicate", "this route has nothing to know an event by"),
    }
    match route.id.first() {
        _ if !remembers_content => {
            checklist.skip("replay", "this route cannot tell a replay from a new event")
        }
        Some(place @ Place::Header(_)) if !scheme.covers(place) => {
            let mut replayed = signed.clone();
            replayed.put(place, &new_id()).map_err(|cause| anyhow!(cause))?;
            checklist.expect("replay", &post(&replayed)?, &[replay]);
        }
        _ => checklist.skip("replay", "it has no unsigned ID to change, so a replay is the duplicate above"),
    }
    Ok(())
}

/// A new event, made to pass the route's filters and Hermes's `events`.
fn event(sender: &Sender, config: &Config, route: &Route) -> anyhow::Result<Draft> {
    let theirs = Home::read(&config.hermes.home, None)
        .ok()
        .flatten()
        .and_then(|mut home| home.routes.remove(&route.name));
    let theirs = theirs.map(|theirs| theirs.events).unwrap_or_default();
    let mut kinds = route.filter.events.iter().chain(&theirs);
    let kind = kinds.find(|kind| theirs.is_empty() || theirs.contains(kind));

    let id = new_id();
    // Pub/Sub has its ID within `message`.
    let is_within_message =
        |place: &Place| matches!(place, Place::Field(path) if path.steps().starts_with(&["message".into()]));
    let note = if route.id.iter().chain(&route.event).any(is_within_message) { "note" } else { "message" };
    let body = json!({ "selftest": id, note: NOTE }).to_string().into();
    let mut draft = sender.draft(route, body, route.id.first().map(|_| &*id), kind.map(String::as_str))?;
    for condition in &route.filter.require {
        // A path that cannot be filled leaves an event that is ignored, and reported so.
        if let Some(value) = condition.any_of.first() {
            let _ = draft.put(&Place::Field(condition.path.clone()), value);
        }
    }
    Ok(draft)
}

/// The answer to a queued event says nothing of Hermes, so this waits for the queue to send it.
fn forwarded(config: &Config, route: &Route, since: Time, checklist: &mut Checklist) {
    let selection = Selection { route: Some(route.name.clone()), since: Some(since), ..Selection::default() };
    let list = Command::Store(StoreCommand::List { selection, limit: 1000 });
    let first = || {
        let Ok(Some(rows)) = control::request_if_running::<Vec<Row>>(&config.origin.file, &list) else {
            return None;
        };
        rows.into_iter().find(|row| row.state != Stage::Filtered)
    };
    let is_settled = |row: &Row| {
        !matches!(row.state, Stage::Waiting | Stage::Sending)
            || !matches!(&*row.detail, "" | Readiness::STARTING)
    };
    while Time::now() < since + QUEUE_TIMEOUT + config.hermes.startup_wait
        && first().is_some_and(|row| !is_settled(&row))
    {
        std::thread::sleep(Duration::from_millis(100));
    }
    let (result, detail) = match first().map(|row| (row.state, row.detail)) {
        None => (CheckResult::Skip, "that guard's queue cannot be seen from here".into()),
        Some((Stage::Delivered | Stage::Coalesced, _)) => (CheckResult::Pass, "Hermes took it".into()),
        Some((Stage::Ignored, _)) => (CheckResult::Skip, IGNORED.into()),
        Some((state, detail)) if detail.is_empty() => {
            (CheckResult::Fail, format!("still {state}; is the queue paused, or long?"))
        }
        Some((state, detail)) => (CheckResult::Fail, format!("{state}: {detail}")),
    };
    checklist.add("forwarded", result, detail);
}
