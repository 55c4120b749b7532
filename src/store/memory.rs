//! The engine that forgets everything at exit.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use parking_lot::Mutex;

use super::clock::{Clock, Reading};
use super::kind::Class;
use super::txn::{Change, Write};
use super::{Durability, Engine, Error, ErrorKind, Key, Order, Page, Query, Result, Stats, Txn, Value, Work};
use crate::time::Time;

/// What an entry costs beside its value: its key, its share of the tables, and the allocator's rounding.
const OVERHEAD: usize = 192;
/// Hash tables in a scope. One large table would stall every request while it grew, or was swept.
const SHARDS: usize = 256;
/// One maintenance stops after the shard in which it has looked at this many entries.
const SWEEP: usize = 20_000;

pub(super) struct Memory {
    contents: Mutex<Contents>,
    clock: Clock,
}

struct Contents {
    scopes: HashMap<String, Scope>,
    /// In bytes.
    size: usize,
    max_size: usize,
    /// The shards that the sweep has yet to visit.
    unswept: Vec<(String, Range<usize>)>,
}

struct Scope {
    shards: Vec<HashTable<Entry>>,
    hasher: DefaultHashBuilder,
    /// The keys of the ordered kinds.
    index: BTreeSet<Key>,
}

struct Entry {
    /// Kept, so that a shard can grow without hashing every key again.
    hash: u64,
    key: Key,
    value: Bytes,
    expires: Time,
}

impl Memory {
    pub(super) fn new(max_size: usize) -> Self {
        let contents = Contents { scopes: HashMap::new(), size: 0, max_size, unswept: Vec::new() };
        Self { contents: contents.into(), clock: Clock::default() }
    }

    /// A transaction at a time of the caller's choosing.
    pub(super) fn transact_at(&self, time: Reading, scope: &str, work: &Work) -> Result<Value> {
        let mut contents = self.contents.lock();
        let (value, writes) = Txn::run(work, time, false, |key| Ok(contents.read(scope, key, time.now)))?;
        // A full store still lets what it holds be updated, so that outcomes are recorded.
        let adds = |write: &Write| write.adds(|key| contents.find(scope, key).is_some());
        if contents.size >= contents.max_size && writes.iter().any(adds) {
            return Err(Error::of(ErrorKind::Full, "the memory store is full; raise [store] max_size"));
        }
        for write in writes {
            contents.write(scope, write, time.now);
        }
        Ok(value)
    }

    pub(super) fn load_at(&self, now: Time, scope: &str, key: &Key) -> Option<Bytes> {
        self.contents.lock().read(scope, key, now)
    }
}

#[async_trait]
impl Engine for Memory {
    async fn transact(&self, scope: &str, _: Durability, work: Work) -> Result<Value> {
        self.transact_at(self.clock.read(), scope, &work)
    }

    async fn load(&self, scope: &str, key: Key) -> Result<Option<Bytes>> {
        Ok(self.load_at(self.clock.read().now, scope, &key))
    }

    async fn page(&self, scope: &str, query: &Query) -> Result<Page> {
        tokio::task::yield_now().await;
        let now = self.clock.read().now;
        let contents = self.contents.lock();
        let in_range = contents.scopes.get(scope).map(|scope| scope.index.range(&query.start..&query.end));
        let keys: Vec<_> = match query.order {
            Order::Ascending => in_range.unwrap_or_default().take(query.limit).collect(),
            Order::Descending => in_range.unwrap_or_default().rev().take(query.limit).collect(),
        };
        let values = keys.iter().filter_map(|key| contents.read(scope, key, now)).collect();
        Ok(Page { values, last: query.last_of(&keys).copied().cloned() })
    }

    async fn maintain(&self) -> Result<Stats> {
        self.contents.lock().begin_sweep();
        let mut seen: usize = 0;
        while seen < SWEEP {
            let Some(entries) = self.contents.lock().sweep_shard(self.clock.read().now) else { break };
            seen = seen.saturating_add(entries);
            tokio::task::coop::consume_budget().await;
        }
        Ok(Stats { size: self.contents.lock().size as u64, ..Stats::default() })
    }
}

impl Contents {
    /// Finds an entry even if it has expired.
    fn find(&self, scope: &str, key: &Key) -> Option<&Entry> {
        let scope = self.scopes.get(key.kind.scope(scope))?;
        let hash = scope.hasher.hash_one(key);
        scope.shards.get(shard_of(hash))?.find(hash, |entry| entry.key == *key)
    }

    fn read(&self, scope: &str, key: &Key, now: Time) -> Option<Bytes> {
        self.find(scope, key).filter(|entry| now < entry.expires).map(|entry| entry.value.clone())
    }

    fn write(&mut self, scope: &str, Write { key, change }: Write, now: Time) {
        let name = key.kind.scope(scope);
        let scope = match self.scopes.get_mut(name) {
            Some(scope) => scope,
            None => self.scopes.entry(name.to_owned()).or_insert_with(Scope::new),
        };
        let hash = scope.hasher.hash_one(&key);
        let Some(shard) = scope.shards.get_mut(shard_of(hash)) else { return };
        let old = shard.find_entry(hash, |old| old.key == key).ok().map(|old| old.remove().0);
        self.size = self.size.saturating_sub(old.as_ref().map_or(0, Entry::size));
        let existed = old.is_some();
        let new = match change {
            Change::Put(value, expires) => Some((value, expires)),
            Change::Expire(expires) => old.filter(|old| now < old.expires).map(|old| (old.value, expires)),
            Change::Delete => None,
        };
        let Some((value, expires)) = new else {
            scope.index.remove(&key);
            return;
        };
        if key.kind.class == Class::Ordered && !existed {
            scope.index.insert(key.clone());
        }
        let entry = Entry { hash, key, value, expires };
        self.size = self.size.saturating_add(entry.size());
        shard.insert_unique(hash, entry, |entry| entry.hash);
    }

    fn begin_sweep(&mut self) {
        if self.unswept.is_empty() {
            self.scopes.retain(|_, scope| scope.shards.iter().any(|shard| !shard.is_empty()));
            self.unswept = self.scopes.keys().map(|scope| (scope.clone(), 0..SHARDS)).collect();
        }
    }

    /// Returns how many entries the next shard had, or `None` at the end of the sweep.
    fn sweep_shard(&mut self, now: Time) -> Option<usize> {
        let (name, shards) = self.unswept.last_mut()?;
        let (Some(number), Some(scope)) = (shards.next(), self.scopes.get_mut(name)) else {
            self.unswept.pop();
            return Some(0);
        };
        let shard = scope.shards.get_mut(number)?;
        let entries = shard.len();
        for expired in shard.extract_if(|entry| entry.expires <= now) {
            self.size = self.size.saturating_sub(expired.size());
            scope.index.remove(&expired.key);
        }
        if shard.len() < shard.capacity() / 4 {
            shard.shrink_to_fit(|entry| entry.hash);
        }
        Some(entries.max(1))
    }
}

impl Scope {
    fn new() -> Self {
        let shards = (0..SHARDS).map(|_| HashTable::new()).collect();
        Self { shards, hasher: DefaultHashBuilder::default(), index: BTreeSet::new() }
    }
}

impl Entry {
    fn size(&self) -> usize {
        self.value.len().saturating_add(OVERHEAD)
    }
}

/// From the middle bits, since a hash table goes by the lowest and the highest.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}
