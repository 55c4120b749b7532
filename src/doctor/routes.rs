//! Do the guard and Hermes mean the same by each route, and are Hermes's routes safe?

use std::time::Duration;

use secrecy::ExposeSecret;

use super::{Finding, problem, warning};
use crate::config::{Adoption, Config, Route};
use crate::hermes::home::{self, Home};
use crate::hermes::webhook::{EVENT_HEADER, may_pass};
use crate::scheme::{Header, Place};

pub(super) fn examine(config: &Config, home: &Home) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, theirs) in home.routes.iter().filter(|(_, theirs)| theirs.enabled) {
        let faults = [("secret", theirs.secret.as_ref().err().copied()), ("prompt", theirs.prompt_fault())];
        findings.extend(faults.into_iter().filter_map(|(part, fault)| {
            fault.map(|fault| {
                problem(part, format!("the {part} of Hermes's route {name} {}", fault.what), fault.fix)
            })
        }));
        if !config.routes.contains_key(name) && Adoption::of(name, theirs, None).is_ok() {
            let what = format!("Hermes has a route {name}, which the guard does not serve");
            findings.push(warning("route", what, "run `hermes-guard sync`, or remove it from Hermes"));
        }
    }
    for (name, ours) in &config.routes {
        match home.routes.get(name).filter(|theirs| theirs.enabled) {
            Some(theirs) => findings.extend(compare(ours, theirs).into_iter().chain(limits(ours, home))),
            None => findings.push(problem(
                "route",
                format!("the guard serves {name}, but Hermes has no such route, or has it disabled"),
                format!("add or enable it in Hermes, or remove [routes.{name}]"),
            )),
        }
    }
    findings
}

fn compare(ours: &Route, theirs: &home::HomeRoute) -> Vec<Finding> {
    let name = &ours.name;
    let mut findings = Vec::new();
    if theirs.secret.as_ref().is_ok_and(|secret| secret.expose_secret() != ours.hermes_secret.expose_secret())
    {
        let what =
            format!("the guard and Hermes hold different secrets for {name}, so Hermes refuses its events");
        findings.push(problem(
            "secret",
            what,
            format!("set hermes_secret = {{ hermes = true }} in [routes.{name}]"),
        ));
    }
    if let Some(held) = theirs.coalesce_for {
        findings.push(warning(
            "coalesce",
            format!(
                "Hermes coalesces {name}: it holds an event in memory for {} s, and loses it at a restart",
                held.as_secs()
            ),
            "run `hermes-guard pause --wait` before each restart, or remove `coalesce`",
        ));
    }
    let stale = theirs.event_dropped_by(&ours.filter.events, name);
    findings.extend(stale.map(|found| warning("events", found.what, found.fix)));
    findings.extend(mixed_batches(ours, theirs));
    let hidden =
        ours.scheme().batch.as_ref().and_then(|batch| theirs.fields.hidden_of_batch(&batch.field, name));
    findings.extend(hidden.map(|found| warning("prompt", found.what, found.fix)));
    let keep = &ours.filter.keep;
    findings.extend(theirs.fields.dropped_by(keep, name).map(|found| problem("keep", found.what, found.fix)));
    findings
        .extend(theirs.fields.doubt_about(keep, name).map(|found| warning("keep", found.what, found.fix)));
    for spelling in theirs.filtered_headers.iter().filter(|spelling| !is_passed(ours, spelling)) {
        let fix = match Header::parse(spelling) {
            Ok(header) if may_pass(&header, ours.scheme(), &ours.event) => {
                format!("put {spelling:?}, in that letter case, in pass_headers of [routes.{name}]")
            }
            _ => "that header is never passed on; filter on the payload instead".into(),
        };
        let what = format!("Hermes filters {name} on the header {spelling}, which the guard does not pass");
        findings.push(problem("header", what, fix));
    }
    findings
}

/// Hermes is told one type for a whole batch, so the guard must drop the items of any type that Hermes would.
fn mixed_batches(ours: &Route, theirs: &home::HomeRoute) -> Option<Finding> {
    let (name, filter, batch) = (&ours.name, &ours.filter, ours.scheme().batch.as_ref()?);
    let is_in_item =
        |place: &Place| matches!(place, Place::Field(path) if path.below(&batch.field).is_some());
    let is_taken = |event: &String| theirs.event_types().any(|taken| taken == event);
    let agrees = |events: &[String]| !events.is_empty() && events.iter().all(is_taken);
    let is_safe = theirs.events.is_empty()
        || !ours.event.iter().any(is_in_item)
        || agrees(&filter.events)
        || agrees(&filter.events_in_hermes);
    (!is_safe).then(|| {
        problem(
            "events",
            format!("{name} passes types that Hermes's `events` drop, and Hermes judges a batch by its first item, so wanted items are lost"),
            format!("give [routes.{name}] the same `events` as Hermes has"),
        )
    })
}

/// Whether Hermes gets the header in just this spelling.
fn is_passed(route: &Route, spelling: &str) -> bool {
    let event_headers = route.event.iter().filter_map(Place::header);
    let configured = route.pass_headers.iter().chain(event_headers).map(|header| header.spelling.as_str());
    let own = ["Content-Type", "User-Agent", "X-Forwarded-For"]
        .into_iter()
        .chain((!route.event.is_empty()).then_some(EVENT_HEADER));
    configured.chain(own).find(|passed| passed.eq_ignore_ascii_case(spelling)) == Some(spelling)
}

fn limits(route: &Route, home: &Home) -> Vec<Finding> {
    let (name, limit) = (&route.name, home.rate_limit);
    let mut findings = Vec::new();
    // The most that the guard lets through in any one minute.
    let peak = route.rate.map(|quota| {
        let per_minute = Duration::from_mins(1).div_duration_f64(quota.replenish_interval());
        u64::from(quota.burst_size().get()).saturating_add(per_minute as u64)
    });
    if peak.is_none_or(|peak| peak > limit) {
        let admits = peak.map_or("any number of".into(), |peak| peak.to_string());
        let raise =
            peak.map(|peak| format!(", or raise Hermes's extra.rate_limit to {peak}")).unwrap_or_default();
        findings.push(problem(
            "rate",
            format!("{name} admits {admits} events in a minute (rate plus burst), but Hermes's rate_limit is {limit}"),
            format!("lower its rate and burst to total {limit}{raise}"),
        ));
    }
    if route.max_body as u64 > home.max_body {
        findings.push(problem(
            "size",
            format!(
                "{name} admits {} bytes, but Hermes's max_body_bytes is {}",
                route.max_body, home.max_body
            ),
            format!("lower its max_body, or raise Hermes's extra.max_body_bytes to {}", route.max_body),
        ));
    }
    findings
}
