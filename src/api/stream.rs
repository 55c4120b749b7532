//! An answer that is passed on piece by piece: server-sent events, or one too large to hold.

use tokio::time::timeout;

use super::admission::Progress;
use super::concurrency::RunningCall;
use super::relay::Relay;
use crate::answer::Answer;
use crate::hermes::api::{created_id, is_failed_run};
use crate::hermes::client::Response;
use crate::outcome::Outcome;
use crate::transport::Exchange;

/// How much of each line of events is looked at.
const MAX_LINE: usize = 64 << 10;

impl Relay<'_> {
    /// When either side disconnects, the guard closes the other.
    pub(super) async fn stream(
        &self,
        exchange: &mut Exchange,
        head: Answer,
        mut response: Response<'_>,
        mut running: Option<RunningCall>,
    ) -> Answer {
        let mut head = self.origin.expose(head);
        let start = std::mem::take(&mut head.body);
        let is_events = start.is_empty();
        let mut lines = Lines::default();
        let mut awaits_id = self.call.target.endpoint.streams_new_id();
        let mut listening = exchange.begin_stream(&head, response.length()).await
            && (is_events || exchange.stream(start).await);
        while listening {
            let next = timeout(self.config.hermes.api_timeout, response.chunk());
            // A client that has only closed its side still gets all of a plain answer.
            let chunk =
                if is_events { exchange.unless_disconnected(next).await.ok() } else { Some(next.await) };
            let chunk = match chunk {
                None => break,
                Some(Ok(Ok(Some(chunk)))) => chunk,
                Some(Ok(Ok(None))) => {
                    // The call stops counting against `max_concurrent` before the client sees its end.
                    drop(running);
                    response.release().await;
                    exchange.end_stream().await;
                    return head;
                }
                Some(_) => {
                    return Answer { outcome: Outcome::HermesTimeout, ..head }.log_detail("the stream broke");
                }
            };
            let (mut id, mut has_failed) = (None, false);
            if is_events {
                lines.read(&chunk, |data| {
                    if awaits_id && id.is_none() {
                        id = created_id(data);
                    }
                    has_failed |= is_failed_run(data);
                });
            }
            // The client must own its response or chat by the time that it can read the ID.
            if let Some(id) = id {
                awaits_id = false;
                self.record(vec![id], Some(Progress::Streamed)).await;
            }
            if has_failed {
                head = self.count_failure(head).await;
            }
            // The client may call again as soon as it has the last byte.
            if response.is_done() {
                drop(running.take());
            }
            listening = exchange.stream(chunk).await;
        }
        head.log_detail("the client left")
    }
}

/// The start of the line of events that is not whole yet.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Lines {
    /// Calls `on_data` for each `data:` line that `chunk` ends.
    fn read(&mut self, chunk: &[u8], mut on_data: impl FnMut(&[u8])) {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend(piece.iter().take(MAX_LINE.saturating_sub(self.0.len())));
            if piece.ends_with(b"\n") {
                if let Some(data) = self.0.strip_prefix(b"data:") {
                    on_data(data);
                }
                self.0.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Lines, MAX_LINE};

    #[test]
    fn events_are_found_however_they_are_cut_and_a_long_one_is_bounded() {
        let stream = format!(": hi\n\nevent: a\ndata: 1\n\ndata:{}\n\ndata: 3\n\n", "x".repeat(2 * MAX_LINE));
        for size in [1, 7, stream.len()] {
            let (mut lines, mut lengths) = (Lines::default(), Vec::new());
            stream
                .as_bytes()
                .chunks(size)
                .for_each(|chunk| lines.read(chunk, |data| lengths.push(data.len())));
            assert_eq!(lengths, [3, MAX_LINE - "data:".len(), 3]);
        }
    }
}
