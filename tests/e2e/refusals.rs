//! Requests that are refused: what they are told, and that they cost Hermes and the route nothing.

use crate::support::*;

#[test]
fn no_refused_request_reaches_hermes_or_spends_the_rate() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nrate = '1/hour'\nmax_body = '1KiB'");
    let good = v2("r", event(1));
    let sender = || Sender::new("hermes-v2");
    let refused = [
        (Hook::unsigned("r", event(1)), 401, "missing_signature"),
        (good.with("X-Webhook-Signature-V2", "not hex"), 401, "malformed_signature"),
        (good.with("X-Webhook-Timestamp", "soon"), 401, "malformed_signature"),
        (good.with_body(event(2)), 401, "bad_signature"),
        (good.with("X-Webhook-Timestamp", now() + 60), 401, "bad_signature"),
        (sender().secret(HERMES_SECRET).sign("r", event(1)), 401, "bad_signature"),
        (sender().at(now() - 301).sign("r", event(1)), 401, "stale_timestamp"),
        (sender().at(now() + 600).sign("r", event(1)), 401, "stale_timestamp"),
        (v2("other", event(1)), 404, "unknown_route"),
        (v2("r", " ".repeat(1025)), 413, "too_large"),
        (good.with("Content-Encoding", "br"), 415, "unsupported_encoding"),
        (good.with("X-Padding", "x".repeat(33 << 10)), 431, "headers_too_large"),
        (v2("r", "not JSON"), 400, "bad_payload"),
    ];
    for (hook, status, word) in refused {
        let answer = guard.send(&hook);
        assert!(answer.is(status, word).json()["error"].is_string());
    }
    hermes.assert_untouched();
    guard.send(&good).is(202, "accepted");
}

#[test]
fn a_refusal_has_hermess_shape() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let answer = guard.send(&v2("r", event(1)).with_body(event(2)));
    assert_eq!(answer.json(), json!({"error": "Invalid signature", "reason": "bad_signature"}));
    assert_has(answer.header("Content-Type").unwrap(), "application/json");
}

#[test]
fn only_post_is_allowed_on_a_route() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let request = String::from_utf8(v2("r", event(1)).bytes()).unwrap();
    for method in ["GET", "PUT", "DELETE", "OPTIONS"] {
        let answer = guard.connect().write(request.replacen("POST", method, 1)).answer();
        assert_eq!(answer.is(405, "method_not_allowed").header("Allow"), Some("POST"));
    }
    hermes.assert_untouched();
}

#[test]
fn other_spellings_of_a_path_reach_no_route() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\n[routes.coded]\nprofile = 'coder'");
    let paths = [
        "/",
        "/webhooks/",
        "/webhooks/R",
        "/webhooks/r/",
        "/webhooks//r",
        "/webhooks/r;x",
        "/webhooks%2Fr",
        "/webhooks/x/../r",
        "/p/coder/webhooks/r",
        "/p/../webhooks/r",
        "/p/other/webhooks/coded",
        "/webhooks/coded",
        "/metrics",
    ];
    for path in paths {
        let answer = guard.connect().write(v2("r", event(1)).with_path(path).bytes()).answer();
        assert_eq!(answer.status, 404, "{path}: {answer:?}");
    }
    hermes.assert_untouched();
}

#[test]
fn what_is_not_http_is_a_bad_request() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let hook = v2("r", event(1));
    let bad_chunk = [hook.with("Transfer-Encoding", "chunked").head(), b"zz\r\n".into()].concat();
    let two_lengths = hook.sized().and("Content-Length", 1).head();
    for request in [b"not http at all\r\n\r\n".into(), bad_chunk, two_lengths] {
        guard.connect().write(request).answer().is(400, "bad_request");
    }
    hermes.assert_untouched();
}

#[test]
fn a_client_that_leaves_mid_body_sends_hermes_nothing() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    // What does arrive is signed: only the declared length says that it is not all.
    let hook = v2("r", event(1));
    guard.connect().write(hook.with("Content-Length", 100).head()).write(&hook.body);
    guard.send(&v2("r", event(2))).is(202, "accepted");
    guard.stop();
    assert_eq!(hermes.await_runs(1), [2]);
}

#[test]
fn forged_traffic_costs_an_authentic_sender_at_the_same_address_nothing() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nrate = '1/hour'");
    let genuine = v2("r", event(1)).id("predictable");
    for _ in 0..200 {
        guard.send(&genuine.with_body(event(2))).is(401, "bad_signature");
    }
    guard.send(&genuine).is(202, "accepted");
}
