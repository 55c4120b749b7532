//! `deliveries stop`, `timeout`, `pause --wait` and the selectors.

use super::rig::*;
use super::{HERMES, guard, posted};
use crate::support::*;

#[test]
fn a_stop_or_a_timeout_ends_a_run_which_posts_nothing_and_is_not_retried() {
    let guard = guard("defaults.delivery = 'queued'\nroutes = { r = {}, other.runs.timeout = '2s' }");
    guard.send(&task("r", "stopped", "[[sh:echo x >> stopped; sleep 60]]"));
    guard.send(&task("other", "late", "[[drip:60]]"));
    eventually("the command to start", || !HERMES.lines_of("stopped").is_empty());
    for command in ["retry", "forget"] {
        guard.cli(&format!("deliveries {command} r stopped")).exits(1).says("its run is in progress");
    }
    guard.cli("deliveries stop r stopped").exits(0);

    assert_eq!(ending(&await_end(&guard, "stopped")), "delivered: stopped, operator");
    assert_eq!(ending(&await_end(&guard, "late")), "parked: stopped, timeout");
    assert_eq!((posted("stopped"), posted("late"), HERMES.lines_of("stopped").len()), (0, 0, 1));
    assert_eq!(guard.metric("runs_unhandled_total"), Some(0.0));
    guard.cli("deliveries stop r stopped").exits(1).says("no tracked run in progress");
}

#[test]
fn pause_wait_returns_when_the_runs_have_ended_and_starts_no_other() {
    let guard = guard("routes.r = { delivery = 'queued', runs.max_concurrent = 1 }");
    guard.send(&task("r", "awaited", "[[slow:3]]"));
    guard.send(&task("r", "held", ""));
    HERMES.await_runs("<awaited>", 1);
    guard.cli("pause --wait").exits(0).says("no run is in progress");
    let rows = guard.deliveries("");
    assert_eq!(Vec::from_iter(rows.iter().map(ending)), ["delivered: succeeded", "waiting: "]);
    assert_eq!(posted("awaited"), 1);
}

#[test]
fn pause_wait_waits_for_the_runs_of_direct_routes_too() {
    let guard = guard("routes.r = {}");
    guard.send(&task("r", "unqueued", "[[slow:2]]")).is(202, "accepted");
    guard.cli("pause --wait").exits(0).says("there is no queue to pause").says("no run is in progress");
    assert_eq!(posted("unqueued"), 1);
}

#[test]
fn pause_wait_pauses_but_fails_where_runs_are_not_tracked() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r.delivery = 'queued'");
    guard.cli("pause --wait").exits(1).says("runs are not tracked");
    assert_eq!(guard.status()["queues"][0]["paused"], true);
}

#[test]
fn list_retry_and_forget_take_the_same_selectors_and_a_dry_run_only_lists() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r.delivery = 'queued'");
    hermes.script([Act::Status(413)]);
    for (n, id) in ["a", "b", "c"].into_iter().enumerate() {
        guard.send(&v2("r", event(n)).id(id));
    }
    guard.await_state("c", "delivered");
    guard.cli("pause").exits(0);
    let ids = |rows: &Value| {
        String::from_iter(rows.as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap()))
    };
    for (selectors, expected) in [
        ("r c a", "ac"),
        ("--route r b c", "bc"),
        ("--run Untracked", "bc"),
        ("--run failed,not_run", ""),
        ("r a b --state parked", "a"),
        ("--since 1h --until 0s", "abc"),
        ("r --until 1h", ""),
    ] {
        assert_eq!(ids(&guard.deliveries(selectors).into()), expected, "list {selectors}");
        for command in ["retry", "forget"] {
            let report =
                guard.cli(&format!("deliveries {command} {selectors} --dry-run --json")).exits(0).json();
            assert_eq!(ids(&report["deliveries"]), expected, "{command} {selectors}");
        }
    }
    guard.cli("deliveries forget r a --dry-run").says("parked").says("would forget 1 event");
    guard.cli("deliveries forget r").exits(2);
    guard.cli("deliveries forget r a nonesuch").exits(1).says("no delivery \"nonesuch\"");
    assert_eq!((guard.deliveries("").len(), guard.metric("queue_depth")), (3, Some(0.0)));

    guard.cli("deliveries retry r a b").exits(0).says("queued 2 events again");
    guard.cli("deliveries retry r b c").exits(1).says("queued 1 event again").says("on its way already");
    assert_eq!(guard.cli("deliveries forget --since 1h --json").json()["forgotten"], 3);
    assert!(guard.deliveries("").is_empty());
}
