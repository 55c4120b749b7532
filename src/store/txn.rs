//! One atomic view of a scope, at one instant.

use std::fmt::{Display, Write as _};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, FORMAT, Result, Value, Work};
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
    /// The store's clock, which all replicas share.
    pub now: Time,
    pub(super) shared: bool,
    read: &'a mut dyn FnMut(&str) -> Result<Option<Bytes>>,
    writes: Vec<Write>,
}

pub(super) struct Write {
    pub key: String,
    /// The value and its expiry; `None` deletes.
    pub entry: Option<(Bytes, Time)>,
}

impl Write {
    /// Whether a full store must refuse it. A scope has one nameless record of each kind, such as
    /// its budget, so those cannot fill anything.
    pub fn adds(&self, exists: impl Fn(&str) -> bool) -> bool {
        self.entry.is_some() && !self.key.ends_with(':') && !exists(&self.key)
    }
}

impl Txn<'_> {
    pub fn get<R: Record>(&mut self, name: impl Display) -> Result<Option<R>> {
        let key = key::<R>(name);
        let value = match self.writes.iter().find(|write| write.key == key) {
            Some(write) => write.entry.as_ref().map(|(value, _)| value.clone()),
            None => (self.read)(&key)?,
        };
        value.as_deref().map(decode).transpose()
    }

    /// The record can be read until `expires`, exclusive.
    pub fn put<R: Record>(&mut self, name: impl Display, record: &R, expires: Time) {
        self.write(key::<R>(name), (expires > self.now).then(|| (encode(record), expires)));
    }

    pub fn delete<R: Record>(&mut self, name: impl Display) {
        self.write(key::<R>(name), None);
    }

    fn write(&mut self, key: String, entry: Option<(Bytes, Time)>) {
        self.writes.retain(|write| write.key != key);
        self.writes.push(Write { key, entry });
    }

    /// Runs `work` over an engine's `read`, and returns the writes for the engine to make.
    pub(super) fn run(
        work: &Work,
        now: Time,
        shared: bool,
        mut read: impl FnMut(&str) -> Result<Option<Bytes>>,
    ) -> Result<(Value, Vec<Write>)> {
        let mut txn = Txn { now, shared, read: &mut read, writes: Vec::with_capacity(8) };
        Ok((work(&mut txn)?, txn.writes))
    }
}

fn key<R: Record>(name: impl Display) -> String {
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
    match value {
        [FORMAT, record @ ..] => postcard::from_bytes(record)
            .map_err(|error| Error::new(format!("a stored {} record is damaged: {error}", R::KIND))),
        _ => Err(Error::new(format!("a stored {} record is from a newer hermes-guard", R::KIND))),
    }
}
