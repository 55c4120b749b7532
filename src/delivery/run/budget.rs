//! What runs have spent of each budget, over a sliding window.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{Budget, Route, Unit};
use crate::store::{CHECKSUMMED, Kind, Record, Result, Txn};
use crate::time::Time;

/// A window is kept in this many parts, so an amount counts for up to one part too long.
const BUCKETS: f64 = 48.0;
/// The name of the spending of all routes together. No route can have it.
pub(super) const OVERALL: &str = "_all";

/// A route's, or that of all routes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Spending(Vec<Tally>);

/// It goes with a unit and a period, so a new limit keeps what has been spent.
#[derive(Debug, Serialize, Deserialize)]
struct Tally {
    unit: Unit,
    period: Duration,
    /// Oldest first.
    buckets: Vec<Bucket>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Bucket {
    first: Time,
    last: Time,
    amount: u64,
    /// Runs whose amount is not known.
    unknown: u32,
}

/// A change to one unit's tallies.
#[derive(Clone, Copy)]
pub(super) enum Charge {
    Add(Unit, u64),
    Unknown(Unit),
    RefundRun,
}

/// The budgets that bear on a route's runs, by the name of their spending.
pub(super) fn of(route: &Route) -> [(&str, &[Budget]); 2] {
    [(OVERALL, &route.runs.overall.budgets), (&route.name, &route.runs.budgets)]
}

/// The budget that keeps the route waiting longest, and for how long, if any is spent.
pub(super) fn exhausted(txn: &mut Txn, route: &Route) -> Result<Option<(Budget, Duration)>> {
    let mut spent = Vec::new();
    for (name, budgets) in of(route).into_iter().filter(|(_, budgets)| !budgets.is_empty()) {
        let spending = Spending::load(txn, name)?;
        spent.extend(budgets.iter().filter_map(|budget| Some((*budget, spending.wait(txn.now, budget)?))));
    }
    Ok(spent.into_iter().max_by_key(|&(_, wait)| wait))
}

/// Where there is no budget, this neither reads nor writes.
pub(super) fn charge(txn: &mut Txn, accounts: &[(&str, &[Budget])], charge: Charge) -> Result<()> {
    let unit = match charge {
        Charge::Add(unit, _) | Charge::Unknown(unit) => unit,
        Charge::RefundRun => Unit::Runs,
    };
    for (name, budgets) in accounts.iter().filter(|(_, budgets)| budgets.iter().any(|b| b.unit == unit)) {
        let mut spending = Spending::load(txn, name)?;
        for budget in *budgets {
            if spending.tally(budget).is_none() {
                spending.0.push(Tally { unit: budget.unit, period: budget.period, buckets: Vec::new() });
            }
        }
        spending
            .0
            .iter_mut()
            .filter(|tally| tally.unit == unit)
            .for_each(|tally| tally.apply(txn.now, charge));
        spending.0.retain(|tally| budgets.iter().any(|budget| tally.is_for(budget)));
        let longest = budgets.iter().map(|budget| budget.period).max().unwrap_or_default();
        txn.put(*name, &spending, txn.latest + longest)?;
    }
    Ok(())
}

impl Spending {
    pub(super) fn load(txn: &mut Txn, name: &str) -> Result<Self> {
        let mut spending: Self = txn.get_unless_damaged(name)?.unwrap_or_default();
        for Tally { period, buckets, .. } in &mut spending.0 {
            buckets.retain(|bucket| txn.now.distance(bucket.last) < *period);
        }
        Ok(spending)
    }

    pub(super) fn used(&self, budget: &Budget) -> u64 {
        self.buckets(budget).iter().map(|bucket| bucket.amount).fold(0, u64::saturating_add)
    }

    pub(super) fn unknown(&self, budget: &Budget) -> u32 {
        self.buckets(budget).iter().map(|bucket| bucket.unknown).fold(0, u32::saturating_add)
    }

    /// How long until some of the budget is left, if none is.
    pub(super) fn wait(&self, now: Time, budget: &Budget) -> Option<Duration> {
        let mut newer: u64 = 0;
        let last_to_lapse = self.buckets(budget).iter().rev().find(|bucket| {
            newer = newer.saturating_add(bucket.amount);
            newer >= budget.limit
        })?;
        Some((last_to_lapse.last + budget.period).since(now))
    }

    fn tally(&self, budget: &Budget) -> Option<&Tally> {
        self.0.iter().find(|tally| tally.is_for(budget))
    }

    fn buckets(&self, budget: &Budget) -> &[Bucket] {
        self.tally(budget).map_or(&[], |tally| &tally.buckets)
    }
}

impl Tally {
    fn is_for(&self, budget: &Budget) -> bool {
        (self.unit, self.period) == (budget.unit, budget.period)
    }

    fn apply(&mut self, now: Time, charge: Charge) {
        let (amount, unknown) = match charge {
            Charge::Add(_, amount) => (amount, 0),
            Charge::Unknown(_) => (0, 1),
            Charge::RefundRun => {
                if let Some(bucket) = self.buckets.iter_mut().rfind(|bucket| bucket.amount > 0) {
                    bucket.amount = bucket.amount.saturating_sub(1);
                }
                return;
            }
        };
        match self.buckets.last_mut() {
            Some(bucket) if now.distance(bucket.first) < self.period.div_f64(BUCKETS) => {
                bucket.last = now;
                bucket.amount = bucket.amount.saturating_add(amount);
                bucket.unknown = bucket.unknown.saturating_add(unknown);
            }
            _ => self.buckets.push(Bucket { first: now, last: now, amount, unknown }),
        }
    }
}

impl Record for Spending {
    type Name = str;

    const KIND: &'static Kind = Kind::RUN_SPENDING;
    const DESCRIPTION: &'static str = "spending";
    const VERSION: u8 = CHECKSUMMED;
}
