//! Writing an answer, whole or as a stream.

use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, StatusCode, Version};
use pingora_core::protocols::http::ServerSession;
use pingora_core::{ErrorType, OrErr};
use pingora_http::ResponseHeader;

use super::{AnswerState, Exchange};
use crate::answer::Answer;
use crate::outcome::Refusal;
use crate::transport::deadline::within;
use crate::transport::http2::SEND_BUFFER;

/// An unread body up to this size is discarded and the connection kept, which is cheaper than a new one.
const MAX_DISCARDED_BODY: usize = 64 << 10;
/// A request's fixed cost covers an answer of this size, as every refusal is.
const SMALL_ANSWER: usize = 1 << 10;

impl Exchange {
    /// A client that has gone, or that does not read, is no error: its connection just ends.
    /// Does nothing if the answer has gone out as a stream.
    pub(crate) async fn answer(&mut self, answer: Answer) {
        if self.answer_state != AnswerState::Unanswered {
            return;
        }
        // Requests that are ready together then write together, which wakes their peers far less often.
        tokio::task::yield_now().await;
        // Otherwise whoever replays a captured request could pin memory by leaving the answer unread.
        self.protection = None;
        // If the answer's memory cannot be counted, `shed` is ready at once, and only what can be
        // written without waiting goes out.
        let is_counted = answer.body.len() <= SMALL_ANSWER || self.hold_answer(answer.body.len()).is_ok();
        let memory = if is_counted { self.memory.clone() } else { None };
        let shed = async {
            if let Some(memory) = memory {
                memory.until_shed().await;
            }
        };
        let written = {
            let (body_timeout, write) = (self.body_timeout, pin!(self.write(answer)));
            tokio::select! {
                biased;
                written = write_within(body_timeout, write) => written,
                () = shed => false,
            }
        };
        self.answer_state = if written { AnswerState::Answered } else { AnswerState::Begun };
    }

    /// Sends the status and headers of `head`, for a body of `length` if that is known. This and
    /// [`Self::stream`] return whether the client is still there.
    pub(crate) async fn begin_stream(&mut self, head: &Answer, length: Option<usize>) -> bool {
        self.answer_state = AnswerState::Begun;
        let body_timeout = self.body_timeout;
        let write = async {
            let mut head = response_header(head)?;
            match (length, self.head().version) {
                (Some(length), _) => head.insert_header(CONTENT_LENGTH, length)?,
                (None, Version::HTTP_11) => head.insert_header(TRANSFER_ENCODING, "chunked")?,
                _ => self.session.set_keepalive(None),
            }
            self.write_head(head).await
        };
        write_within(body_timeout, pin!(write)).await
    }

    pub(crate) async fn stream(&mut self, piece: Bytes) -> bool {
        write_within(self.body_timeout, pin!(self.write_body(piece))).await
    }

    /// Without this the stream is cut off, which tells the client that it is not whole.
    pub(crate) async fn end_stream(&mut self) {
        if write_within(self.body_timeout, pin!(self.session.finish_body())).await {
            self.answer_state = AnswerState::Answered;
        }
    }

    async fn write(&mut self, answer: Answer) -> pingora_core::Result<()> {
        let mut head = response_header(&answer)?;
        if answer.status != StatusCode::NO_CONTENT {
            head.insert_header(CONTENT_LENGTH, answer.body.len())?;
        }
        self.write_head(head).await?;
        let bodiless = answer.body.is_empty() || (self.parsed && self.head().method == Method::HEAD);
        if bodiless {
            return self.session.finish_body().await;
        }
        // Queued whatever the client's window, so that a stream never waits with DATA frames unread.
        if let ServerSession::H2(session) = &mut *self.session
            && answer.body.len() <= SMALL_ANSWER
            && let Some(mut stream) = session.take_response_body_writer()
        {
            let sent = stream.send_data(answer.body, true);
            return sent.or_err(ErrorType::WriteError, "the stream is closed");
        }
        self.write_body(answer.body).await?;
        self.session.finish_body().await
    }

    async fn write_body(&mut self, body: Bytes) -> pingora_core::Result<()> {
        if !self.session.is_http2() {
            return self.session.write_response_body(body, false).await;
        }
        // Copies, since a slice that waits in HTTP/2's queue would keep the whole body alive.
        for piece in body.chunks(SEND_BUFFER) {
            self.session.write_response_body(Bytes::copy_from_slice(piece), false).await?;
        }
        Ok(())
    }

    /// An answer counts as a third of the pool at most. A very large one, such as the metrics of many
    /// routes, can then still be sent, but only a few such can wait for their clients at once.
    fn hold_answer(&mut self, size: usize) -> Result<(), Refusal> {
        let counted = match &self.memory {
            Some(memory) => size.min(memory.capacity() / 3),
            None => size,
        };
        self.hold(counted)
    }

    async fn write_head(&mut self, head: ResponseHeader) -> pingora_core::Result<()> {
        let rest_is_small = |exchange: &Self| {
            !exchange.expects_continue()
                && exchange.declared_length.is_some_and(|length| length <= MAX_DISCARDED_BODY)
        };
        let reusable = self.framed
            && (self.session.is_body_done() || (rest_is_small(self) && self.hold_read_buffer().is_ok()));
        if !reusable || self.draining.is_cancelled() {
            self.session.set_keepalive(None);
        }
        self.session.set_close_on_response_before_downstream_finish(false);
        self.session.write_response_header(Box::new(head)).await
    }
}

fn response_header(answer: &Answer) -> pingora_core::Result<ResponseHeader> {
    // With space for the fields that are added later: the length, `Date` and `Connection`.
    let fields = answer.headers.len().saturating_add(3);
    let mut head = ResponseHeader::build_no_case(answer.status, Some(fields))?;
    for (name, value) in &answer.headers {
        head.append_header(name, value)?;
    }
    Ok(head)
}

/// Returns whether `write` succeeded in time.
async fn write_within(
    duration: Duration,
    write: Pin<&mut impl Future<Output = pingora_core::Result<()>>>,
) -> bool {
    matches!(within(duration, write).await, Some(Ok(())))
}
