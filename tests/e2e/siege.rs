//! Strangers at the sender's own address, against low limits. `benches/run siege` is the full size.

mod http2;
mod shares;

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use crate::support::*;

const MIB: usize = 1 << 20;

/// Its timeouts are too long to fire in a test, so only shedding can make room.
fn with_long_timeouts(hermes: &Mock, limits: &str) -> Guard {
    let timeouts = "header_timeout = '10m'\nbody_timeout = '10m'\nidle_timeout = '10m'";
    Guard::new(hermes, &format!("listen.tls = 'self-signed'\n[limits]\n{timeouts}\n{limits}\n[routes.r]"))
}

fn besieged(hermes: &Mock, limits: &str) -> Guard {
    let guard = with_long_timeouts(hermes, limits);
    guard.run();
    guard
}

/// Its signature is well formed, so all of it has to be read.
fn forged(size: usize) -> Hook {
    v2("r", "{}").with_body("x".repeat(size))
}

/// A connection that has sent `bytes`, unless it was shed first, and then falls silent.
fn stall(mut wire: Wire, bytes: &[u8]) -> Wire {
    let _ = wire.try_write(bytes);
    wire
}

/// Asserts that Hermes has seen events `0..count`, in order, and nothing else.
#[track_caller]
fn assert_only_the_sender_got_through(hermes: &Mock, count: usize) {
    assert_eq!(hermes.await_runs(count), Vec::from_iter(0..count as u64));
    assert_eq!(hermes.requests().len(), count);
}

fn strangers_make_way_at_max_connections(stranger: impl Fn(&Guard) -> Wire) {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "max_connections = 16");
    let mut strangers = Vec::new();
    for n in 0..4 {
        strangers.extend((0..20).map(|_| stranger(&guard)));
        guard.send(&v2("r", event(n))).is(202, "accepted");
        assert!(guard.metric("connections").unwrap() <= 16.0);
    }
    strangers[..60].iter_mut().for_each(Wire::await_close);
    assert_only_the_sender_got_through(&hermes, 4);
}

#[test]
fn strangers_stuck_in_a_handshake_make_way_at_max_connections() {
    strangers_make_way_at_max_connections(|guard| {
        stall(Wire::plain(guard.address()), &[0x16, 3, 1, 2, 0, 1])
    });
}

#[test]
fn strangers_stuck_in_a_header_make_way_at_max_connections() {
    strangers_make_way_at_max_connections(|guard| stall(guard.connect(), &forged(100).bytes()[..40]));
}

#[test]
fn strangers_stuck_in_a_body_make_way_at_max_connections() {
    strangers_make_way_at_max_connections(|guard| stall(guard.connect(), &forged(100).sized().head()));
}

#[test]
fn strangers_who_stay_after_a_refusal_make_way_at_max_connections() {
    strangers_make_way_at_max_connections(|guard| {
        let mut wire = guard.connect();
        wire.write(forged(100).bytes()).answer().is(401, "bad_signature");
        wire
    });
}

#[test]
fn strangers_make_way_when_file_descriptors_are_fewer_than_max_connections() {
    let hermes = Mock::start();
    let guard = with_long_timeouts(&hermes, "").prelude("ulimit -n 64");
    guard.run();
    let mut strangers = Vec::new();
    for n in 0..3 {
        strangers.extend((0..70).map(|_| Wire::plain(guard.address())));
        guard.send(&v2("r", event(n))).is(202, "accepted");
    }
    strangers[..140].iter_mut().for_each(Wire::await_close);
    assert_eq!(guard.admin_get("/readyz").status, 200);
    assert_only_the_sender_got_through(&hermes, 3);
}

#[test]
fn those_who_have_waited_longer_are_shed_before_a_sender_in_mid_upload() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "max_connections = 8");
    let idle = |count| Vec::from_iter((0..count).map(|_| Wire::plain(guard.address())));
    let (mut earlier, hook) = (idle(7), v2("r", event(0)).sized());
    let mut sender = guard.connect();
    sender.write(hook.head());
    let _later = idle(7);
    earlier.iter_mut().for_each(Wire::await_close);
    sender.write(&hook.body).answer().is(202, "accepted");
}

