//! A page of the history.

use std::sync::Arc;

use anyhow::ensure;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;
use tokio::task::spawn_blocking;

use crate::config::{Config, suggest};
use crate::hermes::plugin::RunState;
use crate::history::{Class, Diagnosis, Entry, EntryId, Found, History, Party, Query, Step, StrangerRequest};
use crate::outcome::{Outcome, TlsFailure};
use crate::scheme::diagnose::NO_USUAL_CAUSE;
use crate::telemetry::UNKNOWN;
use crate::time::Time;
use crate::webhook::recheck::Recheck;

const MAX_ROWS: usize = 1000;
/// The classes, and the outcomes that have no type of their own.
const OTHER_WORDS: [&str; 15] = [
    "skipped",
    "refused",
    "failed",
    "filtered",
    "parked",
    "held",
    "sent",
    "abandoned",
    "retry",
    "stop",
    "forget",
    "pause",
    "resume",
    "recheck",
    "test",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    /// A route's name, or an API client's.
    pub route: Option<String>,
    pub outcomes: Vec<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub search: Option<String>,
    /// The `next` of the page before.
    pub before: Option<String>,
    pub limit: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Page {
    /// Newest first.
    pub entries: Vec<Row>,
    /// `None` on the last page.
    pub next: Option<String>,
    /// Why authentic requests may be missing from it.
    pub journal_error: Option<String>,
}

/// An entry, as it is reported.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Row {
    pub id: String,
    /// Of its latest repeat.
    pub at: String,
    pub first_at: String,
    pub count: u64,
    pub route: Option<String>,
    pub client: Option<String>,
    pub step: Step,
    pub outcome: String,
    pub class: Class,
    pub status: Option<u16>,
    pub source: Option<String>,
    pub delivery_id: Option<String>,
    pub guard_id: Option<String>,
    pub event: Option<String>,
    pub path: Option<String>,
    pub detail: Option<String>,
    /// Why its signature fails, or else what a recheck would make of it.
    pub cause: Option<String>,
    pub duration_ms: Option<u64>,
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub authentic: bool,
    pub can_recheck: bool,
    /// It was refused, but verifies under the present configuration.
    pub authentic_now: bool,
}

pub(crate) async fn page(
    history: &History,
    config: &Arc<Config>,
    selection: Selection,
) -> anyhow::Result<Page> {
    let Selection { route, outcomes, since, until, search, before, limit } = selection;
    ensure!(
        since.zip(until).is_none_or(|(since, until)| since < until),
        "`until` is not after `since`; a date stands for its first moment"
    );
    let limit = limit.clamp(1, MAX_ROWS);
    let before = before.map(|before| before.parse()).transpose()?;
    let mut outcomes = outcomes.iter().map(|word| outcome_word(word)).collect::<Result<Vec<_>, _>>()?;
    if outcomes.iter().any(|word| word == Outcome::Ignored.word()) {
        // A filtered event is `ignored` in its answer, the log and the metrics, so that word finds it too.
        outcomes.push("filtered".into());
    }
    let query = Query {
        party: route.map(|route| route.trim().to_owned()),
        outcomes,
        since,
        before: before.into_iter().chain(until.map(EntryId::at)).min(),
        search: search.map(|text| text.trim().to_owned()),
        limit: limit.saturating_add(1),
        ..Query::default()
    };
    let (mut found, journal) = history.find(&query).await;
    // A route that has been removed still has its entries.
    if let Some(name) =
        query.party.filter(|name| found.is_empty() && name != UNKNOWN && !config.clients.contains_key(name))
    {
        config.route(&name)?;
    }
    let journal_error = journal.err().map(|error| error.to_string());
    let has_more = found.len() > limit;
    found.truncate(limit);
    let next = if has_more { found.last().map(|last| last.entry.latest.to_string()) } else { None };
    Ok(Page { entries: rows(history, config, found).await?, next, journal_error })
}

/// Diagnoses the bad signatures among them. That is costly, so it is done only here, off the runtime's
/// threads, and once for each configuration.
pub(super) async fn rows(
    history: &History,
    config: &Arc<Config>,
    found: Vec<Found>,
) -> anyhow::Result<Vec<Row>> {
    let request = |found: &Found| {
        if found.is_authentic { None } else { history.ring.request(found.party(), found.entry.id) }
    };
    let found = Vec::from_iter(found.into_iter().map(|found| (request(&found), found)));
    let config = config.clone();
    let describe = move |(request, found): (Option<Arc<StrangerRequest>>, Found)| {
        let diagnosis = request.and_then(|request| diagnose(&config, &found.party, &request));
        Row::new(found, diagnosis)
    };
    Ok(spawn_blocking(move || found.into_iter().map(describe).collect()).await?)
}

/// `None` unless the whole request was captured.
fn diagnose(config: &Config, route: &str, request: &StrangerRequest) -> Option<Diagnosis> {
    let (route, capture) = (config.routes.get(route)?, request.capture.as_ref()?);
    let mut known = capture.diagnosis.lock();
    if known.as_ref().is_none_or(|&(generation, _)| generation != config.generation) {
        let recheck = Recheck { config, route, headers: &request.headers, capture };
        let verified = recheck.verify();
        let is_authentic_now = verified.is_ok();
        let text = match verified.map(|verified| recheck.event(verified)) {
            Err(_) => recheck.diagnose().unwrap_or_else(|| NO_USUAL_CAUSE.into()),
            Ok(Err(refusal)) => format!("it is authentic now, but {}", refusal.detail),
            Ok(Ok(event)) => match &event.filtered_by {
                Some(dropped) => format!("it is authentic now, but filtered: {dropped}"),
                None => "it is authentic now, and a recheck delivers it".into(),
            },
        };
        *known = Some((config.generation, Diagnosis { is_authentic_now, text }));
    }
    known.as_ref().map(|(_, diagnosis)| diagnosis.clone())
}

/// A misspelt word would find nothing, and so look like good news.
fn outcome_word(word: &str) -> anyhow::Result<String> {
    let word = word.trim().to_lowercase().replace(['-', ' '], "_");
    let mut known: Vec<&str> = OTHER_WORDS.into();
    known.extend(Outcome::iter().map(Outcome::word));
    known.extend(TlsFailure::iter().map(<&str>::from));
    known.extend(RunState::value_variants().iter().map(|&state| <&str>::from(state)));
    known.sort_unstable();
    known.dedup();
    ensure!(known.contains(&&*word), "there is no outcome {word:?}; {}", suggest(&word, &known));
    Ok(word)
}

impl Row {
    fn new(found: Found, diagnosis: Option<Diagnosis>) -> Self {
        let Party { is_client, name } = found.party();
        let name = (name != UNKNOWN).then(|| name.to_owned());
        let (route, client) = if is_client { (None, name) } else { (name, None) };
        let first_at = found.entry.first_at().precise();
        let Entry {
            id,
            latest,
            count,
            step,
            outcome,
            class,
            status,
            source,
            delivery_id,
            guard_id,
            event,
            path,
            detail,
            duration_ms,
            tokens,
            cost_usd,
            may_be_copy: _,
        } = found.entry;
        Self {
            id: id.to_string(),
            at: latest.time().precise(),
            first_at,
            outcome: outcome.into(),
            authentic: found.is_authentic,
            can_recheck: diagnosis.is_some(),
            authentic_now: diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.is_authentic_now),
            cause: diagnosis.map(|diagnosis| diagnosis.text),
            count,
            route,
            client,
            step,
            class,
            status,
            source,
            delivery_id,
            guard_id,
            event,
            path,
            detail,
            duration_ms,
            tokens,
            cost_usd,
        }
    }
}
