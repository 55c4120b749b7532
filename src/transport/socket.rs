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

/// TLS asks for 4 KiB at a time, which makes a large body a system call for each. So a socket that
/// fills such a read may read this far ahead.
const READ_AHEAD: usize = 64 << 10;
/// How many sockets may hold such a buffer. The others go on reading as they are asked.
static READERS_AHEAD: Semaphore = Semaphore::const_new(64);

pub struct Socket {
    tcp: TcpStream,
    /// What has been read ahead, or along with the PROXY header.
    early: BytesMut,
    permit: Option<SemaphorePermit<'static>>,
    /// Whether the last read filled all that it was offered, and so more is probably waiting.
    is_busy: bool,
    /// How much more may be read. At zero the peer seems to fall silent, which stalls a handshake
    /// that is too long, and harms none that is over and has a request on its heels.
    pub ration: Option<usize>,
    pub undecrypted: Option<Arc<Undecrypted>>,
}

/// What TLS has read since it last gave out plaintext. It buffers all of that, up to 64 KiB, for as
/// long as the peer leaves a record or a message unfinished.
pub struct Undecrypted {
    bytes: AtomicUsize,
    /// The most so far, which the claim covers.
    most: AtomicUsize,
    claim: Arc<Claim>,
}

impl Undecrypted {
    /// `claim` already covers the buffer that TLS starts with.
    pub fn new(claim: Arc<Claim>) -> Arc<Self> {
        Arc::new(Self { bytes: 0.into(), most: (4 << 10).into(), claim })
    }

    pub fn clear(&self) {
        self.bytes.store(0, Relaxed);
    }

    fn add(&self, read: usize) -> io::Result<()> {
        let bytes = self.bytes.fetch_add(read, Relaxed).saturating_add(read);
        match bytes.saturating_sub(self.most.fetch_max(bytes, Relaxed)) {
            0 => Ok(()),
            more => self.claim.grow(more).map_err(|_| io::ErrorKind::OutOfMemory.into()),
        }
    }
}

impl Socket {
    pub fn new(tcp: TcpStream, early: Vec<u8>) -> Self {
        Self { tcp, early: early[..].into(), permit: None, is_busy: false, ration: None, undecrypted: None }
    }

    /// Whatever goes wrong here shows in the next plain read.
    fn read_ahead(&mut self) {
        self.permit = READERS_AHEAD.try_acquire().ok();
        if self.permit.is_some() {
            self.early.reserve(READ_AHEAD);
            let mut cx = Context::from_waker(Waker::noop());
            let _ = pin!(self.tcp.read_buf(&mut self.early)).poll(&mut cx);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buf.remaining();
        if self.ration == Some(0) {
            return Poll::Pending;
        }
        if self.is_busy && self.early.is_empty() && self.ration.is_none() && before < READ_AHEAD / 2 {
            self.read_ahead();
        }
        let available = self.early.get(..before).unwrap_or(&self.early);
        let length = available.len();
        buf.put_slice(available);
        self.early.advance(length);
        if self.early.is_empty() {
            (self.early, self.permit, self.is_busy) = (BytesMut::new(), None, false);
        }
        if length == 0 {
            ready!(Pin::new(&mut self.tcp).poll_read(cx, buf))?;
        }
        self.is_busy = buf.remaining() == 0;
        let read = before.saturating_sub(buf.remaining());
        self.ration = self.ration.map(|ration| ration.saturating_sub(read));
        Poll::Ready(self.undecrypted.as_ref().map_or(Ok(()), |undecrypted| undecrypted.add(read)))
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
        Pin::new(&mut self.tcp).poll_write_vectored(cx, bufs)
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
