//! What follows from a run's end, and from a plugin that does not know a run.

use super::*;
use crate::delivery::Row;
use crate::delivery::run::record::RunText;
use crate::delivery::state::State;
use crate::store::tests::on_every_engine;

on_every_engine! {
    async fn a_lone_failing_event_backs_off_beside_the_queue_and_is_then_parked(rig: Rig) {
        let mut guard = Guard::new(rig, "");
        let (id, mut upstream_ids) = (guard.push("a").await, Vec::new());
        for backoff in [4, 12, 36] {
            let place = guard.start("a").await.unwrap();
            assert!(!upstream_ids.contains(&place.upstream_id));
            upstream_ids.push(place.upstream_id.clone());
            // Each replica records what it is told.
            guard.end(&place, failure(Fault::Unclear)).await;
            guard.end(&place, failure(Fault::Unclear)).await;
            assert_eq!(guard.counts().await, [1, 0, 2]);
            guard.pass(backoff - 1).await;
            assert!(guard.claim("a").await.is_none());
            guard.pass(1).await;
        }
        guard.end(&guard.start("a").await.unwrap(), failure(Fault::Unclear)).await;
        assert_eq!(guard.counts().await, [0, 1, 2]);
        assert_eq!(guard.delivery(id).await.detail, "run failed; no retries are left");
        assert_eq!(guard.board().await.provider.down_since(), None);
    }

    async fn a_run_that_may_have_done_anything_is_never_repeated_unasked(rig: Rig) {
        let guard = Guard::new(rig, "");
        let passing = || failure(Fault::Hermes);
        let reports = [
            Report { tools: Some([("terminal".into(), 1)].into()), ..passing() },
            Report { tools: None, ..passing() },
            Report { reason: Some("command".into()), ..passing() },
            Report { state: RunState::Stopped, ..passing() },
            Report { transient: false, ..passing() },
        ];
        for report in reports {
            let id = guard.push("a").await;
            let attempt = guard.claim("a").await.unwrap();
            guard.settle("a", &attempt, Verdict::Accepted, Some(PLUGIN)).await;
            guard.end(&guard.board().await.places[0], report.clone()).await;
            // A reply that is recorded again, late, does not undo it.
            guard.settle("a", &attempt, Verdict::Accepted, Some(PLUGIN)).await;
            assert!(guard.delivery(id).await.state().is_parked(), "{report:?}");
        }
        assert_eq!((guard.counts().await, guard.board().await.places), ([0, 5, 10], vec![]));
    }

    async fn an_outage_lets_one_probe_through_at_a_time_and_uses_up_no_retries(rig: Rig) {
        let mut guard = Guard::new(rig, "routes.a.runs.retries = 1");
        let mut places = Vec::new();
        for _ in 0..3 {
            guard.push("a").await;
            places.extend(guard.start("a").await);
        }
        for place in &places {
            guard.end(place, failure(Fault::Unclear)).await;
        }
        for backoff in [2, 4, 8, 16, 30, 30, 30, 30] {
            guard.pass(backoff - 1).await;
            assert!(guard.claim("a").await.is_none());
            guard.pass(1).await;
            let probe = guard.start("a").await.unwrap();
            assert!(guard.claim("a").await.is_none());
            // As when the key has expired.
            guard.end(&probe, Report { transient: backoff < 8, ..failure(Fault::Provider) }).await;
        }
        assert_eq!(guard.counts().await, [3, 0, 6]);
        guard.pass(30).await;
        let is_answered = Report { state: RunState::Running, ..success(1) };
        guard.end(&guard.start("a").await.unwrap(), is_answered).await;
        assert!(guard.start("a").await.is_some() && guard.start("a").await.is_some());
    }

    async fn a_route_with_no_retries_waits_out_an_outage_too(rig: Rig) {
        let mut guard = Guard::new(rig, "routes.a.runs.retries = 0");
        for _ in 0..6 {
            guard.push("a").await;
            guard.end(&guard.start("a").await.unwrap(), failure(Fault::Unclear)).await;
            guard.pass(30).await;
        }
        assert_eq!(guard.counts().await[..2], [4, 2], "only those from before the outage was known are parked");
    }

    async fn waiting_out_an_outage_ends_at_max_age(rig: Rig) {
        let mut guard = Guard::new(rig, "routes.a.queue.max_age = '10m'");
        let id = guard.push("a").await;
        for _ in 0..12 {
            guard.end(&guard.start("a").await.unwrap(), failure(Fault::Provider)).await;
            guard.pass(59).await;
        }
        assert_eq!(guard.delivery(id).await.detail, "run failed; older than queue.max_age");
    }

    async fn the_plugins_record_settles_an_event_whose_answer_was_lost(rig: Rig) {
        let mut guard = Guard::new(rig, "runs.max_concurrent = 1");
        let id = guard.push("a").await;
        guard.claim("a").await.unwrap();
        let place = guard.board().await.places.remove(0);
        guard.end(&place, success(1)).await;
        assert_eq!(guard.board().await.places.len(), 1, "its attempt may still be answered");
        guard.pass(10).await;
        guard.end(&place, success(1)).await;
        let delivery = guard.delivery(id).await;
        assert_eq!((delivery.state(), delivery.current_run().unwrap().state()), (&State::Delivered, RunState::Succeeded));
        assert!(guard.claim("a").await.is_none());
        assert_eq!((guard.counts().await, guard.board().await.places), ([0; 3], vec![]));
    }

    async fn a_run_is_lost_only_on_fresh_word_from_its_own_hermes_or_after_a_long_silence(rig: Rig) {
        let mut guard = Guard::new(rig, "");
        let id = guard.push("a").await;
        let attempt = guard.claim("a").await.unwrap();
        let before_the_202 = guard.board().await.places.remove(0);
        guard.settle("a", &attempt, Verdict::Accepted, Some(PLUGIN)).await;
        guard.tell(&before_the_202, News::NotKnown(Some(PLUGIN)), Room::Enough).await;

        let place = guard.board().await.places.remove(0);
        for _ in 0..3 {
            guard.pass(59).await;
            guard.tell(&place, News::NotKnown(Some(Instance(2))), Room::Enough).await;
            guard.end(&place, Report::default()).await;
        }
        guard.pass(60).await;
        guard.tell(&place, News::NoAnswer, Room::Enough).await;
        guard.tell(&place, News::Refused, Room::Enough).await;
        assert!(guard.delivery(id).await.is_running());
        guard.tell(&place, News::NotKnown(None), Room::Enough).await;
        assert!(guard.delivery(id).await.detail.ends_with("it may have used a tool"));
    }

    async fn a_run_is_asked_for_by_the_token_of_the_attempt_that_the_plugin_took(rig: Rig) {
        let mut guard = Guard::new(rig, "");
        guard.push("a").await;
        guard.settle("a", &guard.claim("a").await.unwrap(), Verdict::Unknown, None).await;
        guard.config = Guard::new(Rig::memory(1), "routes.a.hermes_secret.value = 'another secret altogether'").config;
        guard.pass(5).await;
        let attempt = guard.claim("a").await.unwrap();
        assert_ne!(Some(guard.board().await.places[0].token), attempt.booking.token);
        guard.settle("a", &attempt, Verdict::Accepted, Some(PLUGIN)).await;
        assert_eq!(Some(guard.board().await.places[0].token), attempt.booking.token);
    }

    async fn a_run_whose_retry_is_parked_is_shown_as_the_last(rig: Rig) {
        let mut guard = Guard::new(rig, "");
        let id = guard.push("a").await;
        guard.end(&guard.start("a").await.unwrap(), failure(Fault::Hermes)).await;
        assert!(!Row::new("a", &guard.delivery(id).await).run.unwrap().is_final);
        guard.pass(4).await;
        guard.settle("a", &guard.claim("a").await.unwrap(), Verdict::TooLarge, None).await;
        assert!(Row::new("a", &guard.delivery(id).await).run.unwrap().is_final);
    }

    async fn no_place_is_held_for_ever_where_the_plugin_cannot_be_asked(rig: Rig) {
        let mut guard = Guard::new(rig, "routes.a.runs.timeout = '5m'");
        let id = guard.push("a").await;
        guard.push("a").await;
        guard.start("a").await.unwrap();
        guard.settle("a", &guard.claim("a").await.unwrap(), Verdict::Unknown, None).await;
        for (seconds, left) in [(59, 2), (1, 1), (240, 0)] {
            guard.pass(seconds).await;
            for place in guard.board().await.places {
                guard.tell(&place, News::Refused, Room::Enough).await;
            }
            assert_eq!(guard.board().await.places.len(), left);
        }
        assert!(guard.delivery(id).await.state().is_parked());
    }

    async fn an_answer_is_kept_as_long_as_its_body(rig: Rig) {
        let guard = Guard::new(rig, "routes.a.queue.keep_delivered = '300ms'");
        let id = guard.push("a").await;
        let place = guard.start("a").await.unwrap();
        guard.rig.outlast(guard.now + Duration::from_millis(300)).await;
        let guard = Guard { now: Time::now(), ..guard };
        let store = &guard.rig.store;
        assert!(store.load::<OutboundRequest>("a", &id).await.unwrap().is_some(), "a retry may need it");
        guard.end(&place, success(1)).await;
        guard.rig.outlast(guard.now + Duration::from_millis(300)).await;
        assert!(store.load::<OutboundRequest>("a", &id).await.unwrap().is_none());
        assert!(store.load::<RunText>("a", &id).await.unwrap().is_none());
    }
}

#[tokio::test]
async fn a_full_store_still_ends_a_run_and_frees_its_place() {
    let callback = "routes.a.callback = { url = 'https://example.com', secret.value = 'c2VjcmV0' }";
    let guard = Guard::new(Rig::memory(16 << 10), callback);
    let id = guard.push("a").await;
    let place = guard.start("a").await.unwrap();
    let fill = |txn: &mut Txn| txn.put(&DeliveryId::new(txn.now), &RunText::default(), Time::NEVER);
    while guard.rig.store.transact("a", Durability::ProcessCrash, fill).await.is_ok() {}

    let report = Report { error: Some("an error".into()), ..failure(Fault::Hermes) };
    guard.tell(&place, News::Known(PLUGIN, report.into()), Room::Full).await;
    assert_eq!(guard.delivery(id).await.detail, "run failed; the store is full");
    assert_eq!(guard.board().await.places, []);
}
