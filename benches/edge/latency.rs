//! What the guard adds to an event's time at an everyday rate, and what it holds while idle.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::event::{Event, KIB};
use crate::guard::{self, Guard};
use crate::report::{self, met_or_missed, number, percentile};
use crate::rig::Rig;
use crate::rivals;
use crate::wire::Target;

const PER_SECOND: u32 = 100;
const MOST_ADDED_MS: f64 = 1.0;
const MOST_IDLE_MIB: f64 = 20.0;

pub async fn run(rig: &Rig) -> Result<Value> {
    let guard = Guard::start(rig, 1, guard::SQLITE).await?;
    sleep(Duration::from_secs(3)).await;
    let idle = guard.process.resident_mib()?;
    let sqlite = added(rig, &guard.target).await?;
    let after = guard.process.resident_mib()?;
    drop(guard);
    // These two show how much of it is the store's, and how much any proxy's on this machine.
    let guard = Guard::start(rig, 1, guard::MEMORY).await?;
    let memory = added(rig, &guard.target).await?;
    drop(guard);
    let (_haproxy, target) = rivals::haproxy(rig, rivals::DEFAULT_BUFFER).await?;
    let haproxy = added(rig, &target).await?;

    let row = |name: &str, added: [f64; 3], target| {
        let [p50, p90, p99] = added.map(number);
        [name.into(), p50, p90, p99, target]
    };
    report::table(
        &format!(
            "## Latency\n\nMilliseconds added, with TLS, to events of 8 KiB at {PER_SECOND} a second over one kept \
             connection. On SQLite that should be under {MOST_ADDED_MS} at p99."
        ),
        ["Through", "p50", "p90", "p99", "Target"],
        [
            row("hermes-guard, SQLite", sqlite, met_or_missed(sqlite[2] < MOST_ADDED_MS)),
            row("hermes-guard, memory", memory, String::new()),
            row("HAProxy", haproxy, String::new()),
        ],
    );
    report::table(
        &format!("Resident memory, which should be under {MOST_IDLE_MIB} MiB when idle."),
        ["", "MiB", "Target"],
        [
            ["Idle".into(), number(idle), met_or_missed(idle < MOST_IDLE_MIB)],
            ["After those events".into(), number(after), String::new()],
        ],
    );
    Ok(
        json!({ "idle_mib": idle, "after_mib": after, "added_ms": { "sqlite": sqlite, "memory": memory, "haproxy": haproxy } }),
    )
}

/// By how many milliseconds p50, p90 and p99 through `proxy` exceed those straight to the sink.
pub async fn added(rig: &Rig, proxy: &Target) -> Result<[f64; 3]> {
    let (events, before) = (PER_SECOND * rig.sized(30, 3), rig.sink.authentic());
    let mut event = Event::authentic(0, 8 * KIB);
    let mut ways = [
        (Target::plain(rig.sink.address).connect().await?, Vec::new()),
        (proxy.connect().await?, Vec::new()),
    ];
    // The two ways take turns, so that both meet the same noise.
    let mut turns = interval(Duration::from_secs(1) / PER_SECOND / 2);
    turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for _ in 0..events {
        for (wire, times) in &mut ways {
            turns.tick().await;
            let (request, started) = (event.fresh(), Instant::now());
            wire.write(request).await?;
            wire.read().await?.expect(202)?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
    }
    ensure!(rig.sink.authentic() - before == u64::from(2 * events), "not every event reached the sink");
    Ok([50.0, 90.0, 99.0].map(|percent| {
        let [direct, proxied] = ways.each_ref().map(|(_, times)| percentile(times.iter().copied(), percent));
        proxied - direct
    }))
}