#[test]
fn a_finished_handshake_and_a_whole_header_each_count_as_progress() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "max_connections = 8");
    let idle = |count| Vec::from_iter((0..count).map(|_| Wire::plain(guard.address())));
    let hook = v2("r", event(0)).sized().with("Expect", "100-continue");
    let mut sender = guard.connect();
    let mut first = idle(7);
    guard.await_metric("connections", 8);
    // Only now does it shake hands. Its first byte shows that the guard has finished too.
    let (head, before) = (hook.head(), guard.metric("buffer_bytes"));
    sender.write(&head[..1]);
    eventually("the header to begin", || {
        guard.metric("buffer_bytes") >= before.map(|bytes| bytes + 16_000.0)
    });
    let mut second = idle(7);
    first.iter_mut().for_each(Wire::await_close);
    assert_eq!(sender.write(&head[1..]).answer().status, 100);
    let _third = idle(7);
    second.iter_mut().for_each(Wire::await_close);
    sender.write(&hook.body).answer().is(202, "accepted");
}

#[test]
fn a_sender_waiting_for_hermes_outlasts_any_number_of_newcomers() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "max_connections = 4");
    hermes.script([Act::Stall]);
    let mut sender = guard.connect();
    sender.write(v2("r", event(0)).bytes());
    hermes.await_requests(1);
    let mut newcomers = Vec::from_iter((0..20).map(|_| Wire::plain(guard.address())));
    newcomers[..16].iter_mut().for_each(Wire::await_close);
    hermes.release();
    sender.answer().is(202, "accepted");
}

#[test]
fn unfinished_headers_count_against_buffer_memory_and_make_way() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "buffer_memory = '512KiB'");
    let head = forged(0).with("X-Padding", "x".repeat(30 << 10)).head();
    let mut strangers = Vec::from_iter((0..40).map(|_| stall(guard.connect(), &head[..head.len() - 4])));
    strangers[0].await_close();
    assert!(guard.metric("shed_total resource=memory").unwrap() > 0.0);
    assert!(guard.metric("buffer_bytes").unwrap() <= f64::from(512 << 10));
    guard.send(&v2("r", event(0))).is(202, "accepted");
    drop(strangers);
    guard.await_metric("buffer_bytes", 0);
    assert_only_the_sender_got_through(&hermes, 1);
}

#[test]
fn a_peer_that_has_sent_nothing_takes_no_buffer_memory_and_a_short_header_little() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let _silent = Vec::from_iter((0..20).map(|_| TcpStream::connect(guard.address()).unwrap()));
    guard.await_metric("connections", 20);
    assert_eq!(guard.metric("buffer_bytes"), Some(0.0));
    let _dripping = stall(guard.connect(), b"POST /");
    guard.await_metric("buffer_bytes", 16 << 10);
}

#[test]
fn what_a_header_or_a_read_buffer_takes_beyond_its_bytes_is_counted() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let fields = (0..190).fold(forged(100), |hook, n| hook.and(&format!("f{n}"), ""));
    let chunked = forged(0).with("Transfer-Encoding", "chunked").head();
    for start in [fields.sized().head(), [chunked, b"1;an-extension".into()].concat()] {
        let stranger = stall(guard.connect(), &start);
        eventually("it to be counted", || guard.metric("buffer_bytes").unwrap() > f64::from(80 << 10));
        drop(stranger);
        guard.await_metric("buffer_bytes", 0);
    }
}

#[test]
fn an_unfinished_tls_record_is_counted() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let mut stream = tls_stream(&guard, "http/1.1");
    stream.flush().unwrap();
    stream.sock.write_all(&[&[0x17, 3, 3, 0x40, 0][..], &[0; 16_000]].concat()).unwrap();
    eventually("it to be counted", || guard.metric("buffer_bytes").unwrap() > f64::from(20 << 10));
}

#[test]
fn one_byte_chunks_take_no_more_room_than_their_bytes_and_are_limited_in_number() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "buffer_memory = '512KiB'");
    guard.connect().write(forged(50_000).chunked(1)).answer().is(401, "bad_signature");
    stall(guard.connect(), &forged(110_000).chunked(1)).answer().is(400, "bad_request");
    hermes.assert_untouched();
}

