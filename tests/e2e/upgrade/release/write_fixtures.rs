//! Has the release write `tests/fixtures/format-1`.

use std::fs;
use std::time::Duration;

use redis::Commands;

use crate::as_release;
use crate::rig::fixture::*;
use crate::rig::{Engine, Rig, call};
use crate::support::*;

#[test]
#[ignore = "it replaces the fixtures: scripts/test-upgrade --write-fixtures"]
fn the_release_writes_the_fixtures() {
    for engine in [Engine::Sqlite, Engine::Redis] {
        let mut rig = Rig::empty(engine, Duration::ZERO);
        rig.guard = as_release(rig.guard);
        rig.guard.cli("--version").exits(0).says("0.1.0");
        fs::create_dir_all(path(engine, "")).unwrap();

        rig.guard.run();
        settle_events(&rig);
        let answer = rig.guard.send(&answered_call());
        assert_eq!([answer.status, rig.guard.send(&call("spent", "Once", "once")).status], [200, 200]);
        fs::write(path(engine, "answer.json"), answer.text).unwrap();
        // A start empties the `-wal` file, which keeps the fixture small.
        rig.guard.stop();
        rig.guard.run();
        kill_with_requests_in_flight(&rig);

        match engine {
            Engine::Sqlite => save_sqlite(&rig),
            Engine::Redis => save_redis(&rig),
        }
        // Until then, the events that were in flight are listed as `sending`.
        eventually("the leases to lapse", || rig.guard.deliveries("--state sending").is_empty());
        let list = rig.guard.cli("deliveries list --json").exits(0);
        fs::write(path(engine, "deliveries.json"), list.stdout).unwrap();
    }
}

fn settle_events(Rig { guard, hermes, .. }: &Rig) {
    let enqueue = |event: Event, acts: &[Act], state| {
        hermes.mock.script(acts.iter().copied());
        guard.send(&event.hook()).is(200, "queued");
        guard.await_state(&event.id(), state);
    };
    enqueue(DELIVERED, &[], "delivered");
    enqueue(IGNORED, &[Act::Ignore], "ignored");
    guard.send(&FILTERED.hook().with("X-GitHub-Event", "star")).is(200, "ignored");
    enqueue(PARKED, &[Act::Status(500); 5], "parked");
    enqueue(PACED[0], &[], "delivered");
    enqueue(PACED[1], &[], "waiting");

    // The route is paused while Hermes holds back the fourth failure.
    let before = hermes.mock.requests().len();
    hermes.mock.script([Act::Status(500), Act::Status(500), Act::Status(500), Act::FailDeliverySlowly]);
    guard.send(&FAILING.hook()).is(200, "queued");
    hermes.mock.await_requests(before + 4);
    guard.cli("pause flaky").exits(0);
    hermes.mock.release();
    assert_eq!(guard.await_state(&FAILING.id(), "waiting")["attempts"], 4);

    hermes.mock.script([Act::Accept, Act::Status(500), Act::LoseAnswer]);
    for (event, state) in
        [(DIRECT_DELIVERED, "delivered"), (DIRECT_FAILED, "failed"), (DIRECT_UNKNOWN, "unknown")]
    {
        guard.send(&event.hook());
        guard.await_state(&event.id(), state);
    }
    guard.send(&LIMITED[0].hook()).is(202, "accepted");
    guard.send(&LIMITED[1].hook()).is(429, "rate_limited");
}

fn kill_with_requests_in_flight(Rig { guard, hermes, .. }: &Rig) {
    let (requests, calls) = (hermes.mock.requests().len(), hermes.calls().len());
    hermes.mock.script([Act::Stall; 2]);
    guard.send(&SENDING.hook()).is(200, "queued");
    let mut connections = [guard.connect(), guard.connect()];
    connections[0].write(DIRECT_SENDING.hook().bytes());
    connections[1].write(cut_off_call().bytes());
    hermes.mock.await_requests(requests + 2);
    eventually("the call to reach Hermes", || hermes.calls().len() > calls);
    guard.cli("pause orders").exits(0);
    for event in WAITING {
        guard.send(&event.hook()).is(200, "queued");
    }
    guard.kill();
}

fn save_sqlite(rig: &Rig) {
    for (name, has_last_event) in [("guard.db", false), ("guard.db-wal", true)] {
        let bytes = fs::read(rig.guard.path("state").join(name)).unwrap();
        let found = memchr::memmem::find(&bytes, WAITING[2].id().as_bytes()).is_some();
        assert_eq!(found, has_last_event, "a checkpoint came just before the kill; run this again");
        fs::write(path(Engine::Sqlite, name), bytes).unwrap();
    }
}

/// As commands for `redis-cli`, which any version of Redis takes and a person can read.
fn save_redis(rig: &Rig) {
    let mut redis = rig.redis();
    let mut keys: Vec<String> = redis.keys("*").unwrap();
    keys.sort();
    let mut commands = String::new();
    for key in keys {
        let value: Vec<u8> = redis.get(&key).unwrap();
        let expiry = match redis.pexpire_time::<_, i64>(&key).unwrap() {
            -1 => String::new(),
            millis => format!(" PXAT {millis}"),
        };
        commands += &format!("SET {key} \"{}\"{expiry}\n", value.escape_ascii());
    }
    fs::write(path(Engine::Redis, "keys.redis"), commands).unwrap();
}
