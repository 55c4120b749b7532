//! The real binary under load, measured from outside. `benches/run` installs what this starts.
//!
//! Everything listens on loopback, and every load is bounded in time or in count.

mod chart;
mod delay;
mod event;
mod floor;
mod frames;
mod guard;
mod history;
mod latency;
mod load;
mod peers;
mod process;
mod queue;
mod redis;
mod report;
mod rig;
mod rivals;
mod scale;
mod siege;
mod sink;
mod strangers;
mod tls;
mod wire;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use self::rig::Rig;

/// As the guard has, for the sake of [`floor`].
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Prints Markdown tables, and writes every sample as JSON under target/edge.
#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
struct Args {
    /// Default: all of them
    scenarios: Vec<Scenario>,
    /// Short and small: shows that everything runs, and gives only rough figures
    #[arg(long)]
    quick: bool,
    /// Measure another build of the guard
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_hermes-guard"), hide_default_value = true)]
    binary: PathBuf,
    /// The HAProxy to compare with. The targets are against version 3.4
    #[arg(long, value_name = "FILE", env = "HAPROXY", default_value = "haproxy")]
    haproxy: String,
    #[command(flatten, next_help_heading = "peers")]
    peers: peers::Args,
    #[command(flatten, next_help_heading = "siege")]
    siege: siege::Args,
    /// Given by `cargo bench`, and not by `cargo test`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Scenario {
    /// CPU per request beside HAProxy, nginx and Hermes
    Peers,
    /// Time added at 100 events a second, and idle memory
    Latency,
    /// The cost of a request, as remembered deliveries and routes grow
    Scale,
    /// Intake, drain and memory, as the queue grows
    Queue,
    /// Queries on a large history, what they cost intake, and what the ring costs a forgery
    History,
    /// Round trips, events a second and listings, on a Redis that is 1 ms away
    Redis,
    /// An authentic sender among floods and thousands of slow connections
    Siege,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if let [_, flag, address, sink] = &*Vec::from_iter(std::env::args())
        && flag == floor::FLAG
    {
        return floor::serve(address.parse()?, sink.parse()?).await;
    }
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let args = Args::parse();
    let rig = Rig::new(args.binary.canonicalize()?, args.haproxy.clone(), args.quick).await?;
    println!("{}\n", rig.describe()?);
    let scenarios = if args.scenarios.is_empty() { Scenario::value_variants() } else { &args.scenarios };
    for scenario in scenarios {
        let samples = match scenario {
            Scenario::Peers => peers::run(&rig, &args.peers).await?,
            Scenario::Latency => latency::run(&rig).await?,
            Scenario::Scale => scale::run(&rig).await?,
            Scenario::Queue => queue::run(&rig).await?,
            Scenario::History => history::run(&rig).await?,
            Scenario::Redis => redis::run(&rig).await?,
            Scenario::Siege => siege::run(&rig, &args.siege).await?,
        };
        let raw = serde_json::json!({ "machine": rig.describe()?, "samples": samples });
        report::save(&format!("{scenario}.json"), &format!("{raw:#}\n"))?;
    }
    Ok(())
}
