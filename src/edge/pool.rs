//! Connections and memory, shared out so that strangers cannot crowd out an authentic sender.
//!
//! When a pool is full, the stranger who has gone longest without making headway is shed to make
//! room. An authentic request keeps moving and soon proves itself, so it is not that one.

use std::collections::HashMap;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio_util::sync::{CancellationToken, WaitForCancellationFuture};

use crate::outcome::{Outcome, Refusal};
use crate::telemetry::Metrics;

/// The two pools of a listener.
#[derive(Clone)]
pub struct Room {
    pub connections: Arc<Pool>,
    pub memory: Arc<Pool>,
}

impl Room {
    /// Has no capacity until it is resized.
    pub fn new(metrics: Option<&Metrics>) -> Self {
        let pool = |resource| {
            let shed = metrics.map(|metrics| metrics.shed.with_label_values(&[resource]));
            let state = State {
                capacity: 0,
                used: 0,
                next: 0,
                unproven: LruCache::unbounded(),
                proven: HashMap::new(),
            };
            Arc::new(Pool { resource, shed, state: Mutex::new(state) })
        };
        Self { connections: pool("connections"), memory: pool("memory") }
    }

    pub fn resize(&self, connections: usize, memory: usize) {
        // Each authentic request needs a second descriptor, to reach Hermes.
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        let affordable =
            descriptors.map_or(usize::MAX, |limit| limit.saturating_sub(32 + limit / 8).max(1) as usize);
        self.connections.state.lock().capacity = connections.min(affordable);
        self.memory.state.lock().capacity = memory;
    }
}

pub struct Pool {
    resource: &'static str,
    shed: Option<IntCounter>,
    state: Mutex<State>,
}

struct State {
    capacity: usize,
    used: usize,
    next: u64,
    /// In the order in which they arrived, made headway or finished an authentic request.
    unproven: LruCache<u64, Holder>,
    proven: HashMap<u64, Holder>,
}

struct Holder {
    amount: usize,
    proofs: usize,
    shed: CancellationToken,
}

/// A share of a pool, given back when dropped.
pub struct Claim {
    pool: Arc<Pool>,
    id: u64,
    shed: CancellationToken,
}

/// While one exists, its claim cannot be shed.
pub struct Proof(Arc<Claim>);

impl Pool {
    pub fn claim(self: &Arc<Self>, amount: usize) -> Result<Arc<Claim>, Refusal> {
        let shed = CancellationToken::new();
        let mut state = self.state.lock();
        state.next += 1;
        let id = state.next;
        state.unproven.put(id, Holder { amount: 0, proofs: 0, shed: shed.clone() });
        let grown = self.grow(&mut state, id, amount);
        drop(state);
        let claim = Claim { pool: self.clone(), id, shed };
        grown.map(|()| Arc::new(claim))
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    /// For when something else has run out, such as file descriptors.
    pub fn shed_one(&self) {
        self.shed_oldest(&mut self.state.lock());
    }

    fn grow(&self, state: &mut State, id: u64, amount: usize) -> Result<(), Refusal> {
        loop {
            let fits = state.used.saturating_add(amount) <= state.capacity;
            let holder = state.unproven.peek_mut(&id).or_else(|| state.proven.get_mut(&id));
            let holder = holder.ok_or_else(|| self.refusal())?;
            if fits {
                holder.amount += amount;
                state.used += amount;
                return Ok(());
            }
            // The oldest may be the very one that asks.
            if !self.shed_oldest(state) {
                return Err(self.refusal());
            }
        }
    }

    fn shed_oldest(&self, state: &mut State) -> bool {
        let Some((_, holder)) = state.unproven.pop_lru() else { return false };
        state.used -= holder.amount;
        holder.shed.cancel();
        self.shed.as_ref().inspect(|shed| shed.inc());
        true
    }

    fn refusal(&self) -> Refusal {
        Outcome::Overloaded.because(format!("out of {}", self.resource))
    }
}

impl Claim {
    pub fn grow(&self, amount: usize) -> Result<(), Refusal> {
        self.pool.grow(&mut self.pool.state.lock(), self.id, amount)
    }

    /// Goes to the back of the line for being shed.
    pub fn advance(&self) {
        self.pool.state.lock().unproven.promote(&self.id);
    }

    /// Resolves once the claim has been shed. Its holder must then let go of what it stood for.
    pub fn shed(&self) -> WaitForCancellationFuture<'_> {
        self.shed.cancelled()
    }

    pub fn refusal(&self) -> Refusal {
        self.pool.refusal()
    }

    /// Fails if the proof comes too late.
    pub fn prove(self: &Arc<Self>) -> Result<Proof, Refusal> {
        let mut state = self.pool.state.lock();
        let mut holder = state.take(self.id).ok_or_else(|| self.refusal())?;
        holder.proofs += 1;
        state.proven.insert(self.id, holder);
        Ok(Proof(self.clone()))
    }
}

impl State {
    fn take(&mut self, id: u64) -> Option<Holder> {
        self.unproven.pop(&id).or_else(|| self.proven.remove(&id))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.used -= state.take(self.id).map_or(0, |holder| holder.amount);
    }
}

impl Drop for Proof {
    fn drop(&mut self) {
        let (id, mut state) = (self.0.id, self.0.pool.state.lock());
        let Some(mut holder) = state.take(id) else { return };
        holder.proofs -= 1;
        if holder.proofs == 0 {
            state.unproven.put(id, holder);
        } else {
            state.proven.insert(id, holder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(capacity: usize) -> Arc<Pool> {
        let room = Room::new(None);
        room.resize(1, capacity);
        room.memory
    }

    fn is_shed(claim: &Claim) -> bool {
        claim.shed.is_cancelled()
    }

    #[test]
    fn a_newcomer_displaces_only_as_many_of_the_oldest_as_it_needs() {
        let pool = pool(10);
        let claims = [4, 3, 3].map(|amount| pool.claim(amount).unwrap());
        let _newcomer = pool.claim(5).unwrap();
        assert_eq!(claims.each_ref().map(|claim| is_shed(claim)), [true, true, false]);
        assert_eq!(pool.used(), 8);
    }

    #[test]
    fn a_proven_holder_is_never_shed_and_then_goes_to_the_back() {
        let pool = pool(2);
        let (first, second) = (pool.claim(1).unwrap(), pool.claim(1).unwrap());
        let proofs = (first.prove().unwrap(), second.prove().unwrap());
        assert_eq!(pool.claim(1).err().unwrap().outcome, Outcome::Overloaded);
        drop(proofs.1);
        drop(proofs.0);
        let _newcomer = pool.claim(1).unwrap();
        assert_eq!((is_shed(&first), is_shed(&second)), (false, true));
    }

    #[test]
    fn one_that_makes_headway_outlasts_a_newer_one_that_stalls() {
        let pool = pool(2);
        let (moving, stalled) = (pool.claim(1).unwrap(), pool.claim(1).unwrap());
        moving.advance();
        let _newcomer = pool.claim(1).unwrap();
        assert_eq!((is_shed(&moving), is_shed(&stalled)), (false, true));
    }

    #[test]
    fn the_oldest_cannot_grow_at_the_cost_of_newer_ones() {
        let pool = pool(4);
        let (old, new) = (pool.claim(2).unwrap(), pool.claim(2).unwrap());
        assert!(old.grow(1).is_err());
        assert!(old.prove().is_err());
        assert!(!is_shed(&new));
        drop((old, new));
        assert_eq!(pool.used(), 0);
    }
}
