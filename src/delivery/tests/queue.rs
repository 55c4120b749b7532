//! The queue's functions, on every engine.

use std::sync::Arc;
use std::time::Duration;

use crate::config::{Config, Route};
use crate::delivery::alias::{Alias, AliasName};
use crate::delivery::attempt::Attempt;
use crate::delivery::queue::{self, Queue, Step};
use crate::delivery::record::Delivery;
use crate::delivery::{Action, Operator, settle};
use crate::fingerprint::Fingerprint;
use crate::hermes::health::Readiness;
use crate::hermes::webhook::{OutboundRequest, Reply, Verdict};
use crate::history::History;
use crate::store::Txn;
use crate::store::tests::on_every_engine;
use crate::store::tests::rig::{Rig, SCOPE};
use crate::time::Time;

/// A route's worker, with a clock of its own.
struct Worker {
    rig: Rig,
    config: Config,
    route: Arc<Route>,
    history: History,
    now: Time,
}

impl Worker {
    fn new(rig: Rig, keys: &str) -> Self {
        let config = Config::with_route(&format!("scheme = 'github'\ndelivery = 'queued'\n{keys}"));
        Self {
            rig,
            route: config.routes[SCOPE].clone(),
            config,
            history: History::in_memory(),
            now: Time::now(),
        }
    }

    /// Queues an event under an alias that would expire in a minute, and returns its ID.
    async fn push(&self, body: &'static str) -> String {
        let push = move |txn: &mut Txn| {
            let (mut delivery, expires) = (Delivery::new(txn.now), txn.now + Duration::from_mins(1));
            let (id, alias) = (delivery.id, AliasName::Content(Fingerprint::of(body)));
            txn.put(&alias, &Alias { delivery: id, unsigned_part: None, expires }, expires)?;
            queue::enqueue(
                txn,
                &mut delivery,
                &OutboundRequest { headers: Vec::new(), body: body.into() },
                [alias],
            )?;
            Ok(id.to_string())
        };
        self.rig.run_at(self.now, push).await
    }

    async fn step(&self) -> Step {
        let route = self.route.clone();
        self.rig.run_at(self.now, move |txn| queue::step(txn, &route, &Readiness::READY)).await
    }

    /// Waits out any delay, and claims the next event, which must be this one.
    async fn claim(&mut self, body: &str) -> Attempt {
        loop {
            match self.step().await {
                Step::Wait(pause) if pause < Duration::MAX => self.now = self.now + pause,
                Step::Send(_, attempt) => {
                    let request: Option<OutboundRequest> =
                        self.rig.store.load(SCOPE, &attempt.delivery).await.unwrap();
                    assert_eq!(request.unwrap().body, body);
                    return attempt;
                }
                step => panic!("expected to send {body}, not {step:?}"),
            }
        }
    }

    /// Returns whether that parked the event.
    async fn settle(&self, attempt: &Attempt, verdict: Verdict) -> bool {
        let (route, attempt, reply) = (self.route.clone(), attempt.clone(), Reply::of(verdict));
        self.rig.run_at(self.now, move |txn| settle(txn, &route, &attempt, &reply)).await.parked.is_some()
    }

    async fn send(&mut self, body: &str, verdict: Verdict) -> bool {
        let attempt = self.claim(body).await;
        self.settle(&attempt, verdict).await
    }

    /// Waiting, parked, and their bytes.
    async fn counts(&self) -> (u64, u64, u64) {
        let queue = self.rig.run(Queue::load).await;
        (queue.waiting, queue.parked, queue.bytes)
    }

    async fn has_room(&self, size: u64) -> bool {
        let route = self.route.clone();
        self.rig.run(move |txn| queue::refusal(txn, &route, size)).await.is_none()
    }

    fn operator(&self) -> Operator<'_> {
        Operator { store: &self.rig.store, config: &self.config, history: &self.history }
    }
}

