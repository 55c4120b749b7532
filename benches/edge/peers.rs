//! The guard beside other ways to do its job: end TLS, verify GitHub's signature, refuse or forward.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};

use crate::event::{Event, KIB, MIB};
use crate::guard::{self, Guard};
use crate::load::{Expected, Load, RunLength, Sample};
use crate::process::Process;
use crate::report::{self, median, met_or_missed, number, spread};
use crate::rig::Rig;
use crate::wire::Target;
use crate::{chart, rivals};

const WARM_UP: RunLength = RunLength::Time(Duration::from_millis(200));
/// The sizes of HAProxy's buffers that are tried. It can verify only a request that fits in one.
const BUFFERS: [usize; 4] = [4 * KIB, rivals::DEFAULT_BUFFER, 64 * KIB, MIB + 16 * KIB];
/// What a buffer needs beside the body: the header, and HAProxy's reserve.
const BUFFER_MARGIN: usize = 2 * KIB;
const MOST_SQLITE_P99_MS: f64 = 10.0;

#[derive(clap::Args)]
#[group(id = "peers")]
pub struct Args {
    /// Only these cases
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',', value_parser = CASES.map(|case| case.name))]
    cases: Vec<String>,
    /// Only these servers
    #[arg(long = "proxy", value_name = "PROXY", value_delimiter = ',')]
    proxies: Vec<Proxy>,
    /// Default: 5
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: Option<u8>,
    /// For a profiler: run one round of this many seconds, and print the server's process ID
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=300))]
    hold: Option<u64>,
    /// Also write the chart here, such as docs/performance.svg
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
enum Proxy {
    #[strum(to_string = "hermes-guard")]
    Guard,
    #[strum(to_string = "HAProxy")]
    Haproxy,
    #[strum(to_string = "nginx with njs")]
    Njs,
    #[strum(to_string = "nginx, no check")]
    Nginx,
    #[strum(to_string = "Hermes, no TLS")]
    Hermes,
    #[strum(to_string = "The floor, no check")]
    Floor,
}

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    title: &'static str,
    kind: Kind,
    size: usize,
    /// HAProxy's CPU per request over the guard's should be at least this.
    target: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Forged,
    ForgedOnNewConnections,
    ValidInMemory,
    ValidInSqlite,
}

const CASES: [Case; 7] = [
    Case::new("forged-1k", "Forged, 1 KiB", Kind::Forged, KIB, 1.5),
    Case::new("forged-8k", "Forged, 8 KiB", Kind::Forged, 8 * KIB, 1.3),
    Case::new("forged-1m", "Forged, 1 MiB", Kind::Forged, MIB, 1.5),
    Case::new("handshake", "Forged, 1 KiB, new connection", Kind::ForgedOnNewConnections, KIB, 1.5),
    Case::new("valid-1k", "Valid, 1 KiB, memory store", Kind::ValidInMemory, KIB, 1.0),
    Case::new("valid-8k", "Valid, 8 KiB, memory store", Kind::ValidInMemory, 8 * KIB, 0.9),
    Case::new("sqlite-1k", "Valid, 1 KiB, SQLite store", Kind::ValidInSqlite, KIB, 0.6),
];

impl Case {
    const fn new(name: &'static str, title: &'static str, kind: Kind, size: usize, target: f64) -> Self {
        Self { name, title, kind, size, target }
    }

    fn load(&self) -> Load {
        let load = match self.kind {
            Kind::ValidInMemory | Kind::ValidInSqlite => {
                Load::new(vec![Event::authentic(0, self.size)], Expected::Forwarded)
            }
            _ => Load::new(vec![Event::forged(self.size)], Expected::Refused),
        };
        let connections = if self.size < MIB { load.connections } else { 8 };
        Load { connections, keep_alive: self.kind != Kind::ForgedOnNewConnections, ..load }
    }
}

