//! HTTP to Hermes, over pooled connections. Nothing here ever sends a request twice.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, Method, StatusCode};
use pingora_core::connectors::ConnectorOptions;
use pingora_core::connectors::http::v1::Connector;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_http::RequestHeader;
use tokio::time::{Instant, timeout, timeout_at};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const POOL_SIZE: usize = 128;
const POOL_IDLE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing of the request left the guard.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    /// Hermes may have acted on the request.
    #[error("no answer: {0}")]
    Lost(&'static str),
}

pub struct Client {
    connector: Connector,
}

/// An answer whose body is still to be read. Dropping it before the end hangs up on Hermes.
pub struct Response<'a> {
    pub status: StatusCode,
    client: &'a Client,
    session: HttpSession,
    peer: HttpPeer,
}

impl Default for Client {
    fn default() -> Self {
        Self { connector: Connector::new(Some(ConnectorOptions::new(POOL_SIZE))) }
    }
}

impl Client {
    /// Sends a whole request, and waits until `deadline` for the header of its answer.
    pub async fn send(
        &self,
        base: &Url,
        mut head: RequestHeader,
        body: &[u8],
        deadline: Instant,
    ) -> Result<Response<'_>, Failure> {
        let unsendable = |_| Failure::Unreachable("the request cannot be framed".into());
        head.insert_header(HOST, base.authority()).map_err(unsendable)?;
        if head.method != Method::GET {
            head.insert_header(CONTENT_LENGTH, body.len()).map_err(unsendable)?;
        }
        let connected = timeout(CONNECT_TIMEOUT, self.connect(base)).await;
        let (mut session, peer) =
            connected.unwrap_or_else(|_| Err("timed out".into())).map_err(Failure::Unreachable)?;
        let exchange = async {
            let written = async {
                session.write_request_header(Box::new(head)).await?;
                session.write_body(body).await?;
                session.finish_body().await
            };
            // Hermes may refuse a body by its length and hang up; its answer says more than this error.
            let _ = written.await;
            loop {
                session.read_response().await.map_err(broken)?;
                if let Some(status) = session.get_status().filter(|status| !status.is_informational()) {
                    return Ok(status);
                }
            }
        };
        let status = timeout_at(deadline, exchange).await.map_err(late)??;
        Ok(Response { status, client: self, session, peer })
    }

    /// Whether `GET /health` answers 200 in time.
    pub async fn is_healthy(&self, base: &Url, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        let head = RequestHeader::build(Method::GET, b"/health", None).expect("a valid request");
        let Ok(response) = self.send(base, head, b"", deadline).await else { return false };
        response.status == StatusCode::OK && response.whole(64 << 10, deadline).await.is_ok()
    }

    async fn connect(&self, base: &Url) -> Result<(HttpSession, HttpPeer), String> {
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
            match self.connector.get_http_session(&peer).await {
                Ok((session, _reused)) => return Ok((session, peer)),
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
        let mut body = BytesMut::new();
        while let Some(chunk) = timeout_at(deadline, self.chunk()).await.map_err(late)?? {
            if body.len() + chunk.len() > limit {
                return Err(Failure::Lost("the answer is too large"));
            }
            body.extend_from_slice(&chunk);
        }
        self.release().await;
        Ok(body.freeze())
    }

    /// Returns the connection to the pool. The body must have been read to its end.
    pub async fn release(self) {
        self.client.connector.release_http_session(self.session, &self.peer, Some(POOL_IDLE)).await;
    }
}

/// Pingora's own error text can quote what was on the wire.
fn broken(_: Box<pingora_core::Error>) -> Failure {
    Failure::Lost("the connection broke")
}

fn late(_: tokio::time::error::Elapsed) -> Failure {
    Failure::Lost("timed out")
}
