//! Queries on a large history, what they cost intake, and what the history costs a request.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::event::{Event, KIB};
use crate::guard::{self, Guard};
use crate::latency;
use crate::load::{Expected, Load, RunLength};
use crate::report::{self, median, met_or_missed, number, percentile, spread};
use crate::rig::Rig;

const ROUTES: usize = 10;
const TRIES: usize = 9;
const MOST_FILTER_MS: f64 = 100.0;
const MOST_SEARCH_MS: f64 = 1000.0;
const MOST_RING_COST: f64 = 0.03;

pub async fn run(rig: &Rig) -> Result<Value> {
    let costs = costs(rig).await?;
    let guard = Guard::start(rig, ROUTES + 1, guard::SQLITE).await?;
    // The oldest entry is the only one of its route, so a query for it finds nothing until the very end.
    let lone = Load::new(vec![Event::authentic(ROUTES, KIB)], Expected::Forwarded);
    lone.measure(&guard.process, &guard.target, &rig.sink, RunLength::Requests(1)).await?;
    let oldest = guard.ask(&page(json!({}))).await?["entries"][0].clone();

    let load =
        Load::new((0..ROUTES).map(|route| Event::authentic(route, KIB)).collect(), Expected::Forwarded);
    let (mut entries, mut sizes) = (1, Vec::new());
    for size in rig.sized([100_000, 1_000_000], [2000, 20_000]) {
        eprintln!("filling the history to {size} entries");
        load.measure(&guard.process, &guard.target, &rig.sink, RunLength::Requests(size - entries)).await?;
        entries = size;
        sizes.push(queries(&guard, size, &oldest).await?);
    }
    Ok(json!({ "costs": costs, "sizes": sizes, "intake": intake(rig, &guard).await? }))
}

fn page(mut selection: Value) -> Value {
    selection["limit"] = 100.into();
    json!({ "Store": { "History": selection } })
}

async fn queries(guard: &Guard, size: u64, oldest: &Value) -> Result<Value> {
    let traffic = json!({ "Store": { "Traffic": { "since": 0, "buckets": 100 } } });
    let counted = guard.ask(&traffic).await?["ok"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_u64)
        .sum::<u64>();
    ensure!(counted == size, "the history has {counted} entries, and not {size}");
    let soon_after_oldest =
        oldest["at"].as_str().unwrap_or_default().parse::<jiff::Timestamp>()?.as_millisecond() + 1000;
    let cases = [
        ("The newest page", page(json!({})), Some(100), MOST_FILTER_MS),
        ("A page of one route", page(json!({ "route": "r3" })), Some(100), MOST_FILTER_MS),
        ("A page far back in time", page(json!({ "until": soon_after_oldest })), None, MOST_FILTER_MS),
        (
            "A route with only the oldest entry",
            page(json!({ "route": oldest["route"] })),
            Some(1),
            MOST_FILTER_MS,
        ),
        ("An outcome that no entry has", page(json!({ "outcomes": ["parked"] })), Some(0), MOST_FILTER_MS),
        (
            "The oldest entry's story",
            json!({ "Store": { "Story": { "id": oldest["id"] } } }),
            None,
            MOST_FILTER_MS,
        ),
        ("The chart of all traffic", traffic, None, MOST_FILTER_MS),
        (
            "A search for the oldest ID",
            page(json!({ "search": oldest["delivery_id"] })),
            Some(1),
            MOST_SEARCH_MS,
        ),
    ];
    let mut rows = Vec::new();
    for (name, command, expected, most) in cases {
        let mut times = Vec::new();
        for _ in 0..TRIES {
            let started = Instant::now();
            let found = guard.ask(&command).await?["entries"].as_array().map(Vec::len);
            times.push(started.elapsed().as_secs_f64() * 1e3);
            ensure!(expected.is_none() || found == expected, "{name}: found {found:?}");
        }
        rows.push([
            name.into(),
            spread(&times, |&time| time),
            met_or_missed(percentile(times, 100.0) <= most),
        ]);
    }
    let file = std::fs::metadata(guard.process.folder().join("state/history/guard.db"))?.len() as f64
        / f64::from(1 << 20);
    let resident = guard.process.resident_mib()?;
    let caption = format!(
        "## History of {size} entries\n\nIts file has {} MiB, and the guard holds {} MiB after these queries. Each should \
         take at most {MOST_FILTER_MS} ms, and a search {MOST_SEARCH_MS}.",
        number(file),
        number(resident)
    );
    report::table(&caption, ["Query", "ms", "Target, for the slowest"], rows.clone());
    Ok(json!({ "entries": size, "file_mib": file, "resident_mib": resident, "queries": rows }))
}

/// The guard has one core, which the searches keep busy.
async fn intake(rig: &Rig, guard: &Guard) -> Result<Value> {
    let alone = latency::added(rig, &guard.target).await?;
    let search_forever = async {
        loop {
            guard.ask(&page(json!({ "search": "in no entry" }))).await?;
        }
    };
    let searched = tokio::select! {
        added = latency::added(rig, &guard.target) => added?,
        failure = search_forever => return failure,
    };
    let row = |name: &str, added: [f64; 3]| {
        let [p50, p90, p99] = added.map(number);
        [name.into(), p50, p90, p99]
    };
    report::table(
        "Milliseconds added to events at an everyday rate, on that guard.",
        ["", "p50", "p90", "p99"],
        [row("Alone", alone), row("During one full search after another", searched)],
    );
    Ok(json!({ "alone": alone, "searched": searched }))
}

/// Two guards take turns, and are both replaced now and then, since one process can be luckier than another.
async fn costs(rig: &Rig) -> Result<Value> {
    let cases = [
        ("Forged, 1 KiB", Load::new(vec![Event::forged(KIB)], Expected::Refused), 30_000),
        ("Valid, 1 KiB, SQLite store", Load::new(vec![Event::authentic(0, KIB)], Expected::Forwarded), 5000),
    ];
    let mut rows = Vec::new();
    for (name, load, requests) in cases {
        let mut pairs = Vec::new();
        for _ in 0..rig.sized(8, 1) {
            let guards =
                [Guard::start(rig, 1, "history.enabled = false").await?, Guard::start(rig, 1, "").await?];
            for order in [[0, 1], [1, 0], [0, 1], [1, 0]] {
                let mut cpu_us = [0.0; 2];
                for turn in order {
                    let Guard { process, target, .. } = &guards[turn];
                    cpu_us[turn] =
                        load.measure(process, target, &rig.sink, RunLength::Requests(requests)).await?.cpu_us;
                }
                pairs.push(cpu_us);
            }
        }
        let added = [25.0, 50.0, 75.0]
            .map(|percent| percentile(pairs.iter().map(|[off, on]| on / off - 1.0), percent));
        let [low, middle, high] = added.map(|added| format!("{:+.1}%", added * 100.0));
        rows.push([
            name.into(),
            number(median(&pairs, |[off, _]| *off)),
            number(median(&pairs, |[_, on]| *on)),
            format!("{middle} ({low} to {high})"),
            if load.expected == Expected::Refused {
                met_or_missed(added[1] < MOST_RING_COST)
            } else {
                String::new()
            },
        ]);
    }
    report::table(
        "## What the history costs\n\nCPU µs a request, and the median and quartiles of what it adds in a pair of rounds.",
        ["Case", "Off", "On", "Added", "Target"],
        rows.clone(),
    );
    Ok(json!(rows))
}
