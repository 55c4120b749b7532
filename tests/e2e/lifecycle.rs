//! Starting and stopping.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::thread;
use std::time::{Duration, Instant};

use crate::siege::Http2;
use crate::support::*;

#[test]
fn each_listener_logs_the_port_that_it_was_given() {
    let hermes = Mock::start();
    let guard = Guard::start(
        &hermes,
        "listen.address = ['127.0.0.1:0', '127.0.0.1:0']\nadmin.address = '127.0.0.1:0'\n[routes.r]",
    );
    let log = guard.log();
    let lines = log.lines().filter_map(|line| line.split_once("listening address="));
    let statuses = lines.enumerate().map(|(n, (before, after))| {
        let mut wire = Wire::plain(after.split(' ').next().unwrap().parse().unwrap());
        match before.ends_with("admin ") {
            true => wire.write("GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"),
            false => wire.write(v2("r", event(n)).bytes()),
        };
        wire.answer().status
    });
    assert_eq!(Vec::from_iter(statuses), [202, 202, 200]);
}

#[test]
fn a_busy_port_exits_1() {
    let guard = Guard::new(&Mock::stopped(), "[routes.r]");
    for port in [&guard.public, &guard.admin] {
        let taken = port.listen();
        guard.cli("run").exits(1).says(&port.number());
        drop(taken);
    }
}

#[test]
fn a_second_guard_cannot_run_on_the_same_state() {
    let hermes = Mock::start();
    let first = Guard::start(&hermes, "[routes.r]");
    let config = format!("state_dir = '{}'\n[routes.r]", first.path("state").display());
    Guard::new(&hermes, &config).cli("run").exits(1);
    first.send(&v2("r", event(1))).is(202, "accepted");
    assert_eq!(first.deliveries("").len(), 1);
}

#[test]
fn the_state_folder_is_private() {
    let guard = Guard::start(&Mock::stopped(), "[routes.r]");
    let mode = fs::metadata(guard.path("state")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
}

#[test]
fn term_and_int_do_not_wait_for_idle_connections() {
    for signal in [Signal::TERM, Signal::INT] {
        let hermes = Mock::start();
        // Waiting for any of these would outlast the test's deadline.
        let limits = "drain_timeout = '10m'\nidle_timeout = '10m'\nheader_timeout = '10m'";
        let config = format!("listen.tls = 'self-signed'\n[limits]\n{limits}\n[routes.r]");
        let guard = Guard::start(&hermes, &config);
        let _silent = Wire::plain(guard.address());
        let mut used = guard.connect();
        used.write(v2("r", event(1)).bytes()).answer().is(202, "accepted");
        let http2 = guard.client_builder().http2_prior_knowledge().pool_max_idle_per_host(1);
        let http2 = http2.build().unwrap();
        Answer::to(v2("r", event(2)).request(&http2, guard.url())).unwrap().is(202, "accepted");
        guard.signal(signal);
        assert_eq!(guard.wait().code(), Some(0));
    }
}

#[test]
fn term_finishes_the_requests_in_flight() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "listen.tls = 'self-signed'\n[routes.r]");
    hermes.script([Act::Stall, Act::Stall]);
    let (forwarded, uploading) = (v2("r", event(1)).id("a"), v2("r", event(3)));
    let http2 = guard.client_builder().http2_prior_knowledge().build().unwrap();
    thread::scope(|scope| {
        let first = scope.spawn(|| guard.send(&forwarded));
        let second = scope.spawn(|| Answer::to(v2("r", event(2)).request(&http2, guard.url())));
        hermes.await_requests(2);
        let mut wire = guard.connect();
        wire.write(uploading.sized().with("Expect", "100-continue").head()).answer();

        guard.signal(Signal::TERM);
        eventually("the port to close", || !guard.public.is_open());
        hermes.release();
        wire.write(&uploading.body).answer().is(202, "accepted");
        first.join().unwrap().is(202, "accepted");
        second.join().unwrap().unwrap().is(202, "accepted");
    });
    assert_eq!(guard.wait().code(), Some(0));
    guard.run();
    guard.send(&forwarded).is(200, "duplicate");
    assert_eq!(hermes.requests().len(), 3);
}

