//! From a request to an authentic event.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method};
use url::Url;

use super::handshake::{self, Probe};
use super::{Door, enrolment, event, pinning};
use crate::answer::Answer;
use crate::config::{Config, Route};
use crate::delivery::Event;
use crate::outcome::{Outcome, Refusal};
use crate::payload::Payload;
use crate::scheme::{Request, Topic, Verified};
use crate::telemetry::{DoorKind, Trace};
use crate::time::Time;
use crate::transport::{Encoding, Exchange, Work};

pub(super) enum Received {
    Handshake(Answer),
    /// A handshake that is answered once the guard has fetched this.
    Confirmation(Url),
    Event(Arc<Event>),
}

/// Cheapest check first. Nothing here touches Hermes. The store is asked only by an enrolment, and by an
/// authentic request on an `auto` route, after which `route` is what its pin makes it.
pub(super) async fn receive(
    door: &Door,
    config: &Config,
    route: &mut Cow<'_, Arc<Route>>,
    exchange: &mut Exchange,
    trace: &mut Trace,
) -> Result<Received, Refusal> {
    let (verifier, scheme, now) = (&route.verifier, route.scheme(), Time::now());

    // 1. The header.
    if let Some(answer) = check_caller(route, exchange, trace)? {
        return Ok(Received::Handshake(answer));
    }
    exchange.require_length(route.max_body)?;
    let encoding = Encoding::of(exchange.headers(), route.gzip)?;
    // These requests have the guard act before they can be verified.
    let may_enrol = now < route.enrol_until;
    let may_fetch = route.verify_token.is_some() && verifier.named_keys().is_some();
    if may_fetch {
        require_verify_token(route, exchange)?;
    }
    let offer = match verifier.offer(exchange.headers(), now) {
        Err(refusal) if !may_enrol => return Err(refusal),
        offer => offer,
    };

    // 2. The body, whole, and its signature.
    let body = encoding.read(exchange, route.max_body).await?;
    if may_enrol && let Some(secret) = enrolment::offered(route, exchange.headers(), &body) {
        require_verify_token(route, exchange)?;
        let answer = Box::pin(door.enrol(route, secret, exchange.source())).await?;
        trace.is_authentic = true;
        return Ok(Received::Handshake(answer));
    }
    let fetched =
        if may_fetch { Box::pin(load_certificate(door, route, &body, exchange)).await } else { Ok(()) };
    let offer = offer?;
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
    let work = if scheme.is_signed_in_body() { Work::Parse(size) } else { Work::Hash(size) };
    let mut verified =
        exchange.compute(work, verify).await.map_err(|refusal| fetched.err().unwrap_or(refusal))?;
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

/// The method, the source and the client certificate. A probe needs no more, and gets its answer.
fn check_caller(route: &Route, exchange: &Exchange, trace: &mut Trace) -> Result<Option<Answer>, Refusal> {
    let head = exchange.head();
    let probe = Probe::of(route, &head.method, head.uri.query().unwrap_or_default());
    if head.method != Method::POST && probe.is_none() {
        return Err(Outcome::MethodNotAllowed.into());
    }
    exchange.require_source(&route.allow_from)?;
    exchange.require_certificate(route.client_ca.as_ref())?;
    let Some(probe) = probe else { return Ok(None) };
    let answer = probe.answer()?;
    trace.is_authentic = probe.proves_sender();
    Ok(Some(answer))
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
    if let Some(url) = handshake::confirmation(&scheme.topics, &payload) {
        return Ok(Received::Confirmation(url));
    }
    let key = route.verifier.credentials.get(verified.credential).map(|credential| &credential.key);
    Ok(match scheme.handshake.zip(key).and_then(|(kind, key)| handshake::answer(kind, &payload, key)) {
        Some(answer) => Received::Handshake(answer),
        None => Received::Event(Arc::new(event::describe(route, headers, source, verified, payload))),
    })
}

/// If the route has a `verify_token`, it must be in the URL.
fn require_verify_token(route: &Route, exchange: &Exchange) -> Result<(), Refusal> {
    let query = exchange.head().uri.query().unwrap_or_default();
    route.verify_token.as_ref().map_or(Ok(()), |token| handshake::require_token(query, "verify_token", token))
}

/// Has the certificate ready that a message from SNS names.
async fn load_certificate(
    door: &Door,
    route: &Arc<Route>,
    body: &Bytes,
    exchange: &mut Exchange,
) -> Result<(), Refusal> {
    let find = {
        let (route, body) = (Arc::clone(route), body.clone());
        move |_: &HeaderMap| Ok(Topic::certificate_for(&route.scheme().topics, &body))
    };
    match exchange.compute(Work::Parse(body.len()), find).await? {
        Some(url) => exchange.while_sheddable(door.sns.load_certificate(route, &url)).await?,
        None => Ok(()),
    }
}

/// The URL that the sender called. Its signature covers this, so the `Host` need not be trusted.
pub(super) fn public_url(config: &Config, host: &str, target: &str) -> String {
    let listen = &config.listen;
    listen.url_of(listen.strip_prefix(target)).unwrap_or_else(|| format!("https://{host}{target}"))
}
