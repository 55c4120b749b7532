//! What Hermes receives, and what the sender is told of Hermes's answer.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::thread;

use crate::siege::Http2;
use crate::support::*;

#[test]
fn hermes_sees_only_the_headers_that_the_guard_chose() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\npass_headers = ['X-Team', 'x-LOUD']");
    let mut hook = v2("r", event(1)).with_path("/webhooks/r?admin=1").id("theirs");
    for name in [
        "Authorization",
        "Cookie",
        "svix-id",
        "webhook-signature",
        "X-Forwarded-For",
        "X-GitHub-Event",
        "X-GitLab-Event",
        "X-Gitlab-Token",
        "X-Hub-Signature-256",
        "X-Webhook-Signature",
    ] {
        hook = hook.with(name, "smuggled");
    }
    let hook = hook.with("User-Agent", "n8n").with("x-team", "core").with("X-Loud", "yes");
    guard.send(&hook).is(202, "accepted");

    let received = hermes.requests().remove(0);
    assert_eq!(received.path, "/webhooks/r");
    let names = BTreeSet::from_iter(received.headers.iter().map(|(n, _)| n.to_lowercase()));
    let expected = "content-length content-type host user-agent x-forwarded-for x-github-delivery \
                    x-loud x-team x-webhook-signature-v2 x-webhook-timestamp";
    assert_eq!(Vec::from_iter(names).join(" "), expected);
    for (name, value) in [("X-Team", "core"), ("x-LOUD", "yes")] {
        assert!(received.headers.contains(&(name.into(), value.into())), "{received:?}");
    }
    assert_eq!(received.header("User-Agent"), Some("n8n"));
    assert_eq!(received.header("Content-Type"), Some("application/json"));
    assert_eq!(received.header("X-Forwarded-For"), Some("127.0.0.1"));
    assert_ne!(received.id(), "theirs");
}

#[test]
fn the_forward_is_signed_afresh() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\ntolerance = '1h'");
    let old = Sender::new("hermes-v2").at(now() - 3000).sign("r", event(1));
    guard.send(&old).is(202, "accepted");
}

#[test]
fn a_profile_is_served_and_forwarded_under_its_prefix() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nprofile = 'coder'");
    guard.send(&v2("r", event(1)).with_path("/p/coder/webhooks/r")).is(202, "accepted");
    assert_eq!(hermes.requests()[0].path, "/p/coder/webhooks/r");
}

#[test]
fn a_route_may_say_where_its_event_type_is() {
    let hermes = Mock::start();
    let config = "[routes]\nfield.event.field = 'what.kind'\nheader.event.header = 'X-Kind'";
    let guard = Guard::start(&hermes, config);
    let by_field = guard.send(&v2("field", r#"{"what":{"kind":"opened"}}"#));
    assert_eq!(by_field.json()["event"], "opened");
    let by_header = guard.send(&v2("header", event(1)).with("X-Kind", "closed"));
    assert_eq!(by_header.json()["event"], "closed");
}

#[test]
fn a_payload_field_cannot_add_a_header_to_the_forward() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nevent.field = 'kind'");
    guard.send(&v2("r", r#"{"kind":"a\r\nX-Injected: yes"}"#)).is(202, "accepted");
    let received = hermes.requests().remove(0);
    assert_eq!(received.header("X-Injected"), None);
    assert_eq!(received.header("X-GitHub-Event"), Some("unknown"));
}

#[test]
fn the_sender_gets_hermess_answer_with_its_own_id() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let id = r#"a "quoted" \ id"#;
    assert_eq!(
        guard.send(&v2("r", event(1)).id(id)).is(202, "accepted").json(),
        json!({"status": "accepted", "route": "r", "event": "unknown", "delivery_id": id})
    );
    let without_id = guard.send(&v2("r", event(2))).json();
    assert_eq!(without_id["delivery_id"], hermes.requests()[1].id());
}

#[test]
fn each_failure_of_hermes_is_visible_and_the_retry_runs_once() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let failures = [
        (Act::Status(400), 400, "hermes_failed"),
        (Act::Status(500), 500, "hermes_failed"),
        (Act::FailDelivery, 502, "hermes_failed"),
        (Act::Status(401), 502, "hermes_refused"),
        (Act::Status(403), 502, "hermes_refused"),
        (Act::Status(404), 502, "hermes_refused"),
        (Act::Status(413), 502, "hermes_refused"),
        (Act::Status(429), 429, "hermes_rate_limited"),
        (Act::Drop, 504, "hermes_timeout"),
    ];
    for (n, (act, status, word)) in failures.into_iter().enumerate() {
        let hook = v2("r", event(n)).id(&n.to_string());
        hermes.script([act]);
        let answer = guard.send(&hook);
        if word == "hermes_failed" {
            assert_eq!(answer.status, status, "{answer:?}");
            assert_has(&answer.text, "fail");
        } else {
            answer.is(status, word);
        }
        guard.send(&hook).is(202, "accepted");
        guard.send(&hook).is(200, "duplicate");
        let sent = hermes.requests().split_off(2 * n);
        let is_5xx = matches!(act, Act::Status(500) | Act::FailDelivery);
        assert_eq!(sent[0].id() != sent[1].id(), is_5xx, "the ID after {act:?}");
    }
    guard.await_metric("requests_total route=r outcome=hermes_failed", 3);
}

#[test]
fn a_stopped_hermes_is_503_and_the_first_retry_after_its_return_runs() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.send(&v2("r", event(1))).is(202, "accepted");
    hermes.stop();
    guard.await_metric("hermes_up", 0);
    let hook = v2("r", event(2)).id("a");
    guard.send(&hook).is(503, "hermes_unavailable");
    hermes.run();
    guard.send(&hook).is(202, "accepted");
}

