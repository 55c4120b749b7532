//! Until when Hermes may hold events in memory that it has called `coalesced`. A restart before
//! then loses them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Route;
use crate::hermes::webhook::COALESCE_FOR;
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};
use crate::time::Time;

/// From the end of Hermes's wait until it counts the run that follows.
const RUN_START: Duration = Duration::from_secs(2);
/// How long after that the run may still be going.
const RUN_LENGTH: Duration = Duration::from_hours(1);

/// By route, over all replicas.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct HeldUntil(BTreeMap<String, Time>);

impl Record for HeldUntil {
    type Name = ();

    const KIND: &'static Kind = Kind::COALESCED;
    const DESCRIPTION: &'static str = "coalesced";
    const VERSION: u8 = CHECKSUMMED;
}

pub(super) fn remember(txn: &mut Txn, route: &Route) -> Result<()> {
    let mut held = load(txn)?;
    let until = held.entry(route.name.clone()).or_default();
    *until = (txn.now + route.coalesce_for.unwrap_or(COALESCE_FOR) + RUN_START).max(*until);
    let last = held.values().copied().max().unwrap_or_default();
    txn.put(&(), &HeldUntil(held), last + RUN_LENGTH)
}

/// For each route that Hermes may hold events of, the seconds that are left, rounded up.
pub(super) fn seconds_left(txn: &mut Txn) -> Result<BTreeMap<String, u64>> {
    let held = load(txn)?.into_iter().filter(|(_, until)| txn.now < *until);
    Ok(held.map(|(route, until)| (route, until.since(txn.now).as_secs().saturating_add(1))).collect())
}

/// The routes whose coalesced events may still be running.
pub(super) fn recent_routes(txn: &mut Txn) -> Result<Vec<String>> {
    Ok(load(txn)?.into_keys().collect())
}

fn load(txn: &mut Txn) -> Result<BTreeMap<String, Time>> {
    let HeldUntil(mut held) = txn.get_unless_damaged(&())?.unwrap_or_default();
    held.retain(|_, until| txn.now < *until + RUN_LENGTH);
    Ok(held)
}
