//! Whether a long queue is slower to add to or to drain than a short one, or takes more memory.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::event::{Event, KIB};
use crate::guard::Guard;
use crate::load::{Expected, Load, RunLength};
use crate::report::{self, median, met_or_missed, number, spread};
use crate::rig::Rig;

const SETTINGS: &str =
    "defaults.delivery = 'queued'\ndefaults.queue = { max_events = 200000, max_size = '4GiB' }";
const ROUNDS: usize = 5;
const MOST_SLOWING: f64 = 0.2;
const FEWEST_DRAINED: f64 = 4000.0;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize)]
struct Round {
    intake_per_second: f64,
    drain_per_second: f64,
    resident_mib: f64,
}

pub async fn run(rig: &Rig) -> Result<Value> {
    let (depths, batch) = rig.sized(([10_000, 100_000], 2000), ([500, 5000], 200));
    let mut queues = [Queue::fill(rig, depths[0]).await?, Queue::fill(rig, depths[1]).await?];
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (queue, rounds) in queues.iter_mut().zip(&mut rounds) {
            rounds.push(Round {
                intake_per_second: queue.add(batch).await?,
                drain_per_second: queue.drain(batch).await?,
                resident_mib: queue.guard.process.resident_mib()?,
            });
        }
    }

    let [short, long] = &rounds;
    let row = |name: &str, figure: fn(&Round) -> f64, is_rate: bool| {
        let change = median(long, figure) / median(short, figure) - 1.0;
        let target = met_or_missed(if is_rate { -change } else { change } <= MOST_SLOWING);
        [
            name.into(),
            spread(short, figure),
            spread(long, figure),
            format!("{}%", number(change * 100.0)),
            target,
        ]
    };
    report::table(
        &format!(
            "## Queue\n\nEvents of 8 KiB on one route, on SQLite, with the queue's bounds raised. Each round adds \
             {batch} over 32 connections while it is paused, then drains as many. No figure should worsen by over {}%.",
            MOST_SLOWING * 100.0
        ),
        ["", &format!("{} waiting", depths[0]), &format!("{} waiting", depths[1]), "Change", "Target"],
        [
            row("Intake, events/s", |round| round.intake_per_second, true),
            row("Drain, events/s", |round| round.drain_per_second, true),
            row("RSS, MiB", |round| round.resident_mib, false),
        ],
    );
    let drained = median(short, |round| round.drain_per_second);
    println!(
        "The drain should be {FEWEST_DRAINED} events/s: {}.\n",
        met_or_missed(drained >= FEWEST_DRAINED)
    );
    Ok(json!([{ "waiting": depths[0], "rounds": short }, { "waiting": depths[1], "rounds": long }]))
}

/// Paused, except while it is being drained.
struct Queue<'a> {
    rig: &'a Rig,
    guard: Guard,
    /// Those answered `queued`, less those that have reached the sink.
    waiting: u64,
}

impl<'a> Queue<'a> {
    async fn fill(rig: &'a Rig, depth: u64) -> Result<Self> {
        eprintln!("queueing {depth} events");
        let mut queue = Self { rig, guard: Guard::start(rig, 1, SETTINGS).await?, waiting: 0 };
        queue.guard.command(rig, "pause").await?;
        queue.add(depth).await?;
        Ok(queue)
    }

    /// Returns the events taken a second.
    async fn add(&mut self, count: u64) -> Result<f64> {
        let (guard, load) = (&self.guard, Load::new(vec![Event::authentic(0, 8 * KIB)], Expected::Queued));
        let sample =
            load.measure(&guard.process, &guard.target, &self.rig.sink, RunLength::Requests(count)).await?;
        self.waiting += sample.requests;
        Ok(sample.per_second)
    }

    /// Returns the events delivered a second. A few more than `count` leave before the pause holds.
    async fn drain(&mut self, count: u64) -> Result<f64> {
        let (rig, before) = (self.rig, self.rig.sink.authentic());
        self.guard.command(rig, "resume").await?;
        let (started, from) = (Instant::now(), rig.sink.authentic());
        let drained = async {
            while rig.sink.authentic() < from + count {
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(DRAIN_TIMEOUT, drained).await.context("the queue does not drain")?;
        let rate = (rig.sink.authentic() - from) as f64 / started.elapsed().as_secs_f64();

        self.guard.command(rig, "pause").await?;
        // For the event that was in flight.
        sleep(Duration::from_millis(300)).await;
        self.waiting -= rig.sink.authentic() - before;
        let depth = self.guard.metrics().await?.sum("queue_depth");
        ensure!(depth == self.waiting as f64, "{depth} events are waiting, instead of {}", self.waiting);
        Ok(rate)
    }
}
