//! A request that was refused for its signature, judged again under the present configuration.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;

use super::pinning;
use super::receive::{Received, public_url, read_payload};
use crate::config::{Config, Route};
use crate::delivery::Event;
use crate::history::Capture;
use crate::outcome::{Outcome, Refusal};
use crate::payload::Batch;
use crate::scheme::{Request, Verified, diagnose};
use crate::time::Time;
use crate::transport::require_source;

/// Time enough to get from the verification to the store.
const FRESH_FOR: Duration = Duration::from_mins(1);

pub(crate) struct Recheck<'a> {
    pub config: &'a Config,
    pub route: &'a Route,
    pub headers: &'a HeaderMap,
    pub capture: &'a Capture,
}

impl Recheck<'_> {
    /// As of its arrival.
    pub(crate) fn verify(&self) -> Result<Verified, Refusal> {
        let Self { route, headers, capture, .. } = *self;
        require_source(capture.source, &route.allow_from)?;
        self.require_certificate()?;
        route.verifier.check(&Request { headers, url: &self.url() }, &capture.body, capture.arrived)
    }

    /// Why its signature fails, if one of the usual mistakes explains that.
    pub(crate) fn diagnose(&self) -> Option<String> {
        let Self { config, route, headers, capture } = *self;
        if let Err(refusal) = self.require_certificate() {
            return Some(refusal.detail.into());
        }
        let request = Request { headers, url: &self.url() };
        diagnose::likely_cause(
            &route.verifier,
            config.verifiers_beside(route),
            &request,
            &capture.body,
            capture.arrived,
        )
    }

    /// The event in a request that has proved authentic, unless it is too late to deliver it.
    pub(crate) fn event(&self, mut verified: Verified) -> Result<Arc<Event>, Refusal> {
        let Self { route, headers, capture, .. } = *self;
        if capture.body.len() > route.max_body {
            return Err(Outcome::TooLarge.log_detail("it is over the route's max_body"));
        }
        // A copy may have run before this request came: an earlier try of its sender's, or what a stranger
        // replayed. Most of the time for which that is remembered is left as the margin for them.
        let is_known_by_bytes = verified.content.is_some() && verified.stale_at.is_none();
        let remembered = match route.replay_window {
            Some(replay_window) if is_known_by_bytes => replay_window,
            _ => route.dedupe_window,
        };
        let now = Time::now();
        if now < capture.arrived + remembered.div_f64(4.0) {
            verified.stale_at = verified.stale_at.map(|stale_at| stale_at.max(now + FRESH_FOR));
        } else if verified.stale_at.is_none_or(|stale_at| stale_at <= now) {
            let why = "it is too old: a copy of it may have run, and been forgotten since";
            return Err(Outcome::StaleTimestamp.log_detail(why));
        }
        match read_payload(route, headers, capture.source, &verified)? {
            Received::Event(event) if event.is_too_large => Err(Batch::too_large()),
            Received::Event(event) => Ok(event),
            Received::Handshake(_) | Received::Confirmation(_) => {
                Err(Outcome::Handshake
                    .log_detail("it is a handshake and no event; have the sender repeat it"))
            }
        }
    }

    pub(crate) fn sender(&self) -> Option<IpAddr> {
        pinning::sender(self.headers, self.capture.source)
    }

    /// The route's `client_ca` may have been set or changed since the request was captured.
    fn require_certificate(&self) -> Result<(), Refusal> {
        let Some(client_ca) = &self.route.client_ca else { return Ok(()) };
        client_ca.check(self.capture.chain.as_deref(), self.capture.arrived)
    }

    fn url(&self) -> String {
        public_url(self.config, &self.capture.host, &self.capture.target)
    }
}
