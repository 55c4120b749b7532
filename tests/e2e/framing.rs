//! Requests that two programs might read in two ways, and headers or bodies that would not end.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::support::*;

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

/// Each is signed, and has a second signed request behind it, which must not be read as one.
fn are_refused_with_their_connection(requests: &[String]) {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    for request in requests {
        let mut wire = guard.connect();
        let answer = wire.write(request.clone() + &text(v2("r", event(2)).bytes())).answer();
        assert_eq!((answer.status, &*answer.word()), (400, "bad_request"), "{request}");
        assert_eq!(answer.header("Connection"), Some("close"), "{request}");
        assert!(wire.try_answer().is_none(), "the connection went on after {request}");
    }
    hermes.assert_untouched();
}

#[test]
fn a_length_beside_a_transfer_encoding_is_refused() {
    let chunked = text(v2("r", event(1)).chunked(100));
    let before = |line: &str| chunked.replace("Transfer-Encoding", &format!("{line}\r\nTransfer-Encoding"));
    are_refused_with_their_connection(&[
        before("Content-Length: 0"),
        before(&format!("cOnTeNt-LeNgTh: {}", event(1).len())),
        chunked.replace("chunked\r\n", "chunked\r\nContent-Length: 4\r\n"),
        chunked.replace("chunked\r\n", "chunked\nContent-Length: 4\r\n"),
    ]);
}

#[test]
fn lengths_that_conflict_or_are_not_plain_numbers_are_refused() {
    let (hook, n) = (v2("r", event(1)), event(1).len());
    let lines = [
        format!("Content-Length: {n}\r\nContent-Length: 0"),
        format!("Content-Length: 0\r\nContent-Length: {n}"),
        format!("Content-Length: {n}, 0"),
        format!("Content-Length: +{n}"),
        format!("Content-Length: -{n}"),
        format!("Content-Length: {n:#x}"),
        format!("Content-Length : {n}"),
        format!("Content-Length:\r\n {n}"),
        "Content-Length:".into(),
    ];
    are_refused_with_their_connection(
        &lines.map(|line| text(hook.bytes()).replace(&format!("Content-Length: {n}"), &line)),
    );
}

#[test]
fn any_transfer_coding_but_one_plain_chunked_is_refused() {
    let chunked = text(v2("r", event(1)).chunked(100));
    let codings = [
        "gzip, chunked",
        "chunked, gzip",
        "chunked, chunked",
        "chunked\r\nTransfer-Encoding: chunked",
        "identity\r\nTransfer-Encoding: chunked",
        "identity",
        "xchunked",
        "\x0bchunked",
        "",
    ];
    are_refused_with_their_connection(&codings.map(|coding| chunked.replace("chunked", coding)));
    are_refused_with_their_connection(&[chunked.replace("HTTP/1.1", "HTTP/1.0")]);
}

#[test]
fn badly_framed_chunks_are_refused() {
    let (head, body) = (text(v2("r", event(1)).with("Transfer-Encoding", "chunked").head()), event(1));
    let n = body.len();
    let chunks = [
        format!("{n:#x}\r\n{body}\r\n"),
        format!("+{n:x}\r\n{body}\r\n"),
        format!("{n:x}\n{body}\r\n"),
        format!("{n:x}\r\n{body}"),
        format!("{n:x}\r\n{body}xx\r\n"),
        format!("1{n:016x}\r\n{body}\r\n"),
    ];
    are_refused_with_their_connection(&chunks.map(|chunk| format!("{head}{chunk}0\r\n\r\n")));
}

#[test]
fn a_request_without_exactly_one_host_is_refused() {
    let request = text(v2("r", event(1)).bytes());
    let hosts = ["", "Host:\r\n", "Host: localhost\r\nHost: other\r\n"];
    are_refused_with_their_connection(&hosts.map(|host| request.replace("Host: localhost\r\n", host)));
}

#[test]
fn a_malformed_request_line_or_field_is_refused() {
    let request = text(v2("r", event(1)).bytes());
    let changes = [
        ("/webhooks/r", ""),
        ("HTTP/1.1", "HTTP/1.2"),
        ("HTTP/1.1", "HTTP/2.0"),
        ("Content-Type:", "Content Type:"),
        ("Content-Type:", " Content-Type:"),
        ("application/json", "application/json\rX-GitHub-Event: push"),
        ("application/json", "application/\0json"),
    ];
    are_refused_with_their_connection(&changes.map(|(from, to)| request.replace(from, to)));
}

#[test]
fn a_target_that_is_not_a_path_or_a_url_reaches_no_route() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    for target in [
        "*",
        "webhooks/r",
        "//localhost/webhooks/r",
        "\\webhooks\\r",
        "?/webhooks/r",
        "localhost:80",
        "/webhooks/r x",
        "/webhooks/r\0",
        "/webhooks/r\rX: y",
    ] {
        let answer = guard.connect().write(v2("r", event(1)).with_path(target).bytes()).answer();
        assert_eq!(answer.status, 404, "{target}: {answer:?}");
    }
    hermes.assert_untouched();
}

