//! The guard's own ID for a delivery.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::store::{KeyBytes, Name};
use crate::time::Time;

/// 27 hex digits: 11 for the time of arrival, so that IDs sort by it, and 16 at random.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeliveryId([u8; 14]);

const DIGITS: usize = 27;
const MAX_MILLIS: i64 = (1 << 44) - 1;

impl DeliveryId {
    pub fn new(now: Time) -> Self {
        Self::at(now, fastrand::u64(..))
    }

    /// Below every ID of this time or a later one.
    pub(super) fn first_at(time: Time) -> Self {
        Self::at(time, 0)
    }

    fn at(time: Time, random: u64) -> Self {
        let millis = time.millis().clamp(0, MAX_MILLIS).unsigned_abs();
        let [_, _, bytes @ ..] = (u128::from(millis) << 64 | u128::from(random)).to_be_bytes();
        Self(bytes)
    }

    /// Also takes an upstream ID, which may have `-` and a number at its end.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.split('-').next().filter(|digits| digits.len() == DIGITS)?;
        hex::decode(format!("0{digits}")).ok()?.try_into().ok().map(Self)
    }
}

impl Name for DeliveryId {
    fn append_to(&self, key: &mut KeyBytes) {
        self.0.append_to(key);
    }
}

impl fmt::Display for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; DIGITS + 1];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        let [_always_zero, digits @ ..] = digits;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for DeliveryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
