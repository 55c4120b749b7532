//! The floods of the siege, and the strangers who send them.
//!
//! None of them knows the sender's secret, and one holds an API client's key.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use h2::client::SendRequest;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use crate::event::{Event, KIB, MIB};
use crate::wire::{Stream, Target, Wire};
use crate::{frames, guard};

const DRIP_EVERY: Duration = Duration::from_secs(1);
/// Opened together on an HTTP/2 connection, or as many as the server allows.
const STREAMS: usize = 100;
/// One-byte frames in a stream.
const TINY_FRAMES: usize = 4 * KIB;

#[derive(Clone)]
enum Tactic {
    /// Sends the first bytes at once, and the others one at a time.
    Drip(Bytes, Bytes),
    /// Sends this again as soon as it is answered.
    Repeat(Bytes),
    Once(Bytes),
    Streams(Ending),
    /// Sends this, and then nothing, for as long as it is let.
    Hold(Bytes),
}

/// What becomes of an HTTP/2 stream after its header.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Body,
    TinyFrames,
    Reset,
    Drip,
}

#[derive(Clone, Copy, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Flood {
    /// Forgeries, and as many slow connections as the guard may have open
    Crowd,
    /// The same, and uploads and HTTP/2 streams that want several times `buffer_memory`
    Mixed,
    /// HTTP/2 with no window for answers, and 32 streams of 900 header fields on each connection
    Http2Fields,
    /// HTTP/2 with no window for answers, and small DATA frames between large unknown ones
    Http2Frames,
    /// An API client's unfinished uploads
    GreedyClient,
}

/// A group's name, how many strangers it has at once, where they connect and what they do.
type Plan<'a> = (&'static str, usize, &'a Target, Tactic);

#[derive(Serialize)]
pub struct GroupStats {
    pub what: &'static str,
    pub at_once: usize,
    pub connections: u64,
    /// Begun, if not ended.
    pub requests: u64,
}

/// Blocks for `time`, and then hangs up everywhere.
pub fn run(flood: Flood, tls: &Target, http2: TlsConnector, time: Duration) -> Result<Vec<GroupStats>> {
    ensure!(
        getrlimit(Resource::Nofile).current.is_none_or(|limit| limit > 12_000),
        "raise `ulimit -Hn` above 12000"
    );
    let (tcp, http2) = (&Target::plain(tls.address), &Target { address: tls.address, tls: Some(http2) });
    let plans = match flood {
        Flood::Crowd => crowd(tcp, tls),
        Flood::Mixed => [crowd(tcp, tls), hoarders(tls, http2)?].concat(),
        Flood::Http2Fields => {
            vec![("HTTP/2 streams of 900 fields", 400, http2, Tactic::Hold(frames::many_fields()))]
        }
        Flood::Http2Frames => vec![
            ("DATA frames on a refused stream", 100, http2, Tactic::Hold(frames::sparse_data("/nowhere"))),
            ("DATA frames on a live stream", 100, http2, Tactic::Hold(frames::sparse_data("/webhooks/r0"))),
        ],
        Flood::GreedyClient => vec![
            ("Unfinished uploads of 9 MiB", 16, tls, unfinished_upload(9 * MIB)),
            ("Unfinished uploads of 1 MiB", 24, tls, unfinished_upload(MIB)),
            ("Unfinished uploads of 16 KiB", 64, tls, unfinished_upload(16 * KIB)),
        ],
    };
    let groups = Vec::from_iter(plans.into_iter().map(|(what, at_once, target, tactic)| {
        let (connections, requests) = Default::default();
        (what, at_once, Arc::new(Group { target: target.clone(), tactic, connections, requests }))
    }));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (_, at_once, group) in &groups {
        for _ in 0..*at_once {
            runtime.spawn(group.clone().reconnect_forever());
        }
    }
    runtime.block_on(async { sleep(time).await });
    drop(runtime);
    Ok(Vec::from_iter(groups.into_iter().map(|(what, at_once, group)| GroupStats {
        what,
        at_once,
        connections: group.connections.load(Relaxed),
        requests: group.requests.load(Relaxed),
    })))
}

fn crowd<'a>(tcp: &'a Target, tls: &'a Target) -> Vec<Plan<'a>> {
    let small = forged(KIB);
    // A record of 512 bytes that starts a ClientHello.
    let hello = Bytes::from([&[0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc][..], &[3; 500]].concat());
    vec![
        ("Forged, 1 KiB", 32, tls, Tactic::Repeat(small.clone())),
        ("Forged, 1 KiB, new connections", 8, tls, Tactic::Once(small.clone())),
        ("Forged, 1 MiB", 8, tls, Tactic::Repeat(forged(MIB))),
        ("Idle", 2500, tcp, dripping(&Bytes::new(), 0)),
        ("Idle after the handshake", 2500, tls, dripping(&Bytes::new(), 0)),
        ("Dripping a handshake", 2500, tcp, dripping(&hello, 5)),
        ("Dripping a header", 2500, tls, dripping(&small, 40)),
    ]
}

