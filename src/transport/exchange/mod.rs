//! One request and its answer, whichever HTTP carries them.

mod claims;
mod compute;
mod read;
mod write;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use http::header::HOST;
use ipnet::IpNet;
use pingora_core::protocols::http::ServerSession;
use pingora_http::RequestHeader;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::claims::{Protection, unless_shed};
pub(crate) use self::compute::Work;
use super::connection::Connection;
use super::pool::Claim;
use super::share::Shares;
use super::{Settings, source};
use crate::outcome::{Outcome, Refusal};
use crate::time::Time;
use crate::tls::{ClientCa, PeerChain};

pub(super) const MAX_HEADER: usize = 32 << 10;
pub(super) const MAX_HEADER_FIELDS: usize = 200;
/// What a request holds before its body: its task, and a first buffer for its header.
pub(super) const REQUEST_COST: usize = 16 << 10;
/// Every this many bytes of a body count as progress, which makes the request the last to be shed.
pub(super) const PROGRESS_STEP: usize = 8 << 10;

/// What a map of this many header fields takes, beside their text and beyond [`REQUEST_COST`].
pub(super) fn fields_cost(fields: usize) -> usize {
    fields.saturating_sub(20).saturating_mul(256)
}

pub(crate) struct Exchange {
    body_timeout: Duration,
    session: Box<ServerSession>,
    /// False if the header was refused. `session` may then have no request header at all.
    parsed: bool,
    /// Whether it is still certain where this request ends, and so where the next begins.
    framed: bool,
    declared_length: Option<usize>,
    source: IpAddr,
    chain: Option<Arc<PeerChain>>,
    started: Instant,
    /// The request's claim on `buffer_memory`. `None` if the pool refused it.
    memory: Option<Arc<Claim>>,
    /// How much of that claim is for the body, what is made of it, or the answer.
    data: usize,
    connection_claims: Vec<Arc<Claim>>,
    shares: Arc<Shares>,
    protection: Option<Protection>,
    draining: CancellationToken,
    answer_state: AnswerState,
}

#[derive(PartialEq)]
enum AnswerState {
    Unanswered,
    Begun,
    Answered,
}

impl Exchange {
    pub(super) fn new<H>(
        connection: &Connection<H>,
        settings: &impl Settings,
        session: Box<ServerSession>,
        parsed: bool,
        memory: Option<Arc<Claim>>,
        started: Instant,
    ) -> Self {
        let peer = connection.peer;
        let headers = parsed.then(|| &session.req_header().headers);
        Self {
            declared_length: headers.and_then(read::declared_length),
            source: headers.map_or(peer, |headers| source::of(settings.listen(), peer, headers)),
            chain: connection.chain.clone(),
            connection_claims: connection.claims.clone(),
            data: 0,
            shares: connection.server.resources.shares.clone(),
            protection: None,
            draining: connection.server.shutdown.draining.clone(),
            answer_state: AnswerState::Unanswered,
            body_timeout: settings.limits().body_timeout,
            session,
            parsed,
            framed: parsed,
            started,
            memory,
        }
    }

    /// Must not be called for a request that reached its handler with a refusal: it may have no header.
    pub(crate) fn head(&self) -> &RequestHeader {
        self.session.req_header()
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.head().headers
    }

    /// The host that the request claims to be for, with any port.
    pub(crate) fn host(&self) -> &str {
        let host = self.headers().get(HOST).and_then(|host| host.to_str().ok());
        host.or(self.head().uri.authority().map(|authority| authority.as_str())).unwrap_or_default()
    }

    /// The path and the query.
    pub(crate) fn target(&self) -> &str {
        self.head().uri.path_and_query().map_or("", |target| target.as_str())
    }

    pub(crate) fn source(&self) -> IpAddr {
        self.source
    }

    /// `None` unless the peer was asked for a certificate.
    pub(crate) fn chain(&self) -> Option<&Arc<PeerChain>> {
        self.chain.as_ref()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn require_source(&self, allowed: &[IpNet]) -> Result<(), Refusal> {
        source::require_source(self.source, allowed)
    }

    pub(crate) fn require_certificate(&self, client_ca: Option<&ClientCa>) -> Result<(), Refusal> {
        client_ca.map_or(Ok(()), |client_ca| client_ca.check(self.chain.as_deref(), Time::now()))
    }

    /// Awaits `task`, unless the client leaves first. The body must have been read.
    pub(crate) async fn unless_disconnected<T>(
        &mut self,
        task: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            output = task => Ok(output),
            _ = self.session.read_body_or_idle(true) => Err(Outcome::Timeout.log_detail("the client left")),
        }
    }

    /// The session and the request's memory, no longer protected from shedding. `None` unless the
    /// whole answer was written.
    pub(super) fn into_parts(self) -> Option<(Box<ServerSession>, Option<Arc<Claim>>)> {
        (self.answer_state == AnswerState::Answered).then_some((self.session, self.memory))
    }
}
