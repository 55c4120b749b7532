//! A scope's rate budget. It is kept in the store, so it is spent in the transaction that admits
//! the event, outlasts reloads and restarts, and is shared by replicas.

use std::cell::Cell;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::{Clock, FakeRelativeClock};
use governor::middleware::NoOpMiddleware;
use governor::nanos::Nanos;
use governor::state::{NotKeyed, StateStore};
use governor::{Quota, RateLimiter};
use serde::{Deserialize, Serialize};

use super::{Kind, Record, Result, Txn};
use crate::time::Time;

/// A budget that bounds the records of requests which do not spend the route's rate.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Allowance {
    /// Events turned away for now: by the rate, a full queue or an absent Hermes.
    Refused,
    Filtered,
    /// New signatures on events that are known already.
    Repeated,
}

/// Spends one unit, or returns how long it is until there is one. No quota means no limit.
pub(crate) fn spend(txn: &mut Txn, quota: Option<Quota>) -> Result<Option<Duration>> {
    quota.map_or(Ok(None), |quota| spend_from(txn, "", quota))
}

/// Gives back a unit that was spent on an event which Hermes never took in.
pub(crate) fn refund(txn: &mut Txn, quota: Option<Quota>) -> Result<()> {
    if let Some(quota) = quota {
        let debt = current_debt(txn, "", quota)?.saturating_sub(quota.replenish_interval());
        save(txn, "", quota, debt)?;
    }
    Ok(())
}

impl Allowance {
    /// Returns whether there was a unit to spend.
    pub(crate) fn spend(self, txn: &mut Txn) -> Result<bool> {
        #[expect(clippy::unwrap_used, reason = "evaluated at compile time")]
        const fn quota(burst: u32, per_minute: u32) -> Quota {
            Quota::per_minute(NonZeroU32::new(per_minute).unwrap())
                .allow_burst(NonZeroU32::new(burst).unwrap())
        }
        let (name, quota) = match self {
            Self::Refused => ("refused:", const { quota(200, 2) }),
            Self::Filtered => ("filtered:", const { quota(1000, 120) }),
            Self::Repeated => ("repeated:", const { quota(1000, 30) }),
        };
        Ok(spend_from(txn, name, quota)?.is_none())
    }
}

/// Spends `size` of `capacity` bytes, all of which come back over `period`. Returns whether there were so many.
pub(crate) fn spend_bytes(
    txn: &mut Txn,
    name: &str,
    size: u64,
    capacity: u64,
    period: Duration,
) -> Result<bool> {
    let kibibytes = |bytes: u64| u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX);
    let quota = NonZeroU32::new(kibibytes(capacity))
        .and_then(|burst| Some(Quota::with_period(period.checked_div(burst.get())?)?.allow_burst(burst)));
    let Some(quota) = quota else { return Ok(false) };
    let cost = quota.replenish_interval().saturating_mul(kibibytes(size));
    let debt = current_debt(txn, name, quota)?.saturating_add(cost);
    if debt > quota.burst_size_replenished_in() {
        return Ok(false);
    }
    save(txn, name, quota, debt).map(|()| true)
}

fn spend_from(txn: &mut Txn, name: &str, quota: Quota) -> Result<Option<Duration>> {
    // The limiter's clock stands at zero, so its "theoretical arrival time" is the debt.
    let clock = FakeRelativeClock::default();
    let debt = Debt(Cell::new(current_debt(txn, name, quota)?));
    let limiter = RateLimiter::<_, _, _, NoOpMiddleware<Nanos>>::new(quota, debt, clock.clone());
    if let Err(refusal) = limiter.check() {
        return Ok(Some(refusal.wait_time_from(clock.now())));
    }
    save(txn, name, quota, limiter.into_state_store().0.get())?;
    Ok(None)
}

#[derive(Serialize, Deserialize)]
struct Budget {
    at: Time,
    /// How long after `at` the budget is whole again.
    debt: Duration,
    /// The time that one unit took to come back, under the quota then in force.
    interval: Duration,
}

impl Record for Budget {
    type Name = str;

    const KIND: &'static Kind = Kind::BUDGET;
    const DESCRIPTION: &'static str = "budget";
}

/// Under a changed quota the units that are spent stay spent, and come back at the new pace.
fn current_debt(txn: &mut Txn, name: &str, quota: Quota) -> Result<Duration> {
    let Some(budget) = txn.get_unless_damaged::<Budget>(name)? else { return Ok(Duration::ZERO) };
    let debt = budget.debt.saturating_sub(txn.now.since(budget.at));
    let paced = debt.as_secs_f64() * quota.replenish_interval().div_duration_f64(budget.interval);
    let debt = Duration::try_from_secs_f64(paced).unwrap_or_default().min(quota.burst_size_replenished_in());
    if txn.now < budget.at {
        // The clock has stepped back. Nothing would come back until it had caught up.
        save(txn, name, quota, debt)?;
    }
    Ok(debt)
}

fn save(txn: &mut Txn, name: &str, quota: Quota, debt: Duration) -> Result<()> {
    let budget = Budget { at: txn.now, debt, interval: quota.replenish_interval() };
    txn.put(name, &budget, txn.now + debt + Duration::from_secs(1))
}

struct Debt(Cell<Duration>);

impl StateStore for Debt {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, decide: F) -> std::result::Result<T, E>
    where
        F: Fn(Option<Nanos>) -> std::result::Result<(T, Nanos), E>,
    {
        let (decision, debt) = decide(Some(self.0.get().into()))?;
        self.0.set(debt.into());
        Ok(decision)
    }
}
