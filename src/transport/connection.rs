//! One connection, from accept until it speaks HTTP.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use pingora_core::protocols::Stream;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::io::InspectReader;

use super::pool::{Claim, Pool};
use super::socket::{Socket, Undecrypted};
use super::{Handler, Server, Settings, http1, http2, source, wire};
use crate::outcome::{Refusal, TlsFailure};
use crate::tls::{PeerChain, Tls, acme, failure_of};

/// A ClientHello with post-quantum key shares is under 3 KiB.
const MAX_HANDSHAKE: usize = 16 << 10;
/// What TLS holds for a connection, until its peer sends a large record.
const TLS_COST: usize = 12 << 10;
/// At shutdown, how long a request that may be on its way has to arrive.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(200);
/// The same after a replacement, for which nobody waits. A distant sender may be in mid-handshake, and most
/// clients give up an idle connection sooner, so that they do not reuse it just as it is closed.
const REPLACED_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Connection<H> {
    pub server: Arc<Server<H>>,
    pub peer: IpAddr,
    /// The first is the claim on the pool of connections, and the rest are claims on memory. An
    /// authentic request protects them all from being shed.
    pub claims: Vec<Arc<Claim>>,
    /// `None` unless the handshake asked for a certificate.
    pub chain: Option<Arc<PeerChain>>,
}

struct Opened {
    stream: Stream,
    protocol: Protocol,
    client: IpAddr,
    chain: Option<Arc<PeerChain>>,
}

enum Protocol {
    Http1,
    Http2,
}

impl<H: Handler> Connection<H> {
    pub(super) fn new(server: Arc<Server<H>>, peer: IpAddr) -> Result<Self, Refusal> {
        let claims = vec![server.resources.connections.claim(1)?];
        Ok(Self { server, peer, claims, chain: None })
    }

    pub(super) fn memory(&self) -> &Arc<Pool> {
        &self.server.resources.memory
    }

    /// Whether a reload has since made certificates necessary. Only a new connection can bring one.
    pub(super) fn predates_client_ca(&self, config: &H::Config) -> bool {
        self.chain.is_none() && self.server.handler.wants_certificate(config)
    }

    pub(super) async fn serve(mut self, socket: TcpStream) {
        let Some(connection_claim) = self.claims.first().cloned() else { return };
        let config = self.server.handler.config();
        let deadline = Instant::now() + config.limits().header_timeout;
        let has_tls = self.server.tls.is_some() && !matches!(config.listen().tls, Tls::Off);
        let mut buffers = None;
        if has_tls {
            // A peer that has sent nothing needs no buffers.
            let mut first_byte = [0];
            let has_sent = tokio::select! {
                peeked = self.with_deadline(deadline, socket.peek(&mut first_byte)) => matches!(peeked, Some(Ok(1..))),
                () = connection_claim.until_shed() => false,
            };
            if !has_sent {
                return;
            }
            let Ok(claim) = self.memory().claim(TLS_COST) else { return };
            self.claims.push(claim.clone());
            buffers = Some(claim);
        }
        let tls_buffers = buffers.clone();
        let buffers_shed = async {
            match &buffers {
                Some(buffers) => buffers.until_shed().await,
                None => std::future::pending().await,
            }
        };
        // Each stage is boxed, so that a connection holds memory only for the one it is in.
        let serving = async move {
            let opened = self
                .with_deadline(deadline, Box::pin(self.open(config, socket, tls_buffers, deadline)))
                .await;
            let Some(Opened { stream, protocol, client, chain }) = opened.flatten() else { return };
            (self.peer, self.chain) = (client, chain);
            match protocol {
                Protocol::Http1 => Box::pin(http1::serve(&self, stream, deadline)).await,
                Protocol::Http2 => Box::pin(http2::serve(self, stream, deadline)).await,
            }
        };
        tokio::select! {
            biased;
            () = connection_claim.until_shed() => {}
            () = buffers_shed => {}
            () = serving => {}
        }
    }

    /// Reads the PROXY header and completes the TLS handshake, where those are configured.
    async fn open(
        &self,
        config: Arc<H::Config>,
        mut socket: TcpStream,
        tls_buffers: Option<Arc<Claim>>,
        deadline: Instant,
    ) -> Option<Opened> {
        let plain = |stream, client| Opened { stream, protocol: Protocol::Http1, client, chain: None };
        let Some(tls) = &self.server.tls else {
            return Some(plain(wire::stream(socket), self.peer));
        };
        let (client, buffered) = if config.listen().proxy_protocol && config.listen().trusts(self.peer) {
            source::read_proxy_header(&mut socket).await?
        } else {
            (None, Vec::new())
        };
        let client = client.unwrap_or(self.peer);
        let mut socket = Socket::new(socket, buffered);
        let Some(tls_buffers) = tls_buffers else {
            return Some(plain(wire::stream(socket), client));
        };
        let undecrypted = Undecrypted::new(tls_buffers.clone());
        socket.undecrypted = Some(undecrypted.clone());
        socket.read_limit = Some(MAX_HANDSHAKE);
        let asks = self.server.handler.wants_certificate(&config);
        let acceptor = if asks { &tls.asking } else { &tls.plain };
        let accepted = timeout_at(deadline, acceptor.accept(socket)).await;
        let mut stream = match accepted.map_or(Err(TlsFailure::Timeout), |stream| stream.map_err(failure_of))
        {
            Ok(stream) => stream,
            // A load balancer's health check connects, and sends nothing.
            Err(_) if undecrypted.is_empty() => return None,
            Err(failure) => {
                self.server.handler.handshake_failed(client, failure);
                return None;
            }
        };
        let (socket, session) = stream.get_mut();
        socket.read_limit = None;
        let protocol = match session.alpn_protocol() {
            Some(b"h2") => Protocol::Http2,
            // ACME's TLS-ALPN-01 challenge is only a handshake: no request follows.
            Some(acme::PROTOCOL) => return None,
            _ => Protocol::Http1,
        };
        let presented = session.peer_certificates().unwrap_or_default();
        let chain = asks.then(|| Arc::new(PeerChain::new(presented)));
        if let Some(chain) = &chain {
            // rustls keeps its own copy.
            let sizes = presented.iter().map(|der| der.len().saturating_add(size_of_val(der)));
            tls_buffers.grow(sizes.fold(chain.size(), usize::saturating_add)).ok()?;
        }
        // A finished handshake counts as progress. Otherwise a distant sender would age towards being
        // shed through all the round trips of its handshake and its header together.
        for claim in &self.claims {
            claim.note_progress();
        }
        undecrypted.clear();
        let stream = InspectReader::new(stream, move |_| undecrypted.clear());
        Some(Opened { stream: wire::stream(stream), protocol, client, chain })
    }

    /// Awaits `future` until `deadline`, or until shortly after the port closes at shutdown. For the
    /// waits before and between requests, which a drain need not see out.
    pub(super) async fn with_deadline<T>(
        &self,
        deadline: Instant,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let shutdown_grace = async {
            let shutdown = &self.server.shutdown;
            shutdown.closing.cancelled().await;
            sleep(if shutdown.replaced.is_cancelled() { REPLACED_GRACE } else { SHUTDOWN_GRACE }).await;
        };
        tokio::select! {
            biased;
            output = future => Some(output),
            // In a block, so that no timer is made for a future that is ready.
            () = async { sleep_until(deadline).await } => None,
            () = shutdown_grace => None,
        }
    }
}
