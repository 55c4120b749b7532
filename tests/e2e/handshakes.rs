//! Senders' handshakes: answered at the edge, only once authenticated, and never forwarded.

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
