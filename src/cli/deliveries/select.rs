//! The selectors that `list`, `retry`, `forget` and `stop` share.

use crate::cli::time::parse_time;
use crate::delivery::{Selection, Stage};
use crate::hermes::plugin::RunState;
use crate::time::Time;

#[derive(clap::Args)]
pub(in crate::cli) struct Selectors {
    /// Default: every route
    #[arg(value_name = "ROUTE")]
    first: Option<String>,
    /// The sender's IDs, or the guard's
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The same as ROUTE
    #[arg(long)]
    route: Option<String>,
    /// In one of these states
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    state: Vec<Stage>,
    /// The same as --state parked
    #[arg(long, conflicts_with = "state")]
    parked: bool,
    /// The same as --state held
    #[arg(long, conflicts_with_all = ["state", "parked"])]
    held: bool,
    /// Whose latest run is in one of these states
    #[arg(long, value_name = "STATE", value_delimiter = ',', ignore_case = true)]
    run: Vec<RunState>,
    /// Received (for `retry`, last tried) at or after this: a time such as 2027-01-31T09:00:00Z, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Time>,
    /// Likewise, before this
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Time>,
}

impl From<Selectors> for Selection {
    fn from(Selectors { first, ids, route, state, parked, held, run, since, until }: Selectors) -> Self {
        // After --route, every word is an ID.
        let mut words = route.into_iter().chain(first).chain(ids);
        let states = match (parked, held) {
            (true, _) => vec![Stage::Parked],
            (_, true) => vec![Stage::Held],
            _ => state,
        };
        Self { route: words.next(), ids: words.collect(), states, runs: run, since, until }
    }
}
