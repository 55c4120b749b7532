//! The guard on a real Redis, which is a millisecond away.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::delay::Delay;
use crate::event::{Event, KIB};
use crate::guard::Guard;
use crate::load::{Expected, Load, RunLength};
use crate::process::Process;
use crate::report::{self, median, met_or_missed, number, spread};
use crate::rig::{self, Rig};

const DELAY: Duration = Duration::from_millis(1);
const ROUNDS: usize = 5;
const MOST_ROUND_TRIPS: f64 = 2.0;
const FEWEST_PER_SECOND: f64 = 2000.0;
const MOST_LISTING_MS: f64 = 1000.0;
/// A delivery, and the aliases for its ID and its content.
const RECORDS_PER_EVENT: u64 = 3;

pub async fn run(rig: &Rig) -> Result<Value> {
    let [address] = rig::free_addresses()?;
    let port = address.port().to_string();
    let durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""];
    let command = [&["redis-server", "--bind", "127.0.0.1", "--port", &port], &durable[..]].concat();
    let _redis = Process::start(&command, &rig.load_core, rig::folder()?, address).await?;
    // Only a transaction of the first route names that scope.
    let link = Delay::start(address, DELAY, "{r0}")?;
    let store = format!("store = {{ engine = 'redis', url = 'redis://{}' }}", link.address);

    let round_trips = round_trips(rig, &link, &store).await?;
    let (one, two) = (rates(rig, &store, 1).await?, rates(rig, &store, 2).await?);
    let listings = listings(rig, &store).await?;

    let rate = |name: &str, rates: &[f64]| {
        let met = met_or_missed(median(rates, |&rate| rate) >= FEWEST_PER_SECOND);
        [name.into(), spread(rates, |&rate| rate), FEWEST_PER_SECOND.to_string(), met]
    };
    let met = met_or_missed((round_trips * 100.0).round() <= MOST_ROUND_TRIPS * 100.0);
    let rows = [
        ["Round trips for a direct delivery".into(), number(round_trips), MOST_ROUND_TRIPS.to_string(), met],
        rate("Events/s on one route, one guard", &one),
        rate("Events/s on one route, two guards", &two),
    ];
    let listed = listings.iter().map(|(command, times)| {
        let met = met_or_missed(median(times, |&time| time) < MOST_LISTING_MS);
        [format!("`{command}`, ms"), spread(times, |&time| time), MOST_LISTING_MS.to_string(), met]
    });
    report::table(
        &format!(
            "## Redis\n\nWith {DELAY:?} added to each round trip, and `appendfsync always`. Events are of 1 KiB, over 32 \
             connections to each guard. Listings are of 1,000 routes and {} records.",
            records(rig)
        ),
        ["", "Measured", "Wanted", "Target"],
        rows.into_iter().chain(listed),
    );
    Ok(json!({ "round_trips": round_trips, "one_guard": one, "two_guards": two, "listing_ms": listings }))
}

fn records(rig: &Rig) -> u64 {
    rig.sized(1_000_000, 30_000)
}

fn events(routes: usize) -> Load {
    Load::new((0..routes).map(|route| Event::authentic(route, KIB)).collect(), Expected::Forwarded)
}

/// Of one event at a time, so that none shares a round trip with another.
async fn round_trips(rig: &Rig, link: &Delay, store: &str) -> Result<f64> {
    let (guard, load) = (Guard::start(rig, 1, store).await?, Load { connections: 1, ..events(1) });
    load.measure(&guard.process, &guard.target, &rig.sink, RunLength::Requests(10)).await?;
    let before = link.round_trips();
    let sample = load.measure(&guard.process, &guard.target, &rig.sink, RunLength::Requests(500)).await?;
    Ok((link.round_trips() - before) as f64 / sample.requests as f64)
}

async fn rates(rig: &Rig, store: &str, guards: usize) -> Result<Vec<f64>> {
    let mut replicas = Vec::new();
    for _ in 0..guards {
        replicas.push(Guard::start(rig, 1, store).await?);
    }
    let targets = Vec::from_iter(replicas.iter().map(|guard| guard.target.clone()));
    let load = Load { connections: 32 * guards, ..events(1) };
    let (time, mut rates) = (RunLength::Time(Duration::from_millis(rig.sized(1500, 400))), Vec::new());
    for _ in 0..ROUNDS {
        rates.push(load.measure_all(&replicas[0].process, &targets, &rig.sink, time).await?.per_second);
    }
    Ok(rates)
}

async fn listings(rig: &Rig, store: &str) -> Result<Vec<(&'static str, Vec<f64>)>> {
    eprintln!("storing {} records", records(rig));
    let guard = Guard::start(rig, 1000, store).await?;
    let count = RunLength::Requests(records(rig).div_ceil(RECORDS_PER_EVENT));
    Load { connections: 128, ..events(1000) }
        .measure(&guard.process, &guard.target, &rig.sink, count)
        .await?;
    // For the last of the history to be written.
    sleep(Duration::from_secs(2)).await;
    let mut listings = Vec::new();
    for (command, lines) in [
        ("deliveries list", 101),
        ("deliveries list r7", rig.sized(101, 11)),
        ("deliveries list --parked", 1),
        ("deliveries list --state failed", 1),
    ] {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let started = Instant::now();
            let printed = guard.command(rig, command).await?.lines().count();
            times.push(started.elapsed().as_secs_f64() * 1e3);
            ensure!(printed == lines, "`{command}` printed {printed} lines, instead of {lines}");
        }
        listings.push((command, times));
    }
    Ok(listings)
}
