//! A peer's TCP stream, after any PROXY header.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::pool::Claim;

/// rustls reads 4 KiB at a time, which for a large body is a system call for every 4 KiB. After a read
/// that fills the caller's buffer, a socket therefore reads up to this much into a buffer of its own.
const READ_AHEAD: usize = 64 << 10;
/// Bounds how many sockets have a read-ahead buffer at once. The others read unbuffered.
static READERS_AHEAD: Semaphore = Semaphore::const_new(64);

pub(super) struct Socket {
    tcp: TcpStream,
    /// What has been read ahead, or along with the PROXY header.
    buffered: BytesMut,
    permit: Option<SemaphorePermit<'static>>,
    /// Whether the last read filled all that it was offered, and so more is probably waiting.
    is_busy: bool,
    /// How much more may be read, which bounds the size of a TLS handshake.
    ///
    /// At zero, a read is pending rather than an error. An oversized handshake then stalls until its
    /// deadline. A handshake that has finished, and reached the limit only because a request came in
    /// the same read, is unharmed: the limit is lifted before the next read.
    pub read_limit: Option<usize>,
    pub undecrypted: Option<Arc<Undecrypted>>,
}

/// Counts against `buffer_memory` the bytes that rustls has read since it last gave out plaintext.
/// It buffers all of them, up to 64 KiB, for as long as the peer leaves a record or a message unfinished.
pub(super) struct Undecrypted {
    bytes: AtomicUsize,
    /// The highest that `bytes` has been. The claim covers this much.
    peak: AtomicUsize,
    claim: Arc<Claim>,
}

impl Undecrypted {
    /// `claim` already covers the buffer that TLS starts with.
    pub(super) fn new(claim: Arc<Claim>) -> Arc<Self> {
        Arc::new(Self { bytes: 0.into(), peak: (4 << 10).into(), claim })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.load(Relaxed) == 0
    }

    pub(super) fn clear(&self) {
        self.bytes.store(0, Relaxed);
    }

    fn add(&self, read: usize) -> io::Result<()> {
        let bytes = self.bytes.fetch_add(read, Relaxed).saturating_add(read);
        match bytes.saturating_sub(self.peak.fetch_max(bytes, Relaxed)) {
            0 => Ok(()),
            more => self.claim.grow(more).map_err(|_| io::ErrorKind::OutOfMemory.into()),
        }
    }
}

impl Socket {
    pub(super) fn new(tcp: TcpStream, buffered: Vec<u8>) -> Self {
        Self {
            tcp,
            buffered: buffered[..].into(),
            permit: None,
            is_busy: false,
            read_limit: None,
            undecrypted: None,
        }
    }

    /// Buffers what has already arrived, without waiting. An error is left for the next direct read to find.
    fn read_ahead(&mut self) {
        self.permit = READERS_AHEAD.try_acquire().ok();
        if self.permit.is_some() {
            self.buffered.reserve(READ_AHEAD);
            let mut cx = Context::from_waker(Waker::noop());
            let _ = pin!(self.tcp.read_buf(&mut self.buffered)).poll(&mut cx);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buf.remaining();
        if self.read_limit == Some(0) {
            return Poll::Pending;
        }
        if self.is_busy && self.buffered.is_empty() && self.read_limit.is_none() && before < READ_AHEAD / 2 {
            self.read_ahead();
        }
        let available = self.buffered.get(..before).unwrap_or(&self.buffered);
        let length = available.len();
        buf.put_slice(available);
        self.buffered.advance(length);
        if self.buffered.is_empty() {
            // An idle socket keeps neither a buffer nor a permit.
            self.buffered = BytesMut::new();
            self.permit = None;
            self.is_busy = false;
        }
        if length == 0 {
            ready!(Pin::new(&mut self.tcp).poll_read(cx, buf))?;
        }
        self.is_busy = buf.remaining() == 0;
        let read = before.saturating_sub(buf.remaining());
        self.read_limit = self.read_limit.map(|read_limit| read_limit.saturating_sub(read));
        if let Some(undecrypted) = &self.undecrypted {
            undecrypted.add(read)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        match bufs {
            // `send` takes a shorter way through the kernel than `writev`.
            [only] => Pin::new(&mut self.tcp).poll_write(cx, only),
            _ => Pin::new(&mut self.tcp).poll_write_vectored(cx, bufs),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