#[test]
fn a_drain_ends_at_its_deadline() {
    let hermes = Mock::start();
    let config = "limits.drain_timeout = '1s'\nhermes.timeout = '5m'\n[routes.r]";
    let guard = Guard::start(&hermes, config);
    hermes.script([Act::Stall]);
    let mut wire = guard.connect();
    wire.write(v2("r", event(1)).bytes());
    hermes.await_requests(1);
    guard.stop();
}

#[test]
fn during_the_drain_delay_the_guard_is_unready_but_serves() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "limits.drain_delay = '5m'\n[routes.r]");
    assert_eq!(guard.admin_get("/readyz").status, 200);
    guard.signal(Signal::TERM);
    eventually("/readyz to fail", || guard.admin_get("/readyz").status == 503);
    assert_eq!(guard.admin_get("/healthz").status, 200);
    guard.send(&v2("r", event(1))).is(202, "accepted");
}

/// No timeout of this guard can close a connection within the test's deadline.
fn http2_guard(hermes: &Mock, drain_delay: &str) -> Guard {
    let config = format!(
        "listen.tls = 'self-signed'
         hermes.timeout = '5m'
         limits = {{ drain_delay = '{drain_delay}', drain_timeout = '10m', idle_timeout = '10m' }}
         [routes.r]"
    );
    Guard::start(hermes, &config)
}

#[test]
fn term_sends_an_http2_client_goaway_and_finishes_its_streams() {
    let hermes = Mock::start();
    let guard = http2_guard(&hermes, "0s");
    hermes.script([Act::Stall; 2]);
    let mut client = Http2::connect(&guard, u16::MAX);
    let answers = [1, 2].map(|n| client.start(&v2("r", event(n))).unwrap());
    // A later stream's answer shows that all of these have been sent.
    assert_eq!(client.send(&Hook::unsigned("r", "{}")).unwrap().status(), 401);
    hermes.await_requests(2);

    guard.signal(Signal::TERM);
    client.await_goaway();
    eventually("the port to close", || !guard.public.is_open());
    hermes.release();
    assert_eq!(answers.map(|answer| client.finish(answer).unwrap().status()), [202, 202]);
    // The client has not closed its end.
    assert_eq!(guard.wait().code(), Some(0));
}

#[test]
fn during_the_drain_delay_a_new_http2_connection_gets_its_answer_and_goaway() {
    let hermes = Mock::start();
    let guard = http2_guard(&hermes, "5m");
    guard.signal(Signal::TERM);
    eventually("/readyz to fail", || guard.admin_get("/readyz").status == 503);
    let mut client = Http2::connect(&guard, u16::MAX);
    // A GOAWAY that did not wait for the first request would have come by the second answer.
    client.ping();
    client.ping();
    assert_eq!(client.send(&v2("r", event(1))).unwrap().status(), 202);
    client.await_goaway();
}

#[test]
fn the_guard_stops_by_itself_once_the_drain_delay_is_over() {
    let guard = Guard::start(&Mock::stopped(), "limits.drain_delay = '1s'\n[routes.r]");
    let start = Instant::now();
    guard.stop();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[test]
fn an_abstract_notify_socket_is_notified_and_a_missing_one_is_logged() {
    let name = format!("hermes-guard-test-{}", fastrand::u64(..));
    let address = SocketAddr::from_abstract_name(&name).unwrap();
    let manager = UnixDatagram::bind_addr(&address).unwrap();
    manager.set_read_timeout(Some(DEADLINE)).unwrap();
    let guard = Guard::new(&Mock::stopped(), "[routes.r]").env("NOTIFY_SOCKET", &format!("@{name}"));
    guard.run();
    let mut message = [0; 64];
    let length = manager.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1\n");

    drop(manager);
    // A child that another test is forking may hold a copy for a moment.
    eventually("the socket to close", || UnixDatagram::unbound().unwrap().connect_addr(&address).is_err());
    guard.stop();
    guard.await_log(&["cannot notify the service manager", "STOPPING=1", &name]);
}
