//! Load shedding: pools of connections and of memory, in which strangers cannot crowd out an
//! authentic sender.
//!
//! When a pool is full, it sheds the unprotected claim that has gone longest without progress. An
//! authentic request keeps sending and is protected as soon as it is verified, so stalled ones go first.

use std::sync::Arc;

use hashbrown::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::SetOnce;

use crate::outcome::{Outcome, Refusal};

pub(crate) struct Pool {
    resource: &'static str,
    shed: Option<IntCounter>,
    state: Mutex<State>,
}

struct State {
    capacity: usize,
    used: usize,
    last_id: u64,
    /// The next to be shed is the one that least recently arrived, made progress or lost its protection.
    sheddable: LruCache<u64, Entry>,
    protected: HashMap<u64, Entry>,
}

struct Entry {
    amount: usize,
    /// How many [`ProtectedClaim`]s exist: on HTTP/2, several requests can protect one connection.
    protections: usize,
    shed: Arc<SetOnce<()>>,
}

/// An amount taken from a pool, given back when dropped.
pub(crate) struct Claim {
    pool: Arc<Pool>,
    id: u64,
    shed: Arc<SetOnce<()>>,
}

/// Keeps a claim from being shed, until it is dropped.
pub(crate) struct ProtectedClaim(Arc<Claim>);

impl Pool {
    /// Has no capacity until it is resized.
    pub(super) fn new(resource: &'static str, shed: Option<IntCounter>) -> Arc<Self> {
        let state = State {
            capacity: 0,
            used: 0,
            last_id: 0,
            sheddable: LruCache::unbounded(),
            protected: HashMap::new(),
        };
        Arc::new(Self { resource, shed, state: Mutex::new(state) })
    }

    /// Sheds the strangers who no longer fit.
    pub(super) fn resize(&self, capacity: usize) {
        let mut state = self.state.lock();
        state.capacity = capacity;
        while state.used > capacity && self.shed_oldest(&mut state) {}
    }

    pub(crate) fn claim(self: &Arc<Self>, amount: usize) -> Result<Arc<Claim>, Refusal> {
        let shed = Arc::new(SetOnce::new());
        let mut state = self.state.lock();
        state.last_id = state.last_id.wrapping_add(1);
        let id = state.last_id;
        state.sheddable.put(id, Entry { amount: 0, protections: 0, shed: shed.clone() });
        let grown = self.grow(&mut state, id, amount);
        // After a failure the claim is dropped below, which takes the lock again.
        drop(state);
        let claim = Claim { pool: self.clone(), id, shed };
        grown.map(|()| Arc::new(claim))
    }

    pub(crate) fn capacity(&self) -> usize {
        self.state.lock().capacity
    }

    pub(crate) fn used(&self) -> usize {
        self.state.lock().used
    }

    /// Sheds one claim although the pool is not full: for when file descriptors have run out.
    pub(crate) fn shed_one(&self) {
        self.shed_oldest(&mut self.state.lock());
    }

    #[expect(clippy::arithmetic_side_effects, reason = "the sums are first checked against the capacity")]
    fn grow(&self, state: &mut State, id: u64, amount: usize) -> Result<(), Refusal> {
        loop {
            let (used, capacity) = (state.used, state.capacity);
            let entry = state.entry(id).ok_or_else(|| self.refusal())?;
            if used.saturating_add(amount) <= capacity {
                entry.amount += amount;
                state.used += amount;
                return Ok(());
            }
            // Nothing is shed for an amount that could never fit. If the claim that is shed is the one
            // that is growing, the next iteration no longer finds it, and fails.
            if entry.amount.saturating_add(amount) > capacity || !self.shed_oldest(state) {
                return Err(self.refusal());
            }
        }
    }

