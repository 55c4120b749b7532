//! Hermes opens its port before it has finished starting, and can drop what comes meanwhile.

use std::time::{Duration, Instant};

use crate::queue::{QUEUED, enqueue};
use crate::support::*;

fn waiting(wait: &str) -> String {
    format!("hermes.startup_wait = '{wait}'\n{QUEUED}")
}

/// As Hermes writes it, `seconds` after it opened its port.
fn write_gateway_state(guard: &Guard, state: &str, seconds: i64) {
    let at = jiff::Timestamp::from_second(now() - seconds).unwrap().to_string().replace('Z', "+00:00");
    let platforms = json!({"webhook": {"state": "connected", "updated_at": at}});
    let state = json!({"gateway_state": state, "updated_at": at, "platforms": platforms});
    guard.write("hermes/gateway_state.json", state.to_string());
}

#[test]
fn a_backlog_waits_until_hermes_has_started_and_a_direct_route_does_not() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("{}[routes.r]", waiting("10m")));
    enqueue(&guard, 0..2);
    guard.await_metric("queue_blocked route=q", 1);
    guard.cli("status").exits(0).says("q is blocked:  Hermes is down");
    hermes.run();
    eventually("status to say why", || guard.cli("status").text().contains("for Hermes to finish starting"));
    assert_eq!(guard.status()["hermes_starting"], true);
    guard.send(&v2("r", event(100))).is(202, "accepted");
    assert_eq!(hermes.requests().len(), 1);
}

#[test]
fn the_wait_follows_each_restart_and_does_not_count_toward_max_age() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{}queue.max_age = '5s'", waiting("7s")));
    enqueue(&guard, [0]);
    guard.await_state("e0", "delivered");
    hermes.stop();
    guard.await_metric("hermes_up", 0);
    let opened = Instant::now();
    hermes.run();
    guard.await_metric("hermes_up", 1);
    enqueue(&guard, [1]);
    assert_eq!(hermes.await_runs(2), [0, 1]);
    assert!(opened.elapsed() >= Duration::from_secs(7));
}

#[test]
fn a_guard_that_starts_with_a_backlog_waits_unless_hermes_says_that_it_is_old() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &waiting("10m"));
    enqueue(&guard, [0]);
    guard.stop();
    hermes.run();
    guard.run();
    eventually("the backlog to be held", || {
        guard.status()["queues"][0]["blocked"] == "waiting for Hermes to finish starting"
    });
    guard.stop();
    assert!(hermes.requests().is_empty());
    write_gateway_state(&guard, "running", 3600);
    guard.run();
    assert_eq!(hermes.await_runs(1), [0]);
}

#[test]
fn the_wait_goes_on_for_as_long_as_hermes_says_that_it_is_starting() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, &waiting("1s"));
    write_gateway_state(&guard, "starting", 0);
    guard.run();
    enqueue(&guard, [0]);
    eventually("the wait itself to be long over", || hermes.probes() >= 3);
    assert!(hermes.requests().is_empty());
    write_gateway_state(&guard, "running", 0);
    assert_eq!(hermes.await_runs(1), [0]);
}

#[test]
fn behind_a_proxy_too_no_retry_lands_in_the_start_up() {
    at_once(4, |n| {
        let hermes = Mock::start();
        hermes.set_health(Some(502));
        hermes.rule(|_| Act::Say(502, "Bad Gateway"));
        let guard = Guard::start(&hermes, &format!("hermes.allow_remote = true\n{}", waiting("10m")));
        enqueue(&guard, [0]);
        hermes.await_requests(n + 1);
        hermes.set_health(Some(200));
        hermes.rule(|_| Act::Accept);
        eventually("the event to be held or sent", || {
            hermes.run_count() > 0 || guard.cli("status").text().contains("to finish starting")
        });
        assert_eq!(hermes.run_count(), 0);
    });
}

#[test]
fn a_proxy_that_passes_on_nothing_but_webhooks_does_not_hold_the_queue() {
    for health in [None, Some(404), Some(503)] {
        let hermes = Mock::start();
        hermes.set_health(health);
        let guard = Guard::start(&hermes, &waiting("10m"));
        enqueue(&guard, 0..2);
        assert_eq!(hermes.await_runs(2), [0, 1]);
    }
}
