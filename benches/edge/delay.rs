//! A link to a server that makes each round trip longer, and counts them.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use memchr::memmem;

pub struct Delay {
    pub address: SocketAddr,
    counted: Arc<AtomicU64>,
}

impl Delay {
    /// Only the writes to the server that have `mark` in them are counted. On threads, since Tokio's
    /// timers would round the delay up to the next millisecond.
    pub fn start(server: SocketAddr, delay: Duration, mark: &'static str) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let link = Self { address: listener.local_addr()?, counted: Arc::default() };
        let counted = link.counted.clone();
        thread::spawn(move || -> Result<()> {
            loop {
                let (near, far, counted) =
                    (listener.accept()?.0, TcpStream::connect(server)?, counted.clone());
                carry(&far, &near, Duration::ZERO, |_| {})?;
                carry(&near, &far, delay, move |bytes| {
                    counted.fetch_add(memmem::find(bytes, mark.as_bytes()).is_some().into(), Relaxed);
                })?;
            }
        });
        Ok(link)
    }

    pub fn round_trips(&self) -> u64 {
        self.counted.load(Relaxed)
    }
}

fn carry(
    from: &TcpStream,
    to: &TcpStream,
    delay: Duration,
    see: impl Fn(&[u8]) + Send + 'static,
) -> Result<()> {
    let (mut from, mut to, (send, receive)) = (from.try_clone()?, to.try_clone()?, mpsc::channel());
    to.set_nodelay(true)?;
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            see(&buffer[..length]);
            let _ = send.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        receive.iter().try_for_each(|(due, bytes)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        })
    });
    Ok(())
}
