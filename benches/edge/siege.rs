//! An authentic sender, while strangers at its own address do their worst. The limits are the defaults.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{interval, sleep, timeout};

use crate::event::{Event, KIB};
use crate::guard::{self, Guard};
use crate::report::{self, met_or_missed, number, percentile};
use crate::rig::Rig;
use crate::strangers::{self, Flood};
use crate::wire::Target;

const PER_SECOND: u32 = 20;
/// As long as GitHub waits. The sender never retries.
const SENDER_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_MIB: f64 = 256.0;
/// The default `max_connections`. The crowd has a few more.
const FEWEST_CONNECTIONS: f64 = 10_000.0;

#[derive(clap::Args)]
#[group(id = "siege")]
pub struct Args {
    /// Make the sender a distant one: its body follows its header by this long
    #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
    lag: u64,
    /// Only this flood. Default: each in turn, against a new guard
    #[arg(long, value_name = "NAME")]
    flood: Vec<Flood>,
}

pub async fn run(rig: &Rig, args: &Args) -> Result<Value> {
    let floods = if args.flood.is_empty() { Flood::value_variants() } else { &args.flood };
    let mut samples = serde_json::Map::new();
    for &flood in floods {
        samples.insert(flood.to_string(), run_flood(rig, args, flood).await?);
    }
    Ok(samples.into())
}

async fn run_flood(rig: &Rig, args: &Args, flood: Flood) -> Result<Value> {
    let guard = Guard::start(rig, 1, &guard::with_client()).await?;
    let idle_mib = guard.process.resident_mib()?;
    let seconds = rig.sized(30, 5);
    let (time, sent) = (Duration::from_secs(seconds.into()), PER_SECOND * seconds);
    let (before, authentic, forged) = (guard.metrics().await?, rig.sink.authentic(), rig.sink.forged());

    // On a thread of their own, so that the sender and the sink do not wait in line behind them.
    let (target, http2) = (guard.target.clone(), rig.certificate.client("h2"));
    let strangers = spawn_blocking(move || strangers::run(flood, &target, http2, time));
    let (results, most_connections) =
        tokio::join!(send_all(&guard.target, sent, Duration::from_millis(args.lag)), watch(&guard, seconds));
    let (groups, most_connections) = (strangers.await??, most_connections?);

    let (after, peak_mib) = (guard.metrics().await?, guard.process.peak_resident_mib()?);
    let rest = Duration::from_secs(rig.sized(60, 10));
    sleep(rest).await;
    let later_mib = guard.process.resident_mib()?;
    let (arrived, forged) = (rig.sink.authentic() - authentic, rig.sink.forged() - forged);
    let added = Vec::from_iter(after.series().filter(|series| !before.series().any(|old| old == *series)));
    let (mut times, mut failures) = (Vec::new(), BTreeMap::<String, u32>::new());
    for result in results {
        match result {
            Ok(milliseconds) => times.push(milliseconds),
            Err(error) => *failures.entry(error.to_string()).or_default() += 1,
        }
    }

    let judged = |name: &str, value: String, target: &str, met| {
        [name.into(), value, target.into(), met_or_missed(met)]
    };
    let noted = |name: &str, value: String| [name.into(), value, String::new(), String::new()];
    let all_delivered = failures.is_empty() && arrived == u64::from(sent);
    let latency = [50.0, 99.0, 100.0].map(|percent| number(percentile(times.iter().copied(), percent)));
    let rows = [
        judged(
            "Events accepted",
            format!("{} of {sent}; {arrived} at the sink", times.len()),
            "all",
            all_delivered,
        ),
        judged("Forgeries forwarded", forged.to_string(), "none", forged == 0),
        judged("Peak RSS, MiB", number(peak_mib), &format!("under {MOST_MIB}"), peak_mib < MOST_MIB),
        noted(&format!("RSS before, and {rest:?} after, MiB"), [idle_mib, later_mib].map(number).join(", ")),
        judged("Metric series added", added.len().to_string(), "none", added.is_empty()),
        noted("Sender's ms: p50, p99, most", latency.join(", ")),
        match flood {
            Flood::Crowd => judged(
                "Most connections open",
                most_connections.to_string(),
                &FEWEST_CONNECTIONS.to_string(),
                most_connections >= FEWEST_CONNECTIONS,
            ),
            _ => noted("Most connections open", most_connections.to_string()),
        },
        noted("Strangers shed", after.sum("shed_total").to_string()),
    ];
    report::table(
        &format!(
            "## Siege: {flood}\n\n{seconds} s against one core. The sender's {PER_SECOND} events a second are of 8 KiB, each on \
             a new connection, with {} ms between header and body and {SENDER_TIMEOUT:?} to be answered.",
            args.lag
        ),
        ["", "Measured", "Wanted", "Target"],
        rows.into_iter().chain(
            failures.iter().map(|(cause, count)| noted(&format!("Failed: {cause}"), count.to_string())),
        ),
    );
    report::table(
        "What the strangers did meanwhile. Each connects again when it is cut off.",
        ["Strangers", "At once", "Connections", "Requests"],
        groups.iter().map(|group| {
            [
                group.what.into(),
                group.at_once.to_string(),
                group.connections.to_string(),
                group.requests.to_string(),
            ]
        }),
    );
    Ok(json!({
        "sent": sent, "arrived": arrived, "failures": failures, "forged_forwarded": forged, "peak_mib": peak_mib,
        "idle_mib": idle_mib, "later_mib": later_mib,
        "series_added": added, "most_connections": most_connections, "sender_ms": times, "strangers": groups,
    }))
}

/// An open loop: each event is sent on time, whatever became of the earlier ones.
/// Returns each event's milliseconds.
async fn send_all(target: &Target, count: u32, lag: Duration) -> Vec<Result<f64>> {
    let (mut event, mut sending) = (Event::authentic(0, 8 * KIB), JoinSet::new());
    let mut turns = interval(Duration::from_secs(1) / PER_SECOND);
    for _ in 0..count {
        turns.tick().await;
        let (target, head_length, request) = (target.clone(), event.head().len(), event.fresh().to_vec());
        let send = async move {
            let (started, (head, body)) = (Instant::now(), request.split_at(head_length));
            let mut wire = target.connect().await?;
            wire.write(head).await?;
            if !lag.is_zero() {
                sleep(lag).await;
            }
            wire.write(body).await?;
            wire.read().await?.expect(202)?;
            Ok(started.elapsed().as_secs_f64() * 1e3)
        };
        sending.spawn(async { timeout(SENDER_TIMEOUT, send).await.context("no answer in time")? });
    }
    sending.join_all().await
}

/// Returns the most connections that the guard had open, of one look a second.
async fn watch(guard: &Guard, seconds: u32) -> Result<f64> {
    let (mut looks, mut most) = (interval(Duration::from_secs(1)), 0.0_f64);
    for _ in 0..seconds {
        looks.tick().await;
        most = most.max(guard.metrics().await?.sum("connections"));
    }
    Ok(most)
}
