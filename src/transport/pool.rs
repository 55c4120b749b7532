//! Load shedding: pools of connections and of memory, in which strangers cannot crowd out an
//! authentic sender.
//!
//! When a pool is full, it sheds the unprotected claim that has gone longest without progress. An
//! authentic request keeps sending and is protected as soon as it is verified, so stalled ones go first.

use std::collections::HashMap;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio_util::sync::{CancellationToken, WaitForCancellationFuture};

use crate::outcome::{Outcome, Refusal};

pub struct Pool {
    resource: &'static str,
    shed: Option<IntCounter>,
    state: Mutex<State>,
}

struct State {
    capacity: usize,
    used: usize,
    last_id: u64,
    /// The next to be shed is the one that least recently arrived, made progress or lost its protection.
    unproven: LruCache<u64, Holder>,
    proven: HashMap<u64, Holder>,
}

struct Holder {
    amount: usize,
    /// How many [`Proof`]s exist: on HTTP/2, several requests can protect one connection.
    proofs: usize,
    shed: CancellationToken,
}

/// An amount taken from a pool, given back when dropped.
pub struct Claim {
    pool: Arc<Pool>,
    id: u64,
    shed: CancellationToken,
}

/// Keeps a claim from being shed, until it is dropped.
pub struct Proof(Arc<Claim>);

impl Pool {
    /// Has no capacity until it is resized.
    pub(super) fn new(resource: &'static str, shed: Option<IntCounter>) -> Arc<Self> {
        let state = State {
            capacity: 0,
            used: 0,
            last_id: 0,
            unproven: LruCache::unbounded(),
            proven: HashMap::new(),
        };
        Arc::new(Self { resource, shed, state: Mutex::new(state) })
    }

    /// Sheds the strangers who no longer fit.
    pub(super) fn resize(&self, capacity: usize) {
        let mut state = self.state.lock();
        state.capacity = capacity;
        while state.used > capacity && self.shed_oldest(&mut state) {}
    }

    pub fn claim(self: &Arc<Self>, amount: usize) -> Result<Arc<Claim>, Refusal> {
        let shed = CancellationToken::new();
        let mut state = self.state.lock();
        state.last_id = state.last_id.wrapping_add(1);
        let id = state.last_id;
        state.unproven.put(id, Holder { amount: 0, proofs: 0, shed: shed.clone() });
        let grown = self.grow(&mut state, id, amount);
        // After a failure the claim is dropped below, which takes the lock again.
        drop(state);
        let claim = Claim { pool: self.clone(), id, shed };
        grown.map(|()| Arc::new(claim))
    }

    pub fn capacity(&self) -> usize {
        self.state.lock().capacity
    }

    pub fn used(&self) -> usize {
        self.state.lock().used
    }

    /// Sheds one claim although the pool is not full: for when file descriptors have run out.
    pub fn shed_one(&self) {
        self.shed_oldest(&mut self.state.lock());
    }

    #[expect(clippy::arithmetic_side_effects, reason = "the sums are first checked against the capacity")]
    fn grow(&self, state: &mut State, id: u64, amount: usize) -> Result<(), Refusal> {
        loop {
            let (used, capacity) = (state.used, state.capacity);
            let holder = state.holder(id).ok_or_else(|| self.refusal())?;
            if used.saturating_add(amount) <= capacity {
                holder.amount += amount;
                state.used += amount;
                return Ok(());
            }
            // Nothing is shed for an amount that could never fit. If the claim that is shed is the one
            // that is growing, the next iteration no longer finds it, and fails.
            if holder.amount.saturating_add(amount) > capacity || !self.shed_oldest(state) {
                return Err(self.refusal());
            }
        }
    }

    #[expect(clippy::arithmetic_side_effects, reason = "`used` is the sum of all the amounts")]
    fn shed_oldest(&self, state: &mut State) -> bool {
        let Some((_, holder)) = state.unproven.pop_lru() else { return false };
        state.used -= holder.amount;
        holder.shed.cancel();
        if let Some(counter) = &self.shed {
            counter.inc();
        }
        true
    }

    fn refusal(&self) -> Refusal {
        Outcome::Overloaded.log_detail(format!("out of {}", self.resource))
    }
}

impl Claim {
    pub fn grow(&self, amount: usize) -> Result<(), Refusal> {
        self.pool.grow(&mut self.pool.state.lock(), self.id, amount)
    }

