//! A closed loop: each connection sends its next request once the last is answered.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::event::Event;
use crate::process::Process;
use crate::report::percentile;
use crate::sink::Sink;
use crate::wire::{Target, Wire};

/// No load takes this long, unless a server has hung.
const LOAD_TIMEOUT: Duration = Duration::from_mins(15);

pub struct Load {
    /// Sent in turn.
    pub events: Vec<Event>,
    pub connections: usize,
    pub keep_alive: bool,
    pub expected: Expected,
}

/// What must become of every request. Anything else ends the benchmark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expected {
    Refused,
    Forwarded,
    Queued,
}

#[derive(Clone, Copy)]
pub enum RunLength {
    Time(Duration),
    Requests(u64),
}

#[derive(Clone, Serialize)]
pub struct Sample {
    pub requests: u64,
    pub cpu_us: f64,
    pub per_second: f64,
    pub p99_ms: f64,
    /// The share of a core that the server used. Well under 1, something else set the pace.
    pub busy: f64,
}

impl Load {
    pub fn new(events: Vec<Event>, expected: Expected) -> Self {
        Self { events, connections: 32, keep_alive: true, expected }
    }

    /// Connects first, so that connections which are kept do not count their handshakes.
    pub async fn measure(
        &self,
        server: &Process,
        target: &Target,
        sink: &Sink,
        run_length: RunLength,
    ) -> Result<Sample> {
        self.measure_all(server, std::slice::from_ref(target), sink, run_length).await
    }

    /// The same, with the connections spread over several servers. The CPU is that of the one given.
    pub async fn measure_all(
        &self,
        server: &Process,
        targets: &[Target],
        sink: &Sink,
        run_length: RunLength,
    ) -> Result<Sample> {
        let mut senders = Vec::new();
        for target in targets.iter().cycle().take(self.connections) {
            let wire = if self.keep_alive { Some(target.connect().await?) } else { None };
            let (target, events) = (target.clone(), self.events.clone());
            senders.push(Sender {
                target,
                wire,
                events,
                keep_alive: self.keep_alive,
                expected: self.expected,
            });
        }
        let (authentic, forged, cpu) = (sink.authentic(), sink.forged(), server.cpu()?);
        let (started, taken) = (Instant::now(), Arc::new(AtomicU64::new(0)));
        let tasks: JoinSet<_> =
            senders.into_iter().map(|sender| sender.run(run_length, started, taken.clone())).collect();
        let results = timeout(LOAD_TIMEOUT, tasks.join_all()).await.context("the server has hung")?;
        let (seconds, cpu) = (started.elapsed().as_secs_f64(), (server.cpu()? - cpu).as_secs_f64());

        let latencies = results.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let requests = latencies.len() as u64;
        let (arrived, due) =
            (sink.authentic() - authentic, if self.expected == Expected::Forwarded { requests } else { 0 });
        ensure!(arrived == due, "{arrived} events reached the sink, instead of {due}");
        ensure!(sink.forged() == forged, "a forgery reached the sink");
        Ok(Sample {
            requests,
            cpu_us: cpu * 1e6 / requests as f64,
            per_second: requests as f64 / seconds,
            p99_ms: percentile(latencies, 99.0),
            busy: cpu / seconds,
        })
    }
}

struct Sender {
    target: Target,
    wire: Option<Wire>,
    events: Vec<Event>,
    keep_alive: bool,
    expected: Expected,
}

impl Sender {
    /// Returns each request's milliseconds. `taken` counts the requests of all senders.
    async fn run(
        mut self,
        run_length: RunLength,
        started: Instant,
        taken: Arc<AtomicU64>,
    ) -> Result<Vec<f64>> {
        let mut latencies = Vec::new();
        loop {
            let (turn, now) = (taken.fetch_add(1, Relaxed), Instant::now());
            match run_length {
                RunLength::Time(time) if now >= started + time => return Ok(latencies),
                RunLength::Requests(count) if turn >= count => return Ok(latencies),
                _ => self.send(turn as usize % self.events.len()).await?,
            }
            latencies.push(now.elapsed().as_secs_f64() * 1e3);
        }
    }

    async fn send(&mut self, event: usize) -> Result<()> {
        let mut wire = match self.wire.take() {
            Some(wire) => wire,
            None => self.target.connect().await?,
        };
        wire.write(self.events[event].fresh()).await?;
        let answer = wire.read().await?;
        answer.expect(match self.expected {
            Expected::Refused => 401,
            Expected::Forwarded => 202,
            Expected::Queued => 200,
        })?;
        // A duplicate gets 200 too.
        ensure!(
            self.expected != Expected::Queued || str::from_utf8(answer.body)?.contains("queued"),
            "not queued"
        );
        if self.keep_alive && !answer.closes() {
            self.wire = Some(wire);
        } else {
            wire.close().await;
        }
        Ok(())
    }
}
