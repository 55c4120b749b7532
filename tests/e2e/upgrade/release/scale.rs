//! A large store migrates whole, in memory that does not grow with it.

use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::time::Instant;

use crate::rig::fixture::{self, DELIVERED, Event};
use crate::rig::{Engine, Rig, format_of, multiply};
use crate::support::*;

/// What ten times the records may add to the peak: at 1,000,000, under ten bytes for each.
const ALLOWED_GROWTH_KIB: u64 = 8 << 10;
const SENDERS: usize = 4;

#[test]
fn a_large_sqlite_store_migrates_whole_in_flat_memory() {
    assert_flat_memory(Engine::Sqlite);
}

#[test]
fn a_large_redis_store_migrates_whole_in_flat_memory() {
    assert_flat_memory(Engine::Redis);
}

fn assert_flat_memory(engine: Engine) {
    let records = std::env::var("RECORDS").map_or(1_000_000, |records| records.parse().unwrap());
    let [small, large] = [records / 10, records].map(|records| migrate(engine, records));
    assert!(large <= small + ALLOWED_GROWTH_KIB, "the peak grew from {small} KiB to {large} KiB");
}

/// Returns the guard's peak RSS in KiB, from its start until it has answered `deliveries list`.
///
/// Nothing here has the harness's deadline, which is meant for small stores.
fn migrate(engine: Engine, records: u64) -> u64 {
    let rig = Rig::load(engine);
    let numbers = multiply::add(&rig, records);
    let log = File::create(rig.guard.path("log")).unwrap();

    let start = Instant::now();
    let mut process = Process::spawn(rig.guard.command().arg("run").stderr(log));
    // A command that came sooner could migrate the store itself.
    while !rig.guard.read("log").split(|c: char| !c.is_alphanumeric()).any(|word| word == "ready") {
        assert_eq!(process.exited(), None, "{}", rig.guard.read("log"));
        let_pass(0.05);
    }
    assert_eq!(command(&rig, "deliveries list --limit 1").as_array().unwrap().len(), 1);
    let (seconds, peak) = (start.elapsed().as_secs_f64(), peak_rss_kib(process.pid()));
    println!("{engine:?}, {records} records: {seconds:.1} s, peak RSS {:.1} MiB", peak as f64 / 1024.0);

    if engine == Engine::Redis {
        println!("its index takes {} bytes a delivery", index_size(&rig) / (numbers.end - numbers.start));
    }

    assert_lists_each(&rig, numbers.clone());
    assert_has_each_body(&rig, numbers.clone());
    assert_knows_each_id_and_content(&rig, numbers);
    drop(process);
    if engine == Engine::Sqlite {
        assert_eq!(format_of(&rig.sqlite()), 2);
    }
    peak
}

fn assert_lists_each(rig: &Rig, numbers: Range<u64>) {
    let rows = command(rig, &format!("deliveries list --limit {}", numbers.end));
    let rows = rows.as_array().unwrap();
    assert_eq!(rows.len(), fixture::list(rig.engine).len() + numbers.clone().count());
    let delivered = rows.iter().filter(|row| row["state"] == "delivered");
    let ids: HashSet<_> = delivered.map(|row| row["id"].as_str().unwrap()).collect();
    assert_eq!(numbers.into_iter().find(|&n| !ids.contains(&*Event(DELIVERED.0, n).id())), None);
}

/// Only an event whose body is kept can be retried.
fn assert_has_each_body(rig: &Rig, numbers: Range<u64>) {
    let report = command(rig, "deliveries retry orders --since 1d --dry-run");
    // With the fixture's delivered, ignored and parked events.
    assert_eq!(report["retried"], numbers.end - numbers.start + 3, "{report}");
    rig.assert_has_bodies(&[Event(DELIVERED.0, numbers.start), Event(DELIVERED.0, numbers.end - 1)]);
}

fn assert_knows_each_id_and_content(rig: &Rig, numbers: Range<u64>) {
    at_once(SENDERS, |sender| {
        let mut connection = rig.guard.connect();
        for n in numbers.clone().skip(sender).step_by(SENDERS) {
            let event = Event(DELIVERED.0, n);
            let another_body = github(event.0, json!({"not": n}).to_string(), &event.id());
            for (hook, word) in [(event.replay(), "replay"), (another_body, "id_conflict")] {
                rig.guard.send_on(&mut connection, &hook).is(409, word);
            }
        }
    });
}

fn command(rig: &Rig, line: &str) -> Value {
    let output = rig.guard.command().args(line.split(' ')).arg("--json").output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn index_size(rig: &Rig) -> u64 {
    let size = |set| -> u64 {
        let key = format!("hermes-guard:{{{}}}:index:delivery:{set}", DELIVERED.0);
        redis::cmd("MEMORY").arg(("USAGE", key, "SAMPLES", 0)).query(&mut rig.redis()).unwrap()
    };
    size("names") + size("expiries")
}
