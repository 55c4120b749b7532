//! All that the release stored still holds, on each engine.

use std::time::Duration;

use super::rig::fixture::*;
use super::rig::{Engine, Rig, call};
use crate::support::*;

const ENGINES: [Engine; 2] = [Engine::Sqlite, Engine::Redis];

fn on_each_engine(test: impl Fn(&Rig)) {
    on_each_engine_after(Duration::from_mins(5), test);
}

fn on_each_engine_after(age: Duration, test: impl Fn(&Rig)) {
    for engine in ENGINES {
        println!("on {engine:?}");
        let rig = Rig::load_after(engine, age);
        rig.guard.run();
        test(&rig);
        rig.assert_reports_no_loss();
    }
}

/// The ID and the body of each request that reached Hermes.
fn received(rig: &Rig) -> Vec<(String, String)> {
    rig.hermes.mock.requests().iter().map(|request| (request.id().into(), request.text())).collect()
}

/// The same, as the release would have sent `event` next.
fn as_released(rig: &Rig, event: Event) -> (String, String) {
    (listed(rig.engine, event, "upstream_id"), event.body())
}

#[test]
fn the_list_and_the_bodies_are_the_releases_also_after_a_restart() {
    on_each_engine(|rig| {
        rig.assert_lists_as_the_release_did();
        rig.guard.kill();
        rig.guard.run();
        rig.assert_lists_as_the_release_did();
        rig.assert_has_bodies(&WITH_BODIES);
        let parked = rig.guard.deliveries("--route orders --state parked");
        assert_eq!(Vec::from_iter(parked.iter().map(|row| &row["id"])), [&json!(PARKED.id())]);
        assert_eq!(parked[0]["attempts"], 5);
    });
}

#[test]
fn a_pause_holds_and_then_events_go_once_in_order_under_their_ids() {
    on_each_engine(|rig| {
        let newer = Event("orders", 100);
        rig.guard.send(&newer.hook()).is(200, "queued");
        rig.guard.await_metric("queue_depth route=orders", 5);
        let_pass(1.0);
        assert_eq!(received(rig), []);

        rig.guard.cli("resume orders").exits(0);
        let row = rig.guard.await_state(&newer.id(), "delivered");
        let mut expected = Vec::from_iter([SENDING].into_iter().chain(WAITING).map(|e| as_released(rig, e)));
        expected.push((row["upstream_id"].as_str().unwrap().into(), newer.body()));
        assert_eq!(received(rig), expected);
        for request in rig.hermes.mock.requests() {
            assert_eq!(
                (&*request.path, request.header("X-GitHub-Event")),
                ("/webhooks/orders", Some("push"))
            );
        }
        rig.guard.await_metric("queue_depth route=orders", 0);
        rig.assert_refuses_duplicates_and_replays();
    });
}

#[test]
fn an_event_that_was_in_flight_keeps_its_id_through_a_failure_since_it_may_have_run() {
    on_each_engine(|rig| {
        rig.hermes.mock.script([Act::Status(500)]);
        rig.guard.cli("resume orders").exits(0);
        rig.guard.await_state(&SENDING.id(), "delivered");
        assert_eq!(received(rig)[..2], [as_released(rig, SENDING), as_released(rig, SENDING)]);
    });
}

#[test]
fn parked_and_delivered_events_can_be_retried() {
    on_each_engine(|rig| {
        rig.guard.cli("deliveries retry --parked").exits(0).says("queued 1 event again");
        rig.guard.cli(&format!("deliveries retry {}", DELIVERED.arguments())).exits(0);
        rig.guard.cli("resume orders").exits(0);
        let order = [SENDING, WAITING[0], WAITING[1], WAITING[2], PARKED, DELIVERED];
        assert_eq!(rig.hermes.mock.await_runs(6), order.map(|event| event.1));
        let received = received(rig);
        assert_eq!([&received[4].1, &received[5].1], [&PARKED.body(), &DELIVERED.body()]);
        // Under its old ID, Hermes would call it a duplicate.
        assert_ne!(received[5].0, as_released(rig, DELIVERED).0);
    });
}

#[test]
fn an_event_with_four_failures_is_parked_at_its_next() {
    on_each_engine(|rig| {
        rig.hermes.mock.rule(|_| Act::Status(500));
        rig.guard.cli("resume flaky").exits(0);
        assert_eq!(rig.guard.await_state(&FAILING.id(), "parked")["attempts"], 5);
        assert_eq!(received(rig), [as_released(rig, FAILING)]);
    });
}