#[test]
fn a_forged_flood_loses_no_event_and_adds_no_series() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let series = || {
        let page = guard.admin_get("/metrics").text;
        Vec::from_iter(page.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()))
    };
    let before = series();
    thread::scope(|scope| {
        let flood = |count, hook: fn(usize) -> Hook, status, word| {
            let mut wire = guard.connect();
            scope.spawn(move || {
                (0..count).for_each(|n| _ = wire.write(hook(n).bytes()).answer().is(status, word))
            });
        };
        flood(300, |n| forged(1000).id(&n.to_string()), 401, "bad_signature");
        flood(300, |n| forged(10).with_path(&format!("/webhooks/{n}")), 404, "unknown_route");
        flood(300, |n| Hook::unsigned("r", "{}").with("User-Agent", n), 401, "missing_signature");
        flood(10, |_| forged(MIB), 401, "bad_signature");
        for n in 0..20 {
            guard.send(&v2("r", event(n)).id(&n.to_string())).is(202, "accepted");
        }
    });
    assert_only_the_sender_got_through(&hermes, 20);
    assert_eq!(series(), before);
}

#[test]
fn unfinished_http2_streams_stay_within_buffer_memory_and_make_way() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "buffer_memory = '1MiB'");
    let mut strangers = Vec::new();
    for n in 0..6 {
        let mut stranger = Http2::connect(&guard, u16::MAX);
        let streams = Vec::from_iter((0..16).map_while(|_| stranger.open(&forged(100))));
        strangers.push((stranger, streams));
        guard.send(&v2("r", event(n))).is(202, "accepted");
        assert!(guard.metric("buffer_bytes").unwrap() <= MIB as f64);
    }
    eventually("a stranger to be shed", || guard.metric("shed_total resource=memory").unwrap() >= 1.0);
    drop(strangers);
    guard.await_metric("buffer_bytes", 0);
    assert_only_the_sender_got_through(&hermes, 6);
}

#[test]
fn http2_streams_that_are_reset_at_once_leave_nothing_behind() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "buffer_memory = '1MiB'");
    for n in 0..4 {
        let mut stranger = Http2::connect(&guard, u16::MAX);
        for _ in 0..200 {
            // The guard may hang up on this.
            let Some((_, mut body)) = stranger.open(&forged(100)) else { break };
            body.send_reset(h2::Reason::CANCEL);
        }
        guard.send(&v2("r", event(n))).is(202, "accepted");
    }
    guard.await_metric("connections", 0);
    guard.await_metric("buffer_bytes", 0);
    assert_only_the_sender_got_through(&hermes, 4);
}

#[test]
fn replays_whose_answers_are_never_read_cannot_hold_on_to_buffer_memory() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "buffer_memory = '1MiB'");
    let padded = |n, size| v2("r", event(n) + &" ".repeat(size));
    let captured = padded(0, 50_000);
    guard.send(&captured).is(202, "accepted");
    let mut stranger = Http2::connect(&guard, 0);
    let unread = Vec::from_iter((0..16).map_while(|_| stranger.send(&captured)));
    assert_eq!(unread[0].status(), 200);
    guard.send(&padded(1, 200_000)).is(202, "accepted");
}

#[test]
fn the_cap_on_a_handshake_spares_a_request_that_arrives_with_its_end() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "");
    let request = v2("r", event(0) + &" ".repeat(50_000)).with("Expect", "100-continue").bytes();
    let (early, late) = request.split_at(30_000);
    let mut stream = BufReader::new(tls_stream(&guard, "http/1.1"));
    // Written now, it leaves together with the handshake's last message.
    stream.get_mut().conn.writer().write_all(early).unwrap();
    stream.get_mut().flush().unwrap();
    // The guard reads past the cap with no further byte to wake it.
    assert_has(&Message::read(&mut stream).unwrap().line, "HTTP/1.1 100");
    stream.get_mut().write_all(late).unwrap();
    assert_has(&Message::read(&mut stream).unwrap().line, "HTTP/1.1 202");
}

