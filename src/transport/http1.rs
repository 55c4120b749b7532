//! HTTP/1: one request after another.
//!
//! The header is gathered here and handed to Pingora whole, because Pingora would wait for one
//! without a deadline and buffer a mebibyte of it.

use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use http::Version;
use http::header::{HOST, TRANSFER_ENCODING};
use memchr::memmem;
use pingora_core::protocols::Stream;
use pingora_core::protocols::http::ServerSession;
use pingora_core::protocols::http::v1::server::HttpSession;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::Instant;

use super::connection::Connection;
use super::exchange::{Exchange, MAX_HEADER, MAX_HEADER_FIELDS, REQUEST_COST, fields_cost};
use super::pool::Claim;
use super::{Handler, Settings};
use crate::outcome::{Outcome, Refusal};

const FIRST_READ: usize = 2 << 10;
/// The part of [`REQUEST_COST`] that a request holds until its header is whole.
const HEAD_COST: usize = 2 * FIRST_READ;
/// How long the rest of a refused request is read and discarded before the connection is closed.
pub(super) const LINGER: Duration = Duration::from_secs(10);

/// `first_deadline` is for the first request's header, and runs from accept.
pub(super) async fn serve(
    connection: &Connection<impl Handler>,
    mut stream: Stream,
    first_deadline: Instant,
) {
    let mut first_deadline = Some(first_deadline);
    let mut idle_timeout = Duration::ZERO;
    loop {
        let mut header = BytesMut::with_capacity(FIRST_READ);
        let idle_deadline = first_deadline.unwrap_or_else(|| Instant::now() + idle_timeout);
        let Some(Ok(1..)) = connection.with_deadline(idle_deadline, stream.read_buf(&mut header)).await
        else {
            return;
        };
        let config = connection.server.handler.config();
        let started = Instant::now();
        idle_timeout = config.limits().idle_timeout;
        let deadline = first_deadline.take().unwrap_or(started + config.limits().header_timeout);

        let memory = connection.memory().claim(HEAD_COST);
        let head_read = match &memory {
            Ok(memory) => await_head(connection, &mut stream, &mut header, memory, deadline).await,
            Err(refusal) => Some(Err(refusal.clone())),
        };
        let Some(head_read) = head_read else { return };

        let next = Box::pin(async move {
            let mut session = Box::new(ServerSession::new_http1(stream));
            let refusal = match head_read {
                Ok(()) => parse_head(connection, &mut session, header, deadline).await,
                Err(refusal) => Some(refusal),
            };
            if connection.predates_client_ca(&config) {
                session.set_keepalive(None);
            }
            let parsed = refusal.is_none();
            let mut exchange = Exchange::new(connection, &*config, session, parsed, memory.ok(), started);
            connection.server.handler.handle(&config, &mut exchange, refusal).await;
            finish_exchange(connection, exchange).await
        });
        stream = match next.await {
            Some(Next::Request(stream)) => stream,
            Some(Next::Linger(stream)) => return Box::pin(linger(connection, stream)).await,
            None => return,
        };
    }
}

/// Returns `None` if the client has gone.
async fn await_head(
    connection: &Connection<impl Handler>,
    stream: &mut Stream,
    header: &mut BytesMut,
    memory: &Claim,
    deadline: Instant,
) -> Option<Result<(), Refusal>> {
    let overdue = || Some(Err(Outcome::Timeout.log_detail("the header is overdue")));
    tokio::select! {
        biased;
        head_read = connection.with_deadline(deadline, read_head(stream, header, memory)) => head_read.unwrap_or_else(overdue),
        () = memory.until_shed() => Some(Err(memory.refusal())),
    }
}

/// Returns what is wrong with the header, if anything is.
async fn parse_head(
    connection: &Connection<impl Handler>,
    session: &mut ServerSession,
    header: BytesMut,
    deadline: Instant,
) -> Option<Refusal> {
    let ServerSession::H1(session) = session else { return Some(Outcome::BadRequest.into()) };
    session.set_read_timeout(None);
    session.set_pipelined_prefix(header);
    // Pingora's errors quote the raw header, so they are never shown.
    let read = connection.with_deadline(deadline, pin!(session.read_request())).await;
    match read {
        Some(Ok(Some(_))) => {
            ambiguous_framing(session).map(|cause| Outcome::BadRequest.public_message(cause))
        }
        _ => Some(Outcome::BadRequest.public_message("The request's header is malformed")),
    }
}

