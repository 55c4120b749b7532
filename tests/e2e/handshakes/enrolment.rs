//! Asana and Notion, which deliver the route's secret themselves.

use crate::support::*;

/// With no `secret`, which the harness would otherwise fill in.
fn config(more: &str) -> String {
    format!(
        "{more}
         [defaults]
         hermes_secret.value = '{HERMES_SECRET}'
         rate = 'off'
         [routes]
         asana.scheme = 'asana'
         notion.scheme = 'notion'
         guarded = {{ scheme = 'asana', verify_token.value = 'known-to-the-operator' }}"
    )
}

fn start(hermes: &Mock, more: &str) -> Guard {
    let guard = Guard::new(hermes, "");
    guard.configure_verbatim(&config(more));
    guard.run();
    guard
}

fn offer(secret: &str) -> Hook {
    Hook::unsigned("asana", "").with("X-Hook-Secret", secret)
}

fn change(secret: &str, n: usize) -> Hook {
    Sender::new("asana")
        .secret(secret)
        .sign("asana", json!({"events": [{"action": "changed", "n": n}]}).to_string())
}

#[test]
fn asana_delivers_one_secret_for_each_window_and_it_outlasts_a_crash() {
    let hermes = Mock::start();
    let guard = start(&hermes, "");
    guard.send(&offer("too-early")).is(401, "missing_signature");
    guard.await_log(&["hermes-guard enrol"]);
    guard.cli("doctor").says("asana has no secret yet");
    guard.send(&change("too-early", 0)).is(401, "bad_signature");

    for (n, secret) in ["first-webhook", "second-webhook"].into_iter().enumerate() {
        guard.cli("enrol asana").exits(0).says("takes the first secret");
        let answer = guard.send(&offer(secret));
        assert_eq!((answer.status, answer.header("X-Hook-Secret"), &*answer.text), (200, Some(secret), ""));
        guard.send(&change(secret, n)).is(200, "accepted");
        guard.send(&offer("too-late")).is(401, "missing_signature");
    }
    let heartbeat = Sender::new("asana").secret("first-webhook").sign("asana", r#"{"events":[]}"#);
    assert_eq!([(); 2].map(|()| guard.send(&heartbeat).status), [200; 2]);

    guard.cli("reload").exits(0);
    assert_eq!(guard.status()["routes"][0]["secrets"][1]["uses"], 1);
    guard.kill();
    guard.run();
    guard.send(&change("first-webhook", 2)).is(200, "accepted");
    guard.cli("enrol asana --undo").exits(0).says("1 enrolled secret");
    // Neither a second time, nor after a window in which nothing came, does it drop a working secret.
    guard.cli("enrol asana --undo").exits(0).says("1 enrolled secret");
    guard.cli("enrol asana").exits(0);
    guard.cli("enrol asana --undo").exits(0).says("1 enrolled secret");
    guard.send(&change("second-webhook", 3)).is(401, "bad_signature");
    guard.write("body", event(4));
    guard.cli("send asana --body body").exits(0);
    guard.cli("enrol asana --clear").exits(0);
    guard.send(&change("first-webhook", 5)).is(401, "bad_signature");
    assert_eq!(hermes.requests().len(), 4);
    for shown in [guard.log(), guard.cli("status").text(), guard.cli("history --json").text()] {
        assert!(!shown.contains("-webhook"), "{shown}");
    }
}

#[test]
fn notions_token_reaches_the_operator_and_not_the_agent() {
    let hermes = Mock::start();
    let guard = start(&hermes, "");
    let token = "secret_made-up-for-this-test";
    let first =
        Sender::new("notion").secret(token).sign("notion", json!({"verification_token": token}).to_string());
    guard.send(&first).is(401, "bad_signature");
    let waited = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| guard.cli("enrol notion --wait"));
        eventually("the window", || guard.send(&first.without("X-Notion-Signature")).status == 200);
        waiting.join().unwrap()
    });
    assert!(!waited.exits(0).says("from 127.0.0.1").text().contains(token));
    guard.cli("enrol notion --show").exits(0).says(token);
    assert_eq!(guard.send(&first).status, 200);
    hermes.assert_untouched();
    guard.send(&Sender::new("notion").secret(token).sign("notion", r#"{"id":"1"}"#)).is(202, "accepted");
    assert!(!guard.log().contains(token));
}

#[test]
fn a_window_closes_by_itself_and_a_verify_token_keeps_strangers_out_of_it() {
    let hermes = Mock::start();
    let guard = start(&hermes, "");
    guard.cli("enrol asana --for 200ms --wait").exits(1).says("no secret came");
    guard.send(&offer("far-too-late")).is(401, "missing_signature");
    guard.cli("enrol asana --for 2h").exits(2).says("the most is 1h");

    guard.cli("enrol guarded").exits(0);
    guard.send(&offer("stranger").with_path("/webhooks/guarded")).is(401, "missing_signature");
    guard.send(&offer("stranger").with_path("/webhooks/guarded?verify_token=guess")).is(401, "bad_signature");
    let own = offer("the-senders-own").with_path("/webhooks/guarded?verify_token=known-to-the-operator");
    assert_eq!(guard.send(&own).status, 200);
    hermes.assert_untouched();
}

#[test]
fn a_route_holds_a_bounded_number_of_secrets_and_only_if_its_sender_enrols() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes = { asana.scheme = 'asana', other = {} }");
    guard.cli("enrol other").exits(1).says("hermes-v2");
    for n in 0..16 {
        guard.cli("enrol asana").exits(0);
        guard.send(&offer(&"x".repeat([7, 257][n % 2]))).is(401, "missing_signature");
        assert_eq!(guard.send(&offer(&format!("secret-{n}"))).status, 200);
    }
    guard.cli("enrol asana").exits(1).says("16 secrets");
}

#[test]
fn of_secrets_offered_to_two_replicas_at_once_one_is_taken_by_both() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guards = [(); 2].map(|()| start(&hermes, &redis.store()));
    guards[0].cli("enrol asana").exits(0);
    // Opening it again puts it in force on this one at once.
    guards[1].cli("enrol asana").exits(0);
    let answers = at_once(6, |n| guards[n % 2].send(&offer(&format!("secret-{n}"))));
    let taken = Vec::from_iter(answers.iter().filter_map(|answer| answer.header("X-Hook-Secret")));
    assert_eq!(taken.len(), 1);
    for (n, guard) in guards.iter().enumerate() {
        eventually("the secret", || guard.send(&change(taken[0], n)).is_success());
    }
}
