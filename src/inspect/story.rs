//! One event's whole story: its steps, its delivery, its payload and the agent's answer.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::mask;
use super::page::{Row, rows};
use crate::config::Config;
use crate::delivery::{Operator, Shown};
use crate::fingerprint::excerpt;
use crate::history::{Found, History, Query, Step};

const MAX_STEPS: usize = 500;
const MAX_PAYLOAD: usize = 256 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Story {
    pub entry: Row,
    /// Oldest first, with `entry` among them.
    pub steps: Vec<Row>,
    /// `None` if there never was one, or the store no longer has it.
    pub delivery: Option<Shown>,
    /// A stranger's.
    pub request: Option<MaskedRequest>,
    pub payload: Option<PayloadText>,
    /// Why there is no payload.
    pub no_payload: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MaskedRequest {
    pub method: String,
    pub headers: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PayloadText {
    pub text: String,
    pub bytes: usize,
    pub truncated: bool,
}

/// `id` is an entry's, or the sender's or the guard's for its event.
pub(crate) async fn story(operator: &Operator<'_>, config: &Arc<Config>, id: &str) -> anyhow::Result<Story> {
    let history = operator.history;
    let found = find(history, id.trim()).await?.with_context(|| {
        format!(
            "the history has no entry {:?}; `history --search` finds a part of an ID. It may have expired, and refused requests are lost at a restart",
            excerpt(id)
        )
    })?;
    let (route, guard_id) = (&*found.party, found.entry.guard_id.as_deref());
    let mut steps = vec![found.clone()];
    let (mut delivery, mut body) = (None, None);
    if let Some(guard_id) = guard_id {
        let query = Query {
            party: Some(route.into()),
            guard_id: Some(guard_id.into()),
            limit: MAX_STEPS,
            ..Query::default()
        };
        let (others, journal) = history.find(&query).await;
        journal?;
        steps.extend(others.into_iter().filter(|step| step.entry.id != found.entry.id));
        if let Some((shown, kept)) = operator.look_up(route, guard_id).await? {
            // Only while there is a delivery, so that `forget` on any replica hides the payload.
            (delivery, body) = (Some(shown), kept.or_else(|| history.payloads.get(route, guard_id)));
        }
    }
    // A request is recorded when it is answered, by which time its first attempt may be over.
    steps.sort_by_key(|step| {
        (step.entry.first_at(), !matches!(step.entry.step, Step::Request | Step::Operator), step.entry.id)
    });
    let steps = rows(history, config, steps).await?;
    let entry =
        steps.iter().find(|step| step.id == found.entry.id.to_string()).context("the entry is gone")?.clone();

    let configured = config.routes.get(route).map(Arc::as_ref);
    let stranger = history.ring.request(found.party(), found.entry.id);
    let request = stranger.as_ref().map(|request| MaskedRequest {
        method: request.method.to_string(),
        headers: mask::headers(config, configured, &request.headers),
    });
    let payload = match stranger.as_ref().and_then(|request| request.capture.as_ref()) {
        Some(capture) => {
            let payload = PayloadText::of(&capture.body);
            Some(PayloadText { text: mask::body(config, configured, &payload.text), ..payload })
        }
        None => body.as_ref().map(PayloadText::of),
    };
    let no_payload = payload.is_none().then(|| why_no_payload(&found, delivery.is_some()).to_owned());
    Ok(Story { entry, steps, delivery, request, payload, no_payload })
}

async fn find(history: &History, id: &str) -> anyhow::Result<Option<Found>> {
    let of_entry = id.parse().ok().map(|id| Query { id: Some(id), limit: 1, ..Query::default() });
    let of_event =
        Query { event_id: Some(id.into()), search: Some(id.into()), limit: MAX_STEPS, ..Query::default() };
    for query in of_entry.iter().chain([&of_event]) {
        let (found, journal) = history.find(query).await;
        // A stranger can claim any ID, so an authentic entry comes first.
        if let Some(found) = found.into_iter().min_by_key(|found| found.entry.guard_id.is_none()) {
            return Ok(Some(found));
        }
        journal?;
    }
    Ok(None)
}

fn why_no_payload(found: &Found, has_delivery: bool) -> &'static str {
    match found.entry.step {
        Step::Call => "The text of API calls is never kept.",
        Step::Tls => "No request came.",
        _ if has_delivery => {
            "It is not kept. A payload is kept for keep_delivered while there is room: in the store on a queued route, and otherwise in memory, up to 128 KiB."
        }
        _ if found.entry.guard_id.is_some() => "Its delivery has expired, or has been forgotten.",
        _ if found.is_authentic => "There is no delivery to keep one for.",
        _ => "It was refused before its body was read, or was too large to keep.",
    }
}

impl PayloadText {
    fn of(body: &Bytes) -> Self {
        let start = body.get(..MAX_PAYLOAD).unwrap_or(body);
        let (text, ..) = encoding_rs::UTF_8.decode(start);
        Self { text: text.into(), bytes: body.len(), truncated: start.len() < body.len() }
    }
}
