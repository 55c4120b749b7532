//! A stand-in for Hermes that accepts everything at once, and counts it.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};

use crate::event;
use crate::wire::Wire;

pub struct Sink {
    pub address: SocketAddr,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    authentic: AtomicU64,
    forged: AtomicU64,
}

impl Sink {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let sink = Self { address: listener.local_addr()?, counts: Arc::default() };
        let counts = sink.counts.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, counts.clone()));
            }
        });
        Ok(sink)
    }

    pub fn authentic(&self) -> u64 {
        self.counts.authentic.load(Relaxed)
    }

    /// All else that has come, but for health probes.
    pub fn forged(&self) -> u64 {
        self.counts.forged.load(Relaxed)
    }
}

async fn serve(socket: TcpStream, counts: Arc<Counts>) -> Result<()> {
    let answer = |status, body: &str| {
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let healthy = answer("200 OK", r#"{"status": "ok", "platform": "webhook"}"#);
    let accepted = answer(
        "202 Accepted",
        r#"{"status": "accepted", "route": "r0", "event": "push", "delivery_id": "1"}"#,
    );
    socket.set_nodelay(true)?;
    let mut wire = Wire::new(Box::new(socket));
    loop {
        let request = wire.read().await?;
        if request.head.starts_with("GET /health ") {
            wire.write(healthy.as_bytes()).await?;
        } else {
            let count = if event::is_authentic(request.body) { &counts.authentic } else { &counts.forged };
            count.fetch_add(1, Relaxed);
            wire.write(accepted.as_bytes()).await?;
        }
    }
}
