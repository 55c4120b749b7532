//! Whose address a request is taken to come from. Every connection here is really from loopback;
//! the other addresses are only written in headers.

use crate::support::*;

const ROUTES: &str = "[routes.open]\n[routes.office]\nallow_from = ['192.0.2.0/24']";

fn proxy_v1(source: &str) -> Vec<u8> {
    format!("PROXY TCP4 {source} 127.0.0.1 40000 443\r\n").into()
}

fn proxy_v2(source: [u8; 4]) -> Vec<u8> {
    let start = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x0c";
    [&start[..], &source, &[127, 0, 0, 1], &[0x9c, 0x40, 0x01, 0xbb]].concat()
}

fn last_source(hermes: &Mock) -> String {
    hermes.requests().pop().unwrap().header("X-Forwarded-For").unwrap().into()
}

#[test]
fn allow_from_refuses_other_sources_and_believes_no_strangers_header() {
    let hermes = Mock::start();
    let config = format!("{ROUTES}\n[routes.local]\nallow_from = ['127.0.0.0/8']");
    let guard = Guard::start(&hermes, &config);
    let hook = v2("office", event(1));
    guard.send(&hook).is(403, "forbidden");
    guard.send(&hook.with("X-Forwarded-For", "192.0.2.7")).is(403, "forbidden");
    hermes.assert_untouched();
    guard.send(&v2("local", event(1))).is(202, "accepted");
}

#[test]
fn behind_trusted_proxies_the_source_is_the_last_address_that_is_not_one() {
    let hermes = Mock::start();
    let trusted = "listen.trusted_proxies = ['127.0.0.0/8', '203.0.113.0/24']";
    let guard = Guard::start(&hermes, &format!("{trusted}\n{ROUTES}"));
    let hook = v2("office", event(1));
    let from = |chain| hook.with("X-Forwarded-For", chain);
    let two_lines = from("192.0.2.7").and("X-Forwarded-For", "198.51.100.1");
    for forged in [hook.clone(), from("192.0.2.7, 198.51.100.1"), from("192.0.2.7, junk"), two_lines] {
        guard.send(&forged).is(403, "forbidden");
    }
    guard.send(&from("198.51.100.1, 192.0.2.7, 203.0.113.5")).is(202, "accepted");
    assert_eq!(last_source(&hermes), "192.0.2.7");
}

#[test]
fn the_proxy_protocol_gives_the_source_in_both_its_versions() {
    let hermes = Mock::start();
    let listen = "listen = { proxy_protocol = true, trusted_proxies = ['127.0.0.1/32'] }";
    let guard = Guard::start(&hermes, &format!("{listen}\n{ROUTES}"));
    let send =
        |preamble: Vec<u8>, hook: Hook| guard.connect().write([preamble, hook.bytes()].concat()).answer();
    send(proxy_v1("192.0.2.1"), v2("office", event(1))).is(202, "accepted");
    assert_eq!(last_source(&hermes), "192.0.2.1");
    send(proxy_v2([192, 0, 2, 2]), v2("office", event(2))).is(202, "accepted");
    assert_eq!(last_source(&hermes), "192.0.2.2");
    // A TCP balancer passes on whatever header the client wrote.
    let claimed = v2("office", event(3)).with("X-Forwarded-For", "192.0.2.3");
    send(proxy_v1("198.51.100.1"), claimed).is(403, "forbidden");
}

#[test]
fn the_proxy_protocol_is_required_of_trusted_proxies_and_taken_from_nobody_else() {
    let request = v2("open", event(1)).bytes();
    let with_preamble = [proxy_v1("192.0.2.1"), request.clone()].concat();
    let cases = [
        ("proxy_protocol = true, trusted_proxies = ['127.0.0.1/32']", &request, None),
        ("proxy_protocol = true, trusted_proxies = ['203.0.113.0/24']", &with_preamble, Some(400)),
        ("trusted_proxies = ['127.0.0.1/32']", &with_preamble, Some(400)),
    ];
    for (listen, bytes, status) in cases {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("listen = {{ {listen} }}\n{ROUTES}"));
        let answer = guard.connect().write(bytes).try_answer();
        assert_eq!(answer.map(|answer| answer.status), status, "{listen}");
        hermes.assert_untouched();
    }
}
