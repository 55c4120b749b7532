//! HTTP to Hermes, over pooled connections. Nothing here ever sends a request twice.

use std::collections::VecDeque;
use std::io::Write;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use pingora_core::connectors::TransportConnector;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::upstreams::peer::HttpPeer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout, timeout_at};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const POOL_SIZE: usize = 128;
const POOL_IDLE: Duration = Duration::from_secs(60);
/// A body up to this size is copied behind its header, to leave in the same write.
const SMALL_BODY: usize = 32 << 10;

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
pub struct Client {
    connector: TransportConnector,
    /// Oldest first.
    idle: Mutex<VecDeque<Idle>>,
}

struct Idle {
    base: String,
    stream: Stream,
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
    client: &'a Client,
    base: &'a Url,
    session: Box<HttpSession>,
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

    /// A value cannot end its line: the white space that could do so becomes a plain space.
    pub fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let on_one_line = |&byte| if matches!(byte, b'\r' | b'\n' | 0) { b' ' } else { byte };
        self.bytes.extend_from_slice(name.as_bytes());
        self.bytes.extend_from_slice(b": ");
        self.bytes.extend(value.as_ref().iter().map(on_one_line));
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

impl Default for Client {
    fn default() -> Self {
        Self { connector: TransportConnector::new(None), idle: Mutex::default() }
    }
}

impl Client {
    /// Sends a whole request, and waits until `deadline` for the header of its answer.
    pub async fn send<'a>(
        &'a self,
        base: &'a Url,
        head: Head,
        body: &[u8],
        deadline: Instant,
    ) -> Result<Response<'a>, Failure> {
        let mut stream = match self.reuse(base) {
            Some(stream) => stream,
            None => {
                let connected = timeout(CONNECT_TIMEOUT, Box::pin(self.connect(base))).await;
                connected.unwrap_or_else(|_| Err("timed out".into())).map_err(Failure::Unreachable)?
            }
        };
        let exchange = async {
            // Hermes may refuse a body by its length and hang up; its answer says more than this error.
            let _ = head.write(&mut stream, base, body).await;
            let mut session = Box::new(HttpSession::new(stream));
            loop {
                session.read_response().await.map_err(broken)?;
                if let Some(status) = session.get_status().filter(|status| !status.is_informational()) {
                    return Ok(Response { status, client: self, base, session });
                }
            }
        };
        timeout_at(deadline, exchange).await.map_err(late)?
    }

    /// The newest idle connection to `base` that Hermes has not closed.
    fn reuse(&self, base: &Url) -> Option<Stream> {
        let mut idle = self.idle.lock();
        while idle.pop_front_if(|oldest| oldest.since.elapsed() > POOL_IDLE).is_some() {}
        loop {
            let newest = idle.iter().rposition(|idle| idle.base == base.as_str())?;
            let mut stream = idle.remove(newest)?.stream;
            let is_silent = pin!(unconstrained(stream.read_u8()))
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending();
            if is_silent {
                return Some(stream);
            }
        }
    }

    async fn connect(&self, base: &Url) -> Result<Stream, String> {
        let port = base.port_or_known_default().unwrap_or_default();
        let addresses: Vec<SocketAddr> = match base.host() {
            Some(Host::Ipv4(ip)) => vec![(ip, port).into()],
            Some(Host::Ipv6(ip)) => vec![(ip, port).into()],
            Some(Host::Domain(name)) => {
                tokio::net::lookup_host((name, port)).await.map_err(|error| error.to_string())?.collect()
            }
            None => Vec::new(),
        };
        let mut cause = "the host has no address".to_owned();
        for address in addresses {
            let peer = HttpPeer::new(
                address,
                base.scheme() == "https",
                base.host_str().unwrap_or_default().to_owned(),
            );
            match self.connector.new_stream(&peer).await {
                Ok(stream) => return Ok(stream),
                Err(error) => cause = format!("{address}: {}", error.etype().as_str()),
            }
        }
        Err(cause)
    }
}

impl Response<'_> {
    pub fn headers(&self) -> Option<&HeaderMap> {
        self.session.resp_header().map(|head| &head.headers)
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
        let mut idle = self.client.idle.lock();
        if idle.len() == POOL_SIZE {
            idle.pop_front();
        }
        idle.push_back(Idle { base: self.base.to_string(), stream, since: Instant::now() });
    }
}

/// Pingora's own error text can quote what was on the wire.
fn broken(_: Box<pingora_core::Error>) -> Failure {
    Failure::Lost("the connection broke")
}

fn late(_: tokio::time::error::Elapsed) -> Failure {
    Failure::Lost("timed out")
}
