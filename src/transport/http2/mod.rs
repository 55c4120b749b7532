//! HTTP/2: each stream in a task of its own, which the client cannot cancel once it is authentic.

mod frames;
mod hpack;
mod meter;

use std::sync::Arc;
use std::time::Duration;

use h2::Reason;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{H2Accept, HttpSession, default_h2_options, handshake};
use pingora_core::protocols::{Digest, Stream};
use pingora_http::RequestHeader;
use tokio::sync::watch;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use self::meter::{Meter, Metered};
use super::connection::Connection;
use super::exchange::{Exchange, MAX_HEADER, MAX_HEADER_FIELDS, REQUEST_COST, fields_cost};
use super::http1::LINGER;
use super::pool::Claim;
use super::wire;
use super::{Handler, Server, Settings};
use crate::outcome::{Outcome, Refusal};

/// How much of a stream's answer may wait in the connection's queue.
pub(super) const SEND_BUFFER: usize = 8 << 10;
/// What the protocol may buffer for a connection before the guard sees any of it.
const CONNECTION_COST: usize = 104 << 10;
/// The flow-control window. The protocol's default of 64 KiB would slow a distant client's upload.
const WINDOW: u32 = 256 << 10;
const MAX_STREAMS: u32 = 32;
/// The connection closes after this many streams that are malformed, or that come after it was shed.
const MAX_REJECTED_STREAMS: usize = 32;
/// How long a connection that is being shed has to send its last answer.
const SHED_GRACE: Duration = Duration::from_secs(1);

/// `deadline` is for the first request's header, and runs from accept.
pub(super) async fn serve(mut connection: Connection<impl Handler>, stream: Stream, deadline: Instant) {
    let Ok(buffers) = connection.memory().claim(CONNECTION_COST) else { return };
    let Ok(meter) = connection.memory().claim(0).map(Meter::new) else { return };
    connection.claims.push(buffers.clone());
    let stream = wire::stream(Metered::new(stream, meter.clone()));
    tokio::select! {
        biased;
        () = buffers.until_shed() => {}
        () = meter.drive(accept_streams(Arc::new(connection), stream, &meter, deadline)) => {}
    }
}

async fn accept_streams(
    connection: Arc<Connection<impl Handler>>,
    stream: Stream,
    meter: &Meter,
    deadline: Instant,
) {
    let Server { handler, shutdown, .. } = &*connection.server;
    let mut options = default_h2_options();
    options.max_header_list_size(MAX_HEADER as u32).max_concurrent_streams(MAX_STREAMS);
    options
        .initial_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_send_buffer_size(SEND_BUFFER);
    let Some(Ok(mut h2)) = connection.with_deadline(deadline, handshake(stream, Some(options))).await else {
        return;
    };

    // Each stream holds a receiver, so `closed` means that none is being served.
    let (streams, _) = watch::channel(());
    let digest = Arc::new(Digest::default());
    let mut first_deadline = Some(deadline);
    let mut rejected = 0_usize;
    let mut sent_goaway = false;
    let mut is_shed = false;
    while rejected < MAX_REJECTED_STREAMS {
        let idle = async {
            streams.closed().await;
            let timeout = if is_shed { SHED_GRACE } else { handler.config().limits().idle_timeout };
            let deadline = first_deadline.unwrap_or_else(|| Instant::now() + timeout);
            connection.with_deadline(deadline, std::future::pending::<()>()).await
        };
        let event = tokio::select! {
            biased;
            () = shutdown.draining.cancelled(), if !sent_goaway && first_deadline.is_none() => ConnectionEvent::Draining,
            () = meter.claim.until_shed(), if !is_shed => ConnectionEvent::Shed,
            accepted = HttpSession::from_h2_conn(&mut h2, digest.clone()) => match accepted {
                Ok(Some(H2Accept::Session(session))) => ConnectionEvent::Stream(session),
                Ok(Some(H2Accept::Rejected)) => ConnectionEvent::Malformed,
                Ok(None) | Err(_) => return,
            },
            _ = idle => return,
        };
        match event {
            ConnectionEvent::Stream(mut session) if is_shed => {
                session.shutdown_with_reason(Reason::REFUSED_STREAM);
                rejected = rejected.saturating_add(1);
            }
            ConnectionEvent::Stream(mut session) => {
                first_deadline = None;
                meter.claim.note_progress();
                let memory = admit(&connection, &mut session);
                shutdown.tasks.spawn(serve_stream(connection.clone(), session, memory, streams.subscribe()));
                if !sent_goaway && connection.predates_client_ca(&handler.config()) {
                    sent_goaway = true;
                    h2.graceful_shutdown();
                }
            }
            ConnectionEvent::Malformed => rejected = rejected.saturating_add(1),
            // A connection that carries an authentic request stays open until that is answered.
            ConnectionEvent::Shed if !connection.claims.iter().any(|claim| claim.is_protected()) => return,
            ConnectionEvent::Shed | ConnectionEvent::Draining => {
                is_shed |= matches!(event, ConnectionEvent::Shed);
                sent_goaway = true;
                h2.graceful_shutdown();
            }
        }
        consume_budget().await;
    }
}

