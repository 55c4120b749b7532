//! Hermes's versions, and where they differ in reading their files. `docs/hermes.md` has the sources.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version([u32; 3]);

/// A version, and how it was learnt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub version: Version,
    pub source: &'static str,
}

/// The rules by which a span of versions reads its files. Each adds to the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub(crate) enum Reading {
    /// A platform's settings are in its `extra`.
    V0_19,
    /// Its address and secret may be beside `extra`, or under `gateway.NAME`. A profile has its own API key.
    V0_20,
    /// So may any setting, or in a block at the root. `WEBHOOK_SECRET` needs no `WEBHOOK_ENABLED`.
    V0_22,
}

/// The readings that an installation may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Readings {
    pub oldest: Reading,
    pub newest: Reading,
}

impl Version {
    /// The one that the tests run.
    pub(crate) const TESTED: Self = Self([0, 19, 0]);

    /// What follows the third number, such as `+12.g1a2b3c`, is ignored. A tree that has not been
    /// stamped says 0.0.0, which is no version.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self([next()?, next()?, next()?])).filter(|version| version.0 != [0; 3])
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

impl Reading {
    /// The versions that are known to have it.
    pub(crate) fn and_later(self) -> &'static str {
        match self {
            Self::V0_19 => "every version",
            Self::V0_20 => "a version after 0.19.0",
            Self::V0_22 => "0.22 or later",
        }
    }

    /// The versions that may have nothing newer.
    pub(crate) fn and_earlier(self) -> &'static str {
        match self {
            Self::V0_19 => "0.19.0",
            Self::V0_20 | Self::V0_22 => "a version before 0.22",
        }
    }
}

impl Readings {
    pub(crate) fn of(version: Option<Version>) -> Self {
        use Reading::*;
        let (oldest, newest) = match version {
            None => (V0_19, V0_22),
            Some(version) if version <= Version::TESTED => (V0_19, V0_19),
            // The rules of 0.22 arrived one by one.
            Some(version) if version < Version([0, 22, 0]) => (V0_20, V0_22),
            Some(_) => (V0_22, V0_22),
        };
        Self { oldest, newest }
    }

    pub(crate) fn surely(self, reading: Reading) -> bool {
        reading <= self.oldest
    }

    pub(crate) fn maybe(self, reading: Reading) -> bool {
        reading <= self.newest
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn a_version_is_its_first_three_numbers() {
        for (text, expected) in [
            (" v0.21.3+12.g1a2\n", Some([0, 21, 3])),
            ("0.22.0rc1", Some([0, 22, 0])),
            ("0.0.0", None),
            ("dev", None),
        ] {
            assert_eq!(Version::parse(text), expected.map(Version), "{text}");
        }
    }
}