fn tls_stream(guard: &Guard, protocol: &str) -> rustls::StreamOwned<rustls::ClientConnection, TcpStream> {
    let session =
        rustls::ClientConnection::new(client_config(guard, protocol), "localhost".try_into().unwrap());
    let socket = TcpStream::connect(guard.address()).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.set_write_timeout(Some(DEADLINE)).unwrap();
    rustls::StreamOwned::new(session.unwrap(), socket)
}

fn client_config(guard: &Guard, protocol: &str) -> Arc<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(guard.path("state/self-signed.crt")).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut tls = tls.unwrap().with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![protocol.into()];
    Arc::new(tls)
}

/// One HTTP/2 connection. Its methods return `None` once the guard has cut it or the stream off.
pub struct Http2 {
    client: SendRequest<Bytes>,
    pings: h2::PingPong,
    runtime: Runtime,
}

impl Http2 {
    /// `window` is how much of an answer's body it will take.
    pub fn connect(guard: &Guard, window: u16) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, mut connection) = runtime.block_on(async {
            let socket = tokio::net::TcpStream::connect(guard.address()).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let stream = TlsConnector::from(client_config(guard, "h2"))
                .connect("localhost".try_into().unwrap(), socket);
            let stream = stream.await.unwrap();
            h2::client::Builder::new().initial_window_size(window.into()).handshake(stream).await.unwrap()
        });
        let pings = connection.ping_pong().unwrap();
        runtime.spawn(connection);
        Self { client, pings, runtime }
    }

    /// Sends what is queued, and reads all that the guard sent before its answer to a PING.
    pub fn ping(&mut self) {
        let pong = self.pings.ping(h2::Ping::opaque());
        self.runtime.block_on(async { tokio::time::timeout(DEADLINE, pong).await.unwrap().unwrap() });
    }

    /// Sends the header alone.
    fn open(&mut self, hook: &Hook) -> Option<(ResponseFuture, SendStream<Bytes>)> {
        let mut request = http::Request::post(format!("https://localhost{}", hook.path));
        for (name, value) in &hook.headers {
            request = request.header(name, value);
        }
        let stream = self.client.send_request(request.body(()).unwrap(), false).ok();
        // The connection runs only while something here waits.
        self.runtime.block_on(tokio::task::yield_now());
        stream
    }

    /// Sends a whole request, and waits for the header of its answer.
    pub fn send(&mut self, hook: &Hook) -> Option<http::Response<h2::RecvStream>> {
        let answer = self.start(hook)?;
        self.finish(answer)
    }

    /// Queues a whole request, which leaves while a later call waits.
    pub fn start(&mut self, hook: &Hook) -> Option<ResponseFuture> {
        let (answer, mut body) = self.open(hook)?;
        body.send_data(hook.body.clone().into(), true).ok()?;
        Some(answer)
    }

    /// Waits until the connection takes no new stream, and asserts that a polite GOAWAY is why.
    #[track_caller]
    pub fn await_goaway(&self) {
        let error = wait_for("a GOAWAY", || {
            self.runtime.block_on(async {
                tokio::task::yield_now().await;
                self.client.clone().ready().await.err()
            })
        });
        assert!(error.is_go_away() && error.is_remote(), "{error:?}");
        assert_eq!(error.reason(), Some(h2::Reason::NO_ERROR));
    }

    /// Waits for the header of an answer.
    pub fn finish(&self, answer: ResponseFuture) -> Option<http::Response<h2::RecvStream>> {
        self.runtime.block_on(async { tokio::time::timeout(DEADLINE, answer).await.unwrap().ok() })
    }
}

#[test]
fn copies_of_an_event_in_flight_make_way_at_max_connections() {
    let hermes = Mock::start();
    let guard = besieged(&hermes, "max_connections = 4");
    hermes.script([Act::Stall]);
    let (hook, mut copies) = (v2("r", event(0)), Vec::new());
    for count in 1..=4 {
        copies.push(stall(guard.connect(), &hook.bytes()));
        guard.await_metric("secret_uses_total", count);
    }
    eventually("a new event to get through", || {
        guard.try_send(&v2("r", event(1))).is_ok_and(|answer| answer.is_success())
    });
    assert!(guard.metric("shed_total resource=connections") > Some(0.0));
}
