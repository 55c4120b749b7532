//! One of Hermes's webhook routes.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::Caveat;
use super::fields::{Fields, is_placeholder};
use super::profile;
use super::value::{Fault, HomeSecret, as_list, is_true, read_secret};
use crate::fingerprint::excerpt;
use crate::hermes::version::{Reading, Readings};
use crate::hermes::webhook::COALESCE_FOR;
use crate::units::days;

#[derive(Debug)]
pub(crate) struct HomeRoute {
    pub secret: HomeSecret,
    pub enabled: bool,
    /// Made by `hermes webhook subscribe`.
    pub subscribed: bool,
    pub events: Vec<String>,
    pub prompt: String,
    pub deliver_only: bool,
    /// Its prompt follows words of Hermes's own, in a job's run.
    fires_cron_job: bool,
    /// How long Hermes may hold an event after taking it, to merge it with later ones.
    pub coalesce_for: Option<Duration>,
    pub profile: Option<String>,
    /// The request headers that its filters look at, as they spell them.
    pub filtered_headers: BTreeSet<String>,
    /// What it reads of a payload.
    pub fields: Fields,
}

impl HomeRoute {
    pub(super) fn new(route: &Value, inherited: &HomeSecret, subscribed: bool, readings: Readings) -> Self {
        let events = as_list(&route["events"]);
        let mut filtered_headers = BTreeSet::new();
        find_headers(&route["filters"], &mut filtered_headers);
        let coalesces = readings.maybe(Reading::V0_20) && route["coalesce"].is_object();
        Self {
            secret: route.get("secret").map_or_else(|| inherited.clone(), read_secret),
            enabled: route["enabled"] != false,
            subscribed,
            events: events.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            prompt: route["prompt"].as_str().unwrap_or_default().to_owned(),
            deliver_only: is_true(&route["deliver_only"]),
            fires_cron_job: readings.surely(Reading::V0_22)
                && route["cron_job"].as_str().is_some_and(|job| !job.is_empty()),
            coalesce_for: coalesces.then(|| coalesce_for(&route["coalesce"])),
            profile: route["profile"]
                .as_str()
                .map(str::trim)
                .filter(|&name| !matches!(name, "" | profile::DEFAULT))
                .map(str::to_owned),
            filtered_headers,
            fields: Fields::of(route, coalesces),
        }
    }

    /// Its `events`, which may be written as one text with commas.
    pub(crate) fn event_types(&self) -> impl Iterator<Item = &str> {
        self.events.iter().flat_map(|text| text.split(',')).map(str::trim)
    }

    /// The first of its events that the guard's `events` do not let through.
    pub(crate) fn event_dropped_by(&self, events: &[String], route: &str) -> Option<Caveat> {
        let event = self
            .event_types()
            .find(|taken| !events.is_empty() && events.iter().all(|event| event.trim() != *taken))?;
        Some(Caveat {
            what: format!(
                "Hermes's route {route} takes the event {:?}, which the guard's `events` drop",
                excerpt(event)
            ),
            fix: "run `hermes-guard sync`, or add it there".into(),
        })
    }

    /// Hermes runs a prompt that begins with `/` as a gateway command, so no payload may have a say
    /// in the first word.
    pub(crate) fn prompt_fault(&self) -> Option<Fault> {
        if self.deliver_only || self.fires_cron_job {
            return None;
        }
        let first_word = self.prompt.split_whitespace().next()?;
        let (before, rest) = first_word.split_once('{')?;
        let (name, _) = rest.split_once('}')?;
        let is_field = is_placeholder(name) && name != "__raw__";
        (is_field && (before.is_empty() || before.starts_with('/'))).then_some(Fault {
            what: "begins with a payload field, so a payload can run gateway commands",
            fix: "put some words before that field",
        })
    }
}

fn find_headers(filter: &Value, found: &mut BTreeSet<String>) {
    let field = filter["field"].as_str().and_then(|field| field.trim().strip_prefix("headers."));
    found.extend(field.map(str::to_owned));
    let inner = ["all", "any", "not"].iter().filter_map(|key| filter.get(key));
    filter.as_array().into_iter().flatten().chain(inner).for_each(|inner| find_headers(inner, found));
}

/// A group runs once it has been quiet for the window, or at the longest wait.
fn coalesce_for(coalesce: &Value) -> Duration {
    let seconds = |key| Duration::try_from_secs_f64(coalesce.get(key)?.as_f64()?).ok();
    let window = seconds("window_seconds").unwrap_or(Duration::from_secs(30));
    window.min(seconds("max_wait_seconds").unwrap_or(COALESCE_FOR)).min(days(1))
}
