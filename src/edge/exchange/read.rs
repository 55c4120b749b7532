//! Reading a request's body.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use super::Exchange;
use crate::edge::pool::Claim;
use crate::outcome::{Outcome, Refusal};

/// Each time that this much more of a body has come, its sender is the last to be shed.
const HEADWAY: usize = 8 << 10;
/// Up to this size a body gets all its room with its first byte.
const SMALL_BODY: usize = 16 << 10;
/// Chunks or frames in one body. Each has a cost, however little it carries.
const MAX_PIECES: usize = 100_000;

impl Exchange {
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
            if body.is_empty() && declared == Some(length) && !self.session.is_http2() {
                return memory.grow(length).map(|()| piece);
            }
            if piece.len() > longest {
                // Pingora's own buffer has held this much.
                memory.grow(piece.len() - std::mem::replace(&mut longest, piece.len()))?;
            }
            if length / HEADWAY > body.len() / HEADWAY {
                self.connection_claims.iter().chain(&self.memory).for_each(|claim| claim.advance());
            }
            if length > body.capacity() {
                let capacity = if most <= SMALL_BODY { most } else { (length * 2).min(most) }.max(length);
                memory.grow(capacity - body.capacity())?;
                body.reserve_exact(capacity - body.len());
            }
            body.extend_from_slice(&piece);
            consume_budget().await;
        }
        Err(Outcome::BadRequest.saying(format!("The body comes in more than {MAX_PIECES} pieces")))
    }

    pub(super) fn declared_length(&self) -> Option<usize> {
        // Pingora has checked that a list of lengths holds one number, repeated.
        let text = self.headers().get(CONTENT_LENGTH)?.to_str().ok()?.split(',').next()?;
        Some(text.trim().parse().unwrap_or(usize::MAX))
    }

    pub(super) fn expects_continue(&self) -> bool {
        self.headers().get(EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
    }
}