/// One server's rounds of one case.
#[derive(Serialize)]
struct Series {
    proxy: Proxy,
    /// HAProxy's, in bytes.
    buffer: usize,
    rounds: Vec<Sample>,
}

impl Series {
    fn cpu_us(&self) -> f64 {
        median(&self.rounds, |sample| sample.cpu_us)
    }
}

pub async fn run(rig: &Rig, args: &Args) -> Result<Value> {
    let mut bench = Bench { rig, args, hermes: None };
    let mut results = Vec::new();
    for case in CASES {
        if args.cases.is_empty() || args.cases.iter().any(|name| name == case.name) {
            results.push((case, bench.compare(&case).await?));
        }
    }
    print(rig, &results)?;
    let chart = draw(&results);
    report::save("performance.svg", &chart)?;
    if let Some(file) = &args.chart {
        std::fs::write(file, chart).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(results.iter().map(|(case, servers)| json!({ "case": case.name, "servers": servers })).collect())
}

struct Bench<'a> {
    rig: &'a Rig,
    args: &'a Args,
    /// Slow to start, so it is kept. The others start afresh for each round.
    hermes: Option<(Process, Target)>,
}

impl Bench<'_> {
    async fn compare(&mut self, case: &Case) -> Result<Vec<Series>> {
        let (args, load) = (self.args, case.load());
        let mut servers: Vec<_> = (Proxy::value_variants().iter())
            .filter(|proxy| args.proxies.is_empty() || args.proxies.contains(proxy))
            // Hermes would run an agent for each valid request.
            .filter(|&&proxy| proxy != Proxy::Hermes || load.expected == Expected::Refused)
            .map(|&proxy| Series { proxy, buffer: 0, rounds: Vec::new() })
            .collect();
        if let Some(haproxy) = servers.iter_mut().find(|series| series.proxy == Proxy::Haproxy) {
            haproxy.buffer = self.best_buffer(case, &load).await?;
        }
        let rounds = args.rounds.or(args.hold.map(|_| 1)).unwrap_or(self.rig.sized(5, 3));
        eprintln!("{}", case.title);
        self.take_turns(case, &load, &mut servers, rounds).await?;
        Ok(servers)
    }

    async fn best_buffer(&mut self, case: &Case, load: &Load) -> Result<usize> {
        let fitting = BUFFERS.into_iter().filter(|&buffer| buffer >= case.size + BUFFER_MARGIN).take(3);
        let mut trials = Vec::from_iter(fitting.map(|buffer| Series {
            proxy: Proxy::Haproxy,
            buffer,
            rounds: Vec::new(),
        }));
        if trials.len() > 1 && self.args.hold.is_none() {
            self.take_turns(case, load, &mut trials, self.rig.sized(3, 1)).await?;
        }
        let best = trials.iter().min_by(|a, b| a.cpu_us().total_cmp(&b.cpu_us()));
        Ok(best.context("no buffer fits")?.buffer)
    }

    /// A different server goes first in each round, so that drift favours none.
    async fn take_turns(
        &mut self,
        case: &Case,
        load: &Load,
        servers: &mut [Series],
        rounds: u8,
    ) -> Result<()> {
        let count = servers.len();
        for round in 0..usize::from(rounds) {
            for turn in 0..count {
                let Series { proxy, buffer, rounds } = &mut servers[(round + turn) % count];
                let sample = self.round(case, load, *proxy, *buffer).await;
                rounds.push(sample.with_context(|| format!("{proxy}: {}", case.title))?);
            }
        }
        Ok(())
    }

    async fn round(&mut self, case: &Case, load: &Load, proxy: Proxy, buffer: usize) -> Result<Sample> {
        let (rig, hold) = (self.rig, self.args.hold);
        let (process, target) = match proxy {
            Proxy::Guard => {
                let memory = hold.map_or(guard::MEMORY, |_| guard::LARGE_MEMORY);
                let store = if case.kind == Kind::ValidInMemory { memory } else { guard::SQLITE };
                Guard::start(rig, 1, store).await.map(|guard| (guard.process, guard.target))?
            }
            Proxy::Haproxy => rivals::haproxy(rig, buffer).await?,
            Proxy::Floor => rivals::floor(rig).await?,
            Proxy::Njs => rivals::nginx(rig, "njs.conf").await?,
            Proxy::Nginx => rivals::nginx(rig, "nginx.conf").await?,
            Proxy::Hermes => match self.hermes.take() {
                Some(hermes) => hermes,
                None => rivals::hermes(rig).await?,
            },
        };
        load.measure(&process, &target, &rig.sink, WARM_UP).await?;
        if let Some(seconds) = hold {
            eprintln!("{proxy} is under load for {seconds} s: perf record -g -p {}", process.id());
        }
        let time = hold.map_or(Duration::from_millis(rig.sized(1500, 400)), Duration::from_secs);
        let sample = load.measure(&process, &target, &rig.sink, RunLength::Time(time)).await?;
        if proxy == Proxy::Hermes {
            self.hermes = Some((process, target));
        }
        Ok(sample)
    }
}

