//! `store copy` and `store backup`.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::large;
use crate::queue::{QUEUED, enqueue, hook};
use crate::support::*;

fn routes(store: &str) -> String {
    format!("{QUEUED}max_body = '2MiB'\n[routes.r]\nrate = '1/day'\n{store}")
}

fn copy(from: &Guard, to: &Guard) -> Output {
    from.cli(&format!("store copy --to {}", to.path("guard.toml").display()))
}

#[test]
fn a_store_moves_to_redis_and_back_with_all_that_it_holds() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let first = Guard::start(&hermes, &routes(""));
    let direct = v2("r", event(100)).id("a");
    first.send(&direct).is(202, "accepted");
    first.cli("pause").exits(0);
    first.send(&large(0, 1_500_000)).is(200, "queued");
    enqueue(&first, 1..3);
    let listed = first.deliveries("");
    first.stop();

    let [second, third] = [&redis.store(), ""].map(|store| Guard::new(&hermes, &routes(store)));
    for (from, to) in [(&first, &second), (&second, &third)] {
        copy(from, to).exits(0).says("copied");
        assert_eq!(to.deliveries(""), listed);
        assert!(to.outcomes("").contains(&"pause".into()));
    }
    for guard in [&second, &third] {
        guard.run();
        guard.send(&direct.id("b")).is(409, "replay");
        guard.send(&hook(1)).is(200, "duplicate");
        guard.send(&v2("r", event(101))).is(429, "rate_limited");
        guard.await_metric("queue_paused route=q", 1);
        assert!(!guard.log().contains("lost its records"));
    }
    // A waiting event has no expiry, and any other record keeps its own.
    let lives = |pattern: &str| {
        let keys: Vec<String> = redis.query(&format!("KEYS {pattern}"));
        Vec::from_iter(keys.iter().map(|key| redis.query::<i64>(&format!("TTL {key}"))))
    };
    assert_eq!(lives("*{q}:parcel:*"), [-1; 3]);
    assert!(lives("*{r}:name:*").iter().all(|life| (1..=8 * 86_400).contains(life)));

    second.stop();
    third.cli("resume").exits(0);
    assert_eq!(hermes.await_runs(4), [100, 0, 1, 2]);
    assert_eq!(hermes.runs()[1].body, large(0, 1_500_000).body);
}

#[test]
fn a_copy_is_refused_while_either_store_is_in_use_or_the_new_one_has_records() {
    let (hermes, redis) = (Mock::stopped(), Redis::start());
    let [local, shared] = ["", &redis.store()].map(|store| Guard::start(&hermes, &routes(store)));
    enqueue(&local, [0]);
    copy(&local, &shared).exits(1).says("a guard is running on").says("guard.db");
    local.stop();
    copy(&local, &shared).exits(1).says("a guard is running on redis");
    shared.stop();
    copy(&local, &local).exits(1).says("the same store");
    local.cli("store copy --to redis://:password@localhost").exits(1).says("not a URL");
    // A guard that has run, and taken no event, leaves its store fit to be filled.
    copy(&local, &shared).exits(0);
    copy(&local, &shared).exits(1).says("has records already");
    copy(&shared, &local).exits(1).says("has records already");
    assert_eq!((local.deliveries("").len(), shared.deliveries("").len()), (1, 1));
}

#[test]
fn a_copy_that_was_cut_short_serves_no_guard_and_can_be_run_again() {
    let (hermes, redis) = (Mock::stopped(), Redis::start());
    let [local, shared] = ["", &redis.store()].map(|store| Guard::new(&hermes, &routes(store)));
    local.run();
    for n in 0..8 {
        local.send(&large(n, 900_000)).is(200, "queued");
    }
    local.stop();
    redis.query::<()>("CONFIG SET maxmemory 5mb");
    copy(&local, &shared).exits(1).says("the copy is not whole").says("OOM");
    redis.query::<()>("CONFIG SET maxmemory 0");

    shared.run();
    shared.send(&hook(100)).is(503, "store_unavailable");
    shared.cli("status").says("has not finished");
    shared.cli("store backup half.db").exits(1).says("has not finished");
    shared.stop();
    local.cli("deliveries forget q e0").exits(0);
    copy(&local, &shared).exits(0);
    assert_eq!(shared.deliveries(""), local.deliveries(""));
}

#[test]
fn a_backup_that_is_taken_under_load_is_of_one_instant() {
    let redis = Redis::start();
    for store in ["", &redis.store()] {
        let (away, hermes) = (Mock::stopped(), Mock::start());
        let guard = Guard::start(&away, &routes(store));
        // Enough records for several steps of the backup.
        at_once(8, |sender| enqueue(&guard, (sender..600).step_by(8)));
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                at_once(4, |sender| {
                    enqueue(&guard, (600 + sender..5000).step_by(4).take_while(|_| !is_over.load(Relaxed)));
                })
            });
            eventually("the load", || guard.metric("queue_depth route=q") > Some(610.0));
            // As another user may have left it.
            std::os::unix::fs::symlink("guard.toml", guard.path("backup.db.new")).unwrap();
            let backup = guard.cli("store backup backup.db");
            is_over.store(true, Relaxed);
            backup.exits(0);
        });
        assert_eq!(guard.path("backup.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        guard.cli("store backup backup.db").exits(1).says("exists already");

        let restored = Guard::new(&hermes, &routes(""));
        restored.cli(&format!("store copy --from {}", guard.path("backup.db").display())).exits(0);
        // Each waiting event has a delivery, two aliases, a body and a slot, and the queue counts it.
        let count = |tag: &str| -> u32 {
            let sql = format!("SELECT count(*) FROM entries WHERE scope = 'q' AND hex(key) LIKE '{tag}%'");
            super::database(&restored).query_one(&sql, [], |row| row.get(0)).unwrap()
        };
        let events = count("01");
        assert!(events > 610);
        assert_eq!(["02", "03", "05"].map(count), [2 * events, events, events]);
        restored.cli("pause").exits(0);
        restored.run();
        restored.await_metric("queue_depth route=q", events);
    }
}

#[test]
fn what_is_no_store_is_refused_and_nothing_is_left_behind() {
    let guard = Guard::new(&Mock::stopped(), QUEUED);
    guard.cli("store backup backup.db").exits(1).says("there is no store in");
    rusqlite::Connection::open(guard.path("other.db")).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    guard.cli("store copy --from other.db").exits(1).says("not a store of hermes-guard's");
    guard.write("empty.db", "");
    guard.cli("store copy --from empty.db").exits(1).says("empty.db is empty");
    guard.cli("store copy --from absent.db").exits(1).says("cannot read absent.db");
    guard.cli("store copy --to other.db").exits(1).says("other.db is a backup");
    guard.configure("store.engine = 'memory'");
    guard.cli("store backup backup.db").exits(1).says("use SQLite or Redis");
    assert!(["backup.db", "state/guard.db"].iter().all(|file| !guard.path(file).exists()));
}
