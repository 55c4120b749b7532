//! Where an answered request goes: the journal if it is authentic, and otherwise the ring.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::mask;
use crate::config::{Config, Route};
use crate::fingerprint::excerpt;
use crate::history::{Capture, Class, Entry, History, Party, Sample, Step, StrangerRequest};
use crate::outcome::{Outcome, TlsFailure};
use crate::scheme::Place;
use crate::telemetry::Served;
use crate::test_request;
use crate::time::Time;
use crate::transport::Exchange;

/// How far into an unknown path a route's name is looked for.
const MAX_SEGMENTS: usize = 12;

/// `has_head` is false for a request that was refused before its header could be read.
pub(crate) fn record_request(
    history: &History,
    config: &Config,
    exchange: &Exchange,
    has_head: bool,
    served: &Served,
    elapsed: Duration,
) {
    if served.trace.is_authentic {
        let mut entry = Entry::of(served, Some(exchange.source()), elapsed);
        if entry.step == Step::Call && exchange.head().method == http::Method::GET {
            // So that polls are counted, and not listed one by one.
            entry.duration_ms = None;
        }
        return record_authentic(history, config, served, entry);
    }
    let outcome = served.answer.outcome;
    let meant =
        if outcome == Outcome::UnknownRoute { route_in(config, exchange.head().uri.path()) } else { None };
    let party = meant.map_or(Party::at(served.door, served.name), |route| Party::route(&route.name));
    let is_suspect = (outcome.is_auth_failure() && !party.is_client) || meant.is_some();
    if is_suspect && !test_request::is_marked(exchange.headers()) {
        history.streaks.note_refusal(party);
    }
    history.ring.note(party, (served.door.into(), outcome.word(), outcome.into()), |room| {
        let entry = Entry::of(served, Some(exchange.source()), elapsed);
        if has_head {
            sample(config, exchange, served, entry, meant, room)
        } else {
            Sample { entry, request: None }
        }
    });
}

pub(super) fn record_authentic(history: &History, config: &Config, served: &Served, entry: Entry) {
    let keep = || Some(config.routes.get(served.name)?.queue.keep_delivered);
    let payload = served.trace.body.as_ref().and_then(|body| Some((body, keep()?)));
    history.record_request(Party::at(served.door, served.name), entry, served.trace.content, payload);
}

pub(crate) fn record_failed_handshake(history: &History, source: IpAddr, failure: TlsFailure) {
    let (step, outcome, class) = (Step::Tls, failure.into(), Class::Refused);
    history.ring.note(Party::NONE, (step, outcome, class), |_| {
        let entry = Entry { source: Some(source.to_string()), ..Entry::new(step, outcome, class) };
        Sample { entry: entry.with_detail(failure.meaning()), request: None }
    });
}

/// The route that a sender may have meant by a path that is not served.
fn route_in<'a>(config: &'a Config, path: &str) -> Option<&'a Route> {
    path.rsplit('/').take(MAX_SEGMENTS).find_map(|segment| config.routes.get(segment)).map(|route| &**route)
}

fn sample(
    config: &Config,
    exchange: &Exchange,
    served: &Served,
    mut entry: Entry,
    meant: Option<&Route>,
    room: usize,
) -> Sample {
    let (head, outcome) = (exchange.head(), served.answer.outcome);
    let shown = |text: &str| excerpt(&mask::secrets(config, mask::start_of(text))).to_owned();
    if outcome == Outcome::UnknownRoute {
        let fix = "mend the sender's URL or listen.path_prefix, and have the sender redeliver";
        let prefix = &config.listen.path_prefix;
        let hint =
            meant.map(|route| format!("{} is served at exactly {prefix}{}; {fix}", route.name, route.path));
        entry = entry.with_detail(&hint.unwrap_or_default());
    }
    entry.path = Some(mask::target(config, exchange.target()));
    if let Some(route) = meant.or(config.routes.get(served.name).map(|route| &**route)) {
        let claimed = |places| Place::first(places, &head.headers, None).map(|(_, text)| shown(&text));
        (entry.delivery_id, entry.event) = (claimed(&route.id), claimed(&route.event));
    }
    let capture = served.trace.body.clone().filter(|_| outcome.is_auth_failure()).map(|body| Capture {
        host: exchange.host().to_owned(),
        target: exchange.target().to_owned(),
        body,
        source: exchange.source(),
        chain: exchange.chain().cloned(),
        arrived: Time::now() - exchange.elapsed(),
        diagnosis: Default::default(),
        is_delivered: Default::default(),
    });
    Sample { entry, request: StrangerRequest::copy(&head.method, &head.headers, capture, room).map(Arc::new) }
}
