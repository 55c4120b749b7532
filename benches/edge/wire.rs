//! Just enough HTTP/1.1 for the load and the sink, so that neither is what gets measured.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A server, and how to speak to it.
#[derive(Clone)]
pub struct Target {
    pub address: SocketAddr,
    pub tls: Option<TlsConnector>,
}

impl Target {
    pub fn plain(address: SocketAddr) -> Self {
        Self { address, tls: None }
    }

    pub async fn open(&self) -> Result<Box<dyn Stream>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect("localhost".try_into()?, socket).await?),
            None => Box::new(socket),
        })
    }

    pub async fn connect(&self) -> Result<Wire> {
        Ok(Wire::new(self.open().await?))
    }
}

pub struct Wire {
    stream: Box<dyn Stream>,
    buffer: Vec<u8>,
    /// How much of the buffer is the message last read.
    used: usize,
}

/// A request or a response. Its body, if any, has a length.
pub struct Message<'a> {
    pub head: &'a str,
    pub body: &'a [u8],
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, buffer: Vec::new(), used: 0 }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.stream.write_all(bytes).await?;
        Ok(self.stream.flush().await?)
    }

    pub async fn read(&mut self) -> Result<Message<'_>> {
        self.buffer.drain(..std::mem::take(&mut self.used));
        let body_at = loop {
            match memmem::find(&self.buffer, b"\r\n\r\n") {
                Some(end) => break end + 4,
                None => self.fill().await?,
            }
        };
        let length =
            header(str::from_utf8(&self.buffer[..body_at])?, "content-length").map_or(Ok(0), str::parse)?;
        while self.buffer.len() < body_at + length {
            self.fill().await?;
        }
        self.used = body_at + length;
        let (head, body) = self.buffer[..self.used].split_at(body_at);
        Ok(Message { head: str::from_utf8(head)?, body })
    }

    pub async fn close(mut self) {
        let _ = self.stream.shutdown().await;
    }

    async fn fill(&mut self) -> Result<()> {
        self.buffer.reserve(16 << 10);
        ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the connection was closed");
        Ok(())
    }
}

impl Message<'_> {
    pub fn status(&self) -> Result<u16> {
        self.head.get(9..12).and_then(|status| status.parse().ok()).context("the answer is not HTTP")
    }

    pub fn closes(&self) -> bool {
        header(self.head, "connection").is_some_and(|value| value.eq_ignore_ascii_case("close"))
    }

    /// Fails unless this is a response with that status.
    pub fn expect(&self, status: u16) -> Result<()> {
        let got = self.status()?;
        ensure!(got == status, "expected {status}, got {got} {}", String::from_utf8_lossy(self.body));
        Ok(())
    }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = head.lines().filter_map(|line| line.split_at_checked(name.len()));
    fields
        .find_map(|(start, rest)| rest.strip_prefix(':').filter(|_| start.eq_ignore_ascii_case(name)))
        .map(str::trim)
}
