//! Routes and API clients that ask for a client certificate.

use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, date_time_ymd};
use reqwest::blocking::Client;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};

use super::holders::{Holder, Issuer};
use crate::api::{clients, key};
use crate::support::*;

const TLS: &str = "listen.tls = 'self-signed'";

/// A running guard whose files `a.pem` and `b.pem` hold the two authorities that are returned.
fn start(hermes: &impl Upstream, config: &str) -> (Guard, Issuer, Issuer) {
    let (guard, a, b) = (Guard::new(hermes, &format!("{TLS}\n{config}")), Issuer::root(), Issuer::root());
    guard.write("a.pem", a.pem());
    guard.write("b.pem", b.pem());
    guard.run();
    (guard, a, b)
}

fn tls_config(guard: &Guard, holder: &Holder) -> Arc<ClientConfig> {
    holder.tls_config(&guard.read("state/self-signed.crt"), &TLS13)
}

fn connect(guard: &Guard, holder: &Holder) -> Wire {
    Wire::tls(guard.address(), tls_config(guard, holder))
}

fn send(guard: &Guard, holder: &Holder, hook: &Hook) -> Answer {
    connect(guard, holder).write(hook.bytes()).answer()
}

/// It keeps its one connection.
fn http2(guard: &Guard, holder: &Holder) -> Client {
    let identity = reqwest::Identity::from_pem([&*holder.chain, &holder.key].concat().as_bytes()).unwrap();
    guard
        .client_builder()
        .identity(identity)
        .http2_prior_knowledge()
        .pool_max_idle_per_host(1)
        .build()
        .unwrap()
}

#[test]
fn each_route_takes_only_its_own_authority_and_still_wants_its_secret() {
    let hermes = Mock::start();
    let routes =
        "defaults.client_ca = 'a.pem'\nroutes = { a = {}, b.client_ca = 'b.pem', open.client_ca = 'Off' }";
    let (guard, a, _) = start(&hermes, routes);
    let holder = a.issue("sender.example");
    for (n, version) in [&TLS12, &TLS13].into_iter().enumerate() {
        let config = holder.tls_config(&guard.read("state/self-signed.crt"), version);
        let mut wire = Wire::tls(guard.address(), config);
        wire.write(v2("a", event(n)).bytes()).answer().is(202, "accepted");
        wire.write(v2("b", event(9)).bytes()).answer().is(401, "bad_certificate");
        wire.write(v2("a", "{}").with_body(event(9)).bytes()).answer().is(401, "bad_signature");
    }
    let client = http2(&guard, &holder);
    let over_http2 = |hook: Hook| Answer::to(hook.request(&client, guard.url())).unwrap();
    over_http2(v2("a", event(2))).is(202, "accepted");
    over_http2(v2("b", event(9))).is(401, "bad_certificate");

    guard.send(&v2("a", event(9))).is(401, "bad_certificate");
    guard.send(&v2("open", event(3))).is(202, "accepted");
    send(&guard, &Issuer::root().issue("unrelated.example"), &v2("open", event(4))).is(202, "accepted");
    assert_eq!(hermes.await_runs(5), [0, 1, 2, 3, 4]);
    guard.await_metric("auth_failures_total reason=bad_certificate route=b", 3);
}

