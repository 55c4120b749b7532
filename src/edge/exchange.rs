//! One request and its answer, whichever HTTP carries them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http::{HeaderMap, Method, StatusCode, Version};
use ipnet::IpNet;
use pingora_core::protocols::http::ServerSession;
use pingora_http::{RequestHeader, ResponseHeader};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::pool::{Claim, Proof};
use super::source;
use crate::answer::Answer;
use crate::config::Config;
use crate::outcome::{Outcome, Refusal};

pub const MAX_HEADER: usize = 32 << 10;
pub const MAX_HEADER_FIELDS: usize = 200;
/// What a request holds before its body: its task, and a first buffer for its header.
pub const REQUEST_COST: usize = 16 << 10;
/// The most that Pingora reads of an HTTP/1 body at once, into a buffer of its own.
const READ_BUFFER: usize = 64 << 10;
/// Each time that this much more of a body has come, its sender is the last to be shed.
const HEADWAY: usize = 8 << 10;
/// Chunks or frames in one body. Each has a cost, however little it carries.
const MAX_PIECES: usize = 100_000;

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

    /// Refuses a body by the length it declares.
    pub fn require_length(&self, limit: usize) -> Result<(), Refusal> {
        match self.declared_length() {
            Some(length) if length > limit => {
                Err(Outcome::TooLarge.because(format!("{length} bytes, over max_body")))
            }
            _ => Ok(()),
        }
    }

    /// Reads the whole body, within `limit`, `body_timeout` and `buffer_memory`.
    pub async fn body(&mut self, limit: usize) -> Result<Bytes, Refusal> {
        let memory = self.memory.clone().ok_or(Outcome::Overloaded)?;
        self.framed = false;
        let body = tokio::select! {
            biased;
            () = memory.shed() => Err(memory.refusal()),
            body = timeout(self.config.limits.body_timeout, self.gather(limit, &memory)) => {
                body.map_err(|_| Outcome::Timeout.because("the body is overdue"))?
            }
        };
        self.framed = body.is_ok();
        body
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

    /// A client that has gone, or that does not read, is no error: its connection just ends.
    /// Does nothing if the answer has gone out as a stream.
    pub async fn answer(&mut self, answer: Answer) {
        if self.progress != Progress::Unanswered {
            return;
        }
        // Else a replayed request could hold its room for as long as it left the answer unread.
        self.proofs.clear();
        let (memory, patience) = (self.memory.clone(), self.config.limits.body_timeout);
        let shed = async {
            if let Some(memory) = memory {
                memory.shed().await;
            }
        };
        let written = tokio::select! {
            biased;
            written = within(patience, self.write(answer)) => written,
            () = shed => false,
        };
        self.progress = if written { Progress::Answered } else { Progress::Begun };
    }

    /// Sends the status and headers of `head`. This and [`Self::stream`] return whether the client
    /// is still there.
    pub async fn begin_stream(&mut self, head: &Answer) -> bool {
        self.progress = Progress::Begun;
        let patience = self.config.limits.body_timeout;
        let write = async {
            let mut head = response_header(head)?;
            match self.head().version {
                Version::HTTP_11 => head.insert_header(TRANSFER_ENCODING, "chunked")?,
                _ => self.session.set_keepalive(None),
            }
            self.write_head(head).await
        };
        within(patience, write).await
    }

    pub async fn stream(&mut self, piece: Bytes) -> bool {
        within(self.config.limits.body_timeout, self.session.write_response_body(piece, false)).await
    }

    /// Without this the stream is cut off, which tells the client that it is not whole.
    pub async fn end_stream(&mut self) {
        if within(self.config.limits.body_timeout, self.session.finish_body()).await {
            self.progress = Progress::Answered;
        }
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

    /// Into one buffer that grows as bytes arrive, so a length that is only declared holds nothing.
    async fn gather(&mut self, limit: usize, memory: &Claim) -> Result<Bytes, Refusal> {
        let broken = |_| Outcome::BadRequest.saying("The body is cut short or badly framed");
        let declared = self.declared_length();
        let most = declared.unwrap_or(limit).min(limit);
        if self.expects_continue() {
            self.session.set_close_on_response_before_downstream_finish(false);
            self.session.write_continue_response().await.map_err(broken)?;
        }
        let (mut body, mut longest) = (Vec::new(), 0);
        for _ in 0..=MAX_PIECES {
            let Some(piece) = self.session.read_request_body().await.map_err(broken)? else {
                return Ok(body.into());
            };
            let length = body.len() + piece.len();
            if length > limit {
                return Err(Outcome::TooLarge.because("over max_body"));
            }
            if piece.len() > longest {
                // Pingora's own buffer has held this much.
                memory.grow(piece.len() - std::mem::replace(&mut longest, piece.len()))?;
            }
            if length / HEADWAY > body.len() / HEADWAY {
                self.connection_claims.iter().chain(&self.memory).for_each(|claim| claim.advance());
            }
            if length > body.capacity() {
                let capacity = (body.capacity() * 4).min(most).max(length);
                memory.grow(capacity - body.capacity())?;
                body.reserve_exact(capacity - body.len());
            }
            body.extend_from_slice(&piece);
            consume_budget().await;
        }
        Err(Outcome::BadRequest.saying(format!("The body comes in more than {MAX_PIECES} pieces")))
    }

    async fn write(&mut self, answer: Answer) -> pingora_core::Result<()> {
        let mut head = response_header(&answer)?;
        if answer.status != StatusCode::NO_CONTENT {
            head.insert_header(CONTENT_LENGTH, answer.body.len())?;
        }
        self.write_head(head).await?;
        let bodiless = answer.body.is_empty() || (self.parsed && self.head().method == Method::HEAD);
        if !bodiless {
            self.session.write_response_body(answer.body, true).await?;
        }
        self.session.finish_body().await
    }

    async fn write_head(&mut self, head: ResponseHeader) -> pingora_core::Result<()> {
        // A small body that is on its way anyway costs less to read off than a new connection does.
        let rest_is_small = |exchange: &Self| {
            !exchange.expects_continue()
                && exchange.declared_length().is_some_and(|length| length <= READ_BUFFER)
        };
        let reusable = self.framed && (self.session.is_body_done() || rest_is_small(self));
        if !reusable || self.draining.is_cancelled() {
            self.session.set_keepalive(None);
        }
        self.session.set_close_on_response_before_downstream_finish(false);
        self.session.write_response_header(Box::new(head)).await
    }

    fn declared_length(&self) -> Option<usize> {
        // Pingora has checked that a list of lengths holds one number, repeated.
        let text = self.headers().get(CONTENT_LENGTH)?.to_str().ok()?.split(',').next()?;
        Some(text.trim().parse().unwrap_or(usize::MAX))
    }

    fn expects_continue(&self) -> bool {
        self.headers().get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
    }
}

fn response_header(answer: &Answer) -> pingora_core::Result<ResponseHeader> {
    let mut head = ResponseHeader::build_no_case(answer.status, Some(answer.headers.len() + 3))?;
    for (name, value) in &answer.headers {
        head.append_header(name, value)?;
    }
    Ok(head)
}

async fn within(patience: Duration, write: impl Future<Output = pingora_core::Result<()>>) -> bool {
    matches!(timeout(patience, write).await, Ok(Ok(())))
}
