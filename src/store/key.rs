//! Keys: a kind's tag, and then a record's name, in as few bytes as sort rightly.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use smallvec::{SmallVec, smallvec};

use super::kind::{Kind, Spelling};
use crate::fingerprint::Fingerprint;
use crate::time::Time;

/// Room for each of today's keys without an allocation.
pub(crate) type KeyBytes = SmallVec<[u8; 24]>;

/// What tells a record from the others of its kind in its scope.
pub trait Name {
    /// Names must sort as their bytes do.
    fn append_to(&self, key: &mut KeyBytes);
}

#[derive(Clone, Debug)]
pub(super) struct Key {
    pub kind: &'static Kind,
    bytes: KeyBytes,
}

impl Key {
    pub(super) fn new(kind: &'static Kind, name: &(impl Name + ?Sized)) -> Self {
        let mut bytes = smallvec![kind.tag];
        name.append_to(&mut bytes);
        Self { kind, bytes }
    }

    /// From what [`bytes`](Self::bytes) gave.
    pub(super) fn from_bytes(kind: &'static Kind, bytes: &[u8]) -> Self {
        Self { kind, bytes: bytes.into() }
    }

    /// A bound above every key of the kind.
    pub(super) fn end_of(kind: &'static Kind) -> Self {
        Self { kind, bytes: smallvec![kind.tag.saturating_add(1)] }
    }

    /// The lowest key above this one.
    pub(super) fn successor(mut self) -> Self {
        self.bytes.push(0);
        self
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The reverse of [`Display`](fmt::Display).
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once(':')?;
        let kind = Kind::ALL.into_iter().find(|known| known.text == kind)?;
        let name = match kind.spelling {
            Spelling::Text => name.into(),
            Spelling::Decimal => name.parse::<u64>().ok()?.to_be_bytes().into(),
            Spelling::Base64 => BASE64.decode(name).ok()?,
            Spelling::DeliveryId => hex::decode(format!("0{name}")).ok()?,
            Spelling::Alias => match name.split_once(':')? {
                ("id", fingerprint) => [vec![0], BASE64.decode(fingerprint).ok()?].concat(),
                ("signed", fingerprint) => [vec![1], BASE64.decode(fingerprint).ok()?].concat(),
                _ => return None,
            },
        };
        Some(Self::new(kind, name.as_slice()))
    }
}

/// The key's text, such as `slot:12`.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.bytes.get(1..).unwrap_or_default();
        write!(f, "{}:", self.kind.text)?;
        match (self.kind.spelling, name) {
            (Spelling::Text, _) => f.write_str(&String::from_utf8_lossy(name)),
            (Spelling::Decimal, _) => u64::from_be_bytes(name.try_into().unwrap_or_default()).fmt(f),
            (Spelling::DeliveryId, [first, rest @ ..]) => write!(f, "{first:x}{}", hex::encode(rest)),
            (Spelling::Alias, [0, fingerprint @ ..]) => write!(f, "id:{}", BASE64.encode(fingerprint)),
            (Spelling::Alias, [1, fingerprint @ ..]) => write!(f, "signed:{}", BASE64.encode(fingerprint)),
            _ => f.write_str(&BASE64.encode(name)),
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Key {}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes.cmp(&other.bytes)
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes.hash(state);
    }
}

/// For the only record of its kind.
impl Name for () {
    fn append_to(&self, _: &mut KeyBytes) {}
}

impl Name for [u8] {
    fn append_to(&self, key: &mut KeyBytes) {
        key.extend_from_slice(self);
    }
}

impl Name for str {
    fn append_to(&self, key: &mut KeyBytes) {
        self.as_bytes().append_to(key);
    }
}

impl Name for u64 {
    fn append_to(&self, key: &mut KeyBytes) {
        self.to_be_bytes().append_to(key);
    }
}

impl Name for Fingerprint {
    fn append_to(&self, key: &mut KeyBytes) {
        self.as_bytes().append_to(key);
    }
}

impl Name for Time {
    fn append_to(&self, key: &mut KeyBytes) {
        self.millis().abs_diff(i64::MIN).append_to(key);
    }
}

/// Sorts by `A` and then by `B`, provided that every `A` has the same length.
impl<A: Name, B: Name> Name for (A, B) {
    fn append_to(&self, key: &mut KeyBytes) {
        self.0.append_to(key);
        self.1.append_to(key);
    }
}
