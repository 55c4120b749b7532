//! HTTP to Hermes, over pooled connections. Nothing here ever sends a request twice.

use std::collections::VecDeque;
use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::connect::Connector;
use crate::transport::{Descriptor, Descriptors, Resources};

/// The most idle connections that the pool keeps. A small descriptor budget lowers it.
const MAX_IDLE: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A body up to this size is sent in the same write as its header.
const SMALL_BODY: usize = 32 << 10;
/// The limit on a header's name and value together. Hermes answers 400 if a line is over 8,190 bytes.
const MAX_FIELD: usize = 8000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing of the request left the guard.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// Hermes may have acted on the request.
    #[error("no answer: {0}")]
    Lost(&'static str),
}

/// Keeps a pool of its own, since Pingora's starts a task and a timer for each idle connection.
pub(crate) struct HermesClient {
    connector: Connector,
    descriptors: Arc<Descriptors>,
    /// Oldest first.
    idle: Mutex<VecDeque<IdleConnection>>,
}

struct IdleConnection {
    base: String,
    stream: Stream,
    descriptor: Descriptor,
    since: Instant,
}

/// A request's line and headers, as they go on the wire.
#[derive(Clone)]
pub(crate) struct Head {
    bytes: Vec<u8>,
    has_body: bool,
}

/// An answer whose body is still to be read. Dropping it closes the connection.
pub(crate) struct Response<'a> {
    pub status: StatusCode,
    client: &'a HermesClient,
    base: &'a Url,
    session: Box<HttpSession>,
    descriptor: Descriptor,
}

impl Head {
    /// `target` is the guard's own, and so needs no escaping.
    pub(crate) fn new(method: &Method, target: &str) -> Self {
        let mut bytes = Vec::with_capacity(512);
        for part in [method.as_str(), " ", target, " HTTP/1.1\r\n"] {
            bytes.extend_from_slice(part.as_bytes());
        }
        Self { bytes, has_body: method != Method::GET }
    }

    /// Keeps the spelling of `name`. CR, LF and NUL in `value` become spaces, which prevents header
    /// injection, and a value that is too long for Hermes is truncated.
    pub(crate) fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let sanitize = |&byte| if matches!(byte, b'\r' | b'\n' | 0) { b' ' } else { byte };
        let max_value = MAX_FIELD.saturating_sub(name.len());
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(b": ");
        self.bytes.extend(value.as_ref().iter().take(max_value).map(sanitize));
        self.bytes.extend_from_slice(b"\r\n");
    }

    async fn write(mut self, stream: &mut Stream, base: &Url, body: &[u8]) -> std::io::Result<()> {
        self.add("Host", base.authority());
        if self.has_body {
            write!(self.bytes, "Content-Length: {}\r\n", body.len())?;
        }
        self.bytes.extend_from_slice(b"\r\n");
        if body.len() <= SMALL_BODY {
            stream.write_all(&[&self.bytes, body].concat()).await?;
        } else {
            stream.write_all(&self.bytes).await?;
            stream.write_all(body).await?;
        }
        stream.flush().await
    }
}

/// For a CLI command, which has no listener to share descriptors with.
impl Default for HermesClient {
    fn default() -> Self {
        Self::new(Resources::new(None).descriptors)
    }
}

impl HermesClient {
    pub(crate) fn new(descriptors: Arc<Descriptors>) -> Self {
        Self { connector: Connector::default(), descriptors, idle: Mutex::default() }
    }

