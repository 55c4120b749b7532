//! Bodies: their sizes, framings and encodings, and which payloads go on to Hermes.

mod wrapped;

use std::io::{Cursor, Write};

use flate2::{Compression, write::GzEncoder};
use reqwest::blocking::Body;

use crate::support::*;

const MAX_BODY: usize = 1 << 20;
const SIZES: [usize; 5] = [2, 65_535, 65_536, 65_537, MAX_BODY];

/// A JSON object of exactly `size` bytes, with no long period that could hide a misplaced chunk.
fn object_of(size: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    match size.checked_sub(8) {
        Some(n) => format!(r#"{{"a":"{}"}}"#, String::from_iter((0..n).map(|_| rng.alphanumeric()))),
        None => "{}".into(),
    }
}

fn every_size_arrives_and_one_byte_more_is_refused(send: impl Fn(&Guard, &Hook) -> Answer) {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "listen.tls = 'self-signed'\n[routes.r]");
    send(&guard, &v2("r", object_of(MAX_BODY + 1))).is(413, "too_large");
    hermes.assert_untouched();
    for size in SIZES {
        let hook = v2("r", object_of(size));
        send(&guard, &hook).is(202, "accepted");
        let received = hermes.requests().pop().unwrap();
        assert!(received.body == hook.body, "a body of {size} B changed");
        assert_eq!(received.header("Content-Length"), Some(&*size.to_string()));
        assert_eq!(received.header("Transfer-Encoding"), None);
    }
}

fn over_http2(guard: &Guard, hook: &Hook, body: Body) -> Answer {
    let client = guard.client_builder().http2_prior_knowledge().build().unwrap();
    Answer::to(hook.request(&client, guard.url()).body(body)).unwrap()
}

#[test]
fn bodies_with_a_length_arrive_whole_up_to_max_body() {
    // The client writes all before it reads, as simple ones do.
    every_size_arrives_and_one_byte_more_is_refused(|guard, hook| {
        guard.connect().write(hook.bytes()).answer()
    });
}

#[test]
fn chunked_bodies_arrive_whole_up_to_max_body() {
    every_size_arrives_and_one_byte_more_is_refused(|guard, hook| {
        guard.connect().write(hook.chunked(4093)).answer()
    });
}

#[test]
fn bodies_after_100_continue_arrive_whole_up_to_max_body() {
    every_size_arrives_and_one_byte_more_is_refused(|guard, hook| {
        let mut wire = guard.connect();
        let first = wire.write(hook.sized().with("Expect", "100-continue").head()).answer();
        if hook.body.len() > MAX_BODY {
            return first;
        }
        assert_eq!(first.status, 100);
        wire.write(&hook.body).answer()
    });
}

#[test]
fn http2_bodies_with_a_length_arrive_whole_up_to_max_body() {
    every_size_arrives_and_one_byte_more_is_refused(|guard, hook| {
        over_http2(guard, hook, hook.body.clone().into())
    });
}

#[test]
fn http2_bodies_without_a_length_arrive_whole_up_to_max_body() {
    every_size_arrives_and_one_byte_more_is_refused(|guard, hook| {
        over_http2(guard, hook, Body::new(Cursor::new(hook.body.clone())))
    });
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_uploading() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let body = object_of(MAX_BODY);
    let send = |hook: Hook| guard.connect().write(hook.bytes()).answer();
    send(Hook::unsigned("r", &body)).is(401, "missing_signature");
    send(v2("other", &body)).is(404, "unknown_route");
    send(v2("r", object_of(5 * MAX_BODY))).is(413, "too_large");
}

#[test]
fn one_connection_carries_many_requests() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let mut wire = guard.connect();
    wire.write(v2("r", event(1)).bytes()).answer().is(202, "accepted");
    wire.write(v2("r", event(2)).chunked(1)).answer().is(202, "accepted");
    let hook = v2("r", event(3)).sized().with("Expect", "100-continue");
    assert_eq!(wire.write(hook.head()).answer().status, 100);
    wire.write(&hook.body).answer().is(202, "accepted");
    wire.write(v2("r", event(4)).bytes()).answer().is(202, "accepted");
    assert_eq!(hermes.await_runs(4), [1, 2, 3, 4]);
}

