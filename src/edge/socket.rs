//! A peer's TCP stream, after any PROXY header.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

pub struct Socket {
    tcp: TcpStream,
    /// What was read along with the PROXY header.
    early: Bytes,
    /// How much more may be read. At zero the peer seems to fall silent, which stalls a handshake
    /// that is too long, and harms none that is over and has a request on its heels.
    pub ration: Option<usize>,
}

impl Socket {
    pub fn new(tcp: TcpStream, early: Vec<u8>) -> Self {
        Self { tcp, early: early.into(), ration: None }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buf.remaining();
        if self.ration == Some(0) {
            return Poll::Pending;
        } else if self.early.is_empty() {
            ready!(Pin::new(&mut self.tcp).poll_read(cx, buf))?;
        } else {
            let length = self.early.len().min(before);
            buf.put_slice(&self.early.split_to(length));
        }
        self.ration = self.ration.map(|ration| ration.saturating_sub(before - buf.remaining()));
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
