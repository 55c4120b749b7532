//! What a sender, or a route that comes and goes, can leave in the store.

use super::database;
use crate::queue::{QUEUED, enqueue};
use crate::support::*;

fn rows(guard: &Guard) -> u32 {
    database(guard).query_one("SELECT count(*) FROM entries", [], |row| row.get(0)).unwrap()
}

/// Sends more than any allowance's `burst`, and asserts that the rest adds next to nothing.
fn flood(guard: &Guard, burst: usize, hook: impl Fn(usize) -> Hook, status: u16) {
    let mut wire = guard.connect();
    let mut send = |n| assert_eq!(wire.write(hook(n).bytes()).answer().status, status);
    (0..burst).for_each(&mut send);
    let before = rows(guard);
    (burst..burst + 300).for_each(&mut send);
    assert!(rows(guard) < before + 150, "from {before} rows to {}", rows(guard));
}

#[test]
fn refusals_for_rate_or_room_are_recorded_only_within_an_allowance() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("{QUEUED}queue.max_events = 1\n[routes.r]\nrate = '1/day'"));
    enqueue(&guard, [0]);
    flood(&guard, 200, |n| github("q", event(n + 1), &n.to_string()), 503);
    hermes.run();
    guard.send(&v2("r", "{}")).is(202, "accepted");
    flood(&guard, 200, |n| v2("r", event(n)).id(&n.to_string()), 429);
    assert!(guard.deliveries("--route r --state refused --limit 1000").iter().any(|row| row["id"] == "0"));
}

#[test]
fn events_that_hermes_turns_away_are_refunded_only_within_an_allowance() {
    let hermes = Mock::start();
    hermes.rule(|_| Act::Status(429));
    let guard = Guard::start(&hermes, "[routes.r]\nrate = '1/day'");
    flood(&guard, 400, |n| v2("r", event(n)).id(&n.to_string()), 429);
}

#[test]
fn filtered_and_newly_signed_events_are_recorded_only_within_an_allowance() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\ntolerance = '1h'\nexclude.unwanted = true");
    flood(&guard, 1000, |n| v2("r", json!({"n": n, "unwanted": true}).to_string()), 200);
    let start = now();
    let signed_at = |n| Sender::new("hermes-v2").at(start - n as i64).sign("r", event(1)).id("a");
    guard.send(&signed_at(2000)).is(202, "accepted");
    flood(&guard, 1000, signed_at, 200);
}

#[test]
fn a_request_that_was_not_recorded_still_cannot_be_replayed_as_another() {
    let hermes = Mock::start();
    let guard =
        Guard::start(&hermes, "[routes.r]\nrate = '1/day'\n[routes.g]\nscheme = 'github'\nevents = ['push']");
    guard.send(&v2("r", "{}")).is(202, "accepted");
    flood(&guard, 200, |n| v2("r", event(n)).id(&n.to_string()), 429);
    let starred = |n: usize| github("g", event(n), &n.to_string()).with("X-GitHub-Event", "star");
    flood(&guard, 1000, starred, 200);
    let before = guard.metric("requests_unrecorded_total");
    for n in 2000..2005 {
        let refused = v2("r", event(n));
        guard.send(&refused.id(&n.to_string())).is(429, "rate_limited");
        guard.send(&refused.id("another")).is(409, "replay");
        guard.send(&refused.id(&n.to_string())).is(429, "rate_limited");
        guard.send(&starred(n)).is(200, "ignored");
        guard.send(&starred(n).with("X-GitHub-Event", "push")).is(409, "replay");
    }
    assert!(guard.metric("requests_unrecorded_total") > before);
}

#[test]
fn replays_of_a_filtered_event_use_up_no_allowance() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nscheme = 'github'\nevents = ['push']");
    let starred = |n: usize| github("r", event(n), &n.to_string()).with("X-GitHub-Event", "star");
    flood(&guard, 800, |_| starred(0), 200);
    guard.send(&starred(1)).is(200, "ignored");
    guard.send(&starred(1).with("X-GitHub-Event", "push")).is(409, "replay");
}

#[test]
fn a_route_that_has_gone_is_forgotten_once_the_store_has_nothing_of_it() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, &format!("{QUEUED}{}", QUEUED.replace("routes.q", "routes.brief")));
    enqueue(&guard, [0]);
    guard.configure("[routes.other]");
    guard.cli("reload").exits(0);
    let is_known = |route| guard.cli(&format!("deliveries list --route {route}")).code == Some(0);
    eventually("the empty route to be forgotten", || !is_known("brief"));
    assert!(is_known("q"));

    guard.configure(QUEUED);
    hermes.run();
    assert_eq!(hermes.await_runs(1), [0]);
}