    /// Sends a whole request, and waits until `deadline` for the header of its answer.
    pub(crate) async fn send<'a>(
        &'a self,
        base: &'a Url,
        head: Head,
        body: &[u8],
        deadline: Instant,
    ) -> Result<Response<'a>, Failure> {
        // Requests that are ready together then write together, which wakes Hermes far less often.
        tokio::task::yield_now().await;
        let (mut stream, descriptor) = match self.take_idle(base) {
            Some(idle) => (idle.stream, idle.descriptor),
            None => {
                let descriptor = self.descriptors.take();
                let connected = Box::pin(self.connector.connect(base, &self.descriptors)).await;
                (connected.map_err(Failure::Unreachable)?, descriptor)
            }
        };
        let exchange = async {
            // Hermes may refuse a body by its length and close the connection, which fails the write.
            // Its answer can still be read, so the error is ignored.
            let _ = head.write(&mut stream, base, body).await;
            let mut session = Box::new(HttpSession::new(stream));
            loop {
                session.read_response().await.map_err(connection_error)?;
                if let Some(status) = session.get_status().filter(|status| !status.is_informational()) {
                    return Ok(Response { status, client: self, base, session, descriptor });
                }
            }
        };
        timeout_at(deadline, exchange).await.map_err(late)?
    }

    /// Takes the newest idle connection to `base` that Hermes has not closed.
    fn take_idle(&self, base: &Url) -> Option<IdleConnection> {
        let mut idle = self.idle.lock();
        while idle.pop_front_if(|oldest| oldest.since.elapsed() > IDLE_TIMEOUT).is_some() {}
        loop {
            let newest = idle.iter().rposition(|connection| connection.base == base.as_str())?;
            let mut connection = idle.remove(newest)?;
            if connection.is_reusable() {
                return Some(connection);
            }
        }
    }

    /// Adds a connection to the pool, and closes the oldest if the pool is then too large.
    fn put_idle(&self, connection: IdleConnection) {
        // An idle connection holds a descriptor that an inbound connection could use.
        let max_idle = MAX_IDLE.min(self.descriptors.budget() / 8);
        let mut idle = self.idle.lock();
        idle.push_back(connection);
        if idle.len() > max_idle {
            idle.pop_front();
        }
    }
}

impl IdleConnection {
    /// Whether a read would block. If not, Hermes has closed the connection or sent unexpected data.
    fn is_reusable(&mut self) -> bool {
        // Without `unconstrained`, a task that has spent its Tokio budget sees every read as pending.
        let read = pin!(unconstrained(self.stream.read_u8()));
        read.poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

impl Response<'_> {
    pub(crate) fn headers(&self) -> Option<&HeaderMap> {
        self.session.resp_header().map(|head| &head.headers)
    }

    /// The body's length, if Hermes has declared it.
    pub(crate) fn length(&self) -> Option<usize> {
        let value = self.headers()?.get(CONTENT_LENGTH)?;
        value.to_str().ok()?.parse().ok()
    }

    /// Whether the last piece of the body has been read.
    pub(crate) fn is_done(&mut self) -> bool {
        self.session.is_body_done()
    }

    /// The next piece of the body, as soon as it arrives.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        self.session.read_body_bytes().await.map_err(connection_error)
    }

    /// Reads the whole body, of at most `limit` bytes, and returns the connection to the pool.
    pub(crate) async fn whole(mut self, limit: usize, deadline: Instant) -> Result<Bytes, Failure> {
        let mut body = Vec::new();
        loop {
            let read = timeout_at(deadline, self.chunk()).await.map_err(late)?;
            let Some(chunk) = read? else { break };
            if body.len().saturating_add(chunk.len()) > limit {
                return Err(Failure::Lost("the answer is too large"));
            }
            body.extend_from_slice(&chunk);
        }
        self.release().await;
        Ok(body.into())
    }

    /// Returns the connection to the pool. The body must have been read to its end.
    pub(crate) async fn release(mut self) {
        self.session.respect_keepalive();
        let Some(stream) = self.session.reuse().await else { return };
        self.client.put_idle(IdleConnection {
            base: self.base.to_string(),
            stream,
            descriptor: self.descriptor,
            since: Instant::now(),
        });
    }
}

/// Discards Pingora's error, because its text can quote what Hermes sent.
fn connection_error(_: Box<pingora_core::Error>) -> Failure {
    Failure::Lost("the connection broke")
}

pub(crate) fn late(_: tokio::time::error::Elapsed) -> Failure {
    Failure::Lost("timed out")
}
