//! TLS versions, protocols and certificates.

mod client_ca;
mod holders;

use std::time::Duration;

use rustls::version::{TLS12, TLS13};

use crate::support::*;

const SELF_SIGNED: &str = "listen.tls = 'self-signed'\n[routes.r]";
const FILES: &str = "listen.tls = { cert = 'tls.crt', key = 'tls.key' }\n[routes.r]";

#[test]
fn tls_1_2_and_1_3_are_both_served() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SELF_SIGNED);
    for (n, version) in [&TLS12, &TLS13].into_iter().enumerate() {
        guard.connect_tls(version).write(v2("r", event(n)).bytes()).answer().is(202, "accepted");
    }
}

#[test]
fn a_client_that_offers_http2_gets_it() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SELF_SIGNED);
    let client = guard.client_builder().build().unwrap();
    let response = v2("r", event(1)).request(&client, guard.url()).send().unwrap();
    assert_eq!((response.version(), response.status().as_u16()), (reqwest::Version::HTTP_2, 202));
}

#[test]
fn a_stalled_http2_stream_does_not_hold_up_its_neighbours() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SELF_SIGNED);
    let client = guard.client_builder().pool_max_idle_per_host(1).build().unwrap();
    let send = |n| Answer::to(v2("r", event(n)).request(&client, guard.url())).unwrap();
    send(0).is(202, "accepted");
    hermes.script([Act::Stall]);
    std::thread::scope(|scope| {
        let stalled = scope.spawn(|| send(1));
        hermes.await_requests(2);
        send(2).is(202, "accepted");
        guard.await_metric("connections", 1);
        hermes.release();
        stalled.join().unwrap().is(202, "accepted");
    });
}

#[test]
fn the_self_signed_certificate_is_made_once() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SELF_SIGNED);
    let first = guard.read("state/self-signed.crt");
    guard.kill();
    guard.run();
    assert_eq!(guard.read("state/self-signed.crt"), first);
    guard.send(&v2("r", event(1))).is(202, "accepted");
    let expiry = guard.metric("certificate_expiry_timestamp_seconds").unwrap();
    assert!(expiry > now() as f64 + Duration::from_hours(30 * 24).as_secs_f64());
}

#[test]
fn certificate_files_are_served() {
    let (hermes, authority) = (Mock::start(), Authority::generate());
    let guard = Guard::new(&hermes, FILES);
    guard.write("tls.crt", &authority.cert);
    guard.write("tls.key", &authority.key);
    guard.write("root.crt", &authority.root);
    guard.run();
    guard.send(&v2("r", event(1))).is(202, "accepted");
}

#[test]
fn a_key_that_is_missing_or_not_the_certificates_is_a_configuration_error() {
    let guard = Guard::new(&Mock::stopped(), FILES);
    guard.write("tls.crt", Authority::generate().cert);
    guard.cli("check").exits(78).says("tls.key");
    guard.write("tls.key", Authority::generate().key);
    guard.cli("check").exits(78);
    guard.cli("run").exits(78);
}

#[test]
fn plain_http_on_the_tls_port_gets_nowhere() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, SELF_SIGNED);
    let answer = Wire::plain(guard.address()).write(v2("r", event(1)).bytes()).try_answer();
    assert!(answer.is_none(), "{answer:?}");
    hermes.assert_untouched();
}