/// Reads until `header` holds a request's whole header. Returns `None` if the client has gone.
async fn read_head(
    stream: &mut Stream,
    header: &mut BytesMut,
    memory: &Claim,
) -> Option<Result<(), Refusal>> {
    let too_large = |cause| Some(Err(Outcome::HeadersTooLarge.log_detail(cause)));
    let mut searched = 0_usize;
    // Unlike `header.len()`, this counts the empty lines that are skipped.
    let mut received = header.len();
    loop {
        // Empty lines before a request are allowed, and must not pass for the end of its header.
        header.advance(header.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        let ends_header = |&at: &usize| {
            matches!(header.get(at.saturating_add(1)..), Some([b'\n', ..] | [b'\r', b'\n', ..]))
        };
        let mut line_ends =
            memchr::memchr_iter(b'\n', header.get(searched..)?).map(|at| searched.saturating_add(at));
        match line_ends.find(ends_header) {
            Some(end) if end > MAX_HEADER => return too_large("over 32 KiB"),
            Some(end) => {
                let fields = memchr::memchr_iter(b'\n', header.get(..end)?).count();
                if fields > MAX_HEADER_FIELDS {
                    return too_large("too many fields");
                }
                // Pingora makes two maps of the fields, and each has a copy of the names.
                let parsed =
                    fields_cost(fields).saturating_add(end.saturating_sub(FIRST_READ)).saturating_mul(2);
                return Some(memory.grow(parsed.saturating_add(REQUEST_COST - HEAD_COST)));
            }
            None if received > MAX_HEADER => return too_large("over 32 KiB"),
            None => searched = header.len().saturating_sub(2),
        }
        if header.len() == header.capacity() {
            if let Err(refusal) = memory.grow(header.len()) {
                return Some(Err(refusal));
            }
            header.reserve(header.len().max(1));
        }
        match stream.read_buf(header).await {
            Ok(0) | Err(_) => return None,
            Ok(read) => received = received.saturating_add(read),
        }
    }
}

/// Finds framing that two programs might read differently, which would allow request smuggling.
fn ambiguous_framing(session: &HttpSession) -> Option<&'static str> {
    let head = session.req_header();
    if head.version == Version::HTTP_11 && head.headers.get(HOST).is_none_or(|host| host.is_empty()) {
        return Some("The request has no Host");
    }
    let mut codings = head.headers.get_all(TRANSFER_ENCODING).iter();
    let coding = codings.next()?;
    if codings.next().is_some() || !coding.as_bytes().trim_ascii().eq_ignore_ascii_case(b"chunked") {
        return Some("The only Transfer-Encoding understood is chunked");
    }
    // Pingora has already dropped the length from the parsed header.
    let raw = session.get_headers_raw_bytes().to_ascii_lowercase();
    memmem::find(&raw, b"\ncontent-length")
        .map(|_| "The request has both a Content-Length and a Transfer-Encoding")
}

enum Next {
    Request(Stream),
    Linger(Stream),
}

/// Decides what follows an exchange. `None` closes the connection at once.
async fn finish_exchange(connection: &Connection<impl Handler>, exchange: Exchange) -> Option<Next> {
    let (session, memory) = exchange.into_parts()?;
    let ServerSession::H1(session) = *session else { return None };
    let memory = match memory {
        Some(memory) if session.will_keepalive() => memory,
        _ => return Some(Next::Linger(session.into_inner())),
    };
    // `reuse` first discards the rest of a small body, if the answer went out before it was read.
    let reuse = pin!(session.reuse());
    let reused = tokio::select! {
        biased;
        reused = connection.with_deadline(Instant::now() + LINGER, reuse) => reused,
        () = memory.until_shed() => None,
    };
    let Some(Ok(Some(reusable))) = reused else { return None };
    // Pipelining is off, so Pingora reuses a connection only if it has read nothing past the request.
    let (stream, _) = reusable.into_parts();
    Some(Next::Request(stream))
}

/// A lingering close. Closing a socket that has unread bytes resets the connection, and a client that
/// writes before it reads would lose the answer. So the bytes are read and discarded first.
async fn linger(connection: &Connection<impl Handler>, mut stream: Stream) {
    let discard = async {
        AsyncWriteExt::shutdown(&mut stream).await?;
        // No claim covers this buffer, so it is no larger than an idle connection's.
        tokio::io::copy_buf(&mut BufReader::with_capacity(FIRST_READ, stream), &mut tokio::io::sink()).await
    };
    connection.with_deadline(Instant::now() + LINGER, discard).await;
}
