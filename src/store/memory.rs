//! The engine that forgets everything at exit.

use std::collections::HashMap;
use std::hash::BuildHasher;

use async_trait::async_trait;
use bytes::Bytes;
use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::Mutex;

use super::clock::{Clock, Reading};
use super::txn::{Change, Write};
use super::{Durability, Engine, Error, ErrorKind, Page, Result, Stats, Txn, Value, Work};
use crate::time::Time;

/// What an entry costs beside its key and value: its share of a table, and the allocator's rounding.
const OVERHEAD: usize = 160;
/// Tables in a scope. One large table would stall every request while it grew, or was swept.
const SHARDS: usize = 256;
/// One upkeep stops after the table in which it has looked at this many entries.
const SWEEP: usize = 20_000;

pub struct Memory {
    tables: Mutex<Tables>,
    clock: Clock,
}

struct Tables {
    scopes: HashMap<String, Vec<Table>>,
    hasher: DefaultHashBuilder,
    size: usize,
    max_size: usize,
    /// The tables that the sweep has yet to visit.
    unswept: Vec<(String, std::ops::Range<usize>)>,
}

type Table = HashTable<Entry>;

struct Entry {
    /// Kept, so that a table can grow without reading every key.
    hash: u64,
    key: String,
    value: Bytes,
    expires: Time,
}

impl Memory {
    pub fn new(max_size: usize) -> Self {
        let tables = Tables {
            scopes: HashMap::new(),
            hasher: DefaultHashBuilder::default(),
            size: 0,
            max_size,
            unswept: Vec::new(),
        };
        Self { tables: tables.into(), clock: Clock::default() }
    }

    /// A transaction at a time of the caller's choosing.
    pub fn transact_at(&self, time: Reading, scope: &str, work: &Work) -> Result<Value> {
        let now = time.now;
        let Tables { scopes, hasher, size, max_size, .. } = &mut *self.tables.lock();
        let tables = scopes.get_mut(scope);
        let find = |key: &str| {
            let hash = hasher.hash_one(key);
            tables.as_ref()?.get(shard(hash))?.find(hash, |entry| entry.key == key)
        };
        let (value, writes) = Txn::run(work, time, false, |key| {
            Ok(find(key).filter(|entry| now < entry.expires).map(|entry| entry.value.clone()))
        })?;
        // A full store still lets what it holds be updated, so that outcomes are recorded.
        if size >= max_size && writes.iter().any(|write| write.adds(|key| find(key).is_some())) {
            return Err(Error::of(ErrorKind::Full, "the memory store is full; raise [store] max_size"));
        }
        let tables = match tables {
            Some(tables) => tables,
            None if writes.is_empty() => return Ok(value),
            None => {
                scopes.entry(scope.to_owned()).or_insert_with(|| (0..SHARDS).map(|_| Table::new()).collect())
            }
        };
        for Write { key, change } in writes {
            let hash = hasher.hash_one(&*key);
            let table = &mut tables[shard(hash)];
            let old = table.find_entry(hash, |old| old.key == key).ok().map(|old| old.remove().0);
            *size -= old.as_ref().map_or(0, Entry::size);
            let entry = match change {
                Change::Put(value, expires) => Some((value, expires)),
                Change::Expire(expires) => {
                    old.filter(|old| now < old.expires).map(|old| (old.value, expires))
                }
                Change::Delete => None,
            };
            if let Some((value, expires)) = entry {
                *size += table
                    .insert_unique(hash, Entry { hash, key, value, expires }, |entry| entry.hash)
                    .get()
                    .size();
            }
        }
        Ok(value)
    }

    pub fn load_at(&self, now: Time, scope: &str, key: &str) -> Option<Bytes> {
        let tables = self.tables.lock();
        let hash = tables.hasher.hash_one(key);
        let entry = tables.scopes.get(scope)?.get(shard(hash))?.find(hash, |entry| entry.key == key)?;
        (now < entry.expires).then(|| entry.value.clone())
    }
}

/// A table goes by the lowest and the highest bits.
fn shard(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

#[async_trait]
impl Engine for Memory {
    async fn transact(&self, scope: &str, _: Durability, work: Work) -> Result<Value> {
        self.transact_at(self.clock.read(), scope, &work)
    }

    async fn load(&self, scope: &str, key: String) -> Result<Option<Bytes>> {
        Ok(self.load_at(self.clock.read().now, scope, &key))
    }

    /// A page is one table.
    async fn scan(&self, scope: &str, kind: &'static str, cursor: String) -> Result<Page> {
        tokio::task::yield_now().await;
        let (shard, now) = (cursor.parse().unwrap_or(0), self.clock.read().now);
        let tables = self.tables.lock();
        let table: Option<&Table> = tables.scopes.get(scope).and_then(|tables| tables.get(shard));
        let wanted = |key: &str| key.strip_prefix(kind).is_some_and(|name| name.starts_with(':'));
        let entries = table.into_iter().flatten().filter(|entry| now < entry.expires && wanted(&entry.key));
        Ok(Page {
            values: entries.map(|entry| entry.value.clone()).collect(),
            next: table.map(|_| (shard + 1).to_string()),
        })
    }

    async fn maintain(&self) -> Result<Stats> {
        self.tables.lock().begin_sweep();
        let mut seen = 0;
        while seen < SWEEP {
            let Some(entries) = self.tables.lock().sweep_table(self.clock.read().now) else { break };
            seen += entries;
            tokio::task::coop::consume_budget().await;
        }
        Ok(Stats { size: self.tables.lock().size as u64, ..Stats::default() })
    }
}

impl Entry {
    fn size(&self) -> usize {
        self.key.len() + self.value.len() + OVERHEAD
    }
}

impl Tables {
    fn begin_sweep(&mut self) {
        if self.unswept.is_empty() {
            self.scopes.retain(|_, tables| tables.iter().any(|table| !table.is_empty()));
            self.unswept = self.scopes.keys().map(|scope| (scope.clone(), 0..SHARDS)).collect();
        }
    }

    /// Returns how many entries the next table had, or `None` at the end of the sweep.
    fn sweep_table(&mut self, now: Time) -> Option<usize> {
        let (scope, shards) = self.unswept.last_mut()?;
        let Some(table) = shards.next().and_then(|shard| self.scopes.get_mut(scope)?.get_mut(shard)) else {
            return self.unswept.pop().map(|_| 0);
        };
        let entries = table.len();
        self.size -= table.extract_if(|entry| entry.expires <= now).map(|entry| entry.size()).sum::<usize>();
        if table.len() < table.capacity() / 4 {
            table.shrink_to_fit(|entry| entry.hash);
        }
        Some(entries.max(1))
    }
}