#[test]
fn a_refusal_comes_before_the_body_and_its_cause_is_in_the_log_and_the_history() {
    let hermes = Mock::start();
    let (guard, a, b) = start(&hermes, "routes.r.client_ca = 'a.pem'\nroutes.open = {}");
    let issue = |change: fn(&mut CertificateParams)| a.issue_with("sender.example", change);
    let head = v2("r", event(1)).sized().with("Expect", "100-continue").head();
    let unreadable = issue(|params| {
        let mut unknown = rcgen::CustomExtension::from_oid_content(&[1, 3, 9999, 1], vec![5, 0]);
        unknown.set_criticality(true);
        params.custom_extensions.push(unknown);
    });
    for (mut wire, cause) in [
        (guard.connect(), "no client certificate"),
        (connect(&guard, &b.issue("sender.example")), "not from client_ca"),
        (connect(&guard, &issue(|params| params.not_after = date_time_ymd(2001, 1, 1))), "has expired"),
        (connect(&guard, &issue(|params| params.not_before = date_time_ymd(4000, 1, 1))), "not valid yet"),
        (
            connect(
                &guard,
                &issue(|params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
            ),
            "lacks clientAuth",
        ),
        (connect(&guard, &unreadable), "cannot be used"),
    ] {
        assert!(!wire.write(&head).answer().is(401, "bad_certificate").text.contains(cause));
        guard.await_log(&["bad_certificate", cause]);
        assert_has(&guard.history("--limit 1")[0]["detail"].to_string(), cause);
    }
    hermes.assert_untouched();
    send(&guard, &unreadable, &v2("open", event(1))).is(202, "accepted");
}

#[test]
fn a_good_certificate_is_of_no_use_without_its_key() {
    let hermes = Mock::start();
    let (guard, a, _) = start(&hermes, "routes.r.client_ca = 'a.pem'");
    let borrowed = Holder { chain: a.issue("sender.example").chain, key: a.issue("other.example").key };
    for version in [&TLS12, &TLS13] {
        let config = borrowed.tls_config(&guard.read("state/self-signed.crt"), version);
        let mut wire = Wire::tls(guard.address(), config);
        assert!(wire.try_write(v2("r", event(1)).bytes()).is_err() || wire.try_answer().is_none());
    }
    guard.await_metric("tls_handshake_failures_total cause=other", 2);
    hermes.assert_untouched();
}

#[test]
fn a_chain_may_have_four_intermediates_and_no_more() {
    let hermes = Mock::start();
    let (guard, a, _) = start(&hermes, "routes.r.client_ca = 'a.pem'");
    let fourth = (0..4).fold(a, |issuer, _| issuer.intermediate());
    send(&guard, &fourth.issue("sender.example"), &v2("r", event(1))).is(202, "accepted");
    send(&guard, &fourth.intermediate().issue("sender.example"), &v2("r", event(2)))
        .is(401, "bad_certificate");
}

#[test]
fn client_names_pin_a_dns_name_or_else_the_common_name() {
    let hermes = Mock::start();
    let (guard, a, b) = start(&hermes, "[routes.r]\nclient_ca = 'a.pem'\nclient_names = [' Hooks.Example ']");
    let named = |common: &str, dns: &[&str]| {
        let names = dns.iter().map(|&name| rcgen::SanType::DnsName(name.try_into().unwrap()));
        a.issue_with(common, |params| params.subject_alt_names = names.collect())
    };
    send(&guard, &named("hooks.example", &[]), &v2("r", event(1))).is(202, "accepted");
    send(&guard, &named("x", &["y.example", "HOOKS.example"]), &v2("r", event(2))).is(202, "accepted");
    for holder in [
        b.issue("hooks.example"),
        named("hooks.example", &["other.example"]),
        named("x", &["*.example", "hooks.example.net"]),
        named(&format!("\n\u{1b}[2J{}", "x".repeat(2000)), &[]),
    ] {
        send(&guard, &holder, &v2("r", event(3))).is(401, "bad_certificate");
    }
    guard.await_log(&["none of client_names", "other.example"]);
    let line = guard.await_log(&["none of client_names", "xxx"]);
    assert!(line.len() < 600 && !line.contains('\u{1b}'), "{line}");
    assert_eq!(hermes.await_runs(2), [1, 2]);
}

#[test]
fn a_kept_connection_is_held_to_the_authority_of_the_moment() {
    let hermes = Mock::start();
    let (guard, a, b) = start(&hermes, "routes.r = {}");
    let holder = a.issue("sender.example");
    let (mut wire, client) = (connect(&guard, &holder), http2(&guard, &holder));
    let over_http2 = |n| Answer::to(v2("r", event(n)).request(&client, guard.url())).unwrap();
    let both = |wire: &mut Wire, n, status, word| {
        over_http2(n).is(status, word);
        wire.write(v2("r", event(n + 1)).bytes()).answer().is(status, word);
    };
    both(&mut wire, 0, 202, "accepted");

    // Neither was asked for its certificate, so both are closed, and their successors are.
    guard.reconfigure(&format!("{TLS}\nroutes.r.client_ca = 'a.pem'"));
    both(&mut wire, 2, 401, "bad_certificate");
    wire.await_close();
    guard.await_metric("connections", 0);
    let mut wire = connect(&guard, &holder);
    both(&mut wire, 2, 202, "accepted");

    guard.write("a.pem", b.pem());
    let refusal = |wire: &mut Wire| wire.write(Hook::unsigned("r", "{}").bytes()).answer().word();
    eventually("the new file to be read", || refusal(&mut wire) == "bad_certificate");
    both(&mut wire, 4, 401, "bad_certificate");

    guard.reconfigure(&format!("{TLS}\nroutes.r = {{}}"));
    both(&mut wire, 4, 202, "accepted");
    assert_eq!(hermes.await_runs(6), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn no_session_is_resumed() {
    let hermes = Mock::start();
    let (guard, a, _) = start(&hermes, "routes.r.client_ca = 'a.pem'");
    for version in [&TLS12, &TLS13] {
        let config = a.issue("sender.example").tls_config(&guard.read("state/self-signed.crt"), version);
        for _ in 0..2 {
            let session = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
            let mut stream = StreamOwned::new(session, TcpStream::connect(guard.address()).unwrap());
            std::io::Write::write_all(&mut stream, &Hook::unsigned("r", "{}").bytes()).unwrap();
            assert_has(
                &String::from_utf8(Message::read(&mut std::io::BufReader::new(&mut stream)).unwrap().body)
                    .unwrap(),
                "missing_signature",
            );
            assert_eq!(stream.conn.handshake_kind(), Some(HandshakeKind::Full));
        }
    }
}

/// The error's code for an endpoint that the client is not granted. `forbidden` shows that it was known.
fn call(mut wire: Wire, client: &str) -> Value {
    let key = key(client);
    let request =
        format!("GET /v1/skills HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n\r\n");
    wire.write(request).answer().json()["error"]["code"].take()
}

#[test]
fn a_client_needs_its_certificate_as_well_as_its_key() {
    let hermes = Mock::start();
    let (guard, a, b) = start(&hermes, &format!("{}client_ca = 'a.pem'", clients()));
    assert_eq!(call(connect(&guard, &a.issue("a")), "a"), "forbidden");
    assert_eq!(call(connect(&guard, &a.issue("a")), "nobody"), "bad_key");
    assert_eq!(call(connect(&guard, &b.issue("a")), "a"), "bad_certificate");
    assert_eq!(call(guard.connect(), "a"), "bad_certificate");
    assert_eq!(call(guard.connect(), "b"), "forbidden");
    guard.await_log(&["has the key of a, but no client certificate"]);
    guard.await_metric("auth_failures_total reason=bad_certificate route=_api", 2);
    guard.await_metric("api_requests_total client=_unknown outcome=bad_certificate", 2);
    guard.cli("selftest").exits(0);
}

#[test]
fn only_a_listener_that_has_a_use_for_certificates_asks_for_one() {
    let (hermes, api) = (Mock::start(), Port::reserve());
    let config = |route: &str, client: &str| {
        format!("listen.api = '{}'\nroutes.r = {{ {route} }}\n{}{client}", api.address, clients())
    };
    let (guard, a, _) = start(&hermes, &config("", ""));
    let asked = || {
        [guard.address(), api.address].map(|address| {
            let holder = a.issue("a");
            let (config, was_asked) = holder.watched_config(&guard.read("state/self-signed.crt"), &TLS13);
            Wire::tls(address, config).write(Hook::unsigned("r", "{}").bytes()).answer();
            was_asked.get().is_some()
        })
    };
    assert_eq!(asked(), [false, false]);
    guard.reconfigure(&format!("{TLS}\n{}", config("client_ca = 'a.pem'", "")));
    assert_eq!(asked(), [true, false]);
    guard.reconfigure(&format!("{TLS}\n{}", config("", "client_ca = 'a.pem'")));
    assert_eq!(asked(), [false, true]);
    assert_eq!(call(Wire::tls(api.address, tls_config(&guard, &a.issue("a"))), "a"), "forbidden");
}

#[test]
fn a_recheck_delivers_only_what_came_with_a_certificate_that_is_good_now() {
    let hermes = Mock::start();
    let wrong = "secret.value = 'not-what-the-sender-has'";
    let (guard, a, b) = start(&hermes, &format!("[routes.r]\n{wrong}"));
    guard.send(&v2("r", event(1)).id("unasked")).is(401, "bad_signature");
    guard.reconfigure(&format!("{TLS}\n[routes.other]\nclient_ca = 'b.pem'\n[routes.r]\n{wrong}"));
    guard.send(&v2("r", event(2)).id("none")).is(401, "bad_signature");
    send(&guard, &b.issue("sender.example"), &v2("r", event(3)).id("foreign")).is(401, "bad_signature");
    send(&guard, &a.issue("sender.example"), &v2("r", event(4)).id("good")).is(401, "bad_signature");

    guard.reconfigure(&format!("{TLS}\nroutes.r.client_ca = 'a.pem'"));
    guard.send(&v2("r", event(5)).id("unread")).is(401, "bad_certificate");
    for id in ["unasked", "none", "foreign"] {
        guard.cli(&format!("history recheck {id}")).exits(1).says("still refused: bad_certificate");
    }
    guard.cli("history recheck unread").exits(1).says("no refused request");
    guard.cli("history recheck --all").exits(0);
    assert_eq!(hermes.await_runs(1), [4]);
}

#[test]
fn send_and_selftest_take_a_certificate_or_say_that_they_need_one() {
    let hermes = Mock::start();
    let (guard, a, _) = start(&hermes, "routes.a.client_ca = 'a.pem'\nroutes.b.client_ca = 'b.pem'");
    let holder = a.intermediate().issue("sender.example");
    guard.write("own.crt", &holder.chain);
    guard.write("own.key", &holder.key);
    guard.write("both.pem", format!("\u{feff}{}{}", holder.key, holder.chain).replace('\n', "\r\n"));
    guard.write("event.json", event(1));
    guard.cli("selftest --run-agent").exits(0).says("401 bad_certificate").says("pass --cert and --key");
    guard.cli("send a --body event.json").exits(1).says("pass --cert and --key");
    guard.cli("send b --body event.json --cert both.pem").exits(1).says("not from client_ca");
    hermes.assert_untouched();
    guard.cli("send a --body event.json --cert both.pem").exits(0).says("accepted");
    let selftest = guard.cli("selftest --run-agent --cert own.crt --key own.key");
    selftest.exits(0).says("202 accepted").says("not from client_ca");
}

#[test]
fn a_file_of_several_authorities_is_read_however_it_was_saved() {
    let hermes = Mock::start();
    let (guard, a, b) = start(&hermes, "routes.r = {}");
    let saved = |issuer: &Issuer| format!("\u{feff}{}", issuer.pem().replace('\n', " \r\n  "));
    guard.write("both.pem", format!("{}\r\n{}", saved(&a), saved(&b)));
    guard.reconfigure(&format!("{TLS}\nroutes.r.client_ca = ' both.pem '"));
    send(&guard, &a.issue("a"), &v2("r", event(1))).is(202, "accepted");
    send(&guard, &b.issue("b"), &v2("r", event(2))).is(202, "accepted");
}

#[test]
fn check_refuses_what_could_never_be_enforced() {
    let guard = Guard::new(&Mock::stopped(), "");
    guard.write("a.pem", Issuer::root().pem());
    guard.write("key.pem", Issuer::root().issue("a").key);
    for (config, error) in [
        ("routes.r.client_ca = 'a.pem'".into(), "the guard sees no certificate"),
        ("hermes.follow = true\ndefaults.client_ca = 'a.pem'".into(), "the guard sees no certificate"),
        (format!("{}client_ca = 'a.pem'", clients()), "the guard sees no certificate"),
        (format!("{TLS}\nroutes.r.client_ca = 'absent.pem'"), "cannot read"),
        (format!("{TLS}\nroutes.r.client_ca = 'key.pem'"), "holds no PEM certificate"),
        (format!("{TLS}\nroutes.r.client_names = ['a']"), "pins nothing without `client_ca`"),
        (format!("{TLS}\n[routes.r]\nclient_ca = 'a.pem'\nclient_names = 'CN=a'"), "one name alone"),
    ] {
        guard.configure(&config);
        guard.cli("check").exits(78).says(error);
    }
    guard.configure(&format!("{TLS}\nlisten.trusted_proxies = ['127.0.0.1']\nroutes.r.client_ca = 'a.pem'"));
    guard.cli("check").exits(0).says("have it pass TLS through");
}
