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

/// Idle connections, unless descriptors are few.
const POOL_SIZE: usize = 128;
const POOL_IDLE: Duration = Duration::from_secs(60);
/// A body up to this size is copied behind its header, to leave in the same write.
const SMALL_BODY: usize = 32 << 10;
/// For a header's name and value. Hermes says 400 to the whole request over a line of 8,190 bytes.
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

/// Pingora's own pool costs a task and two system calls for each use, so idle connections wait here.
pub struct HermesClient {
    connector: Connector,
    descriptors: Arc<Descriptors>,
    /// Oldest first.
    idle: Mutex<VecDeque<Idle>>,
}

struct Idle {
    base: String,
    stream: Stream,
    descriptor: Descriptor,
    since: Instant,
}

/// A request's line and headers, as they go on the wire.
pub struct Head {
    bytes: Vec<u8>,
    has_body: bool,
}

/// An answer whose body is still to be read. Dropping it before the end hangs up on Hermes.
pub struct Response<'a> {
    pub status: StatusCode,
    client: &'a HermesClient,
    base: &'a Url,
    session: Box<HttpSession>,
    descriptor: Descriptor,
}

impl Head {
    /// `target` is the guard's own, and so needs no escaping.
    pub fn new(method: &Method, target: &str) -> Self {
        let mut bytes = Vec::with_capacity(512);
        for part in [method.as_str(), " ", target, " HTTP/1.1\r\n"] {
            bytes.extend_from_slice(part.as_bytes());
        }
        Self { bytes, has_body: method != Method::GET }
    }

    /// A value cannot end its line: the white space that could do so becomes a plain space. One that
    /// is too long for Hermes is cut.
    pub fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let on_one_line = |&byte| if matches!(byte, b'\r' | b'\n' | 0) { b' ' } else { byte };
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(b": ");
        self.bytes.extend(value.as_ref().iter().take(MAX_FIELD.saturating_sub(name.len())).map(on_one_line));
        self.bytes.extend_from_slice(b"\r\n");
    }

    async fn write(mut self, stream: &mut Stream, base: &Url, body: &[u8]) -> std::io::Result<()> {
        self.add("Host", base.authority());
        if self.has_body {
            write!(self.bytes, "Content-Length: {}\r\n", body.len())?;
        }
        let (small, large) = if body.len() <= SMALL_BODY { (body, &[][..]) } else { (&[][..], body) };
        stream.write_all(&[&self.bytes, &b"\r\n"[..], small].concat()).await?;
        stream.write_all(large).await?;
        stream.flush().await
    }
}

/// For a command, which has no listener to share descriptors with.
impl Default for HermesClient {
    fn default() -> Self {
        Self::new(Resources::new(None).descriptors)
    }
}

impl HermesClient {
    pub fn new(descriptors: Arc<Descriptors>) -> Self {
        Self { connector: Connector::default(), descriptors, idle: Mutex::default() }
    }

    /// Sends a whole request, and waits until `deadline` for the header of its answer.
    pub async fn send<'a>(
        &'a self,
        base: &'a Url,
        head: Head,
        body: &[u8],
        deadline: Instant,
    ) -> Result<Response<'a>, Failure> {
        let (mut stream, descriptor) = match self.reuse(base) {
            Some(idle) => (idle.stream, idle.descriptor),
            None => {
                let descriptor = self.descriptors.take();
                let connected = Box::pin(self.connector.connect(base, &self.descriptors)).await;
                (connected.map_err(Failure::Unreachable)?, descriptor)
            }
        };
        let exchange = async {
            // Hermes may refuse a body by its length and hang up; its answer says more than this error.
            let _ = head.write(&mut stream, base, body).await;
            let mut session = Box::new(HttpSession::new(stream));
            loop {
                session.read_response().await.map_err(broken)?;
                if let Some(status) = session.get_status().filter(|status| !status.is_informational()) {
                    return Ok(Response { status, client: self, base, session, descriptor });
                }
            }
        };
        timeout_at(deadline, exchange).await.map_err(late)?
    }

    /// The newest idle connection to `base` that Hermes has not closed.
    fn reuse(&self, base: &Url) -> Option<Idle> {
        let mut idle = self.idle.lock();
        while idle.pop_front_if(|oldest| oldest.since.elapsed() > POOL_IDLE).is_some() {}
        loop {
            let newest = idle.iter().rposition(|idle| idle.base == base.as_str())?;
            let mut connection = idle.remove(newest)?;
            let is_silent = pin!(unconstrained(connection.stream.read_u8()))
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending();
            if is_silent {
                return Some(connection);
            }
        }
    }
}

impl Response<'_> {
    pub fn headers(&self) -> Option<&HeaderMap> {
        self.session.resp_header().map(|head| &head.headers)
    }

    /// The body's length, if Hermes has declared it.
    pub fn length(&self) -> Option<usize> {
        self.headers()?.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    /// Whether the last piece of the body has been read.
    pub fn is_done(&mut self) -> bool {
        self.session.is_body_done()
    }

    /// The next piece of the body, as soon as it arrives.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        self.session.read_body_bytes().await.map_err(broken)
    }

    pub async fn whole(mut self, limit: usize, deadline: Instant) -> Result<Bytes, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = timeout_at(deadline, self.chunk()).await.map_err(late)?? {
            if body.len() + chunk.len() > limit {
                return Err(Failure::Lost("the answer is too large"));
            }
            body.extend_from_slice(&chunk);
        }
        self.release().await;
        Ok(body.into())
    }

    /// Returns the connection to the pool. The body must have been read to its end.
    pub async fn release(mut self) {
        self.session.respect_keepalive();
        let Some(stream) = self.session.reuse().await else { return };
        // Each one takes the place of a sender's connection.
        let most = POOL_SIZE.min(self.client.descriptors.budget() / 8);
        let mut idle = self.client.idle.lock();
        let (base, descriptor) = (self.base.to_string(), self.descriptor);
        idle.push_back(Idle { base, stream, descriptor, since: Instant::now() });
        if idle.len() > most {
            idle.pop_front();
        }
    }
}

/// Pingora's own error text can quote what was on the wire.
fn broken(_: Box<pingora_core::Error>) -> Failure {
    Failure::Lost("the connection broke")
}

pub fn late(_: tokio::time::error::Elapsed) -> Failure {
    Failure::Lost("timed out")
}