fn hoarders<'a>(tls: &'a Target, http2: &'a Target) -> Result<Vec<Plan<'a>>> {
    let head = String::from_utf8(Event::forged(MIB).head().into())?;
    let chunked = head.replace(&format!("Content-Length: {MIB}"), "Transfer-Encoding: chunked");
    let chunked = chunked + &"1\r\nx\r\n".repeat(MIB) + "0\r\n\r\n";
    Ok(vec![
        ("Forged, 1 MiB in one-byte chunks", 4, tls, Tactic::Repeat(chunked.into())),
        ("HTTP/2 streams, forged", 4, http2, Tactic::Streams(Ending::Body)),
        ("HTTP/2 streams in one-byte frames", 4, http2, Tactic::Streams(Ending::TinyFrames)),
        ("HTTP/2 streams, reset", 4, http2, Tactic::Streams(Ending::Reset)),
        ("HTTP/2 streams, dripping", 64, http2, Tactic::Streams(Ending::Drip)),
        ("Dripping a body, after 64 KiB", 1000, tls, dripping(&forged(MIB), 64 * KIB)),
    ])
}

fn forged(size: usize) -> Bytes {
    Bytes::copy_from_slice(Event::forged(size).fresh())
}

fn dripping(bytes: &Bytes, from: usize) -> Tactic {
    Tactic::Drip(bytes.slice(..from), bytes.slice(from..))
}

fn unfinished_upload(size: usize) -> Tactic {
    let head = format!(
        "GET /v1/models HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nContent-Length: {size}\r\n\r\n",
        guard::CLIENT_KEY
    );
    Tactic::Hold((head + &" ".repeat(size - 1)).into())
}

/// The strangers who share a tactic.
struct Group {
    target: Target,
    tactic: Tactic,
    connections: AtomicU64,
    requests: AtomicU64,
}

impl Group {
    async fn reconnect_forever(self: Arc<Self>) {
        loop {
            // Being cut off is what a stranger expects.
            let _ = self.attack().await;
            yield_now().await;
        }
    }

    async fn attack(&self) -> Result<()> {
        let stream = self.target.open().await?;
        self.connections.fetch_add(1, Relaxed);
        match &self.tactic {
            Tactic::Drip(first, rest) => drip(stream, first, rest).await,
            Tactic::Hold(bytes) => hold(stream, bytes).await,
            Tactic::Once(request) => self.ask(&mut Wire::new(stream), request).await,
            Tactic::Repeat(request) => {
                let mut wire = Wire::new(stream);
                loop {
                    self.ask(&mut wire, request).await?;
                }
            }
            Tactic::Streams(ending) => {
                let (client, mut connection) = h2::client::handshake(stream).await?;
                let mut pings = connection.ping_pong().expect("they are taken only here");
                let flood = async {
                    // The server's limit on streams comes before its answer to this.
                    pings.ping(h2::Ping::opaque()).await?;
                    self.open_streams(client, *ending).await
                };
                tokio::select! {
                    ended = connection => Ok(ended?),
                    ended = flood => ended,
                }
            }
        }
    }

    async fn ask(&self, wire: &mut Wire, request: &[u8]) -> Result<()> {
        self.requests.fetch_add(1, Relaxed);
        wire.write(request).await?;
        ensure!(!wire.read().await?.closes(), "told to leave");
        Ok(())
    }

    async fn open_streams(&self, mut client: SendRequest<Bytes>, ending: Ending) -> Result<()> {
        let head = http::Request::post("https://localhost/webhooks/r0")
            .header("x-hub-signature-256", format!("sha256={:064}", 0))
            .body(())?;
        loop {
            let mut streams = Vec::new();
            for _ in 0..STREAMS.min(client.current_max_send_streams()) {
                client = client.ready().await?;
                streams.push(client.send_request(head.clone(), false)?);
                self.requests.fetch_add(1, Relaxed);
            }
            // Lets the headers leave.
            yield_now().await;
            for (_, body) in &mut streams {
                match ending {
                    Ending::Body => body.send_data(Bytes::from_static(b"{}"), true)?,
                    Ending::TinyFrames => {
                        for left in (0..TINY_FRAMES).rev() {
                            body.send_data(Bytes::from_static(b" "), left == 0)?;
                        }
                    }
                    Ending::Reset => body.send_reset(h2::Reason::CANCEL),
                    Ending::Drip => {}
                }
            }
            match ending {
                Ending::Body | Ending::TinyFrames => {
                    for (answer, _) in streams {
                        answer.await?;
                    }
                }
                Ending::Reset => {}
                Ending::Drip => loop {
                    for (_, body) in &mut streams {
                        body.send_data(Bytes::from_static(b" "), false)?;
                    }
                    sleep(DRIP_EVERY).await;
                },
            }
        }
    }
}

/// Until the server answers or hangs up.
async fn drip(mut stream: Box<dyn Stream>, first: &[u8], rest: &[u8]) -> Result<()> {
    let mut pieces = [first].into_iter().chain(rest.chunks(1));
    loop {
        stream.write_all(pieces.next().unwrap_or_default()).await?;
        stream.flush().await?;
        if timeout(DRIP_EVERY, stream.read_u8()).await.is_ok() {
            return Ok(());
        }
    }
}

/// Until the server hangs up.
async fn hold(mut stream: Box<dyn Stream>, bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(())
}
