//! `Prefer: wait`.

use super::rig::*;
use super::{HERMES, guard};
use crate::support::*;

#[test]
fn a_sender_waits_for_its_result_and_the_same_request_waits_on_the_same_run() {
    for (delivery, status, word) in [("direct", 202, "accepted"), ("queued", 200, "queued")] {
        let guard = guard(&format!("routes.r = {{ results = true, delivery = '{delivery}' }}"));
        let id = format!("awaited-{delivery}");
        let hook = task("r", &id, "[[slow:2]]");
        assert_eq!(guard.send(&hook.with("Prefer", "wait=1")).is(status, word).json()["run"], Value::Null);
        for _ in 0..2 {
            let answer = guard.send(&hook.with("Prefer", "wait=80")).is(200, "duplicate").json();
            assert_eq!((&answer["delivery_id"], &answer["run"]["state"]), (&json!(id), &json!("succeeded")));
            assert_eq!(answer["run"]["answer"], format!("answer to {id}"));
        }
        assert_eq!(guard.send(&hook).is(200, "duplicate").json()["run"], Value::Null);
        assert_eq!(runs_of(&HERMES, &id), 1);

        let failing = task("r", &format!("doomed-{delivery}"), "[[http:400]]").with("Prefer", "wait=80");
        let answer = guard.send(&failing);
        assert_eq!(answer.is(200, word).json()["run"]["state"], "failed");
        assert!(!answer.text.contains("scripted failure"), "Hermes's error text is for operators");
    }
}

#[test]
fn no_result_is_read_by_a_stale_copy_a_replay_or_on_a_route_without_results() {
    let guard = guard(
        "routes.r = { results = true, tolerance = '30s' }
         routes.other = { results = true, scheme = 'github' }
         routes.raw = {}",
    );
    let waiting = |hook: Hook| hook.with("Prefer", "wait=80");
    let expiring = Sender::new("hermes-v2").at(now() - 24).sign("r", task_body("stale", "")).id("stale");
    let timeless = github("other", task_body("timeless", ""), "timeless");
    let [expiring, timeless] = [expiring, timeless].map(waiting);
    for hook in [&expiring, &timeless] {
        assert_eq!(guard.send(hook).json()["run"]["state"], "succeeded");
    }
    let_pass(7.0);
    let plain = waiting(task("raw", "plain", ""));
    for (hook, status) in [
        (expiring, 401),
        (timeless.clone(), 200),
        (timeless.with("X-GitHub-Delivery", "new"), 409),
        (plain, 202),
    ] {
        let answer = guard.send(&hook);
        assert_eq!((answer.status, &answer.json()["run"]), (status, &Value::Null));
    }
}

#[test]
fn a_waiting_sender_gets_its_2xx_when_the_guard_stops() {
    let guard = guard("routes.r = { results = true, delivery = 'queued' }");
    guard.cli("pause").exits(0);
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| guard.send(&task("r", "left", "").with("Prefer", "wait=600")));
        guard.await_state("left", "waiting");
        guard.stop();
        sender.join().unwrap().is(200, "queued");
    });
}
