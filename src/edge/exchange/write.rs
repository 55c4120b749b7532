//! Writing an answer, whole or as a stream.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{Method, StatusCode, Version};
use pingora_http::ResponseHeader;
use tokio::time::timeout;

use super::{Exchange, Progress};
use crate::answer::Answer;

/// A body up to this size that is on its way anyway costs less to read off than a new connection does.
const SMALL_BODY: usize = 64 << 10;

impl Exchange {
    /// A client that has gone, or that does not read, is no error: its connection just ends.
    /// Does nothing if the answer has gone out as a stream.
    pub async fn answer(&mut self, answer: Answer) {
        if self.progress != Progress::Unanswered {
            return;
        }
        // Else a replayed request could hold its room for as long as it left the answer unread.
        self.proofs.clear();
        let (memory, patience) = (self.memory.clone(), self.config.limits.body_timeout);
        let shed = async {
            if let Some(memory) = memory {
                memory.shed().await;
            }
        };
        let written = tokio::select! {
            biased;
            written = within(patience, self.write(answer)) => written,
            () = shed => false,
        };
        self.progress = if written { Progress::Answered } else { Progress::Begun };
    }

    /// Sends the status and headers of `head`. This and [`Self::stream`] return whether the client
    /// is still there.
    pub async fn begin_stream(&mut self, head: &Answer) -> bool {
        self.progress = Progress::Begun;
        let patience = self.config.limits.body_timeout;
        let write = async {
            let mut head = response_header(head)?;
            match self.head().version {
                Version::HTTP_11 => head.insert_header(TRANSFER_ENCODING, "chunked")?,
                _ => self.session.set_keepalive(None),
            }
            self.write_head(head).await
        };
        within(patience, write).await
    }

    pub async fn stream(&mut self, piece: Bytes) -> bool {
        within(self.config.limits.body_timeout, self.session.write_response_body(piece, false)).await
    }

    /// Without this the stream is cut off, which tells the client that it is not whole.
    pub async fn end_stream(&mut self) {
        if within(self.config.limits.body_timeout, self.session.finish_body()).await {
            self.progress = Progress::Answered;
        }
    }

    async fn write(&mut self, answer: Answer) -> pingora_core::Result<()> {
        let mut head = response_header(&answer)?;
        if answer.status != StatusCode::NO_CONTENT {
            head.insert_header(CONTENT_LENGTH, answer.body.len())?;
        }
        self.write_head(head).await?;
        let bodiless = answer.body.is_empty() || (self.parsed && self.head().method == Method::HEAD);
        if !bodiless {
            self.session.write_response_body(answer.body, true).await?;
        }
        self.session.finish_body().await
    }

    async fn write_head(&mut self, head: ResponseHeader) -> pingora_core::Result<()> {
        let rest_is_small = |exchange: &Self| {
            !exchange.expects_continue()
                && exchange.declared_length().is_some_and(|length| length <= SMALL_BODY)
        };
        let reusable = self.framed && (self.session.is_body_done() || rest_is_small(self));
        if !reusable || self.draining.is_cancelled() {
            self.session.set_keepalive(None);
        }
        self.session.set_close_on_response_before_downstream_finish(false);
        self.session.write_response_header(Box::new(head)).await
    }
}

fn response_header(answer: &Answer) -> pingora_core::Result<ResponseHeader> {
    let mut head = ResponseHeader::build_no_case(answer.status, Some(answer.headers.len() + 3))?;
    for (name, value) in &answer.headers {
        head.append_header(name, value)?;
    }
    Ok(head)
}

async fn within(patience: Duration, write: impl Future<Output = pingora_core::Result<()>>) -> bool {
    matches!(timeout(patience, write).await, Ok(Ok(())))
}
