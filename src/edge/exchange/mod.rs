//! One request and its answer, whichever HTTP carries them.

mod read;
mod write;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use ipnet::IpNet;
use pingora_core::protocols::http::ServerSession;
use pingora_http::RequestHeader;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::pool::{Claim, Proof};
use super::source;
use crate::config::Config;
use crate::outcome::{Outcome, Refusal};

pub const MAX_HEADER: usize = 32 << 10;
pub const MAX_HEADER_FIELDS: usize = 200;
/// What a request holds before its body: its task, and a first buffer for its header.
pub const REQUEST_COST: usize = 16 << 10;

pub struct Exchange {
    /// The configuration as it was when the request began.
    pub config: Arc<Config>,
    session: Box<ServerSession>,
    /// False if the header was refused before it could be believed.
    parsed: bool,
    /// Whether it is still certain where this request ends, and so where the next begins.
    framed: bool,
    source: IpAddr,
    started: Instant,
    /// `None` if there was none to be had.
    memory: Option<Arc<Claim>>,
    connection_claims: Vec<Arc<Claim>>,
    proofs: Vec<Proof>,
    draining: CancellationToken,
    progress: Progress,
}

#[derive(PartialEq)]
enum Progress {
    Unanswered,
    Begun,
    Answered,
}

impl Exchange {
    pub(super) fn new(
        connection: &Connection,
        config: Arc<Config>,
        session: Box<ServerSession>,
        parsed: bool,
        memory: Option<Arc<Claim>>,
        started: Instant,
    ) -> Self {
        let peer = connection.peer;
        Self {
            source: if parsed {
                source::of(&config.listen, peer, &session.req_header().headers)
            } else {
                peer
            },
            connection_claims: connection.claims.clone(),
            proofs: Vec::new(),
            draining: connection.guard.draining.clone(),
            progress: Progress::Unanswered,
            config,
            session,
            parsed,
            framed: parsed,
            started,
            memory,
        }
    }

    /// Not for a request that came with a refusal, which may have none.
    pub fn head(&self) -> &RequestHeader {
        self.session.req_header()
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.head().headers
    }

    pub fn source(&self) -> IpAddr {
        self.source
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// An empty list admits any source.
    pub fn require_source(&self, allowed: &[IpNet]) -> Result<(), Refusal> {
        let admitted = allowed.is_empty() || allowed.iter().any(|network| network.contains(&self.source));
        admitted.then_some(()).ok_or(Outcome::Forbidden.because("the source is not in allow_from"))
    }

    /// Counts more bytes against `buffer_memory`, until the request ends.
    pub fn hold(&self, bytes: usize) -> Result<(), Refusal> {
        self.memory.as_ref().ok_or(Outcome::Overloaded)?.grow(bytes)
    }

    /// Marks the request as authentic: neither it nor its connection will be shed.
    pub fn vouch(&mut self) -> Result<(), Refusal> {
        self.proofs =
            self.connection_claims.iter().chain(&self.memory).map(Claim::prove).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Awaits `task` as a stranger would, giving way if its room is needed or the client leaves.
    pub async fn on_sufferance<T>(&mut self, task: impl Future<Output = T>) -> Result<T, Refusal> {
        self.proofs.clear();
        let output = self.unless_gone(task).await.ok_or(Outcome::Timeout.because("the client left"))?;
        self.vouch().map(|()| output)
    }

    /// Awaits `task`, unless the client leaves first. The body must have been read.
    pub async fn unless_gone<T>(&mut self, task: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = task => Some(output),
            _ = self.session.read_body_or_idle(true) => None,
        }
    }

    /// What is left once the answer is out, if it got out. The request can be shed again.
    pub(super) fn into_rest(self) -> Option<(Box<ServerSession>, Option<Arc<Claim>>)> {
        (self.progress == Progress::Answered).then_some((self.session, self.memory))
    }
}
