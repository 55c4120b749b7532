//! A record's bytes: its version, its fields by position and, from version 2 on, a checksum.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::key::{Key, Name};
use super::kind::Class;
use super::{Error, ErrorKind, Kind, Result};

/// Something that the store holds.
///
/// To change its fields, or the order of an enum's variants, raise [`VERSION`](Self::VERSION) and
/// have [`upgrade`](Self::upgrade) read the old ones. Each record is then upgraded as it is read, on
/// every engine, and an older guard refuses the new ones instead of misreading them.
pub trait Record: Serialize + DeserializeOwned {
    type Name: Name + ?Sized;

    const KIND: &'static Kind;
    /// What error messages call it.
    const DESCRIPTION: &'static str;
    const VERSION: u8 = 1;

    /// Reads the fields of an earlier version. `None` means that they are damaged.
    fn upgrade(_version: u8, _fields: &[u8]) -> Option<Self> {
        None
    }
}

/// The first version that has a checksum, at which a new kind of record therefore starts.
pub(crate) const CHECKSUMMED: u8 = 2;
const CHECKSUM_SIZE: usize = size_of::<u32>();

pub(super) fn key<R: Record>(name: &R::Name) -> Key {
    Key::new(R::KIND, name)
}

pub(super) fn encode<R: Record>(record: &R) -> Result<Bytes> {
    let versioned = (R::VERSION, record);
    let size: usize = postcard::serialize_with_flavor(&versioned, postcard::ser_flavors::Size::default())
        .map_err(Error::new)?;
    let buffer = Vec::with_capacity(size.saturating_add(CHECKSUM_SIZE));
    let mut value = postcard::to_extend(&versioned, buffer).map_err(Error::new)?;
    if R::VERSION >= CHECKSUMMED {
        value.extend(crc32fast::hash(&value).to_le_bytes());
    }
    Ok(value.into())
}

pub(super) fn decode<R: Record>(value: &[u8]) -> Result<R> {
    let error = |kind, fault| Error::of(kind, format!("a stored {} record is {fault}", R::DESCRIPTION));
    let version = version_of(value);
    let fields = fields(value);
    // The version may itself be what is damaged. But a damaged record is written over, so only a body,
    // whose event is then parked, is ever taken for one.
    let is_damaged_body = fields.is_none() && R::KIND.class == Class::Body;
    if version > R::VERSION && !is_damaged_body {
        return Err(error(ErrorKind::Newer, "from a newer hermes-guard"));
    }
    let record = match fields {
        Some(fields) if version == R::VERSION => postcard::from_bytes(fields).ok(),
        Some(fields) => R::upgrade(version, fields),
        None => None,
    };
    record.ok_or_else(|| error(ErrorKind::Damaged, "damaged"))
}

pub(super) fn version_of(value: &[u8]) -> u8 {
    value.first().copied().unwrap_or_default()
}

/// `None` if the value is blank, or fails its checksum.
fn fields(value: &[u8]) -> Option<&[u8]> {
    match value {
        [] | [0, ..] => None,
        [1, fields @ ..] => Some(fields),
        _ => {
            let (checked, checksum) = value.split_last_chunk::<CHECKSUM_SIZE>()?;
            if crc32fast::hash(checked).to_le_bytes() == *checksum { checked.get(1..) } else { None }
        }
    }
}
