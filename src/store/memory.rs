//! The engine that forgets everything at exit.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::{Engine, Error, Page, Result, Survives, Txn, Value, Work};
use crate::time::Time;

/// What an entry costs beside its key and value: its share of a tree node, and allocator headers.
const OVERHEAD: usize = 128;
/// How many entries one upkeep looks at, in slices between which requests get their turn.
const SLICES: usize = 100;
const SLICE: usize = 500;

pub struct Memory(Mutex<Tables>);

pub struct Tables {
    /// Trees, because a hash table this large would stall every request while it grows.
    scopes: HashMap<String, BTreeMap<Box<str>, Entry>>,
    size: usize,
    max_size: usize,
    /// The scopes that the sweep has yet to finish, each with the last key it saw there.
    sweep: Vec<(String, Box<str>)>,
}

struct Entry {
    value: Box<[u8]>,
    expires: Time,
}

impl Memory {
    pub fn new(max_size: usize) -> Self {
        Self(Mutex::new(Tables { scopes: HashMap::new(), size: 0, max_size, sweep: Vec::new() }))
    }

    /// A transaction at a time of the caller's choosing.
    pub fn transact_at(&self, now: Time, scope: &str, work: &Work) -> Result<Value> {
        let Tables { scopes, size, max_size, .. } = &mut *self.0.lock();
        let table = match scopes.get_mut(scope) {
            Some(table) => table,
            None => scopes.entry(scope.to_owned()).or_default(),
        };
        let (value, writes) = Txn::run(work, now, false, |key| {
            let live = table.get(key).filter(|entry| now < entry.expires);
            Ok(live.map(|entry| Bytes::copy_from_slice(&entry.value)))
        })?;
        // A full store still lets what it holds be updated, so that outcomes are recorded.
        if size >= max_size && writes.iter().any(|write| write.adds(|key| table.contains_key(key))) {
            return Err(Error::new("the memory store is full; raise [store] max_size"));
        }
        for write in writes {
            let fixed = write.key.len() + OVERHEAD;
            let old = match write.entry {
                Some((value, expires)) => {
                    *size += fixed + value.len();
                    table.insert(write.key.as_str().into(), Entry { value: (*value).into(), expires })
                }
                None => table.remove(&*write.key),
            };
            *size -= old.map_or(0, |old| fixed + old.value.len());
        }
        Ok(value)
    }
}

#[async_trait]
impl Engine for Memory {
    async fn transact(&self, scope: &str, _: Survives, work: Work) -> Result<Value> {
        self.transact_at(Time::now(), scope, &work)
    }

    async fn scan(&self, scope: &str, kind: &'static str, cursor: String) -> Result<Page> {
        tokio::task::yield_now().await;
        let ((after, before), now) = (Page::bounds(kind, cursor), Time::now());
        let tables = self.0.lock();
        let rows = (tables.scopes.get(scope).into_iter())
            .flat_map(|table| table.range::<str, _>((Excluded(&*after), Excluded(&*before))))
            .filter(|(_, entry)| now < entry.expires)
            .map(|(key, entry)| (key.to_string(), Bytes::copy_from_slice(&entry.value)));
        Ok(Page::ordered(rows.take(Page::SIZE).collect()))
    }

    async fn upkeep(&self) -> Result<u64> {
        for _ in 0..SLICES {
            if !self.0.lock().sweep_slice(Time::now()) {
                break;
            }
            tokio::task::yield_now().await;
        }
        Ok(self.0.lock().size as u64)
    }
}

impl Tables {
    /// Returns whether this sweep has further to go.
    fn sweep_slice(&mut self, now: Time) -> bool {
        if self.sweep.is_empty() {
            self.sweep = self.scopes.keys().map(|scope| (scope.clone(), "".into())).collect();
        }
        let Some((scope, after)) = self.sweep.pop() else { return false };
        let table = self.scopes.entry(scope.clone()).or_default();
        let slice: Vec<_> = table.range::<str, _>((Excluded(&*after), Unbounded)).take(SLICE).collect();
        self.sweep.extend(slice.get(SLICE - 1).map(|&(key, _)| (scope, key.clone())));
        let expired: Vec<_> =
            slice.into_iter().filter(|(_, entry)| entry.expires <= now).map(|(key, _)| key.clone()).collect();
        for key in expired {
            self.size -= table.remove(&key).map_or(0, |old| key.len() + OVERHEAD + old.value.len());
        }
        !self.sweep.is_empty()
    }
}