#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum ConnectionEvent {
    Stream(HttpSession),
    Malformed,
    Shed,
    Draining,
}

/// Claims a new stream's memory. The header of one that is refused is dropped at once.
fn admit(connection: &Connection<impl Handler>, session: &mut HttpSession) -> Result<Arc<Claim>, Refusal> {
    let head = session.req_header_mut();
    // The URI is a slice of one of `h2`'s read buffers, and would keep that whole buffer alive.
    if let Ok(copy) = head.uri.to_string().try_into() {
        head.set_uri(copy);
    }
    let fields: usize =
        head.headers.iter().flat_map(|(name, value)| [name.as_str().len(), value.len()]).sum();
    let authority = head.uri.authority().map_or(0, |authority| authority.as_str().len());
    let memory = match head.headers.len() {
        count @ ..=MAX_HEADER_FIELDS => {
            let costs = [REQUEST_COST, fields_cost(count), fields, head.raw_path().len(), authority];
            connection.memory().claim(costs.into_iter().fold(0, usize::saturating_add))
        }
        _ => Err(Outcome::HeadersTooLarge.log_detail("too many fields")),
    };
    if memory.is_err()
        && let Ok(empty) = RequestHeader::build_no_case(head.method.clone(), b"/", Some(0))
    {
        *head = empty;
    }
    memory
}

async fn serve_stream(
    connection: Arc<Connection<impl Handler>>,
    session: HttpSession,
    memory: Result<Arc<Claim>, Refusal>,
    _serving: watch::Receiver<()>,
) {
    let refusal = memory.as_ref().err().cloned();
    let memory = match memory {
        // `admit` has dropped the oversized header, so the fixed cost is enough to discard the body.
        Err(refusal) if refusal.outcome == Outcome::HeadersTooLarge => {
            connection.memory().claim(REQUEST_COST)
        }
        memory => memory,
    };
    let config = connection.server.handler.config();
    let session = Box::new(ServerSession::H2(session));
    let mut exchange = Exchange::new(&connection, &*config, session, true, memory.ok(), Instant::now());
    Box::pin(connection.server.handler.handle(&config, &mut exchange, refusal)).await;

    // The rest of the body is discarded before the stream is dropped, which resets it. Some clients
    // report the reset instead of the answer if it comes while they are uploading.
    let Some((mut session, Some(memory))) = exchange.into_parts() else { return };
    let discard = async {
        while let Ok(Some(_)) = session.read_request_body().await {
            consume_budget().await;
        }
    };
    tokio::select! {
        biased;
        _ = connection.with_deadline(Instant::now() + LINGER, discard) => {}
        () = memory.until_shed() => {}
    }
}
