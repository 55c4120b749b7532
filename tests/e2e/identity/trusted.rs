//! `trust_from`

use crate::support::*;

const SENDER: &str = "192.0.2.7";
const STRANGER: &str = "198.51.100.1";

fn config(keys: &str) -> String {
    format!(
        "listen.trusted_proxies = ['127.0.0.1']
         [routes.r]
         scheme = 'github'
         trust_from = ['192.0.2.0/24']
         {keys}"
    )
}

fn from(source: &str, id: &str) -> Hook {
    github("r", event(1), id).with("X-Forwarded-For", source)
}

#[test]
fn known_bytes_under_a_new_id_are_a_new_event_only_from_the_sender() {
    let redis = Redis::start();
    let on_redis = format!("delivery = 'queued'\n{}", redis.store());
    for (keys, taken) in [("", "accepted"), ("delivery = 'queued'", "queued"), (&*on_redis, "queued")] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &config(keys));
        let events =
            [from(SENDER, "a"), from(SENDER, "b"), from(SENDER, "c").with("X-GitHub-Event", "create")];
        for hook in &events {
            let answers = at_once(4, |_| guard.send(hook));
            assert_eq!((count(&answers, taken), count(&answers, "duplicate")), (1, 3), "{answers:?}");
        }
        for hook in &events {
            guard.send(hook).is(200, "duplicate");
            guard.send(&hook.with("X-Forwarded-For", STRANGER)).is(200, "duplicate");
        }
        guard.send(&from(STRANGER, "d")).is(409, "replay");
        guard.send(&from(SENDER, "a").without("X-GitHub-Delivery")).is(409, "replay");
        assert_eq!(hermes.await_runs(3), [1, 1, 1]);
    }
}

#[test]
fn a_twin_does_not_take_the_place_of_an_event_that_failed() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &config(""));
    hermes.script([Act::Status(500), Act::LoseAnswer]);
    assert_eq!(guard.send(&from(SENDER, "a")).status, 500);
    assert_eq!(guard.send(&from(SENDER, "b")).status, 504);
    guard.send(&from(SENDER, "a")).is(202, "accepted");
    guard.send(&from(SENDER, "b")).is(200, "duplicate");
    guard.send(&from(STRANGER, "c")).is(409, "replay");
    assert_eq!(hermes.await_runs(2), [1, 1]);
}

#[test]
fn a_held_event_runs_when_the_sender_itself_brings_it() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &config("delivery = 'queued'"));
    guard.send(&from(SENDER, "a")).is(200, "queued");
    guard.send(&from(STRANGER, "b")).is(409, "replay");
    guard.send(&from(SENDER, "b")).is(200, "queued");
    guard.send(&from(SENDER, "b")).is(200, "duplicate");
    assert_eq!(guard.status()["queues"][0]["held"], 0);
    assert_eq!(hermes.await_runs(2), [1, 1]);
}

#[test]
fn the_twin_of_a_request_that_was_not_recorded_is_no_replay_from_the_sender() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &config("rate = '1/hour'"));
    let mut wire = guard.connect();
    for n in 2..210 {
        guard.send_on(&mut wire, &github("r", event(n), &n.to_string()));
    }
    guard.send(&from(SENDER, "a")).is(429, "rate_limited");
    guard.reconfigure(&config(""));
    guard.send(&from(STRANGER, "b")).is(409, "replay");
    guard.send(&from(SENDER, "b")).is(202, "accepted");
    guard.send(&from(SENDER, "a")).is(202, "accepted");
}