#[test]
fn what_hermes_reads_rightly_goes_on_byte_for_byte() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let wide = || "\u{feff}{\"a\":\"é\"}".encode_utf16();
    let nested = format!(r#"{{"a":{}{}}}"#, "[".repeat(500), "]".repeat(500));
    let hooks = [
        v2("r", " {\r\n\t\"b\": 1.10, \"a\": \"\\u00e9é\", \"b\": 2 }\n"),
        v2("r", event(1)).with("Content-Type", "text/plain"),
        v2("r", event(2)).without("Content-Type"),
        v2("r", event(3)).form(),
        v2("r", "\u{feff}{\"a\":1}"),
        v2("r", Vec::from_iter(wide().flat_map(u16::to_le_bytes))),
        v2("r", Vec::from_iter(wide().flat_map(u16::to_be_bytes))),
        v2("r", r#"{"lone":"\ud800"}"#),
        v2("r", r#"{"huge":1e999,"long":123456789012345678901234567890123456789012}"#),
        v2("r", nested),
        v2("r", ""),
        v2("r", "text=hello+world&n=1").form(),
    ];
    for hook in hooks {
        assert_eq!(guard.send(&hook).status, 202, "{hook:?}");
        assert_eq!(hermes.requests().pop().unwrap().body, hook.body);
    }
}

#[test]
fn an_array_becomes_items_and_githubs_form_is_unwrapped() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'github'");
    guard.send(&github("r", r#"[{"a":1.10},2]"#, "array")).is(202, "accepted");
    let form = github("r", "payload=%7B%22title%22%3A%22a+b%22%7D", "form").form();
    guard.send(&form).is(202, "accepted");
    let received = hermes.requests();
    assert_eq!(received[0].json(), json!({"items": [{"a": 1.1}, 2]}));
    assert_has(&received[0].text(), "1.10");
    assert_eq!(received[1].text(), r#"{"title":"a b"}"#);
}

#[test]
fn what_hermes_would_misread_is_a_bad_payload() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let hooks = [
        v2("r", r#"{"broken":"#),
        v2("r", r#"{"broken":"&m=x&"#).form(),
        v2("r", "{} trailing"),
        v2("r", "42"),
        v2("r", r#""text""#),
        v2("r", "null"),
        v2("r", "text=not+labelled+as+a+form"),
        v2("r", b"{\"a\":\"\xff\"}"),
        v2("r", format!(r#"{{"a":{}{}}}"#, "[".repeat(513), "]".repeat(513))),
        v2("r", "[".repeat(500_000)),
    ];
    for hook in hooks {
        guard.send(&hook).is(400, "bad_payload");
    }
    hermes.assert_untouched();
}

fn gzipped(hook: &Hook) -> Hook {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&hook.body).unwrap();
    hook.with_body(encoder.finish().unwrap()).with("Content-Encoding", "gzip")
}

#[test]
fn gzip_is_inflated_within_max_body_and_then_verified() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\ngzip = true\nmax_body = '64KiB'");
    let hook = gzipped(&v2("r", event(1)));
    let signed_as_sent = v2("r", &hook.body).with("Content-Encoding", "gzip");
    guard.send(&signed_as_sent).is(401, "bad_signature");
    guard.send(&gzipped(&v2("r", " ".repeat(65_537)))).is(413, "too_large");
    assert_eq!(guard.send(&hook.with_body("not gzip")).status, 400);
    hermes.assert_untouched();

    guard.send(&hook).is(202, "accepted");
    assert_eq!(hermes.requests()[0].text(), event(1));
    assert_eq!(hermes.requests()[0].header("Content-Encoding"), None);
}

#[test]
fn gzip_of_any_size_or_in_several_members_is_inflated_whole() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\ngzip = true");
    for (size, member) in [(65_536, 65_536), (65_537, 100), (MAX_BODY, MAX_BODY)] {
        let hook = v2("r", object_of(size));
        let members = hook.body.chunks(member).flat_map(|part| gzipped(&hook.with_body(part)).body);
        let sent = gzipped(&hook).with_body(Vec::from_iter(members));
        guard.send(&sent.with_body(&sent.body[..sent.body.len() - 1])).is(400, "bad_request");
        guard.send(&sent).is(202, "accepted");
        assert!(hermes.requests().pop().unwrap().body == hook.body, "a body of {size} B changed");
    }
}

#[test]
fn gzip_that_is_padded_with_empty_blocks_or_members_is_refused() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\ngzip = true");
    let (hook, empty) = (gzipped(&v2("r", event(1))), gzipped(&v2("r", "")).body);
    let (header, rest) = hook.body.split_at(10);
    let blocks = [header, &[0, 0, 0, 0xff, 0xff].repeat(100_000), rest].concat();
    for body in [blocks, [hook.body.clone(), empty.repeat(20_000)].concat()] {
        assert_has(&guard.send(&hook.with_body(body)).is(400, "bad_request").text, "padded");
    }
    hermes.assert_untouched();
}

#[test]
fn encodings_that_the_route_does_not_take_get_415() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.plain]\n[routes.gzip]\ngzip = true");
    guard.send(&gzipped(&v2("plain", event(1)))).is(415, "unsupported_encoding");
    for coding in ["br", "zstd", "gzip, gzip"] {
        let hook = v2("gzip", event(1)).with("Content-Encoding", coding);
        guard.send(&hook).is(415, "unsupported_encoding");
    }
    hermes.assert_untouched();
    let identity = v2("plain", event(1)).with("Content-Encoding", "identity");
    guard.send(&identity).is(202, "accepted");
}
