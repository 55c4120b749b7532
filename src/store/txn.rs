//! One atomic view of a scope, at one instant.

use bytes::Bytes;

use super::clock::Reading;
use super::key::Key;
use super::key_map::KeyMap;
use super::kind::Class;
use super::record::{Record, decode, encode, key, version_of};
use super::{ErrorKind, Result, Value, Work};
use crate::time::Time;

pub struct Txn<'a> {
    /// The store's clock, which all replicas share. It may step back.
    pub now: Time,
    /// The time to show to people. It differs from `now` only after the clock has jumped ahead.
    pub wall: Time,
    /// Later than `now` only while a jump of the clock is in doubt. Expiries count from here, so
    /// that a record has its full term whichever clock proves right.
    pub latest: Time,
    pub(super) shared: bool,
    /// Whether the store has only just come back from an outage.
    pub(super) recovering: bool,
    read: &'a mut dyn FnMut(&Key) -> Result<Option<Bytes>>,
    writes: KeyMap<Change>,
}

#[derive(Clone)]
pub(super) struct Write {
    pub key: Key,
    pub change: Change,
}

#[derive(Clone)]
pub(super) enum Change {
    Put(Bytes, Time),
    /// A new expiry for the value that is there, if one is.
    Expire(Time),
    Delete,
}

impl Txn<'_> {
    /// Not for a body, which [`Store::load`](super::Store::load) reads.
    pub fn get<R: Record>(&mut self, name: &R::Name) -> Result<Option<R>> {
        self.value(&key::<R>(name))?.as_deref().map(decode).transpose()
    }

    /// Whether an older guard wrote the record, and so could not read it once it is put again.
    pub fn is_of_older_version<R: Record>(&mut self, name: &R::Name) -> Result<bool> {
        Ok(self.value(&key::<R>(name))?.is_some_and(|value| version_of(&value) < R::VERSION))
    }

    fn value(&mut self, key: &Key) -> Result<Option<Bytes>> {
        match self.writes.get(key) {
            Some(Change::Put(value, _)) => Ok(Some(value.clone())),
            Some(Change::Delete) => Ok(None),
            Some(Change::Expire(_)) | None => (self.read)(key),
        }
    }

    /// For a record that is better forgotten than allowed to block a route.
    pub fn get_unless_damaged<R: Record>(&mut self, name: &R::Name) -> Result<Option<R>> {
        match self.get(name) {
            Err(error) if error.kind == ErrorKind::Damaged => Ok(None),
            record => record,
        }
    }

    /// The record can be read until `expires`, exclusive.
    pub fn put<R: Record>(&mut self, name: &R::Name, record: &R, expires: Time) -> Result<()> {
        let change = if expires > self.now { Change::Put(encode(record)?, expires) } else { Change::Delete };
        self.write(key::<R>(name), change);
        Ok(())
    }

    /// Changes a record's expiry without reading it.
    pub fn expire<R: Record>(&mut self, name: &R::Name, expires: Time) {
        self.write(key::<R>(name), if expires > self.now { Change::Expire(expires) } else { Change::Delete });
    }

    pub fn delete<R: Record>(&mut self, name: &R::Name) {
        self.write(key::<R>(name), Change::Delete);
    }

    /// Whether anything has been written besides singletons, such as the scope's budgets and queue.
    pub fn writes_records(&self) -> bool {
        !self.writes.entries().iter().all(|(key, _)| is_singleton(key))
    }

    /// Takes back every write but those of singletons.
    pub fn discard_records(&mut self) {
        self.writes.retain(is_singleton);
    }

    pub(super) fn write(&mut self, key: Key, change: Change) {
        match self.writes.get_mut(&key) {
            Some(earlier) => earlier.merge(change),
            None => self.writes.push(key, change),
        }
    }

    /// Runs `work` over an engine's `read`, and returns the writes for the engine to make.
    pub(super) fn run(
        work: &Work,
        Reading { now, latest, wall }: Reading,
        shared: bool,
        mut read: impl FnMut(&Key) -> Result<Option<Bytes>>,
    ) -> Result<(Value, Vec<Write>)> {
        let writes = KeyMap::with_capacity(8);
        let mut txn = Txn { now, wall, latest, shared, recovering: false, read: &mut read, writes };
        let value = work(&mut txn)?;
        Ok((
            value,
            txn.writes.into_entries().into_iter().map(|(key, change)| Write { key, change }).collect(),
        ))
    }
}

impl Write {
    /// Whether it makes a new record, which a full store must refuse.
    pub(super) fn adds(&self, exists: impl Fn(&Key) -> bool) -> bool {
        matches!(self.change, Change::Put(..)) && !is_singleton(&self.key) && !exists(&self.key)
    }
}

fn is_singleton(key: &Key) -> bool {
    key.kind.class == Class::Singleton
}

impl Change {
    /// Takes in a later change to the same key.
    pub(super) fn merge(&mut self, later: Self) {
        match (self, later) {
            (Self::Put(_, expires), Self::Expire(at)) => *expires = at,
            (Self::Delete, Self::Expire(_)) => {}
            (this, later) => *this = later,
        }
    }

    pub(super) fn size(&self) -> usize {
        if let Self::Put(value, _) = self { value.len() } else { 0 }
    }
}
