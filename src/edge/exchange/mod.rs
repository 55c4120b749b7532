//! One request and its answer, whichever HTTP carries them.

mod compute;
mod read;
mod write;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use ipnet::IpNet;
use pingora_core::protocols::http::ServerSession;
use pingora_http::RequestHeader;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

pub use self::compute::Work;
use super::connection::Connection;
use super::pool::{Claim, Proof};
use super::share::{Share, Shares};
use super::source;
use crate::config::Config;
use crate::outcome::{Outcome, Refusal};

pub const MAX_HEADER: usize = 32 << 10;
pub const MAX_HEADER_FIELDS: usize = 200;
/// What a request holds before its body: its task, and a first buffer for its header.
pub const REQUEST_COST: usize = 16 << 10;
/// Each time that this much more of a body has come, its sender is the last to be shed.
pub const HEADWAY: usize = 8 << 10;
/// How long a request waits while its route or client is at its share. Senders allow about ten seconds.
const SHARE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a map of this many header fields takes, beside their text and beyond [`REQUEST_COST`].
pub fn fields_cost(fields: usize) -> usize {
    fields.saturating_sub(20) * 256
}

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
    /// How much of that is for the body, what is made of it, or the answer.
    data: usize,
    connection_claims: Vec<Arc<Claim>>,
    shares: Arc<Shares>,
    protection: Option<Protection>,
    is_authentic: bool,
    spent_rate: bool,
    draining: CancellationToken,
    progress: Progress,
}

/// While it lasts, neither a request nor its connection can be shed.
struct Protection {
    share: Share,
    _proofs: Vec<Proof>,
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
            data: 0,
            shares: connection.shares.clone(),
            protection: None,
            is_authentic: false,
            spent_rate: false,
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

    /// Has at least `bytes` counted against `buffer_memory`, until the request ends. The body, what
    /// is made of it, and the answer take that room one after another.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.data {
            if let Some(protection) = &mut self.protection {
                protection.share.grow(bytes - self.data)?;
            }
            self.memory.as_ref().ok_or(Outcome::Overloaded)?.grow(bytes - self.data)?;
            self.data = bytes;
        }
        Ok(())
    }

    /// Marks the request as authentic: neither it nor its connection will be shed. `tenant` is its
    /// route or client. While that is at its share, the request waits as a stranger would.
    pub async fn vouch(&mut self, tenant: &str) -> Result<(), Refusal> {
        let memory =
            self.connection_claims.iter().skip(1).chain(&self.memory).map(|claim| claim.amount()).sum();
        let share = match self.shares.try_take(tenant, memory) {
            Some(share) => share,
            None => {
                let waiting = timeout(SHARE_TIMEOUT, self.shares.take(tenant, memory));
                let claim = self.memory.clone();
                Box::pin(unless_shed(claim, waiting)).await?.map_err(|_| Shares::refusal())?
            }
        };
        let proofs = self.connection_claims.iter().chain(&self.memory).map(Claim::prove);
        self.protection = Some(Protection { share, _proofs: proofs.collect::<Result<_, _>>()? });
        self.is_authentic = true;
        Ok(())
    }

    /// Awaits `task` as a stranger would, giving way if its room is needed or the client leaves.
    pub async fn on_sufferance<T>(&mut self, task: impl Future<Output = T>) -> Result<T, Refusal> {
        let tenant = self.protection.take().map(|protection| protection.share.tenant().to_owned());
        let output = unless_shed(self.memory.clone(), self.unless_gone(task)).await?;
        let output = output.ok_or(Outcome::Timeout.because("the client left"))?;
        if let Some(tenant) = tenant {
            self.vouch(&tenant).await?;
        }
        Ok(output)
    }

    /// Waits until no other request of the same route or client has a turn. All strangers take
    /// turns with each other.
    pub async fn turn(&mut self) -> Result<OwnedSemaphorePermit, Refusal> {
        let turns = match &self.protection {
            Some(protection) => protection.share.turns(),
            None => self.shares.strangers_turns(),
        };
        let turn = unless_shed(self.memory.clone(), turns.acquire_owned()).await?;
        turn.map_err(|_| Outcome::Overloaded.into())
    }

    /// Lets other tasks run. Fails if the request has been shed.
    pub(super) async fn yield_now(&mut self) -> Result<(), Refusal> {
        unless_shed(self.memory.clone(), tokio::task::yield_now()).await
    }

    /// Awaits `task`, unless the client leaves first. The body must have been read.
    pub async fn unless_gone<T>(&mut self, task: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = task => Some(output),
            _ = self.session.read_body_or_idle(true) => None,
        }
    }

    /// Whether it was a new event or call. Unlike any other request, those come at a limited rate.
    pub(super) fn spent_rate(&self) -> bool {
        self.spent_rate
    }

    /// What is left once the answer is out, if it got out. The request can be shed again.
    pub(super) fn into_rest(self) -> Option<(Box<ServerSession>, Option<Arc<Claim>>)> {
        (self.progress == Progress::Answered).then_some((self.session, self.memory))
    }
}

/// Awaits `task`, unless `memory` is shed first, or there is none.
async fn unless_shed<T>(memory: Option<Arc<Claim>>, task: impl Future<Output = T>) -> Result<T, Refusal> {
    let memory = memory.ok_or(Outcome::Overloaded)?;
    tokio::select! {
        biased;
        () = memory.shed() => Err(memory.refusal()),
        output = task => Ok(output),
    }
}
