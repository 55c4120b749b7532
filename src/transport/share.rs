//! Per-tenant quotas. Authentic requests cannot be shed, so without these one tenant (a route or an
//! API client) could starve the others.
//!
//! A tenant's authentic requests may hold three quarters of the memory and the connections that
//! other tenants leave. A lone request may hold more, so that any body which fits can be served.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::futures::OwnedNotified;
use tokio::sync::{Notify, Semaphore};
use tokio::time::timeout;

use crate::outcome::{Outcome, Refusal};

/// A waiting request is woken only when a request of its own tenant ends. It polls at this interval
/// for capacity that other tenants have freed.
const RECHECK: Duration = Duration::from_millis(200);

pub(super) struct Shares {
    state: Mutex<State>,
    strangers_lock: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    capacity: Usage,
    total: Usage,
    /// Only those with a request in progress.
    tenants: HashMap<Arc<str>, Tenant>,
}

struct Tenant {
    usage: Usage,
    freed: Arc<Notify>,
    lock: Arc<Semaphore>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    requests: usize,
    memory: usize,
}

/// One request's part of its tenant's share, given back when dropped.
pub(super) struct Share {
    shares: Arc<Shares>,
    tenant: Arc<str>,
    lock: Arc<Semaphore>,
    memory: usize,
}

impl Default for Shares {
    fn default() -> Self {
        Self { state: Mutex::default(), strangers_lock: Semaphore::new(1).into() }
    }
}

impl Shares {
    pub(super) fn resize(&self, requests: usize, memory: usize) {
        self.state.lock().capacity = Usage { requests, memory };
    }

    pub(super) fn try_take(self: &Arc<Self>, tenant: &str, memory: usize) -> Option<Share> {
        self.take_or_subscribe(tenant, memory).ok()
    }

    /// Waits until the tenant is within its share.
    pub(super) async fn take(self: &Arc<Self>, tenant: &str, memory: usize) -> Share {
        loop {
            match self.take_or_subscribe(tenant, memory) {
                Ok(share) => {
                    // What was freed may be enough for the next waiter too.
                    if let Some(tenant) = self.state.lock().tenants.get(tenant) {
                        tenant.freed.notify_one();
                    }
                    return share;
                }
                Err(freed) => {
                    // Woken or timed out, the next step is to look again.
                    let _ = timeout(RECHECK, freed).await;
                }
            }
        }
    }

    pub(super) fn strangers_lock(&self) -> Arc<Semaphore> {
        self.strangers_lock.clone()
    }

    pub(super) fn refusal() -> Refusal {
        Outcome::Overloaded.log_detail("at its share of buffer_memory or of connections")
    }

    fn take_or_subscribe(self: &Arc<Self>, name: &str, memory: usize) -> Result<Share, OwnedNotified> {
        let more = Usage { requests: 1, memory };
        let mut state = self.state.lock();
        if let Some(tenant) = state.tenants.get(name)
            && !state.can_admit(tenant, more)
        {
            return Err(tenant.freed.clone().notified_owned());
        }
        let name = Arc::<str>::from(name);
        state.total.add(more);
        let tenant = state.tenants.entry(name.clone()).or_insert_with(|| Tenant {
            usage: Usage::default(),
            freed: Arc::default(),
            lock: Semaphore::new(1).into(),
        });
        tenant.usage.add(more);
        Ok(Share { shares: self.clone(), tenant: name, lock: tenant.lock.clone(), memory })
    }
}

impl State {
    fn can_admit(&self, tenant: &Tenant, more: Usage) -> bool {
        let fits = |part: fn(Usage) -> usize| {
            let others = part(self.total).saturating_sub(part(tenant.usage));
            let left = part(self.capacity).saturating_sub(others);
            let share = left.saturating_sub(left.div_ceil(4));
            part(more) == 0 || part(tenant.usage).saturating_add(part(more)) <= share
        };
        fits(|usage| usage.requests) && fits(|usage| usage.memory)
    }
}

impl Usage {
    fn add(&mut self, other: Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.memory = self.memory.saturating_add(other.memory);
    }

    #[expect(clippy::arithmetic_side_effects, reason = "a share gives back only what it added")]
    fn subtract(&mut self, other: Self) {
        self.requests -= other.requests;
        self.memory -= other.memory;
    }
}

impl Share {
    pub(super) fn tenant(&self) -> &str {
        &self.tenant
    }

    /// A semaphore of one permit, for work that a tenant's requests must not do at the same time.
    pub(super) fn tenant_lock(&self) -> Arc<Semaphore> {
        self.lock.clone()
    }

    pub(super) fn grow(&mut self, memory: usize) -> Result<(), Refusal> {
        let more = Usage { requests: 0, memory };
        let mut state = self.shares.state.lock();
        let may_grow = |tenant: &Tenant| tenant.usage.requests == 1 || state.can_admit(tenant, more);
        if !state.tenants.get(&self.tenant).is_some_and(may_grow) {
            return Err(Shares::refusal());
        }
        state.tenants.entry(self.tenant.clone()).and_modify(|tenant| tenant.usage.add(more));
        state.total.add(more);
        self.memory = self.memory.saturating_add(memory);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let usage = Usage { requests: 1, memory: self.memory };
        let mut state = self.shares.state.lock();
        state.total.subtract(usage);
        let Some(tenant) = state.tenants.get_mut(&self.tenant) else { return };
        tenant.usage.subtract(usage);
        if tenant.usage.requests > 0 {
            tenant.freed.notify_one();
        } else {
            tenant.freed.notify_waiters();
            state.tenants.remove(&self.tenant);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(requests: usize, memory: usize) -> Arc<Shares> {
        let shares = Arc::new(Shares::default());
        shares.resize(requests, memory);
        shares
    }

    #[test]
    fn each_tenant_leaves_a_quarter_of_what_it_found() {
        for (shares, memory) in [(shares(64, 1000), 0), (shares(1000, 640), 10)] {
            let fill = |tenant| Vec::from_iter(std::iter::from_fn(|| shares.try_take(tenant, memory)));
            assert_eq!(["a", "b", "c"].map(fill).map(|held| held.len()), [48, 12, 3]);
            assert!(shares.state.lock().tenants.is_empty());
        }
    }

    #[tokio::test]
    async fn room_that_another_tenant_frees_ends_a_wait() {
        let shares = shares(10, 100);
        let (_own, other) = (shares.try_take("a", 20), shares.try_take("b", 70));
        let waiting = timeout(Duration::from_mins(1), shares.take("a", 20));
        let freeing = async {
            tokio::task::yield_now().await;
            drop(other);
        };
        assert!(tokio::join!(waiting, freeing).0.is_ok());
    }

    #[test]
    fn only_a_lone_request_may_exceed_the_share() {
        let shares = shares(10, 100);
        let mut first = shares.try_take("a", 90).unwrap();
        assert!(shares.try_take("a", 1).is_none());
        first.grow(9).unwrap();
        drop(first);
        let mut pair = [10, 10].map(|memory| shares.try_take("a", memory).unwrap());
        assert!(pair[0].grow(56).is_err());
        pair[0].grow(55).unwrap();
    }
}
