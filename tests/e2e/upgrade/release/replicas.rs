//! The release and this build as replicas on one Redis, as they are during a rolling upgrade.

use crate::as_release;
use crate::rig::fixture::{CLIENTS, Event, assert_same_rows};
use crate::rig::{Hermes, call};
use crate::support::*;

const ROUTES: &str = "
    [defaults]
    scheme = 'github'
    [routes]
    direct = {}
    queued = { delivery = 'queued' }
    timed = { scheme = 'hermes-v2' }
";

struct Replicas {
    old: Guard,
    new: Guard,
    hermes: Hermes,
    _redis: Redis,
}

impl Replicas {
    /// Only the old one is running.
    fn before_the_upgrade() -> Self {
        let (hermes, redis) = (Hermes::start(), Redis::start());
        let config = format!("{CLIENTS}{ROUTES}{}", redis.store());
        let (old, new) = (as_release(Guard::new(&hermes, &config)), Guard::new(&hermes, &config));
        run(&old);
        Self { old, new, hermes, _redis: redis }
    }

    fn start() -> Self {
        let replicas = Self::before_the_upgrade();
        run(&replicas.new);
        replicas
    }

    /// Sends `hook` to both: by `turn`, to the old first, to the new first, or at once. Returns the
    /// answers but for a 503 from the old one, which may fail closed.
    fn send_to_both(&self, hook: &Hook, turn: u64) -> Vec<Answer> {
        let guards = [&self.old, &self.new];
        let mut answers = match turn % 3 {
            0 => vec![self.old.send(hook), self.new.send(hook)],
            1 => [self.new.send(hook), self.old.send(hook)].into_iter().rev().collect(),
            _ => at_once(2, |n| guards[n].send(hook)),
        };
        if answers[0].status == 503 {
            assert_has(&answers.remove(0).text, "store_unavailable");
        }
        answers
    }

    /// Waits for the queue to empty, and returns the events that have run.
    fn await_runs(&self) -> Vec<u64> {
        eventually("the queue to be empty", || self.new.deliveries("--state waiting,sending").is_empty());
        self.hermes.mock.await_runs(0)
    }
}

fn run(guard: &Guard) {
    guard.run();
    eventually("the replica to be ready", || guard.admin_get("/readyz").status == 200);
}

#[track_caller]
fn take(guard: &Guard, event: Event) {
    let (status, word) = if event.0 == "queued" { (200, "queued") } else { (202, "accepted") };
    guard.send(&event.hook()).is(status, word);
}

#[test]
fn an_event_sent_to_both_runs_once_and_neither_admits_its_replay() {
    for (route, taken) in [("direct", "accepted"), ("queued", "queued")] {
        let replicas = Replicas::start();
        for n in 0..60 {
            let event = Event(route, n);
            let answers = replicas.send_to_both(&event.hook(), n);
            assert_eq!((count(&answers, taken), count(&answers, "duplicate")), (1, answers.len() - 1));
            for answer in replicas.send_to_both(&event.replay(), n) {
                answer.is(409, "replay");
            }
        }
        assert_eq!(replicas.await_runs(), Vec::from_iter(0..60), "{route}");
        for n in 0..60 {
            for answer in replicas.send_to_both(&Event(route, n).hook(), n) {
                answer.is(200, "duplicate");
            }
        }
        assert_eq!(replicas.await_runs().len(), 60, "{route}");
    }
}

#[test]
fn an_event_whose_answer_one_replica_lost_does_not_run_again_through_the_other() {
    let replicas = Replicas::start();
    for n in 0..6 {
        let hook = Event("direct", n).hook();
        replicas.hermes.mock.script([Act::LoseAnswer]);
        let first = if n < 3 { &replicas.old } else { &replicas.new };
        first.send(&hook).is(504, "hermes_timeout");
        for answer in replicas.send_to_both(&hook, n) {
            answer.is(200, "duplicate");
        }
    }
    assert_eq!(replicas.await_runs(), Vec::from_iter(0..6));
}

