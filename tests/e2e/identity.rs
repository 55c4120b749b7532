//! One event, one run: duplicates, replays, retries and races.

mod trusted;
mod twins;
mod typed;

use std::thread;

use crate::clock::{on_a_fake_clock, set_clock, this_second};
use crate::support::*;

#[test]
fn a_repeat_is_a_duplicate_whether_or_not_it_is_signed_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let hook = v2("r", event(1)).id("a");
    let signed_again = Sender::new("hermes-v2").at(now() + 9).sign("r", event(1));
    guard.send(&hook).is(202, "accepted");
    for repeat in [hook, signed_again.id("a")] {
        let answer = guard.send(&repeat).is(200, "duplicate").json();
        assert_eq!(answer, json!({"status": "duplicate", "delivery_id": "a"}));
    }
    // The second signature is now known too.
    guard.send(&signed_again.id("b")).is(409, "replay");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn a_replay_does_not_claim_the_id_of_a_future_event() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let hook = v2("r", event(1));
    guard.send(&hook.id("1")).is(202, "accepted");
    guard.send(&hook.id("2")).is(409, "replay");
    guard.send(&hook).is(409, "replay");
    guard.send(&v2("r", event(2)).id("2")).is(202, "accepted");
}

#[test]
fn a_retry_found_by_content_does_not_claim_an_id_either() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    hermes.script([Act::FailDelivery]);
    let hook = v2("r", event(1));
    assert_eq!(guard.send(&hook.id("1")).status, 502);
    guard.send(&hook.id("2")).is(202, "accepted");
    guard.send(&hook.id("1")).is(200, "duplicate");
    guard.send(&v2("r", event(2)).id("2")).is(202, "accepted");
    assert_eq!(hermes.await_runs(2), [1, 2]);
}

#[test]
fn spelling_a_signature_differently_does_not_make_a_new_event() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let hook = v2("r", event(1));
    guard.send(&hook.id("a")).is(202, "accepted");
    let name = "X-Webhook-Signature-V2";
    let upper_case = hook.with(name, hook.header(name).to_uppercase());
    let padded = hook.with("X-Webhook-Timestamp", format!("0{}", hook.header("X-Webhook-Timestamp")));
    guard.send(&upper_case.id("b")).is(409, "replay");
    // The timestamp is signed as it is spelled.
    guard.send(&padded.id("b")).is(401, "bad_signature");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn the_same_content_under_another_event_header_is_a_replay_even_before_it_is_done() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'github'");
    hermes.script([Act::Accept, Act::Ignore, Act::Status(500)]);
    for n in 0..3 {
        let hook = github("r", event(n), &n.to_string());
        guard.send(&hook);
        guard.send(&hook.with("X-GitHub-Event", "release")).is(409, "replay");
    }
    assert_eq!(hermes.requests().len(), 3);
}

#[test]
fn without_an_id_a_repeat_is_a_duplicate_only_if_its_timestamp_is_signed() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes]\ntimed = {}\nuntimed.scheme = 'hermes-v1'");
    let timed = v2("timed", event(1));
    guard.send(&timed).is(202, "accepted");
    guard.send(&timed).is(200, "duplicate");
    let later = Sender::new("hermes-v2").at(now() + 9).sign("timed", event(1));
    guard.send(&later).is(202, "accepted");

    let untimed = Sender::new("hermes-v1").sign("untimed", event(1));
    guard.send(&untimed).is(202, "accepted");
    assert_has(&guard.send(&untimed).is(409, "replay").text, "replay_window");
}

#[test]
fn an_unsigned_id_with_another_body_is_a_conflict() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.send(&v2("r", event(1)).id("a")).is(202, "accepted");
    let conflict = guard.send(&v2("r", event(2)).id("a"));
    assert_has(&conflict.is(409, "id_conflict").text, "dedupe_window");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn a_signed_id_with_another_body_is_a_duplicate() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'standard-webhooks'");
    let sender = Sender::new("standard-webhooks");
    guard.send(&sender.sign("r", event(1))).is(202, "accepted");
    guard.send(&sender.sign("r", event(2))).is(200, "duplicate");
    guard.send(&sender.message_id("msg_2").sign("r", event(1))).is(202, "accepted");
}

#[test]
fn ids_belong_to_one_route_and_an_empty_one_is_none() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.a]\n[routes.b]");
    let long = "x/ ".repeat(1333) + "y";
    let sent = [("a", "1"), ("b", "1"), ("a", ""), ("a", ""), ("a", &long), ("a", &long[..3999])];
    for (n, (route, id)) in sent.into_iter().enumerate() {
        guard.send(&v2(route, event(n)).id(id.trim())).is(202, "accepted");
    }
}

#[test]
fn the_github_delivery_header_comes_before_the_request_id() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let hook = v2("r", event(1)).with("X-GitHub-Delivery", "first");
    assert_eq!(guard.send(&hook.id("a")).json()["delivery_id"], "first");
    guard.send(&hook.id("b")).is(200, "duplicate");
}

