//! HTTP/2: each stream in a task of its own, which the client cannot cancel once it is authentic.

use std::sync::Arc;

use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v2::server::{H2Accept, HttpSession, default_h2_options, handshake};
use pingora_core::protocols::{Digest, Stream};
use tokio::sync::watch;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::connection::Connection;
use super::exchange::{Exchange, MAX_HEADER, MAX_HEADER_FIELDS, REQUEST_COST};
use super::http1::LINGER;
use crate::outcome::Outcome;

/// What the protocol may buffer for a connection before the guard sees any of it.
const CONNECTION_COST: usize = 96 << 10;
/// What a client may send before it waits: the protocol's 64 KiB would starve a distant upload.
const WINDOW: u32 = 256 << 10;
const MAX_STREAMS: u32 = 32;
const MAX_MALFORMED_STREAMS: usize = 32;

/// `deadline` is for the first request's header, and runs from accept.
pub async fn serve(mut connection: Connection, stream: Stream, deadline: Instant) {
    let Ok(buffers) = connection.memory.claim(CONNECTION_COST) else { return };
    connection.claims.push(buffers.clone());
    tokio::select! {
        biased;
        () = buffers.shed() => {}
        () = accept_streams(Arc::new(connection), stream, deadline) => {}
    }
}

async fn accept_streams(connection: Arc<Connection>, stream: Stream, deadline: Instant) {
    let guard = &connection.guard;
    let mut options = default_h2_options();
    options.max_header_list_size(MAX_HEADER as u32).max_concurrent_streams(MAX_STREAMS);
    options.initial_window_size(WINDOW).initial_connection_window_size(WINDOW);
    let Some(Ok(mut h2)) = connection.before(deadline, handshake(stream, Some(options))).await else {
        return;
    };

    // Each stream holds a receiver, so `closed` means that none is being served.
    let (streams, _) = watch::channel(());
    let digest = Arc::new(Digest::default());
    let (mut first_deadline, mut malformed, mut leaving) = (Some(deadline), 0, false);
    while malformed < MAX_MALFORMED_STREAMS {
        let idle = async {
            streams.closed().await;
            let patience =
                first_deadline.unwrap_or_else(|| Instant::now() + guard.config().limits.idle_timeout);
            connection.before(patience, std::future::pending::<()>()).await
        };
        let accepted = tokio::select! {
            biased;
            () = guard.draining.cancelled(), if !leaving && first_deadline.is_none() => None,
            accepted = HttpSession::from_h2_conn(&mut h2, digest.clone()) => Some(accepted),
            _ = idle => return,
        };
        match accepted {
            None => {
                leaving = true;
                h2.graceful_shutdown();
            }
            Some(Ok(Some(H2Accept::Session(session)))) => {
                first_deadline = None;
                guard.tasks.spawn(serve_stream(connection.clone(), session, streams.subscribe()));
            }
            Some(Ok(Some(H2Accept::Rejected))) => malformed += 1,
            Some(Ok(None) | Err(_)) => return,
        }
        consume_budget().await;
    }
}

async fn serve_stream(connection: Arc<Connection>, session: HttpSession, _serving: watch::Receiver<()>) {
    let headers = &session.req_header().headers;
    let size: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let memory = connection.memory.claim(REQUEST_COST + size);
    let too_many =
        (headers.len() > MAX_HEADER_FIELDS).then(|| Outcome::HeadersTooLarge.because("too many fields"));
    let refusal = memory.as_ref().err().cloned().or(too_many);
    let (config, session) = (connection.guard.config(), Box::new(ServerSession::H2(session)));
    let mut exchange = Exchange::new(&connection, config, session, true, memory.ok(), Instant::now());
    Box::pin(connection.handle(&mut exchange, refusal)).await;

    // Some clients report a reset instead of the answer, if it comes while they are uploading.
    let Some((mut session, Some(memory))) = exchange.into_rest() else { return };
    let discard = async {
        while let Ok(Some(_)) = session.read_request_body().await {
            consume_budget().await;
        }
    };
    tokio::select! {
        biased;
        _ = connection.before(Instant::now() + LINGER, discard) => {}
        () = memory.shed() => {}
    }
}
