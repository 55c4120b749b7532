//! One atomic view of a scope, at one instant.

use std::fmt::{Display, Write as _};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clock::Reading;
use super::{Error, ErrorKind, FORMAT, Result, Value, Work};
use crate::time::Time;

/// Something stored, under the key `KIND:name`.
///
/// The encoding is positional. Changing a record's fields or the order of its variants needs a
/// new [`FORMAT`] and a migration.
pub trait Record: Serialize + DeserializeOwned {
    /// Lower-case letters only.
    const KIND: &'static str;
}

pub struct Txn<'a> {
    /// The store's clock, which all replicas share. It may step back.
    pub now: Time,
    /// The time to show to people. It differs from `now` only after the clock has jumped ahead.
    pub wall: Time,
    /// Later than `now` only while a jump of the clock is in doubt. What is to be remembered for a
    /// while counts from here, and so has its full term whichever clock proves right.
    pub latest: Time,
    pub(super) shared: bool,
    /// Whether the store has only just come back from an outage.
    pub(super) recovering: bool,
    read: &'a mut dyn FnMut(&str) -> Result<Option<Bytes>>,
    writes: Vec<Write>,
}

pub(super) struct Write {
    pub key: String,
    pub change: Change,
}

pub(super) enum Change {
    Put(Bytes, Time),
    /// A new expiry for the value that is there, if one is.
    Expire(Time),
    Delete,
}

impl Write {
    /// Whether a full store must refuse it.
    pub fn adds(&self, exists: impl Fn(&str) -> bool) -> bool {
        matches!(self.change, Change::Put(..)) && !self.is_fixed() && !exists(&self.key)
    }

    /// A scope has a fixed few records whose keys end in a colon. They cannot fill anything.
    fn is_fixed(&self) -> bool {
        self.key.ends_with(':')
    }
}

impl Change {
    /// Takes in a later change to the same key.
    pub fn then(&mut self, later: Self) {
        match (self, later) {
            (Self::Put(_, expires), Self::Expire(at)) => *expires = at,
            (Self::Delete, Self::Expire(_)) => {}
            (this, later) => *this = later,
        }
    }

    pub fn size(&self) -> usize {
        if let Self::Put(value, _) = self { value.len() } else { 0 }
    }
}

impl Txn<'_> {
    /// Not for a [body](super::BODY), which [`Store::load`](super::Store::load) reads.
    pub fn get<R: Record>(&mut self, name: impl Display) -> Result<Option<R>> {
        let key = key::<R>(name);
        let value = match self.writes.iter().find(|write| write.key == key).map(|write| &write.change) {
            Some(Change::Put(value, _)) => Some(value.clone()),
            Some(Change::Delete) => None,
            Some(Change::Expire(_)) | None => (self.read)(&key)?,
        };
        value.as_deref().map(decode).transpose()
    }

    /// For a record that is better forgotten than let hold up a route.
    pub fn get_unless_damaged<R: Record>(&mut self, name: impl Display) -> Result<Option<R>> {
        match self.get(name) {
            Err(error) if error.kind == ErrorKind::Damaged => Ok(None),
            record => record,
        }
    }

    /// The record can be read until `expires`, exclusive.
    pub fn put<R: Record>(&mut self, name: impl Display, record: &R, expires: Time) {
        self.write_until(key::<R>(name), expires, |expires| Change::Put(encode(record), expires));
    }

    /// Changes a record's expiry without reading it.
    pub fn expire<R: Record>(&mut self, name: impl Display, expires: Time) {
        self.write_until(key::<R>(name), expires, Change::Expire);
    }

    pub fn delete<R: Record>(&mut self, name: impl Display) {
        self.write(key::<R>(name), Change::Delete);
    }

    /// Whether anything has been written but the scope's budgets and its queue.
    pub fn writes_records(&self) -> bool {
        !self.writes.iter().all(Write::is_fixed)
    }

    /// Takes those writes back.
    pub fn discard_records(&mut self) {
        self.writes.retain(Write::is_fixed);
    }

    fn write_until(&mut self, key: String, expires: Time, change: impl FnOnce(Time) -> Change) {
        self.write(key, if expires > self.now { change(expires) } else { Change::Delete });
    }

    fn write(&mut self, key: String, change: Change) {
        match self.writes.iter_mut().find(|write| write.key == key) {
            Some(write) => write.change.then(change),
            None => self.writes.push(Write { key, change }),
        }
    }

    /// Runs `work` over an engine's `read`, and returns the writes for the engine to make.
    pub(super) fn run(
        work: &Work,
        Reading { now, latest, wall }: Reading,
        shared: bool,
        mut read: impl FnMut(&str) -> Result<Option<Bytes>>,
    ) -> Result<(Value, Vec<Write>)> {
        let writes = Vec::with_capacity(8);
        let mut txn = Txn { now, wall, latest, shared, recovering: false, read: &mut read, writes };
        Ok((work(&mut txn)?, txn.writes))
    }
}

pub(super) fn key<R: Record>(name: impl Display) -> String {
    let mut key = String::with_capacity(48);
    let _ = write!(key, "{}:{name}", R::KIND);
    key
}

fn encode<R: Record>(record: &R) -> Bytes {
    let sized = postcard::serialize_with_flavor(record, postcard::ser_flavors::Size::default());
    let encoded = sized.and_then(|size| postcard::to_extend(&(FORMAT, record), Vec::with_capacity(1 + size)));
    encoded.expect("records know their lengths").into()
}

pub(super) fn decode<R: Record>(value: &[u8]) -> Result<R> {
    let damaged = |cause: &dyn Display| {
        Error::of(ErrorKind::Damaged, format!("a stored {} record is damaged: {cause}", R::KIND))
    };
    match value {
        [FORMAT, record @ ..] => postcard::from_bytes(record).map_err(|error| damaged(&error)),
        [] | [0, ..] => Err(damaged(&"it is blank")),
        _ => Err(Error::of(
            ErrorKind::Newer,
            format!("a stored {} record is from a newer hermes-guard", R::KIND),
        )),
    }
}
