//! A Redis that is flushed, full, restricted or far away.

use std::os::unix::fs::PermissionsExt;

use super::{assert_loss_is_told, large};
use crate::queue::{QUEUED, enqueue};
use crate::support::*;

#[test]
fn a_flushed_redis_is_told_of_whether_or_not_the_guard_was_running() {
    for is_running in [true, false] {
        let redis = Redis::start();
        let guard = Guard::start(&Mock::stopped(), &format!("{QUEUED}{}", redis.store()));
        eventually("the guard to know the store", || guard.path("state/store.json").exists());
        if !is_running {
            guard.stop();
        }
        redis.query::<()>("FLUSHALL");
        if !is_running {
            guard.run();
        }
        assert_loss_is_told(&guard);
    }
}

#[test]
fn a_user_without_info_or_any_dangerous_command_is_served() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    redis.query::<()>("ACL SETUSER guard on >password ~hermes-guard:* +@all -@dangerous");
    let store = redis.store().replace("redis://", "redis://guard:password@");
    let guard = Guard::start(&hermes, &format!("{QUEUED}max_body = '2MiB'\n{store}"));
    assert_eq!(guard.admin_get("/readyz").status, 200);
    guard.send(&large(0, 1_500_000)).is(200, "queued");
    assert_eq!(hermes.await_runs(1), [0]);
    guard.cli("doctor").says("may not run INFO");
}

#[test]
fn a_full_redis_keeps_its_connection_and_shows_as_full() {
    let (hermes, redis) = (Mock::stopped(), Redis::start());
    let guard = Guard::start(&hermes, &format!("{QUEUED}{}", redis.store()));
    redis.query::<()>("CONFIG SET maxmemory 1");
    let connections = || redis.info("total_connections_received").parse::<u32>().unwrap();
    let before = connections();
    for n in 0..30 {
        guard.send(&large(n, 10)).is(503, "store_unavailable");
    }
    assert!(connections() < before + 5);
    guard.await_metric("store_full", 1);
    guard.cli("status").exits(0).says("OOM");
}

#[test]
fn in_a_full_redis_delivered_bodies_give_way_to_new_events() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    redis.query::<()>("CONFIG SET maxmemory 12mb");
    let guard = Guard::start(&hermes, &format!("{QUEUED}max_body = '25MiB'\n{}", redis.store()));
    for n in 0..40 {
        guard.send(&large(n, 500_000)).is(200, "queued");
        guard.await_metric("queue_depth route=q", 0);
    }
    eventually("the metric to rise", || guard.metric("store_evicted_bodies_total") > Some(0.0));
    assert_eq!(hermes.await_runs(40), Vec::from_iter(0..40));

    let kept = || redis.query::<Vec<String>>("KEYS *parcel*").len();
    let before = kept();
    guard.send(&large(100, 10_000_000)).is(503, "store_unavailable");
    assert_eq!(kept(), before, "bodies were given up in vain");
    guard.send(&large(101, 3_000_000)).is(200, "queued");
}

#[test]
fn a_large_event_on_a_slow_link_gets_through_and_holds_up_no_other_route() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let link = Link::to(redis.port.address, 2e6);
    let store = redis.store().replace(&redis.port.number(), &link.port.number());
    let guard = Guard::start(&hermes, &format!("{QUEUED}max_body = '8MiB'\n[routes.r]\n{store}"));
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| {
            guard.send(&large(0, 6_000_000)).is(200, "queued");
            enqueue(&guard, [1]);
            guard.await_state("e1", "delivered");
        });
        for n in (100..).take_while(|_| !sending.is_finished()) {
            guard.send(&v2("r", event(n))).is(202, "accepted");
            let_pass(0.1);
        }
    });
    assert!(hermes.runs().iter().any(|run| run.body == large(0, 6_000_000).body));
    assert_eq!(redis.query::<Vec<String>>("KEYS *staged*"), [""; 0]);
}

#[test]
fn replays_of_recent_events_commit_nothing() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    // The history would write their count, once a second.
    let config = "history.enabled = false\n[routes.r]\nscheme = 'github'\nrate = '1/day'\nevents = ['push']";
    let guard = Guard::start(&hermes, &format!("{config}\n{}", redis.store()));
    let numbered = |n: usize| github("r", event(n), &n.to_string());
    let captured =
        [(numbered(0), 200), (numbered(1), 429), (numbered(2).with("X-GitHub-Event", "star"), 200)];
    captured.iter().for_each(|(hook, _)| drop(guard.send(hook)));
    let before = redis.info("cmdstat_evalsha");
    for (hook, status) in captured.iter().cycle().take(30) {
        assert_eq!(guard.send(hook).status, *status);
    }
    assert_eq!(redis.info("cmdstat_evalsha"), before);
}

#[test]
fn a_direct_delivery_takes_two_commits_and_no_other_read() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let config = format!("history.enabled = false\n[routes.r]\nrate = '1000/day'\n{}", redis.store());
    let guard = crate::clock::without_timers(Guard::new(&hermes, &config));
    guard.run();
    guard.send(&v2("r", event(0)).id("0")).is(202, "accepted");
    let calls = |command: &str| -> usize {
        redis.info(&format!("cmdstat_{command}")).split(['=', ',']).nth(1).unwrap().parse().unwrap()
    };
    let (commits, times) = (calls("evalsha"), calls("time"));
    for n in 1..=50 {
        guard.send(&v2("r", event(n)).id(&n.to_string())).is(202, "accepted");
    }
    assert_eq!(calls("evalsha") - commits, 100);
    // Each commit asks the time, and so does each round trip. The rest is what a guard does at its start.
    assert!((200..210).contains(&(calls("time") - times)));
}

#[test]
fn scripts_that_redis_has_dropped_are_loaded_again_and_fail_no_request() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guard = Guard::start(&hermes, &format!("{QUEUED}{}", redis.store()));
    for n in 0..3 {
        redis.query::<()>("SCRIPT FLUSH");
        enqueue(&guard, [n]);
    }
    assert_eq!(hermes.await_runs(3), [0, 1, 2]);
}

#[test]
fn the_newest_deliveries_of_many_routes_are_listed_in_order() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let routes = String::from_iter((0..70).map(|n| format!("[routes.r{n}]\n")));
    let guard = Guard::start(&hermes, &format!("{routes}{}", redis.store()));
    for n in 0..210 {
        // The first route has more than one page of them.
        let route = format!("r{}", if n % 2 == 0 { 0 } else { n % 70 });
        guard.send(&v2(&route, event(n)).id(&n.to_string())).is(202, "accepted");
        let_pass(0.002);
    }
    let listed =
        Vec::from_iter(guard.deliveries("").iter().map(|row| row["id"].as_str().unwrap().to_owned()));
    assert_eq!(listed, Vec::from_iter((110..210).map(|n| n.to_string())));
}

#[test]
fn a_password_in_the_url_makes_the_configuration_a_file_of_secrets() {
    let unused = Port::reserve();
    for (credentials, is_secret) in [(":the-password@", true), ("", false)] {
        let url = format!("redis://{credentials}{}", unused.address);
        let guard = Guard::new(&Mock::stopped(), &format!("store = {{ engine = 'redis', url = '{url}' }}"));
        std::fs::set_permissions(guard.path("guard.toml"), PermissionsExt::from_mode(0o644)).unwrap();
        assert_eq!(guard.cli("doctor").text().contains("guard.toml holds secrets"), is_secret, "{url}");
    }
}
