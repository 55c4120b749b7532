//! Senders' handshakes: answered at the edge, and never forwarded.

mod enrolment;

use crate::senders::routes;
use crate::support::*;

/// Sends `body` forged and then signed, and returns the answer to the second.
fn handshake(scheme: &str, body: Value) -> Answer {
    let hermes = Mock::start();
    // Neither a filter nor the rate stands in a handshake's way.
    let config = routes([scheme]) + "events = ['something.else']\nrate = '1/day'";
    let guard = Guard::start(&hermes, &config);
    let forged = Sender::new(scheme).secret("guessed").sign(scheme, body.to_string());
    guard.send(&forged).is(401, "bad_signature");
    let hook = Sender::new(scheme).sign(scheme, body.to_string());
    let (first, again) = (guard.send(&hook), guard.send(&hook));
    assert_eq!((first.status, &first.text), (again.status, &again.text));
    guard.await_metric("requests_total outcome=handshake", 2);
    hermes.assert_untouched();
    first
}

#[test]
fn slack_gets_its_challenge_back() {
    let answer = handshake("slack", json!({"type": "url_verification", "challenge": "3eZbrw1a"}));
    assert_eq!((answer.status, answer.json()), (200, json!({"challenge": "3eZbrw1a"})));
}

#[test]
fn zoom_gets_its_token_signed() {
    let body = json!({"event": "endpoint.url_validation", "payload": {"plainToken": "qgg8vlvZ"}});
    let answer = handshake("zoom", body);
    assert_eq!(answer.status, 200);
    assert_eq!(answer.json()["plainToken"], "qgg8vlvZ");
    assert_eq!(answer.json()["encryptedToken"], hex::encode(sign::sha256(SECRET, "qgg8vlvZ")));
}

#[test]
fn discords_event_ping_gets_204() {
    let answer = handshake("discord", json!({"version": 1, "application_id": "1", "type": 0}));
    assert_eq!((answer.status, &*answer.text), (204, ""));
}

#[test]
fn discords_interaction_ping_gets_a_pong() {
    let answer = handshake("discord", json!({"version": 1, "id": "1", "token": "t", "type": 1}));
    assert_eq!((answer.status, &answer.json()["type"]), (200, &json!(1)));
}

#[test]
fn meta_gets_its_challenge_back_only_with_the_routes_verify_token() {
    let hermes = Mock::start();
    let guard = Guard::start(
        &hermes,
        "[defaults]
         scheme = 'meta'
         [routes]
         with.verify_token.value = 'the-verify-token-of-this-route'
         without = {}",
    );
    let subscribe = |route, token| {
        let query = format!("hub.mode=subscribe&hub.challenge=1158201444&hub.verify_token={token}");
        guard.get(&format!("/webhooks/{route}?{query}"))
    };
    let answer = subscribe("with", "the-verify-token-of-this-route");
    assert_eq!((answer.status, &*answer.text), (200, "1158201444"));
    for (route, token, status, word) in [
        ("with", "guessed", 401, "bad_signature"),
        ("with", "", 401, "bad_signature"),
        ("with", SECRET, 401, "bad_signature"),
        ("without", "", 405, "method_not_allowed"),
    ] {
        assert!(!subscribe(route, token).is(status, word).text.contains("1158201444"));
    }
    hermes.assert_untouched();
}

#[test]
fn another_senders_handshake_is_an_ordinary_event() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.send(&v2("r", r#"{"type":"url_verification","challenge":"x"}"#)).is(202, "accepted");
}

#[test]
fn a_probe_with_head_gets_200_only_where_a_sender_may_make_one() {
    let hermes = Mock::start();
    let others =
        "[routes.unknown]\nscheme = 'auto'\n[routes.far]\nscheme = 'trello'\nallow_from = '192.0.2.1'";
    let guard = Guard::start(&hermes, &(routes(["intercom", "trello", "github"]) + others));
    let client = guard.client_builder().build().unwrap();
    for (route, status) in
        [("intercom", 200), ("trello", 200), ("unknown", 200), ("github", 405), ("far", 403)]
    {
        let answer = Answer::to(client.head(format!("{}/webhooks/{route}", guard.url()))).unwrap();
        assert_eq!(answer.status, status, "{route}");
    }
    guard.get("/webhooks/trello").is(405, "method_not_allowed");
    hermes.assert_untouched();
}

#[test]
fn graphs_validation_token_comes_back_as_plain_text_and_reaches_no_disk() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes = { graph.scheme = 'msgraph', other = {} }");
    let validate = |route, token: &str| {
        let hook = Hook::unsigned(route, "").with("Content-Type", "text/plain");
        guard.send(&hook.with_path(&format!("/webhooks/{route}?validationToken={token}")))
    };
    let answer = validate("graph", "Validation%3a+%3Cb%3Ereachable");
    assert_eq!((answer.status, &*answer.text), (200, "Validation: <b>reachable"));
    assert_eq!(answer.header("Content-Type"), Some("text/plain; charset=utf-8"));
    assert_eq!(answer.header("X-Content-Type-Options"), Some("nosniff"));
    validate("graph", &"x".repeat(3000)).is(400, "bad_request");
    validate("other", "x").is(401, "missing_signature");
    hermes.assert_untouched();
    guard.stop();
    assert_eq!(guard.history(""), [] as [Value; 0]);
}