on_every_engine! {
    async fn events_go_in_order_one_at_a_time_at_the_routes_rate(rig: Rig) {
        let mut worker = Worker::new(rig, "rate = '1/hour'");
        let start = worker.now;
        for body in ["a", "bb", "ccc"] {
            worker.push(body).await;
        }
        let first = worker.claim("a").await;
        assert!(matches!(worker.step().await, Step::Wait(Duration::MAX)));
        assert_eq!(worker.counts().await, (3, 0, 6));

        worker.settle(&first, Verdict::Accepted).await;
        worker.settle(&first, Verdict::Accepted).await;
        assert_eq!(worker.counts().await, (2, 0, 5));
        worker.send("bb", Verdict::Ignored).await;
        worker.send("ccc", Verdict::Duplicate).await;
        assert!(matches!(worker.step().await, Step::Idle));
        assert_eq!((worker.counts().await, worker.now.since(start)), ((0, 0, 0), Duration::from_hours(2)));
    }

    async fn a_dead_workers_event_goes_again_under_its_id_and_its_late_word_changes_nothing(rig: Rig) {
        let mut worker = Worker::new(rig, "");
        worker.push("a").await;
        worker.push("b").await;
        let dead = worker.claim("a").await;
        worker.now = worker.now + Duration::from_secs(10);
        let next = worker.claim("a").await;
        assert_eq!((&next.upstream_id, next.follows_unknown), (&dead.upstream_id, true));

        worker.settle(&next, Verdict::Duplicate).await;
        worker.settle(&dead, Verdict::Accepted).await;
        worker.claim("b").await;
    }

    async fn an_outage_parks_nothing_spends_no_rate_and_is_probed_every_two_seconds(rig: Rig) {
        let mut worker = Worker::new(rig, "rate = '1/hour'");
        worker.push("a").await;
        for verdict in [Verdict::Unreachable, Verdict::Limited, Verdict::Rejected].repeat(4) {
            let before = worker.now;
            assert!(!worker.send("a", verdict).await);
            assert!(worker.now.since(before) <= Duration::from_secs(2));
            assert!(matches!(worker.step().await, Step::Wait(pause) if !pause.is_zero()));
        }
    }

    async fn an_event_is_parked_for_five_failures_for_its_size_or_for_its_age(rig: Rig) {
        let mut worker = Worker::new(rig, "queue.max_age = '1h'");
        for body in ["failing", "large", "old"] {
            worker.push(body).await;
        }
        for failures in 1..=5 {
            assert_eq!(worker.send("failing", Verdict::Undelivered).await, failures == 5);
        }
        assert!(worker.send("large", Verdict::TooLarge).await);
        worker.now = worker.now + Duration::from_hours(1);
        assert!(matches!(worker.step().await, Step::Parked(old) if old.state().is_parked()));
        assert_eq!(worker.counts().await, (0, 3, 15));
    }

    async fn an_event_that_a_healthy_hermes_never_answers_is_parked(rig: Rig) {
        let mut worker = Worker::new(rig, "");
        worker.push("a").await;
        for lost in 1..=10 {
            assert!(!worker.send("a", Verdict::Foreign).await);
            assert_eq!(worker.send("a", Verdict::Unknown).await, lost == 10);
        }
    }

    async fn an_event_whose_worker_dies_each_time_is_parked(rig: Rig) {
        let mut worker = Worker::new(rig, "");
        worker.push("a").await;
        for _ in 0..10 {
            worker.claim("a").await;
            worker.now = worker.now + Duration::from_secs(10);
        }
        assert!(matches!(worker.step().await, Step::Parked(_)));
    }

    async fn a_502_that_is_recorded_late_sends_again_what_a_duplicate_had_ended(rig: Rig) {
        let mut worker = Worker::new(rig, "");
        // The first duplicate is believed. By the second, the route is known to be deliver_only.
        for (body, is_parked) in [("a", false), ("b", true)] {
            worker.push(body).await;
            let cut_off = worker.claim(body).await;
            worker.now = worker.now + Duration::from_secs(10);
            assert_eq!(worker.send(body, Verdict::Duplicate).await, is_parked);
            worker.settle(&cut_off, Verdict::Undelivered).await;
            worker.settle(&cut_off, Verdict::Undelivered).await;
            let again = worker.claim(body).await;
            assert_ne!(again.upstream_id, cut_off.upstream_id);
            worker.settle(&again, Verdict::Delivered).await;
            assert_eq!(worker.counts().await, (0, 0, 0));
        }
    }

    async fn neither_a_backoff_nor_a_dead_lease_outlasts_a_step_back_of_the_clock(rig: Rig) {
        let mut worker = Worker::new(rig, "rate = 'off'");
        worker.now = worker.now + Duration::from_hours(3);
        worker.push("a").await;
        worker.send("a", Verdict::Limited).await;
        for _ in 0..2 {
            worker.now = worker.now - Duration::from_hours(1);
            assert!(matches!(worker.step().await, Step::Send(..)));
        }
    }

    async fn the_bounds_are_inclusive_and_count_what_is_parked(rig: Rig) {
        let mut worker = Worker::new(rig, "queue = { max_events = 2, max_size = '10B' }");
        worker.push("1234").await;
        worker.send("1234", Verdict::TooLarge).await;
        assert!(worker.has_room(6).await && !worker.has_room(7).await);
        worker.push("5").await;
        assert!(!worker.has_room(0).await);
    }

    async fn forgetting_and_retrying_keep_the_counts_true(rig: Rig) {
        let mut worker = Worker::new(rig, "");
        let keys = [worker.push("a").await, worker.push("bb").await, worker.push("cccc").await];
        worker.send("a", Verdict::TooLarge).await;
        worker.operator().change(Action::Forget, SCOPE, &keys[1]).await.unwrap();
        assert_eq!(worker.counts().await, (1, 1, 5));

        worker.operator().change(Action::Retry, SCOPE, &keys[0]).await.unwrap();
        assert_eq!(worker.counts().await, (2, 0, 5));
        worker.send("cccc", Verdict::Accepted).await;
        worker.send("a", Verdict::Accepted).await;
        assert_eq!(worker.counts().await, (0, 0, 0));
    }

    async fn a_queue_that_has_drained_leaves_nothing_behind_for_ever(rig: Rig) {
        let mut worker = Worker::new(rig, "rate = 'off'\nqueue.keep_delivered = 'off'");
        let empty = worker.rig.occupied().await;
        worker.push("a").await;
        worker.now = worker.now + Duration::from_mins(2);
        worker.send("a", Verdict::Accepted).await;
        assert_eq!(worker.rig.occupied().await, empty);
    }
}