    /// For memory that is in use already: a claim that cannot grow to `amount` is shed.
    #[expect(
        clippy::arithmetic_side_effects,
        reason = "the smaller is taken from the larger, and `used` includes `before`"
    )]
    pub fn resize_or_shed(&self, amount: usize) {
        let mut state = self.pool.state.lock();
        let Some(holder) = state.holder(self.id) else { return };
        let before = holder.amount;
        if amount <= before {
            holder.amount = amount;
            state.used -= before - amount;
        } else if self.pool.grow(&mut state, self.id, amount - before).is_err() {
            self.shed.cancel();
        }
    }

    /// The size of its whole pool.
    pub fn capacity(&self) -> usize {
        self.pool.capacity()
    }

    /// Zero once it has been shed.
    pub fn amount(&self) -> usize {
        self.pool.state.lock().holder(self.id).map_or(0, |holder| holder.amount)
    }

    pub fn is_shed(&self) -> bool {
        self.shed.is_cancelled()
    }

    pub fn is_proven(&self) -> bool {
        self.pool.state.lock().proven.contains_key(&self.id)
    }

    /// Makes this claim the last that would be shed.
    pub fn advance(&self) {
        self.pool.state.lock().unproven.promote(&self.id);
    }

    /// Resolves once the claim has been shed. The owner must then free the memory or close the connection.
    pub fn shed(&self) -> WaitForCancellationFuture<'_> {
        self.shed.cancelled()
    }

    pub fn refusal(&self) -> Refusal {
        self.pool.refusal()
    }

    /// Fails if the claim has already been shed.
    pub fn prove(self: &Arc<Self>) -> Result<Proof, Refusal> {
        let mut state = self.pool.state.lock();
        let mut holder = state.take(self.id).ok_or_else(|| self.refusal())?;
        holder.proofs = holder.proofs.saturating_add(1);
        state.proven.insert(self.id, holder);
        Ok(Proof(self.clone()))
    }
}

impl State {
    fn holder(&mut self, id: u64) -> Option<&mut Holder> {
        self.unproven.peek_mut(&id).or_else(|| self.proven.get_mut(&id))
    }

    fn take(&mut self, id: u64) -> Option<Holder> {
        self.unproven.pop(&id).or_else(|| self.proven.remove(&id))
    }
}

impl Drop for Claim {
    #[expect(clippy::arithmetic_side_effects, reason = "`used` is the sum of all the amounts")]
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.used -= state.take(self.id).map_or(0, |holder| holder.amount);
    }
}

impl Drop for Proof {
    fn drop(&mut self) {
        let id = self.0.id;
        let mut state = self.0.pool.state.lock();
        let Some(mut holder) = state.take(id) else { return };
        holder.proofs = holder.proofs.saturating_sub(1);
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
        let pool = Pool::new("memory", None);
        pool.resize(capacity);
        pool
    }

    #[test]
    fn a_newcomer_displaces_only_as_many_of_the_oldest_as_it_needs() {
        let pool = pool(10);
        let claims = [4, 3, 3].map(|amount| pool.claim(amount).unwrap());
        let _newcomer = pool.claim(5).unwrap();
        assert_eq!(claims.each_ref().map(|claim| claim.is_shed()), [true, true, false]);
        assert_eq!(pool.used(), 8);
    }

    #[test]
    fn a_protected_claim_is_never_shed_and_afterwards_is_the_last_to_be() {
        let pool = pool(2);
        let (first, second) = (pool.claim(1).unwrap(), pool.claim(1).unwrap());
        let proofs = (first.prove().unwrap(), second.prove().unwrap());
        assert_eq!(pool.claim(1).err().unwrap().outcome, Outcome::Overloaded);
        drop(proofs.1);
        drop(proofs.0);
        let _newcomer = pool.claim(1).unwrap();
        assert_eq!((first.is_shed(), second.is_shed()), (false, true));
    }

    #[test]
    fn a_claim_that_makes_progress_outlasts_a_newer_one_that_stalls() {
        let pool = pool(2);
        let (moving, stalled) = (pool.claim(1).unwrap(), pool.claim(1).unwrap());
        moving.advance();
        let _newcomer = pool.claim(1).unwrap();
        assert_eq!((moving.is_shed(), stalled.is_shed()), (false, true));
    }

    #[test]
    fn what_could_never_fit_displaces_nobody_and_a_shrunk_claim_makes_room() {
        let pool = pool(4);
        let old = pool.claim(4).unwrap();
        assert!(pool.claim(5).is_err());
        old.resize_or_shed(1);
        let _newcomer = pool.claim(3).unwrap();
        assert_eq!((old.is_shed(), pool.used()), (false, 4));
    }

    #[test]
    fn the_oldest_cannot_grow_at_the_cost_of_newer_ones() {
        let pool = pool(4);
        let (old, new) = (pool.claim(2).unwrap(), pool.claim(2).unwrap());
        assert!(old.grow(1).is_err());
        assert!(old.prove().is_err());
        assert!(!new.is_shed());
        drop((old, new));
        assert_eq!(pool.used(), 0);
    }
}
