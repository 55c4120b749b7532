//! The days that the promise is for. No command is typed in any of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::rig::*;
use crate::support::*;
use crate::{Guards, Start, on_both_stores};

on_both_stores!(
    a_burst_is_reviewed_exactly_once_though_hermes_restarts,
    an_outage_of_the_provider_posts_no_error_and_uses_up_no_retries,
    every_event_succeeds_or_is_parked_while_hermes_and_the_guard_are_killed_at_random
);

fn a_burst_is_reviewed_exactly_once_though_hermes_restarts(start: Start) {
    let hermes = running(hermes_with(json!({})));
    let guards = start(&hermes, "defaults.delivery = 'queued'\nroutes = { r = {}, other = {} }");
    for n in 0..40 {
        guards.nth(n).send(&task("r", &format!("pr{n}"), "[[slow:6]]")).is(200, "queued");
    }
    eventually("the second batch to be at the model", || hermes.count("<pr") >= 16);
    let waiting = guards.nth(0).status()["queues"][1]["waiting"].as_u64().unwrap();
    assert!(waiting >= 16, "the backlog stays in the queue: {waiting}");
    hermes.restart("TERM");

    // It comes last, and does not wait for the burst.
    guards.nth(0).send(&task("other", "pr40", "[[slow:6]]")).is(200, "queued");
    hermes.await_runs("<pr40>", 1);
    assert_eq!(runs_of(&hermes, "pr39"), 0);

    let rows = await_all_ended(&guards, 41);
    assert_eq!(tally(&rows), [("delivered: succeeded".into(), 41)].into());
    assert!(rows.iter().any(|row| row["run"]["retries"] == 1), "the restart interrupted no run");
    assert_eq!(comments(&hermes), answers("pr", 0..41));
    assert_eq!(most_at_once(&hermes), 8);
}

fn an_outage_of_the_provider_posts_no_error_and_uses_up_no_retries(start: Start) {
    let hermes = running(hermes_with(json!({})));
    let guards =
        start(&hermes, "runs.budget = '14 runs/day'\nroutes.r = { delivery = 'queued', runs.retries = 1 }");
    let send = |n: usize| _ = guards.nth(n).send(&task("r", &format!("pr{n}"), "")).is(200, "queued");
    (0..3).for_each(send);
    await_all_ended(&guards, 3);

    hermes.set_outage(500);
    (3..13).for_each(send);
    guards.nth(0).await_metric("provider_down", 1);
    guards.nth(1).cli("status").says("FAILING since");
    // Many times longer than one retry would last.
    let_pass(75.0);
    let tried = hermes.count("<pr") - 3;
    assert!(tried < 20, "the queue was not held: {tried} runs");
    assert_eq!(comments(&hermes), answers("pr", 0..3));

    hermes.set_outage(0);
    assert_eq!(tally(&await_all_ended(&guards, 13)), [("delivered: succeeded".into(), 13)].into());
    assert_eq!(comments(&hermes), answers("pr", 0..13));
    guards.nth(1).await_metric("provider_down", 0);
}