    #[expect(clippy::arithmetic_side_effects, reason = "`used` is the sum of all the amounts")]
    fn shed_oldest(&self, state: &mut State) -> bool {
        let Some((_, entry)) = state.sheddable.pop_lru() else { return false };
        state.used -= entry.amount;
        let _ = entry.shed.set(());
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
    pub(crate) fn grow(&self, amount: usize) -> Result<(), Refusal> {
        self.pool.grow(&mut self.pool.state.lock(), self.id, amount)
    }

    /// For memory that is in use already: a claim that cannot grow to `amount` is shed.
    #[expect(
        clippy::arithmetic_side_effects,
        reason = "the smaller is taken from the larger, and `used` includes `before`"
    )]
    pub(crate) fn resize_or_shed(&self, amount: usize) {
        let mut state = self.pool.state.lock();
        let Some(entry) = state.entry(self.id) else { return };
        let before = entry.amount;
        if amount <= before {
            entry.amount = amount;
            state.used -= before - amount;
        } else if self.pool.grow(&mut state, self.id, amount - before).is_err() {
            let _ = self.shed.set(());
        }
    }

    /// The size of its whole pool.
    pub(crate) fn capacity(&self) -> usize {
        self.pool.capacity()
    }

    /// Zero once it has been shed.
    pub(crate) fn amount(&self) -> usize {
        self.pool.state.lock().entry(self.id).map_or(0, |entry| entry.amount)
    }

    pub(crate) fn is_shed(&self) -> bool {
        self.shed.initialized()
    }

    pub(crate) fn is_protected(&self) -> bool {
        self.pool.state.lock().protected.contains_key(&self.id)
    }

    /// Makes this claim the last that would be shed.
    pub(crate) fn note_progress(&self) {
        self.pool.state.lock().sheddable.promote(&self.id);
    }

    /// Resolves once the claim has been shed. The owner must then free the memory or close the connection.
    pub(crate) async fn until_shed(&self) {
        self.shed.wait().await;
    }

    pub(crate) fn refusal(&self) -> Refusal {
        self.pool.refusal()
    }

    /// Fails if the claim has already been shed.
    pub(crate) fn protect(self: &Arc<Self>) -> Result<ProtectedClaim, Refusal> {
        let mut state = self.pool.state.lock();
        let mut entry = state.take(self.id).ok_or_else(|| self.refusal())?;
        entry.protections = entry.protections.saturating_add(1);
        state.protected.insert(self.id, entry);
        Ok(ProtectedClaim(self.clone()))
    }
}

impl State {
    fn entry(&mut self, id: u64) -> Option<&mut Entry> {
        self.sheddable.peek_mut(&id).or_else(|| self.protected.get_mut(&id))
    }

    fn take(&mut self, id: u64) -> Option<Entry> {
        self.sheddable.pop(&id).or_else(|| self.protected.remove(&id))
    }
}

impl Drop for Claim {
    #[expect(clippy::arithmetic_side_effects, reason = "`used` is the sum of all the amounts")]
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.used -= state.take(self.id).map_or(0, |entry| entry.amount);
    }
}

impl Drop for ProtectedClaim {
    fn drop(&mut self) {
        let id = self.0.id;
        let mut state = self.0.pool.state.lock();
        let Some(mut entry) = state.take(id) else { return };
        entry.protections = entry.protections.saturating_sub(1);
        if entry.protections == 0 {
            state.sheddable.put(id, entry);
        } else {
            state.protected.insert(id, entry);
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
        let protections = (first.protect().unwrap(), second.protect().unwrap());
        assert_eq!(pool.claim(1).err().unwrap().outcome, Outcome::Overloaded);
        drop(protections.1);
        drop(protections.0);
        let _newcomer = pool.claim(1).unwrap();
        assert_eq!((first.is_shed(), second.is_shed()), (false, true));
    }

    #[test]
    fn a_claim_that_makes_progress_outlasts_a_newer_one_that_stalls() {
        let pool = pool(2);
        let (moving, stalled) = (pool.claim(1).unwrap(), pool.claim(1).unwrap());
        moving.note_progress();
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
        assert!(old.protect().is_err());
        assert!(!new.is_shed());
        drop((old, new));
        assert_eq!(pool.used(), 0);
    }
}
