//! Caps, turns and budgets.

use super::*;
use crate::delivery::run::board::Stop;
use crate::store::tests::on_every_engine;

on_every_engine! {
    async fn routes_take_turns_at_the_cap_however_eagerly_one_asks(rig: Rig) {
        let guard = Guard::new(rig, "runs.max_concurrent = 1");
        for route in ["a", "a", "a", "a", "b", "b"] {
            guard.push(route).await;
        }
        let mut order = String::new();
        for _ in 0..6 {
            let mut started = Vec::new();
            for route in ["a", "a", "b", "a", "b"] {
                started.extend(guard.start(route).await);
            }
            assert_eq!(started.len(), 1);
            order += &started[0].route;
            guard.end(&started[0], success(1)).await;
        }
        assert_eq!(order, "aababa");
    }

    async fn a_route_at_its_own_cap_or_that_stops_asking_keeps_no_other_waiting(rig: Rig) {
        let mut guard = Guard::new(rig, "runs.max_concurrent = 2\nroutes.a.runs.max_concurrent = 1");
        for route in ["a", "a", "b", "b", "b"] {
            guard.push(route).await;
        }
        let first = guard.start("a").await.unwrap();
        assert!(guard.start("a").await.is_none());
        guard.start("b").await.unwrap();
        assert!(guard.start("b").await.is_none());
        guard.end(&first, success(1)).await;
        assert!(guard.start("a").await.is_none(), "it is the turn of b");
        guard.pass(3).await;
        assert!(guard.start("a").await.is_some());
    }

    async fn a_budget_comes_back_as_its_window_slides(rig: Rig) {
        let mut guard = Guard::new(rig, "runs.budget = '100 tokens/hour'\nroutes.a.runs.budget = '3 runs/day'");
        for _ in 0..4 {
            guard.push("a").await;
        }
        for (wait, tokens) in [(1800, 60), (1799, 60)] {
            guard.end(&guard.start("a").await.unwrap(), success(tokens)).await;
            guard.pass(wait).await;
        }
        assert!(guard.start("a").await.is_none());
        guard.pass(1).await;
        guard.end(&guard.start("a").await.unwrap(), success(1)).await;
        guard.pass(7200).await;
        assert!(guard.start("a").await.is_none(), "the route has had its three runs");
        guard.push("b").await;
        assert!(guard.start("b").await.is_some());
    }

    async fn an_attempt_that_starts_no_run_gives_back_its_place_and_its_budget(rig: Rig) {
        let mut guard = Guard::new(rig, "runs = { max_concurrent = 1, budget = '1 runs/day' }");
        guard.push("a").await;
        guard.push("a").await;
        for verdict in [Verdict::Unreachable, Verdict::Limited, Verdict::Crashed, Verdict::Ignored] {
            guard.settle("a", &guard.claim("a").await.unwrap(), verdict, None).await;
            assert_eq!(guard.board().await.places, []);
            guard.pass(5).await;
        }
        // Only the plugin can say that a lost answer started nothing.
        guard.settle("a", &guard.claim("a").await.unwrap(), Verdict::Unknown, None).await;
        let place = guard.board().await.places.remove(0);
        guard.tell(&place, News::NotKnown(Some(PLUGIN)), Room::Enough).await;
        guard.pass(5).await;
        assert!(guard.start("a").await.is_some());
    }

    async fn a_run_is_stopped_at_its_timeout(rig: Rig) {
        let mut guard = Guard::new(rig, "routes.a.runs.timeout = '1m'");
        guard.push("a").await;
        guard.start("a").await.unwrap();
        for (seconds, stop) in [(59, None), (1, Some(Stop::Timeout))] {
            guard.pass(seconds).await;
            assert_eq!(guard.board().await.places[0].stop, stop);
        }
    }
}