fn every_event_succeeds_or_is_parked_while_hermes_and_the_guard_are_killed_at_random(start: Start) {
    const EVENTS: usize = 200;
    let hermes = running(hermes_with(json!({})));
    let guards = start(
        &hermes,
        "runs.max_concurrent = 4\ndefaults.delivery = 'queued'\nroutes = { r = {}, other = {} }",
    );
    let seed = std::env::var("CRASH_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (is_over, mut random) = (&AtomicBool::new(false), fastrand::Rng::with_seed(seed));
    // Returns how often it has struck.
    let harass = |mut random: fastrand::Rng, seconds: std::ops::Range<u64>, strike: &dyn Fn(usize)| {
        let mut strikes = 0;
        loop {
            let_pass(random.u64(seconds.start * 1000..seconds.end * 1000) as f64 / 1000.0);
            if is_over.load(Ordering::Relaxed) {
                return strikes;
            }
            strike(random.usize(..6));
            strikes += 1;
        }
    };
    let (for_hermes, for_guards) = (random.fork(), random.fork());
    let (hermes_kills, guard_kills) = thread::scope(|scope| {
        let restart = |n| hermes.restart(if n < 4 { "KILL" } else { "TERM" });
        let hermes_kills = scope.spawn(move || harass(for_hermes, 18..40, &restart));
        let restart = |n| {
            guards.nth(n).kill();
            guards.nth(n).run();
        };
        let guard_kills = scope.spawn(move || harass(for_guards, 3..15, &restart));
        for n in 0..EVENTS {
            let script = if n % 3 == 0 {
                format!("[[sh:echo e{n} >> tool-log]] [[slow:1]]")
            } else {
                "[[slow:1]]".into()
            };
            let hook = task(["r", "other"][n % 2], &format!("e{n}"), &script);
            eventually("a 2xx", || guards.nth(n / 2).try_send(&hook).is_ok_and(|answer| answer.is_success()));
        }
        let has_reached = |n: usize| [n, n + 1].iter().all(|n| runs_of(&hermes, &format!("e{n}")) > 0);
        let deadline = now() + 1200;
        while !(190..EVENTS - 1).any(has_reached) && now() < deadline {
            let_pass(2.0);
        }
        is_over.store(true, Ordering::Relaxed);
        (hermes_kills.join().unwrap(), guard_kills.join().unwrap())
    });

    let rows = await_all_ended(&guards, EVENTS);
    println!("Hermes ended {hermes_kills} times, a guard {guard_kills} times: {:?}", tally(&rows));
    let (comments, tool_log) = (comments(&hermes), hermes.lines_of("tool-log"));
    for row in &rows {
        let (id, run) = (row["id"].as_str().unwrap(), &row["run"]);
        let posts = comments.iter().filter(|line| **line == format!("answer to {id}")).count();
        let tool_runs = tool_log.iter().filter(|line| *line == id).count();
        assert!(
            tool_runs <= run["tools"]["terminal"].as_u64().unwrap_or(0) as usize && tool_runs <= 1,
            "{row}"
        );
        match (run["state"].as_str().unwrap(), run["target"].as_str().unwrap()) {
            ("succeeded", "sent") => assert_eq!(posts, 1, "{row}"),
            ("succeeded", target) => assert!(posts <= usize::from(target == "unknown"), "{row}"),
            _ => assert!(row["state"] == "parked" && run["reason"].is_string() && posts == 0, "{row}"),
        }
    }
    assert!(comments.iter().all(|line| line.starts_with("answer to e")), "{comments:?}");
    assert!(hermes_kills >= 2 && guard_kills >= 2);
    assert_eq!(most_at_once(&hermes), 4);
}

/// Each event may take as long as a test's deadline.
#[track_caller]
fn await_all_ended(guards: &Guards, count: usize) -> Vec<Value> {
    let mut ended = Vec::new();
    while ended.len() < count {
        ended = wait_for("another run to end", || {
            let_pass(1.0);
            let mut rows = guards.nth(0).deliveries("--limit 1000");
            rows.retain(|row| row["run"]["final"] == true);
            (rows.len() > ended.len()).then_some(rows)
        });
    }
    ended
}

fn tally(rows: &[Value]) -> BTreeMap<String, usize> {
    let mut tally = BTreeMap::new();
    rows.iter().for_each(|row| *tally.entry(ending(row)).or_default() += 1);
    tally
}

/// The most runs that were open at once, by the plugin's own records.
fn most_at_once(hermes: &RealHermes) -> i64 {
    let records = rusqlite::Connection::open(hermes.home().join("hermes-guard-runs.db")).unwrap();
    let query = "WITH spans AS (SELECT run ->> 'accepted_at' AS began, ended_at FROM runs)
                 SELECT max((SELECT count(*) FROM spans AS b WHERE a.began BETWEEN b.began AND b.ended_at))
                 FROM spans AS a";
    records.query_row(query, [], |row| row.get(0)).unwrap()
}