#[test]
fn a_connection_to_hermes_is_reused_until_hermes_closes_it() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    for n in 0..20 {
        guard.send(&v2("r", event(n))).is(202, "accepted");
    }
    // A health probe may have had the idle connection when an event needed it.
    assert!(hermes.connections() < 5, "{} connections", hermes.connections());
    for n in 20..23 {
        hermes.stop();
        hermes.run();
        guard.send(&v2("r", event(n))).is(202, "accepted");
    }
}

#[test]
fn an_answer_that_hermes_gives_before_reading_a_large_body_is_heard() {
    let port = Port::reserve();
    let listener = port.listen();
    let config = format!("hermes.webhook_url = '{}'\nroutes.r.max_body = '16MiB'", port.url());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut line = String::new();
            let _ = BufReader::new(&stream).read_line(&mut line);
            let status = if line.starts_with("GET /health") { 200 } else { 413 };
            let answer =
                format!("HTTP/1.1 {status} Mock\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{{}}");
            let _ = stream.write_all(answer.as_bytes());
        }
    });
    let guard = Guard::start(&Mock::stopped(), &config);
    // More than the sockets' buffers hold, so that the guard's write fails.
    let body = json!({"text": "x".repeat(8 << 20)}).to_string();
    guard.send(&v2("r", body)).is(502, "hermes_refused");
}

#[test]
fn a_lost_answer_is_504_and_hermes_calls_the_retry_a_duplicate() {
    for act in [Act::LoseAnswer, Act::Stall] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, "hermes.timeout = '3s'\n[routes.r]");
        hermes.script([act]);
        let hook = v2("r", event(1)).id("a");
        guard.send(&hook).is(504, "hermes_timeout");
        assert_eq!(guard.send(&hook).is(200, "duplicate").json()["delivery_id"], "a");
        guard.send(&hook).is(200, "duplicate");
        assert_eq!((hermes.requests().len(), hermes.run_count()), (2, 1));
        guard.await_metric("forwards_after_unknown_total route=r", 1);
    }
}

#[test]
fn an_id_that_hermes_may_have_run_outlasts_a_later_500() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    hermes.script([Act::LoseAnswer, Act::Status(500)]);
    let hook = v2("r", event(1)).id("a");
    assert_eq!([(); 3].map(|()| guard.send(&hook).status), [504, 500, 200]);
    assert_eq!(hermes.run_count(), 1);
}

#[test]
fn hermess_own_502_proves_that_an_unknown_attempt_did_not_run() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    hermes.script([Act::Drop, Act::FailDelivery]);
    let hook = v2("r", event(1)).id("a");
    assert_eq!([(); 3].map(|()| guard.send(&hook).status), [504, 502, 202]);
}

/// `send` sends a request, and returns the connection.
fn hanging_up_does_not_cancel_the_forward<T>(send: impl Fn(&Guard, &Hook) -> T) {
    let hermes = Mock::start();
    let config = "threads = 1\nlisten.tls = 'self-signed'\nhermes.timeout = '5m'\n[routes.r]";
    let guard = Guard::start(&hermes, config);
    hermes.script([Act::Stall]);
    let hook = v2("r", event(1)).id("a");
    let connection = send(&guard, &hook);
    hermes.await_requests(1);
    drop(connection);
    // The guard's one thread learns of the hang-up before it can serve a later connection.
    guard.send(&v2("r", event(2))).is(202, "accepted");
    hermes.release();
    // No retry has come, so only the first forward can have heard Hermes's answer.
    assert_eq!(guard.await_state("a", "delivered")["attempts"], 1);
    guard.send(&hook).is(200, "duplicate");
    assert_eq!(hermes.requests().len(), 2);
}

#[test]
fn a_client_that_hangs_up_does_not_cancel_the_forward() {
    hanging_up_does_not_cancel_the_forward(|guard, hook| {
        let mut wire = guard.connect();
        wire.write(hook.bytes());
        wire
    });
}

#[test]
fn an_http2_client_that_hangs_up_does_not_cancel_the_forward() {
    hanging_up_does_not_cancel_the_forward(|guard, hook| {
        let mut client = Http2::connect(guard, u16::MAX);
        let answer = client.start(hook).unwrap();
        // A later stream's answer shows that all of the first has been sent.
        assert_eq!(client.send(&Hook::unsigned("r", "{}")).unwrap().status(), 401);
        (client, answer)
    });
}

#[test]
fn what_a_proxy_before_a_remote_hermes_says_does_not_change_the_id() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "hermes.allow_remote = true\n[routes.r]");
    let hook = v2("r", event(1)).id("e1");
    hermes.script([503, 504, 502].map(Act::Status));
    guard.send(&hook).is(503, "hermes_unavailable");
    guard.send(&hook).is(504, "hermes_timeout");
    guard.send(&hook).is(504, "hermes_timeout");
    guard.send(&hook).is(202, "accepted");
    let requests = hermes.requests();
    assert!(requests.iter().all(|request| request.id() == requests[0].id()));
}
