//! What the guard adds to an event's time at an everyday rate, and what it holds while idle.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::event::{Event, KIB};
use crate::guard::{self, Guard};
use crate::report::{self, number, percentile, verdict};
use crate::rig::Rig;
use crate::wire::Target;

const PER_SECOND: u32 = 100;
const MOST_ADDED_MS: f64 = 1.0;
const MOST_IDLE_MIB: f64 = 20.0;

pub async fn run(rig: &Rig) -> Result<Value> {
    let guard = Guard::start(rig, 1, guard::SQLITE).await?;
    sleep(Duration::from_secs(3)).await;
    let idle = guard.process.resident_mib()?;

    let (events, before) = (PER_SECOND * rig.sized(30, 3), rig.sink.authentic());
    let mut event = Event::authentic(0, 8 * KIB);
    let mut ways = [
        (Target::plain(rig.sink.address).connect().await?, Vec::new()),
        (guard.target.connect().await?, Vec::new()),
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
    let (after, [(_, direct), (_, guarded)]) = (guard.process.resident_mib()?, ways);

    let times = |percent| {
        let [direct, guarded] = [&direct, &guarded].map(|times| percentile(times.iter().copied(), percent));
        let target = if percent == 99.0 { verdict(guarded - direct < MOST_ADDED_MS) } else { String::new() };
        [format!("p{percent}"), number(direct), number(guarded), number(guarded - direct), target]
    };
    report::table(
        &format!(
            "## Latency\n\n{events} events of 8 KiB at {PER_SECOND} a second, on SQLite, over one kept connection. \
             The guard, with its TLS, should add under {MOST_ADDED_MS} ms at p99."
        ),
        ["", "Straight to the sink, ms", "Through the guard, ms", "Added, ms", "Target"],
        [50.0, 90.0, 99.0].map(times),
    );
    report::table(
        &format!("Resident memory, which should be under {MOST_IDLE_MIB} MiB when idle."),
        ["", "MiB", "Target"],
        [
            ["Idle".into(), number(idle), verdict(idle < MOST_IDLE_MIB)],
            ["After those events".into(), number(after), String::new()],
        ],
    );
    Ok(json!({ "idle_mib": idle, "after_mib": after, "direct_ms": direct, "guarded_ms": guarded }))
}