#[test]
fn waiting_and_parked_events_still_count_toward_the_queues_bounds() {
    for engine in ENGINES {
        let rig = Rig::load(engine);
        rig.configure("[routes.orders]\nscheme = 'github'\ndelivery = 'queued'\nqueue.max_events = 6");
        rig.guard.run();
        rig.guard.send(&Event("orders", 100).hook()).is(200, "queued");
        rig.guard.send(&Event("orders", 101).hook()).is(503, "queue_full");
    }
}

#[test]
fn the_queue_of_a_route_that_is_no_longer_configured_is_still_listed() {
    for engine in ENGINES {
        let rig = Rig::load(engine);
        rig.configure("");
        rig.guard.run();
        let mut released = list(engine);
        released.retain(|row| row["state"] == "waiting");
        assert_same_rows(&rig.guard.deliveries("--state waiting"), &released);
    }
}

#[test]
fn duplicates_and_replays_are_refused() {
    on_each_engine(|rig| {
        rig.assert_refuses_duplicates_and_replays();
        // As a `push`, it would pass the filter.
        rig.guard.send(&FILTERED.hook()).is(409, "replay");
        assert_eq!(received(rig), []);
    });
}

#[test]
fn a_senders_retry_of_an_unfinished_direct_event_goes_once_under_its_id() {
    on_each_engine(|rig| {
        let events = [DIRECT_FAILED, DIRECT_UNKNOWN, DIRECT_SENDING];
        for event in events {
            rig.guard.send(&event.hook()).is(202, "accepted");
            rig.guard.send(&event.hook()).is(200, "duplicate");
        }
        assert_eq!(received(rig), events.map(|event| as_released(rig, event)));
    });
}

#[test]
fn rates_are_still_spent() {
    on_each_engine(|rig| {
        rig.assert_rates_are_spent();
        // The queue of `paced` is not paused, so only its rate holds it.
        let_pass(1.0);
        assert_eq!((received(rig), rig.hermes.calls()), (vec![], vec![]));
    });
}

#[test]
fn a_kept_answer_is_replayed_and_no_key_runs_again() {
    on_each_engine(|rig| {
        rig.assert_replays_the_kept_answer();
        let another_request = answered_call().with_body(r#"{"input": "Something else"}"#);
        for (hook, code) in
            [(another_request, "idempotency_key_conflict"), (cut_off_call(), "outcome_unknown")]
        {
            let answer = rig.guard.send(&hook);
            assert_eq!((answer.status, &answer.json()["error"]["code"]), (409, &json!(code)));
        }
        assert_eq!(rig.hermes.calls(), [""; 0]);
    });
}

#[test]
fn a_response_is_still_only_its_owners() {
    on_each_engine(|rig| {
        rig.assert_response_is_only_its_owners();
        assert_eq!(rig.hermes.calls(), ["GET /v1/responses/resp_1 HTTP/1.1"]);
    });
}

#[test]
fn a_queue_goes_on_by_itself_once_its_rate_is_back() {
    on_each_engine_after(Duration::from_hours(2), |rig| {
        rig.guard.await_state(&PACED[1].id(), "delivered");
        assert_eq!(received(rig), [as_released(rig, PACED[1])]);
    });
}

#[test]
fn after_two_days_only_what_was_kept_for_one_is_gone() {
    on_each_engine_after(Duration::from_hours(48), |rig| {
        rig.guard.cli(&format!("deliveries show {}", DELIVERED.arguments())).exits(0).says("not kept");
        let answer = rig.guard.send(&answered_call());
        assert_eq!((answer.status, answer.header("Idempotency-Replayed")), (200, None));
        assert_eq!(rig.guard.send(&call("spent", "More", "more")).status, 200);
        rig.guard.send(&LIMITED[1].hook()).is(202, "accepted");
        assert_has(rig.guard.await_state(&PACED[1].id(), "parked")["detail"].as_str().unwrap(), "max_age");
        rig.assert_refuses_duplicates_and_replays();
    });
}

#[test]
fn after_forty_days_only_what_is_queued_is_left() {
    on_each_engine_after(Duration::from_hours(40 * 24), |rig| {
        let ids = Vec::from_iter(rig.guard.deliveries("").into_iter().map(|row| row["id"].clone()));
        let queued = [PARKED, PACED[1], FAILING, SENDING, WAITING[0], WAITING[1], WAITING[2]];
        assert_eq!(ids, queued.map(|event| json!(event.id())));
        rig.assert_has_bodies(&queued);
        rig.guard.send(&WAITING[0].hook()).is(200, "duplicate");
        rig.guard.send(&WAITING[0].replay()).is(409, "replay");
        rig.guard.send(&DIRECT_DELIVERED.replay()).is(202, "accepted");
    });
}