#[test]
fn a_newly_signed_retry_on_a_new_replica_lets_the_release_record_a_failure() {
    let replicas = Replicas::start();
    let signed = |age| Sender::new("hermes-v2").at(now() - age).sign("timed", event(1)).id("a");
    let (first, retry) = (signed(60), signed(0));
    replicas.hermes.mock.script([Act::FailDeliverySlowly]);
    std::thread::scope(|scope| {
        let failed = scope.spawn(|| replicas.old.send(&first));
        replicas.hermes.mock.await_requests(1);
        let retried = scope.spawn(|| replicas.new.send(&retry));
        // Long enough for the retry to have been looked up.
        let_pass(1.0);
        replicas.hermes.mock.release();
        assert_eq!(failed.join().unwrap().status, 502);
        retried.join().unwrap().is(202, "accepted");
    });
    assert_eq!(replicas.await_runs(), [1]);
}

#[test]
fn the_release_goes_on_taking_new_events_on_routes_that_a_new_replica_uses() {
    for route in ["direct", "queued"] {
        let replicas = Replicas::start();
        for n in (0..20).step_by(2) {
            take(&replicas.new, Event(route, n));
            take(&replicas.old, Event(route, n + 1));
        }
        assert_eq!(replicas.await_runs(), Vec::from_iter(0..20), "{route}");
    }
}

#[test]
fn the_release_fails_closed_on_an_event_that_a_new_replica_took_and_says_why() {
    let replicas = Replicas::start();
    for event in [Event("direct", 0), Event("queued", 1)] {
        take(&replicas.new, event);
        replicas.old.send(&event.hook()).is(503, "store_unavailable");
        replicas.old.send(&event.replay()).is(503, "store_unavailable");
    }
    replicas.old.await_log(&["record is from a newer hermes-guard"]);
    assert_eq!(replicas.await_runs(), [0, 1]);
}

#[test]
fn a_new_replica_sends_the_backlog_of_a_release_that_was_killed_while_sending() {
    let replicas = Replicas::before_the_upgrade();
    replicas.hermes.mock.script([Act::Stall]);
    (0..10).for_each(|n| take(&replicas.old, Event("queued", n)));
    replicas.hermes.mock.await_runs(1);
    run(&replicas.new);
    (10..20).for_each(|n| take(&replicas.new, Event("queued", n)));
    replicas.old.kill();
    assert_eq!(replicas.await_runs(), Vec::from_iter(0..20));
}

#[test]
fn a_call_sent_to_both_under_one_idempotency_key_runs_once() {
    let replicas = Replicas::start();
    for n in 0..30 {
        let hook = call("owner", "Summarise the order", &format!("order-{n}"));
        let answers = [replicas.send_to_both(&hook, n), replicas.send_to_both(&hook, n)].concat();
        for answer in &answers {
            assert_eq!((answer.status, &answer.json()["id"]), (200, &json!(format!("resp_{}", n + 1))));
        }
        let replayed = answers.iter().filter(|answer| answer.header("Idempotency-Replayed").is_some());
        assert_eq!(replayed.count(), answers.len() - 1);
    }
    assert_eq!(replicas.hermes.calls().len(), 30);
}

#[test]
fn a_new_replica_lists_what_the_release_took_before_and_beside_it() {
    let replicas = Replicas::before_the_upgrade();
    replicas.old.cli("pause").exits(0);
    let take_ten = |from: u64| {
        for n in from..from + 10 {
            take(&replicas.old, Event(if n % 2 == 0 { "direct" } else { "queued" }, n));
        }
        let rows = replicas.old.deliveries("");
        assert_eq!(rows.len() as u64, from + 10);
        rows
    };
    let before = take_ten(0);
    run(&replicas.new);
    assert_same_rows(&replicas.new.deliveries(""), &before);
    let beside = take_ten(10);
    assert_same_rows(&replicas.new.deliveries(""), &beside);
}
