//! Indexing the deliveries that the release left in Redis.

use super::rig::fixture::{Event, WAITING, list};
use super::rig::{Engine, Rig, multiply};

const NO_ROOM: &str = "Redis has no room to index the deliveries of version 0.1.0";

fn set_maxmemory(rig: &Rig, bytes: u64) {
    redis::cmd("CONFIG").arg(("SET", "maxmemory", bytes)).exec(&mut rig.redis()).unwrap();
}

#[test]
fn the_index_leaves_the_last_of_maxmemory_to_new_events() {
    let rig = Rig::load(Engine::Redis);
    let added = multiply::add(&rig, 24_000).count();
    let memory: redis::InfoDict = redis::cmd("INFO").arg("memory").query(&mut rig.redis()).unwrap();
    // Less than the index of these deliveries takes.
    set_maxmemory(&rig, memory.get::<u64>("used_memory").unwrap() + (600 << 10));
    rig.guard.run();
    rig.guard.await_log(&[NO_ROOM]);
    rig.guard.cli("deliveries list").exits(1).says(NO_ROOM);
    rig.guard.cli(&format!("deliveries show {}", WAITING[0].arguments())).exits(0);
    rig.guard.send(&Event("orders", 900).hook()).is(200, "queued");
    assert_eq!(rig.guard.metric("store_evicted_bodies_total"), Some(0.0));

    set_maxmemory(&rig, 0);
    rig.guard.await_log(&["indexed the deliveries of version 0.1.0"]);
    assert_eq!(rig.guard.deliveries("--limit 10000").len(), list(Engine::Redis).len() + added + 1);
    assert_eq!(rig.guard.log().matches(NO_ROOM).count(), 1);
}
