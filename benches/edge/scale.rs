//! Whether a request costs more as deliveries are remembered and routes are added.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::event::{Event, KIB};
use crate::guard::{self, Guard};
use crate::load::{Expected, Load, RunLength, Sample};
use crate::report::{self, median, met_or_missed, number, spread};
use crate::rig::Rig;

const ROUNDS: usize = 5;
const MOST_GROWTH: f64 = 0.2;

/// A guard of one size, and what was measured of it.
#[derive(Serialize)]
struct Point {
    store: &'static str,
    routes: usize,
    /// Before the first round. The rounds add their own.
    deliveries: u64,
    rounds: Vec<Sample>,
    resident_mib: f64,
}

pub async fn run(rig: &Rig) -> Result<Value> {
    let (some, many) = rig.sized((100_000, 1_000_000), (2000, 20_000));
    let (memory, sqlite) = (("memory", guard::LARGE_MEMORY), ("SQLite", guard::SQLITE));
    let pairs = [
        compare(rig, memory, [(1, some), (1, many)]).await?,
        compare(rig, sqlite, [(1, some), (1, many)]).await?,
        compare(rig, memory, [(10, some / 10), (1000, some / 10)]).await?,
        compare(rig, sqlite, [(10, some / 10), (1000, some / 10)]).await?,
    ];
    let cpu_us = |point: &Point| median(&point.rounds, |sample| sample.cpu_us);
    let row = |point: &Point, growth: Option<f64>| {
        [
            point.store.into(),
            point.routes.to_string(),
            point.deliveries.to_string(),
            spread(&point.rounds, |sample| sample.cpu_us),
            number(median(&point.rounds, |sample| sample.per_second)),
            number(point.resident_mib),
            growth.map(|growth| format!("{:+.0}%", growth * 100.0)).unwrap_or_default(),
            growth.map(|growth| met_or_missed(growth <= MOST_GROWTH)).unwrap_or_default(),
        ]
    };
    report::table(
        &format!(
            "## Scale\n\nValid events of 1 KiB, spread over all routes; the memory store's `max_size` is raised. \
             From each row to its larger twin, CPU should grow by at most {}%.",
            MOST_GROWTH * 100.0
        ),
        ["Store", "Routes", "Remembered", "CPU µs a request", "Requests/s", "RSS MiB", "Growth", "Target"],
        pairs.iter().flat_map(|[small, large]| {
            [row(small, None), row(large, Some(cpu_us(large) / cpu_us(small) - 1.0))]
        }),
    );
    Ok(json!(pairs))
}

/// Fills two guards through their public ports, to their `(routes, deliveries)`, then measures them in turns.
async fn compare(
    rig: &Rig,
    (store, settings): (&'static str, &str),
    sizes: [(usize, u64); 2],
) -> Result<[Point; 2]> {
    let mut points = sizes.map(|(routes, deliveries)| Point {
        store,
        routes,
        deliveries,
        rounds: Vec::new(),
        resident_mib: 0.0,
    });
    let mut guards = Vec::new();
    for (routes, deliveries) in sizes {
        eprintln!("{store}: {deliveries} deliveries over {routes} route(s)");
        let guard = Guard::start(rig, routes, settings).await?;
        let load =
            Load::new((0..routes).map(|route| Event::authentic(route, KIB)).collect(), Expected::Forwarded);
        load.measure(&guard.process, &guard.target, &rig.sink, RunLength::Requests(deliveries)).await?;
        guards.push((guard, load));
    }
    let round = RunLength::Requests(rig.sized(8000, 1000));
    for _ in 0..ROUNDS {
        for (point, (guard, load)) in points.iter_mut().zip(&guards) {
            point.rounds.push(load.measure(&guard.process, &guard.target, &rig.sink, round).await?);
            point.resident_mib = guard.process.resident_mib()?;
        }
    }
    Ok(points)
}