#[test]
fn unusual_but_clear_requests_reach_hermes_in_the_one_plain_form() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let spellings: [fn(Hook) -> String; 8] = [
        |hook| text(hook.bytes()),
        |hook| text(hook.bytes()).replace("HTTP/1.1\r\nHost: localhost", "HTTP/1.0"),
        |hook| text(hook.with_path("http://localhost/webhooks/r").bytes()),
        |hook| text(hook.with_path("/webhooks/r?next=/v1/runs").bytes()),
        |hook| format!("\r\n{}", text(hook.bytes())),
        |hook| text(hook.chunked(100)).replace("chunked", "Chunked"),
        |hook| text(hook.chunked(100)).replace("\r\n0\r\n", "\r\n0;note=x\r\nX-GitHub-Event: push\r\n"),
        |hook| {
            text(
                hook.with("Connection", "Content-Length, X-Webhook-Signature-V2")
                    .with("TE", "trailers")
                    .bytes(),
            )
        },
    ];
    for (n, spell) in spellings.iter().enumerate() {
        let request = spell(v2("r", event(n)));
        assert_eq!(guard.connect().write(&request).answer().status, 202, "{request}");
    }
    let received = hermes.requests();
    let names = |n: usize| Vec::from_iter(received[n].headers.iter().map(|(name, _)| name));
    for (n, request) in received.iter().enumerate() {
        assert_eq!((&*request.path, request.text(), names(n)), ("/webhooks/r", event(n), names(0)));
    }
}

#[test]
fn a_request_inside_a_refused_body_is_never_read_as_one() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let outer = Hook::unsigned("r", v2("r", event(1)).bytes());
    for request in [outer.bytes(), outer.chunked(1000)] {
        let mut wire = guard.connect();
        wire.write(request).answer().is(401, "missing_signature");
        let _ = wire.try_write(v2("other", "{}").bytes());
        assert!(wire.try_answer().is_none_or(|next| next.word() == "unknown_route"));
    }
    hermes.assert_untouched();
}

#[test]
fn a_pipelined_request_is_answered_in_its_turn_or_left_for_a_retry() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let (first, second) = (v2("r", event(1)), v2("r", event(2)));
    let mut wire = guard.connect();
    wire.write([first.bytes(), second.bytes()].concat()).answer().is(202, "accepted");
    wire.try_answer().unwrap_or_else(|| guard.send(&second)).is(202, "accepted");
    assert_eq!(hermes.await_runs(2), [1, 2]);
}

#[test]
fn connect_opens_no_tunnel() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let authority = hermes.webhook_url().replace("http://", "");
    for target in [&authority, "/webhooks/r"] {
        let answer =
            guard.connect().write(format!("CONNECT {target} HTTP/1.1\r\nHost: {authority}\r\n\r\n")).answer();
        assert_eq!(answer.status, 405, "{target}: {answer:?}");
    }
    hermes.assert_untouched();
}

#[test]
fn an_offer_to_upgrade_is_passed_over_and_kept_from_hermes() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    for (n, protocol) in ["websocket", "h2c"].into_iter().enumerate() {
        let offer = |hook: Hook| hook.with("Connection", "Upgrade").with("Upgrade", protocol);
        guard.connect().write(offer(Hook::unsigned("r", "")).head()).answer().is(401, "missing_signature");
        guard.connect().write(offer(v2("r", event(n))).bytes()).answer().is(202, "accepted");
        let received = hermes.requests().pop().unwrap();
        assert_eq!((received.header("Upgrade"), received.header("Connection")), (None, None));
    }
    assert_eq!(hermes.await_runs(2), [0, 1]);
}

#[test]
fn a_header_may_have_32_kib_and_200_fields_in_either_http() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "listen.tls = 'self-signed'\n[routes.r]");
    let http2 = guard.client_builder().http2_prior_knowledge().build().unwrap();
    let long = |n, kib: usize| v2("r", event(n)).with("X-Padding", "x".repeat(kib << 10));
    let many =
        |n, count| (0..count).fold(v2("r", event(n)), |hook, field| hook.and(&format!("X-{field}"), 1));
    let senders: [&dyn Fn(Hook) -> u16; 2] = [&|hook| guard.send(&hook).status, &|hook| {
        Answer::to(hook.request(&http2, guard.url())).unwrap().status
    }];
    for (n, send) in senders.iter().enumerate() {
        assert_eq!([send(long(n, 31)), send(long(9, 33))], [202, 431]);
        assert_eq!([send(many(n + 2, 190)), send(many(9, 201))], [202, 431]);
    }
    assert_eq!(hermes.await_runs(4), [0, 2, 1, 3]);
}

#[test]
fn a_header_that_does_not_end_is_refused_at_the_cap_and_not_at_the_deadline() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "limits.header_timeout = '10m'\n[routes.r]");
    let line = "POST /webhooks/r HTTP/1.1\r\n";
    for (start, filler) in [("POST /", "x"), (&*format!("{line}X: "), "x"), (line, "X: y\r\n"), ("", "\r\n")]
    {
        let endless = start.to_owned() + &filler.repeat((33 << 10) / filler.len());
        guard.connect().write(endless).answer().is(431, "headers_too_large");
    }
    hermes.assert_untouched();
}

#[test]
fn a_gzip_bomb_is_inflated_no_further_than_max_body() {
    let hermes = Mock::start();
    // Inflating much more would end in `overloaded` instead.
    let guard = Guard::start(&hermes, "limits.buffer_memory = '4MiB'\n[routes.r]\ngzip = true");
    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    member.write_all(&vec![b' '; 1 << 20]).unwrap();
    let bomb = v2("r", "{}").with("Content-Encoding", "gzip").with_body(member.finish().unwrap().repeat(900));
    assert!(bomb.body.len() < 1 << 20);
    guard.send(&bomb).is(413, "too_large");
    hermes.assert_untouched();
}
