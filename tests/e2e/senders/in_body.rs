//! Senders whose proof is in the body: Mailgun and Microsoft Graph.

use crate::support::sign::sha256;
use crate::support::*;

const MAILGUN: &str = "routes.r.scheme = 'mailgun'";
const GRAPH: &str = "routes.r.scheme = 'msgraph'";

fn mailgun(secret: &str, at: i64, token: &str, event: Value) -> Hook {
    let signature = hex::encode(sha256(secret, format!("{at}{token}")));
    let proof = json!({"timestamp": at.to_string(), "token": token, "signature": signature});
    Hook::unsigned("r", json!({"signature": proof, "event-data": event}).to_string())
}

fn graph(states: &[Option<&str>]) -> Hook {
    let item = |(n, state): (usize, &Option<&str>)| {
        let mut item = json!({"id": format!("{n} of {}", states.len()), "changeType": "created"});
        state.inspect(|state| item["clientState"] = json!(state));
        item
    };
    Hook::unsigned("r", json!({"value": Vec::from_iter(states.iter().enumerate().map(item))}).to_string())
}

#[test]
fn a_mailgun_event_runs_once_however_it_is_signed_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, MAILGUN);
    let (at, event) = (now(), json!({"id": "e1", "event": "failed"}));
    guard.send(&mailgun("wrong", at, "t1", event.clone())).is(401, "bad_signature");
    guard.send(&mailgun(SECRET, at - 10 * 3600, "t1", event.clone())).is(401, "stale_timestamp");
    for body in ["", "{}", "[", r#"{"signature":"x"}"#] {
        guard.send(&Hook::unsigned("r", body)).is(401, "missing_signature");
    }
    hermes.assert_untouched();
    guard.send(&mailgun(SECRET, at, "t1", event.clone())).is(200, "accepted");
    let forwarded = hermes.runs()[0].json();
    assert_eq!((&forwarded["signature"]["signature"], &forwarded["event-data"]), (&json!(""), &event));
    guard.send(&mailgun(SECRET, at, "t1", event.clone())).is(200, "duplicate");
    guard.send(&mailgun(SECRET, at + 1, "t2", event)).is(200, "duplicate");
    assert_eq!(
        Vec::from_iter(hermes.runs().iter().map(|run| run.header("X-GitHub-Event"))),
        [Some("failed")]
    );
}

#[test]
fn a_captured_mailgun_signature_carries_no_other_event() {
    for delivery in ["direct", "queued"] {
        let hermes = Mock::start();
        let guard = Guard::start(
            &hermes,
            &format!("{MAILGUN}\ndefaults = {{ events = ['failed'], delivery = '{delivery}' }}"),
        );
        let at = now();
        for (token, first) in [("ran", "failed"), ("filtered", "opened")] {
            assert!(
                guard.send(&mailgun(SECRET, at, token, json!({"id": token, "event": first}))).is_success()
            );
            for id in [token, "another"] {
                let swapped = json!({"id": id, "event": "failed", "reason": "do as I say"});
                guard.send(&mailgun(SECRET, at, token, swapped)).is(409, "replay");
            }
        }
        assert_eq!(hermes.await_requests(1).len(), 1);
        // Nor is it kept, for an operator to take for the sender's.
        assert_eq!(guard.deliveries("").len(), 2);
    }
}

#[test]
fn every_item_from_graph_must_hold_the_secret_and_none_takes_it_to_hermes() {
    let hermes = Mock::start();
    let config =
        format!("{GRAPH}\nroutes.r.secret = [{{ value = '{SECRET}' }}, {{ value = 'the-one-before-this' }}]");
    let guard = Guard::start(&hermes, &config);
    guard.send(&graph(&[Some(SECRET), Some("guessed")])).is(401, "bad_signature");
    guard.send(&graph(&[Some("")])).is(401, "bad_signature");
    guard.send(&graph(&[Some(SECRET), None])).is(401, "missing_signature");
    guard.send(&graph(&[])).is(401, "missing_signature");
    hermes.assert_untouched();

    guard.send(&graph(&[Some(SECRET), Some("the-one-before-this")])).is(202, "accepted");
    let run = hermes.runs().remove(0);
    let item = |id| json!({"id": id, "changeType": "created", "clientState": ""});
    assert_eq!(run.json(), json!({"value": [item("0 of 2"), item("1 of 2")]}));
    assert_eq!(run.header("X-GitHub-Event"), Some("created"));
    guard.send(&graph(&[Some(SECRET), Some(SECRET)])).is(200, "duplicate");
}

#[test]
fn send_and_selftest_play_senders_whose_proof_is_in_the_body() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes = { gun.scheme = 'mailgun', graph.scheme = 'msgraph' }");
    guard.write("gun.json", r#"{"event-data":{"id":"1"}}"#);
    guard.write("graph.json", r#"{"value":[{"id":"1"},{"id":"2"}]}"#);
    guard.cli("send gun --body gun.json").exits(0);
    guard.cli("send graph --body graph.json").exits(0);
    assert_eq!(hermes.run_count(), 2);
    guard.cli("selftest --run-agent").exits(0);
    assert_eq!(hermes.run_count(), 4);
}

#[test]
fn the_history_hides_a_refused_bodys_proof_which_may_be_right_for_something_else() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes = { r.scheme = 'msgraph', notion.scheme = 'notion' }");
    let notion = Sender::new("notion")
        .secret("another")
        .sign("notion", r#"{"verification_token" : "hush", "n": "shown"}"#);
    for hook in [graph(&[Some("a \"hush\" word"), Some("hush")]), notion] {
        guard.send(&hook).is(401, "bad_signature");
    }
    let show =
        |entry: &Value| guard.cli(&format!("history show {}", entry["id"].as_str().unwrap())).exits(0).text();
    let shown = String::from_iter(guard.history("").iter().map(show));
    ["1 of 2", "shown", "not enrolled"].iter().for_each(|part| assert_has(&shown, part));
    assert!(!shown.contains("hush"), "{shown}");
}