fn print(rig: &Rig, results: &[(Case, Vec<Series>)]) -> Result<()> {
    let rows = results.iter().flat_map(|(case, servers)| {
        servers.iter().map(|Series { proxy, buffer, rounds }| {
            [
                case.title.into(),
                if *buffer > 0 {
                    format!("{proxy}, {} KiB buffers", buffer / KIB)
                } else {
                    proxy.to_string()
                },
                spread(rounds, |sample| sample.cpu_us),
                number(median(rounds, |sample| sample.per_second)),
                number(median(rounds, |sample| sample.p99_ms)),
                format!("{:.0}%", median(rounds, |sample| sample.busy * 100.0)),
            ]
        })
    });
    report::table(
        &format!(
            "## Peers\n\nOne core each. Medians of the rounds, with their range. {}.",
            rivals::versions(rig)?
        ),
        ["Case", "Server", "CPU µs a request", "Requests/s", "p99 ms", "Core busy"],
        rows,
    );

    let ratios = results.iter().filter_map(|(case, servers)| {
        let cpu_us = |proxy| servers.iter().find(|series| series.proxy == proxy).map(Series::cpu_us);
        let (guard, haproxy) = (cpu_us(Proxy::Guard)?, cpu_us(Proxy::Haproxy)?);
        let (ratio, target) = (haproxy / guard, case.target);
        Some([
            case.title.into(),
            number(guard),
            number(haproxy),
            number(ratio),
            format!("{target:.1}"),
            met_or_missed(ratio >= target),
        ])
    });
    report::table(
        "HAProxy's CPU per request over the guard's.",
        ["Case", "Guard µs", "HAProxy µs", "Ratio", "At least", "Target"],
        ratios,
    );

    let on_sqlite = results.iter().filter(|(case, _)| case.kind == Kind::ValidInSqlite);
    for series in on_sqlite.flat_map(|(_, servers)| servers).filter(|series| series.proxy == Proxy::Guard) {
        let p99 = median(&series.rounds, |sample| sample.p99_ms);
        let met = met_or_missed(p99 < MOST_SQLITE_P99_MS);
        println!("On SQLite p99 is {} ms, and should be under {MOST_SQLITE_P99_MS}: {met}.\n", number(p99));
    }
    Ok(())
}

fn draw(results: &[(Case, Vec<Series>)]) -> String {
    let bar = |series: &Series| chart::Bar {
        label: series.proxy.to_string(),
        value: series.cpu_us(),
        ours: series.proxy == Proxy::Guard,
    };
    let groups: Vec<_> = results
        .iter()
        .map(|(case, servers)| chart::Group {
            title: case.title.into(),
            bars: servers.iter().map(bar).collect(),
        })
        .collect();
    chart::draw("CPU time per request (shorter is better; each case has its own scale)", "µs", &groups)
}