#[test]
fn a_route_may_take_the_id_from_its_own_header_or_field() {
    let hermes = Mock::start();
    let config = "[routes]\nheader.id.header = 'X-Job'\nfield.id.field = 'job.id'";
    let guard = Guard::start(&hermes, config);
    let later = Sender::new("hermes-v2").at(now() + 9);
    guard.send(&v2("header", event(1)).with("X-Job", 7).id("a")).is(202, "accepted");
    guard.send(&later.sign("header", event(1)).with("X-Job", 7).id("b")).is(200, "duplicate");
    guard.send(&v2("field", r#"{"job":{"id":7},"try":1}"#)).is(202, "accepted");
    guard.send(&v2("field", r#"{"job":{"id":7},"try":2}"#)).is(200, "duplicate");
    guard.send(&v2("field", r#"{"job":{"id":8},"try":1}"#)).is(202, "accepted");
}

#[test]
fn with_a_token_and_no_id_every_request_is_a_new_delivery() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'bearer'");
    let hook = Sender::new("bearer").sign("r", event(1));
    for request in [&hook, &hook, &hook.id("a"), &hook.with("Idempotency-Key", "b")] {
        guard.send(request).is(202, "accepted");
    }
    guard.send(&hook.id("a")).is(200, "duplicate");
    guard.send(&hook.with("Idempotency-Key", "b")).is(200, "duplicate");
}

#[test]
fn ids_and_signatures_are_forgotten_after_their_windows() {
    let hermes = Mock::start();
    let guard = Guard::start(
        &hermes,
        "[defaults]
         scheme = 'hermes-v1'
         [routes]
         ids.dedupe_window = '1s'
         signatures.replay_window = '1s'
         off.replay_window = 'off'",
    );
    let sign = |route, n| Sender::new("hermes-v1").sign(route, event(n));
    for hook in [sign("ids", 1).id("a"), sign("signatures", 1), sign("off", 1), sign("off", 1)] {
        guard.send(&hook).is(202, "accepted");
    }
    let_pass(2.1);
    guard.send(&sign("ids", 2).id("a")).is(202, "accepted");
    guard.send(&sign("ids", 1).id("b")).is(409, "replay");
    guard.send(&sign("signatures", 1)).is(202, "accepted");
}

#[test]
fn a_short_dedupe_window_opens_no_replay_while_the_timestamp_is_good() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\ndedupe_window = '1s'\nreplay_window = 'off'");
    let hook = v2("r", event(1));
    guard.send(&hook.id("a")).is(202, "accepted");
    let_pass(2.1);
    guard.send(&hook.id("b")).is(409, "replay");
}

#[test]
fn a_repeat_of_what_hermes_just_ignored_is_not_forwarded() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    hermes.script([Act::Ignore]);
    let hook = v2("r", event(1)).id("a");
    guard.send(&hook).is(200, "ignored");
    guard.send(&hook).is(200, "ignored");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn fifty_concurrent_copies_make_one_forward() {
    for engine in ["sqlite", "memory"] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("store.engine = '{engine}'\n[routes.r]"));
        let hook = v2("r", event(1)).id("a");
        let answers = at_once(50, |_| guard.send(&hook));
        assert_eq!((count(&answers, "accepted"), count(&answers, "duplicate")), (1, 49));
        assert_eq!(hermes.requests().len(), 1);
    }
}

#[test]
fn a_copy_waits_for_the_one_in_flight_and_takes_over_if_that_fails() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    hermes.script([Act::FailDelivery, Act::Stall]);
    let hook = v2("r", event(1)).id("a");
    let answers = thread::scope(|scope| {
        let copies = scope.spawn(|| at_once(10, |_| guard.send(&hook)));
        hermes.await_requests(2);
        assert_eq!(guard.metric("requests_total outcome=duplicate"), Some(0.0));
        hermes.release();
        copies.join().unwrap()
    });
    let counts = ["error", "accepted", "duplicate"].map(|word| count(&answers, word));
    assert_eq!(counts, [1, 1, 8], "{answers:?}");
    assert_eq!(hermes.requests().len(), 2);
}

#[test]
fn duplicates_and_replays_are_still_known_after_kill_9() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let hooks: Vec<_> = (0..20).map(|n| v2("r", event(n)).id(&n.to_string())).collect();
    for hook in &hooks {
        guard.send(hook).is(202, "accepted");
    }
    guard.kill();
    // Hermes restarts too, so that only the guard's record can help.
    hermes.stop();
    hermes.run();
    guard.run();
    for hook in &hooks {
        guard.send(hook).is(200, "duplicate");
        guard.send(&hook.id("new")).is(409, "replay");
    }
    assert_eq!(hermes.requests().len(), 20);
}

#[test]
fn a_forward_cut_short_by_kill_9_is_retried_under_the_same_id() {
    let hermes = Mock::start();
    let guard = on_a_fake_clock(&hermes, "hermes.timeout = '5m'\n[routes.r]");
    // The lease cannot expire, so the retry passes only if the lease has ended with its holder.
    set_clock(&guard, &this_second());
    hermes.script([Act::Stall]);
    let hook = v2("r", event(1)).id("a");
    let mut wire = guard.connect();
    wire.write(hook.bytes());
    hermes.await_requests(1);
    guard.kill();
    guard.run();
    guard.send(&hook).is(200, "duplicate");
    assert_eq!((hermes.requests().len(), hermes.run_count()), (2, 1));
    guard.await_metric("forwards_after_unknown_total route=r", 1);
}

#[test]
fn no_direct_event_is_lost_or_run_twice_while_the_guard_is_killed_at_random() {
    const EVENTS: usize = 400;
    let hermes = Mock::start();
    let guards = [Guard::start(&hermes, &crash::CONFIG.replace("queued", "direct"))];
    let [guard] = &guards;
    // On a direct route, the sender hears of each of Hermes's faults.
    crash::run_events(&hermes, &guards, EVENTS, &[200, 202, 429, 500, 503, 504], 15, |_, _| {
        guard.kill();
        guard.run();
    });
    let forwards = hermes.requests().len();
    for n in 0..EVENTS {
        guard.send(&crash::hook(n)).is(200, "duplicate");
    }
    assert_eq!(hermes.requests().len(), forwards, "the guard forgot an event that it had answered");
}
