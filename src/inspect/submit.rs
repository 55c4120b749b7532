//! Events that an operator hands in: a refused request that has become authentic, and a test event.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::record::record_authentic;
use crate::config::{Config, Route};
use crate::delivery::Event;
use crate::fingerprint::{Fingerprint, excerpt};
use crate::history::{Class, Entry, History, Party, Query, Sample, Step};
use crate::outcome::{Outcome, Refusal};
use crate::payload::Payload;
use crate::scheme::{Draft, Verified};
use crate::webhook::recheck::Recheck;
use crate::webhook::{Door, event};

const NO_ID: &str =
    "it has no ID, so its sender's other tries cannot be told from other events, and one may have run";

pub(crate) struct Submitter<'a> {
    pub config: &'a Arc<Config>,
    pub history: &'a History,
    pub door: &'a Door,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RecheckRequest {
    /// The entries' or the sender's. Empty selects all that can be rechecked.
    pub ids: Vec<String>,
    pub route: Option<String>,
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rechecked {
    pub id: String,
    pub route: String,
    pub delivery_id: Option<String>,
    pub authentic: bool,
    /// The guard has answered for it, now or as an earlier copy.
    pub delivered: bool,
    /// `None` for one that a dry run would deliver.
    pub outcome: Option<String>,
    pub detail: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TestEvent {
    route: String,
    body: String,
    event: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Tested {
    status: Option<u16>,
    outcome: String,
    detail: Option<String>,
    /// Its entry in the history.
    entry: Option<String>,
}

impl Submitter<'_> {
    /// Oldest first. An ID that finds nothing is an error before any is delivered.
    pub(crate) async fn recheck(&self, request: RecheckRequest) -> anyhow::Result<Vec<Rechecked>> {
        let mut captured = self.history.ring.captured();
        if let Some(only) = &request.route {
            self.config.route(only)?;
            captured.retain(|(route, _)| route == only);
        }
        let has_id = |Sample { entry, .. }: &Sample, id: &str| {
            entry.id.to_string().eq_ignore_ascii_case(id.trim())
                || entry.delivery_id.as_deref() == Some(id.trim())
        };
        for id in &request.ids {
            ensure!(
                captured.iter().any(|(_, sample)| has_id(sample, id)),
                "no refused request {:?} is kept. Only one with a bad signature is, and only in memory: until it is delivered, others push it out, or the guard restarts. `history show` says if it has been saved already, and `deliveries retry` takes one that was filtered. Otherwise have the sender redeliver it",
                excerpt(id)
            );
        }
        captured
            .retain(|(_, sample)| request.ids.is_empty() || request.ids.iter().any(|id| has_id(sample, id)));
        let (mut results, is_named) = (Vec::new(), !request.ids.is_empty());
        for (route, sample) in captured {
            results
                .push(self.recheck_one(self.config.route(&route)?, sample, is_named, request.dry_run).await?);
        }
        Ok(results)
    }

    async fn recheck_one(
        &self,
        route: &Arc<Route>,
        sample: Sample,
        is_named: bool,
        dry_run: bool,
    ) -> anyhow::Result<Rechecked> {
        let capture = sample.capture().context("the request is not kept")?;
        let mut is_delivered = capture.is_delivered.lock().await;
        let route = &self.as_pinned(route, &sample, dry_run).await?;
        let (authentic, event) = {
            let (config, route, sample) = (self.config.clone(), route.clone(), sample.clone());
            spawn_blocking(move || verify(&config, &route, &sample))
                .await?
                .context("the request is not kept")?
        };
        let mut result = Rechecked {
            id: sample.entry.id.to_string(),
            route: route.name.clone(),
            delivery_id: sample.entry.delivery_id.clone(),
            authentic,
            delivered: *is_delivered,
            outcome: None,
            detail: String::new(),
        };
        match &event {
            _ if *is_delivered => result.outcome = Some(Outcome::Duplicate.word().into()),
            Err(refusal) => {
                (result.outcome, result.detail) =
                    (Some(refusal.outcome.word().into()), refusal.detail.to_string())
            }
            // It stays, since the rule may be wrong too.
            Ok(event) if let Some(dropped) = &event.filtered_by => {
                (result.outcome, result.detail) = (Some("filtered".into()), dropped.to_string());
            }
            Ok(event) if !is_named && !event.tells_retries(route) => {
                (result.outcome, result.detail) =
                    (Some("no_id".into()), format!("{NO_ID}; name it to deliver it all the same"));
            }
            Ok(event) if dry_run && !event.tells_retries(route) => result.detail = NO_ID.into(),
            Ok(_) if dry_run => {}
            Ok(event) => {
                let entry = self.submit(route, event.clone(), Some(capture.source), "recheck").await;
                // Otherwise it stays, to be tried again.
                *is_delivered = matches!(entry.class, Class::Ok | Class::Skipped)
                    || entry.outcome == Outcome::Replay.word();
                if *is_delivered {
                    self.history.ring.link(Party::route(&route.name), sample.entry.id, entry.guard_id);
                }
                result.delivered = *is_delivered;
                result.delivery_id = entry.delivery_id;
                (result.outcome, result.detail) =
                    (Some(entry.outcome.into()), entry.detail.unwrap_or_default());
            }
        }
        Ok(result)
    }

    /// A refused request that has become authentic is its sender's, and so pins an `auto` route.
    async fn as_pinned(
        &self,
        route: &Arc<Route>,
        sample: &Sample,
        dry_run: bool,
    ) -> anyhow::Result<Arc<Route>> {
        if !route.scheme().is_auto() {
            return Ok(route.clone());
        }
        let proof = {
            let (config, route, sample) = (self.config.clone(), route.clone(), sample.clone());
            spawn_blocking(move || {
                let recheck = recheck_of(&config, &route, &sample)?;
                Some((recheck.verify().ok()?, recheck.sender()))
            })
        };
        let Some((verified, sender)) = proof.await? else { return Ok(route.clone()) };
        // With no sender, nothing is pinned.
        let sender = if dry_run { None } else { sender };
        match self.door.pinned_route(route, verified, sender).await {
            Ok((pinned, _)) => Ok(pinned),
            Err(refusal) => Err(anyhow!("{}: {}", route.name, refusal.detail)),
        }
    }

    /// It needs no signature, since only the guard's own user can reach the control socket.
    pub(crate) async fn test(&self, test: TestEvent) -> anyhow::Result<Tested> {
        let route = self.config.route(&test.route)?;
        ensure!(test.body.len() <= route.max_body, "the body is over the route's max_body");
        let event = test.into_event(route).map_err(|cause| anyhow!(cause))?;
        let Entry { status, outcome, detail, guard_id, .. } =
            self.submit(route, event.into(), None, "test").await;
        let mut entry = None;
        if guard_id.is_some() {
            let query = Query { guard_id, outcomes: vec!["test".into()], limit: 1, ..Query::default() };
            entry = self.history.find(&query).await.0.pop();
        }
        Ok(Tested {
            status,
            outcome: outcome.into(),
            detail,
            entry: entry.map(|found| found.entry.id.to_string()),
        })
    }

    /// Records the operator's act, and the request that it makes. Returns the request's entry.
    async fn submit(
        &self,
        route: &Arc<Route>,
        event: Arc<Event>,
        source: Option<IpAddr>,
        act: &'static str,
    ) -> Entry {
        let started = Instant::now();
        let served = self.door.submit(self.config, route, event).await;
        let entry = Entry::of(&served, source, started.elapsed());
        let Entry { delivery_id, guard_id, event, outcome, duration_ms, .. } = entry.clone();
        tracing::info!(command = %act, route = %route.name, delivery_id, %outcome, "operator");
        let act =
            Entry { delivery_id, guard_id, event, duration_ms, ..Entry::new(Step::Operator, act, Class::Ok) };
        self.history.record(Party::route(&route.name), act);
        record_authentic(self.history, self.config, &served, entry.clone());
        entry
    }
}

/// Whether it is authentic, and its event if that can be delivered.
fn verify(config: &Config, route: &Route, sample: &Sample) -> Option<(bool, Result<Arc<Event>, Refusal>)> {
    let recheck = recheck_of(config, route, sample)?;
    Some(match recheck.verify() {
        Ok(verified) => (true, recheck.event(verified)),
        Err(refusal) => {
            let cause = if refusal.outcome.is_auth_failure() { recheck.diagnose() } else { None };
            (false, Err(cause.map_or(refusal.clone(), |cause| refusal.outcome.log_detail(cause))))
        }
    })
}

fn recheck_of<'a>(config: &'a Config, route: &'a Route, sample: &'a Sample) -> Option<Recheck<'a>> {
    Some(Recheck { config, route, headers: &sample.request.as_ref()?.headers, capture: sample.capture()? })
}

impl TestEvent {
    fn into_event(self, route: &Route) -> Result<Event, String> {
        let mut draft = Draft::new("", self.body);
        if let Some(event) = self.event.as_deref().map(str::trim).filter(|event| !event.is_empty()) {
            draft.put(&route.event_place()?, event)?;
        }
        let Draft { headers, body, .. } = draft;
        let payload = Payload::read(body.clone(), &headers, route.scheme().payload_form)
            .map_err(|refusal| refusal.message)?;
        let unsigned = Verified { body, ..Verified::default() };
        let mut event = event::describe(route, &headers, Ipv4Addr::LOCALHOST.into(), &unsigned, payload);
        // Never the IDs in a pasted payload, which would make the real event a duplicate.
        let id = format!("test-{:016x}", fastrand::u64(..));
        let identity = Arc::make_mut(&mut event.identity);
        (identity.sender_id, identity.shown_id) = (Some(Fingerprint::of(&id)), Some(id.clone()));
        Ok(Event { sender_id: Some(id), items: Vec::new(), ..event })
    }
}
