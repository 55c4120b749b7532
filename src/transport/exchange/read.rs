//! Reading a request's body.

use std::pin::pin;

use bytes::Bytes;
use http::HeaderMap;
use http::header::{CONTENT_LENGTH, EXPECT};
use tokio::task::coop::consume_budget;

use super::{Exchange, PROGRESS_STEP, unless_shed};
use crate::outcome::{Outcome, Refusal};
use crate::transport::deadline::within;

/// A body up to this size has its whole buffer allocated when its first byte arrives.
const PREALLOCATED_BODY: usize = 16 << 10;
/// The most that Pingora reads of an HTTP/1 body at once.
const READ_BUFFER: usize = 64 << 10;
/// A request's fixed cost covers a read buffer of this size.
const COVERED_BODY: usize = 4 << 10;
/// The most chunks or frames in one body. Each costs CPU, however little it carries.
const MAX_PIECES: usize = 100_000;

impl Exchange {
    /// Refuses a body by the length it declares.
    pub(crate) fn require_length(&self, limit: usize) -> Result<(), Refusal> {
        match self.declared_length {
            Some(length) if length > limit => {
                Err(Outcome::TooLarge.log_detail(format!("{length} bytes, over max_body")))
            }
            _ => Ok(()),
        }
    }

    /// Reads the whole body, within `limit`, `body_timeout` and `buffer_memory`.
    pub(crate) async fn body(&mut self, limit: usize) -> Result<Bytes, Refusal> {
        self.framed = false;
        let body =
            unless_shed(self.memory.clone(), within(self.body_timeout, pin!(self.read_body(limit)))).await?;
        let body = body.ok_or_else(|| Outcome::Timeout.log_detail("the body is overdue"))??;
        self.framed = true;
        Ok(body)
    }

    /// Counts the buffer that Pingora is about to read an HTTP/1 body into. Chunk extensions and
    /// trailers can fill it without a byte of body.
    pub(super) fn hold_read_buffer(&mut self) -> Result<(), Refusal> {
        let size = self.declared_length.map_or(READ_BUFFER, |length| length.min(READ_BUFFER));
        if size <= COVERED_BODY || self.session.is_http2() || self.session.is_body_done() {
            return Ok(());
        }
        self.memory.as_ref().ok_or(Outcome::Overloaded)?.grow(size)
    }

    /// The buffer grows as bytes arrive, so a peer cannot take memory just by declaring a large length.
    async fn read_body(&mut self, limit: usize) -> Result<Bytes, Refusal> {
        let broken = |_| Outcome::BadRequest.public_message("The body is cut short or badly framed");
        let declared = self.declared_length;
        let max_length = declared.unwrap_or(limit).min(limit);
        self.note_progress();
        if self.expects_continue() {
            self.session.set_close_on_response_before_downstream_finish(false);
            self.session.write_continue_response().await.map_err(broken)?;
        }
        self.hold_read_buffer()?;
        let mut body = Vec::new();
        for _ in 0..=MAX_PIECES {
            let Some(piece) = self.session.read_request_body().await.map_err(broken)? else {
                return Ok(body.into());
            };
            let length = body.len().saturating_add(piece.len());
            if length > limit {
                return Err(Outcome::TooLarge.log_detail("over max_body"));
            }
            // A body that came in one piece needs no copy, except on HTTP/2, where a piece would keep a
            // whole read buffer alive.
            if body.is_empty() && declared == Some(length) && !self.session.is_http2() {
                self.hold(length)?;
                return Ok(piece);
            }
            if length / PROGRESS_STEP > body.len() / PROGRESS_STEP {
                self.note_progress();
            }
            if length > body.capacity() {
                let wanted = if max_length <= PREALLOCATED_BODY {
                    max_length
                } else {
                    length.saturating_add(length / 2)
                };
                let capacity = wanted.min(max_length).max(length);
                self.hold(capacity)?;
                body.reserve_exact(capacity.saturating_sub(body.len()));
            }
            body.extend_from_slice(&piece);
            consume_budget().await;
        }
        Err(Outcome::BadRequest.public_message(format!("The body comes in more than {MAX_PIECES} pieces")))
    }

    /// Makes the request, and its connection, the last that would be shed.
    fn note_progress(&self) {
        for claim in self.connection_claims.iter().chain(&self.memory) {
            claim.note_progress();
        }
    }

    pub(super) fn expects_continue(&self) -> bool {
        self.headers().get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
    }
}

pub(super) fn declared_length(headers: &HeaderMap) -> Option<usize> {
    // Pingora has checked that a list of lengths holds one number, repeated.
    let text = headers.get(CONTENT_LENGTH)?.to_str().ok()?.split(',').next()?;
    Some(text.trim().parse().unwrap_or(usize::MAX))
}
