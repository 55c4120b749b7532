//! Paces what `h2` reads, and counts what it may be holding.
//!
//! `h2` reads for as long as there is input, and says nothing of its memory. A slice of a few bytes
//! that it keeps, be it a DATA frame or a path, keeps a whole read buffer alive.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use pingora_core::protocols::Stream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::coop::has_budget_remaining;

use super::frames::{Frame, Frames};
use super::{MAX_STREAMS, SEND_BUFFER};
use crate::transport::exchange::PROGRESS_STEP;
use crate::transport::pool::{Claim, ProtectedClaim};

/// How much is read before the connection's task yields, so that the streams' tasks can empty `h2`'s queues.
const READ_BUDGET: usize = 64 << 10;
/// What each frame costs of that budget, beside its bytes.
const FRAME_WEIGHT: usize = 1 << 10;
/// A header frame's bytes cost this many times more, since one byte can decode to a whole field.
const HEADER_WEIGHT: usize = 32;

/// The largest of `h2`'s read buffers.
const READ_BUFFER: usize = 32 << 10;
/// The largest header block, decoded.
const HEADER_BLOCK: usize = 192 << 10;

/// A connection that is shed while it carries an authentic request is left open, and so keeps memory
/// that the pool no longer counts. Between them, such connections may keep this many bytes.
static AFTER_SHEDDING: Semaphore = Semaphore::const_new(16 << 20);

/// What a connection's task shares with its [`Metered`] stream.
pub(super) struct Meter {
    /// For what `h2` holds beyond a connection's fixed cost. No request protects it.
    pub claim: Arc<Claim>,
    budget_left: AtomicUsize,
}

impl Meter {
    pub(super) fn new(claim: Arc<Claim>) -> Arc<Self> {
        Arc::new(Self { claim, budget_left: READ_BUDGET.into() })
    }

    /// Awaits `task`, which drives the connection, and renews the read budget each time that it is polled.
    pub(super) async fn drive<T>(&self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        let poll = |cx: &mut Context| {
            self.budget_left.store(READ_BUDGET, Relaxed);
            task.as_mut().poll(cx)
        };
        std::future::poll_fn(poll).await
    }
}

pub(super) struct Metered {
    stream: Stream,
    meter: Arc<Meter>,
    frames: Frames,
    read: usize,
    last_stream: u32,
    trailers: usize,
    has_split_block: bool,
    /// Whether the client is leaving output unread, and whether it ever has.
    is_blocked: bool,
    was_blocked: bool,
    /// Whether anything has been written since the last read.
    has_written: bool,
    claimed: usize,
    /// Held while the claim is empty, since shedding it then would free nothing.
    protection: Option<ProtectedClaim>,
    after_shedding: Option<SemaphorePermit<'static>>,
}

impl Metered {
    pub(super) fn new(stream: Stream, meter: Arc<Meter>) -> Self {
        Self {
            protection: meter.claim.protect().ok(),
            stream,
            meter,
            frames: Frames::default(),
            read: 0,
            last_stream: 0,
            trailers: 0,
            has_split_block: false,
            is_blocked: false,
            was_blocked: false,
            has_written: false,
            claimed: 0,
            after_shedding: None,
        }
    }

    /// Returns the frame's weight.
    fn note_frame(&mut self, frame: Frame) -> usize {
        self.has_split_block |= frame.splits_header_block();
        if frame.begins_header_block() {
            // A new stream has a higher ID than any before it, so any other header block is trailers.
            if frame.stream <= self.last_stream {
                self.trailers = self.trailers.saturating_add(1);
            }
            self.last_stream = self.last_stream.max(frame.stream);
        }
        if !frame.is_in_header_block() {
            return FRAME_WEIGHT;
        }
        frame.length.saturating_mul(HEADER_WEIGHT).saturating_add(FRAME_WEIGHT)
    }

    #[expect(clippy::arithmetic_side_effects, reason = "each count is capped, by MAX_ENTRIES or MAX_STREAMS")]
    fn update_claim(&mut self) {
        let streams = MAX_STREAMS as usize;
        // The connection's fixed cost covers one read buffer.
        let buffers = self.frames.pinned_buffers().saturating_sub(1).min(self.read / READ_BUFFER);
        // Pingora never takes a stream's trailers, so `h2` keeps them until the stream ends.
        let blocks = self.trailers.min(streams) + usize::from(self.has_split_block);
        let unsent = if self.was_blocked { streams * SEND_BUFFER } else { 0 };
        let held = buffers * READ_BUFFER + blocks * HEADER_BLOCK + unsent;
        if held != self.claimed {
            self.claimed = held;
            self.protection = if held == 0 { self.meter.claim.protect().ok() } else { None };
            self.meter.claim.resize_or_shed(held);
        }
    }

    fn may_stay_open(&mut self) -> bool {
        if !self.meter.claim.is_shed() {
            return true;
        }
        // The old permit goes back first, so that it counts towards the new one.
        self.after_shedding = None;
        self.after_shedding = AFTER_SHEDDING.try_acquire_many(self.claimed as u32).ok();
        self.after_shedding.is_some()
    }

    fn note_write<T>(&mut self, cx: &mut Context, poll: Poll<T>) -> Poll<T> {
        if poll.is_ready() && self.is_blocked {
            // Reading has been put off until now.
            self.has_written = true;
            cx.waker().wake_by_ref();
        }
        self.is_blocked = poll.is_pending() && has_budget_remaining();
        if self.is_blocked {
            self.was_blocked = true;
            self.update_claim();
        }
        poll
    }
}

impl AsyncRead for Metered {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        if !self.may_stay_open() {
            return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()));
        }
        let budget_left = self.meter.budget_left.load(Relaxed);
        if budget_left == 0 {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        // Backpressure: while the client leaves answers unread, nothing more is read from it. Otherwise
        // new streams, and their answers, would pile up.
        if self.is_blocked && !std::mem::take(&mut self.has_written) {
            return Poll::Pending;
        }
        let start = buf.filled().len();
        let wanted = self.frames.wanted() as u64;
        ready!(pin!((&mut self.stream).take(wanted)).poll_read(cx, buf))?;
        let bytes = buf.filled().get(start..).unwrap_or_default();
        let frame_weight = self.frames.advance(bytes).map_or(0, |frame| self.note_frame(frame));
        let weight = bytes.len().saturating_add(frame_weight);
        self.meter.budget_left.store(budget_left.saturating_sub(weight), Relaxed);
        let read = self.read.saturating_add(bytes.len());
        if read / PROGRESS_STEP > self.read / PROGRESS_STEP {
            self.meter.claim.note_progress();
        }
        self.read = read;
        self.update_claim();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.note_write(cx, poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(cx);
        self.note_write(cx, poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
