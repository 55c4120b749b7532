//! Answers that are not Hermes's, or that Hermes gives only to odd events.

use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

const FOREIGN_ANSWERS: [(u16, &str); 8] = [
    (200, "<html>It works!</html>"),
    (200, ""),
    (202, r#"{"status": "ok"}"#),
    (200, r#"["accepted"]"#),
    (500, "<html>Internal Server Error</html>"),
    (502, r#"{"status": "error"}"#),
    (504, "upstream request timeout"),
    (524, "A timeout occurred"),
];

#[test]
fn an_answer_that_is_not_from_hermes_is_an_unknown_outcome() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    for (n, (status, body)) in FOREIGN_ANSWERS.into_iter().enumerate() {
        let hook = v2("r", event(n)).id(&n.to_string());
        hermes.script([Act::Say(status, body)]);
        guard.send(&hook).is(504, "hermes_timeout");
        guard.send(&hook).is(202, "accepted");
        let sent = hermes.requests().split_off(2 * n);
        assert_eq!(sent[0].id(), sent[1].id(), "the ID after {status} {body}");
    }
}

#[test]
fn a_run_behind_a_proxys_503_is_not_repeated_after_a_500() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    hermes.script([Act::Say(503, "upstream reset"), Act::Status(500)]);
    let hook = v2("r", event(1)).id("a");
    assert_eq!([(); 3].map(|()| guard.send(&hook).status), [503, 500, 202]);
    let requests = hermes.requests();
    assert_eq!(requests[0].id(), requests[2].id());
}

#[test]
fn a_queue_waits_and_says_why_while_another_server_answers_for_hermes() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    hermes.rule(|_| Act::Say(200, "<html>It works!</html>"));
    enqueue(&guard, 0..3);
    guard.await_metric("queue_blocked route=q", 1);
    guard.await_log(&["attempt", "not Hermes's"]);
    guard.cli("status").exits(0).says("3 waiting").says("BLOCKED").says("is webhook_url its webhook port?");
    hermes.rule(|_| Act::Accept);
    assert_eq!(hermes.await_runs(3), [0, 1, 2]);
    guard.await_metric("queue_blocked route=q", 0);
}

#[test]
fn an_event_that_hermes_never_answers_is_parked_so_that_the_rest_move() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, QUEUED);
    hermes.rule(|request| if request.json()["n"] == 0 { Act::Drop } else { Act::Accept });
    enqueue(&guard, 0..2);
    assert_eq!(hermes.await_runs(1), [1]);
    assert_has(guard.await_state("e0", "parked")["detail"].as_str().unwrap(), "no answer");
}

#[test]
fn a_duplicate_is_no_proof_on_a_deliver_only_route() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{QUEUED}"));
    hermes.rule(|_| Act::Deliver);
    guard.send(&v2("r", event(100))).is(200, "delivered");
    hermes.script([Act::DeliverUnheard]);
    let direct = v2("r", event(101)).id("a");
    guard.send(&direct).is(504, "hermes_timeout");
    guard.send(&direct).is(504, "hermes_timeout");
    guard.await_state("a", "unknown");

    hermes.script([Act::Deliver, Act::DeliverUnheard]);
    enqueue(&guard, 0..3);
    assert_has(
        guard.await_state("e1", "parked")["detail"].as_str().unwrap(),
        "see whether the event arrived",
    );
    assert_eq!(hermes.await_runs(5), [100, 101, 0, 1, 2]);
    guard.send(&hook(1)).is(200, "duplicate");
    guard.cli("deliveries retry q e1").exits(0);
    assert_eq!(hermes.await_runs(6), [100, 101, 0, 1, 2, 1]);
}

#[test]
fn a_route_that_is_known_to_be_deliver_only_does_not_believe_even_its_first_duplicate() {
    let hermes = Mock::start();
    let config =
        "hermes.follow = true\n[routes.told]\ndeliver_only = true\n[routes.read]\nsecret.hermes = true";
    let guard = Guard::new(&hermes, config);
    let route = json!({"secret": HERMES_SECRET, "deliver_only": true});
    guard.write("hermes/webhook_subscriptions.json", json!({"read": route, "followed": route}).to_string());
    guard.run();
    for (route, secret) in [("told", SECRET), ("read", HERMES_SECRET), ("followed", HERMES_SECRET)] {
        hermes.script([Act::DeliverUnheard]);
        let hook = Sender::new("hermes-v2").secret(secret).sign(route, event(1)).id("a");
        guard.send(&hook).is(504, "hermes_timeout");
        guard.send(&hook).is(504, "hermes_timeout");
    }
}

#[test]
fn of_an_answer_of_any_length_the_status_counts() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let long = format!(r#"{{"status": "accepted", "event": "{}"}}"#, "x".repeat(2 << 20));
    hermes.script([Act::Say(202, long.leak())]);
    assert_eq!(
        guard.send(&v2("r", event(1)).id("a")).json(),
        json!({"status": "accepted", "delivery_id": "a"})
    );
}

#[test]
fn the_real_hermes_takes_events_whose_type_or_headers_are_out_of_the_ordinary() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(
        hermes,
        "hermes.startup_wait = '0s'\n[routes.r]\ndelivery = 'queued'\npass_headers = ['X-Team']",
    );
    let typed = |kind: &str, id: &str| v2("r", format!(r#"{{"text": "<{id}>", "type": {kind}}}"#)).id(id);
    let long = "x".repeat(9000);
    let hooks = [
        typed(&format!("\"{}\"", "é".repeat(180_000)), "long-type"),
        typed(&format!("\"{}\"", "t".repeat(360_000)), "long-word"),
        typed(&format!("[\"{}\"]", "t".repeat(360_000)), "long-list"),
        typed("NaN", "nan-type"),
        typed("1", "long-agent").with("User-Agent", &long),
        typed("2", "long-headers")
            .with("X-Team", &long)
            .with("Content-Type", format!("application/json; {long}")),
    ];
    // One at a time: Hermes 0.19.0 can crash a run that starts at the same moment as another.
    for hook in &hooks {
        guard.send(hook).is(200, "queued");
        assert_eq!(guard.await_state(hook.header("X-Request-ID"), "delivered")["attempts"], 1);
        hermes.await_runs(&format!("<{}>", hook.header("X-Request-ID")), 1);
    }
}
