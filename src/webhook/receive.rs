//! From a request to an authentic event.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderMap, Method};

use super::{Door, event, handshake, pinning};
use crate::answer::Answer;
use crate::config::{Config, Route};
use crate::delivery::Event;
use crate::outcome::{Outcome, Refusal};
use crate::payload::Payload;
use crate::scheme::{Handshake, Request, Verified};
use crate::telemetry::{DoorKind, Trace};
use crate::time::Time;
use crate::transport::{Encoding, Exchange, Work};

pub(super) enum Received {
    Handshake(Answer),
    Event(Arc<Event>),
}

/// Cheapest check first. Nothing here touches Hermes. Only an authentic request on an `auto` route asks
/// the store, and `route` then becomes what its pin makes it.
pub(super) async fn receive(
    door: &Door,
    config: &Config,
    route: &mut Cow<'_, Arc<Route>>,
    exchange: &mut Exchange,
    trace: &mut Trace,
) -> Result<Received, Refusal> {
    let (verifier, scheme, now) = (&route.verifier, route.scheme(), Time::now());

    // 1. The header.
    let is_meta_handshake =
        scheme.handshake == Some(Handshake::Meta) && exchange.head().method == Method::GET;
    let subscribing = if is_meta_handshake { route.verify_token.as_ref() } else { None };
    if exchange.head().method != Method::POST && subscribing.is_none() {
        return Err(Outcome::MethodNotAllowed.into());
    }
    exchange.require_source(&route.allow_from)?;
    exchange.require_certificate(route.client_ca.as_ref())?;
    if let Some(token) = subscribing {
        let answer = handshake::subscribe(exchange.head().uri.query().unwrap_or_default(), token)?;
        trace.is_authentic = true;
        return Ok(Received::Handshake(answer));
    }
    exchange.require_length(route.max_body)?;
    let encoding = Encoding::of(exchange.headers(), route.gzip)?;
    let offer = verifier.offer(exchange.headers(), now)?;

    // 2. The body, whole, and its signature.
    let body = encoding.read(exchange, route.max_body).await?;
    let url = if scheme.signs_url() || scheme.is_auto() {
        public_url(config, exchange.host(), exchange.target())
    } else {
        String::new()
    };
    let size = body.len();
    trace.body = Some(body.clone());
    let verify = {
        let route = Arc::clone(route);
        move |headers: &HeaderMap| route.verifier.verify(&offer, &Request { headers, url: &url }, &body, now)
    };
    let mut verified = exchange.compute(Work::Hash(size), verify).await?;
    *trace = Trace { is_authentic: true, content: verified.content, ..Trace::default() };
    exchange.mark_authenticated(&route.name).await?;
    if scheme.is_auto() {
        let sender = pinning::sender(exchange.headers(), exchange.source());
        let pinned;
        (pinned, verified) = Box::pin(door.pinned_route(route, verified, sender)).await?;
        *route = Cow::Owned(pinned);
    }
    door.metrics.credential_used(DoorKind::Webhook, &route.name, verified.credential);
    route.verifier.note_use(&verified, exchange.headers(), now);

    // 3. The payload.
    let (route, source) = (Arc::clone(route), exchange.source());
    let read = move |headers: &HeaderMap| read_payload(&route, headers, source, &verified);
    let received = exchange.compute(Work::Parse(size), read).await?;
    if let Received::Event(event) = &received {
        exchange.hold(event.size())?;
    }
    Ok(received)
}

pub(super) fn read_payload(
    route: &Route,
    headers: &HeaderMap,
    source: IpAddr,
    verified: &Verified,
) -> Result<Received, Refusal> {
    let scheme = route.scheme();
    let body = verified.body.clone();
    let payload =
        Payload::read_or_wrap(body, headers, scheme.payload_form, &route.body_types, route.max_body)?;
    let key = route.verifier.credentials.get(verified.credential).map(|credential| &credential.key);
    Ok(match scheme.handshake.zip(key).and_then(|(kind, key)| handshake::answer(kind, &payload, key)) {
        Some(answer) => Received::Handshake(answer),
        None => Received::Event(Arc::new(event::describe(route, headers, source, verified, payload))),
    })
}

/// The URL that the sender called. Its signature covers this, so the `Host` need not be trusted.
pub(super) fn public_url(config: &Config, host: &str, target: &str) -> String {
    let listen = &config.listen;
    listen.url_of(listen.strip_prefix(target)).unwrap_or_else(|| format!("https://{host}{target}"))
}
