//! The values in a scheme's table: header names, the places of IDs and event types, and timestamps.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use strum::EnumString;

use crate::payload::{Path, Payload};
use crate::time::Time;
use crate::units;

/// A header's name, with the letter case that the configuration gave it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Header {
    pub name: HeaderName,
    pub spelling: String,
}

impl Header {
    pub fn parse(text: &str) -> Result<Self, String> {
        let spelling = text.trim().to_owned();
        let name = spelling.parse().map_err(|_| format!("{text:?} is not a header name"))?;
        Ok(Self { name, spelling })
    }

    /// The first value, unless it is empty.
    pub fn value<'a>(&self, headers: &'a HeaderMap) -> Option<&'a HeaderValue> {
        headers.get(&self.name).filter(|value| !value.as_bytes().trim_ascii().is_empty())
    }
}

impl TryFrom<String> for Header {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl PartialEq for Header {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelling)
    }
}

/// Where a request has its ID, or its event type.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    Header(Header),
    Field(Path),
}

impl Place {
    pub fn header(&self) -> Option<&Header> {
        match self {
            Self::Header(header) => Some(header),
            Self::Field(_) => None,
        }
    }

    /// The first of `places` that holds something, and what it holds. Before the body is read
    /// there is no payload, and only headers are looked at.
    pub fn first<'a>(
        places: &'a [Self],
        headers: &HeaderMap,
        payload: Option<&Payload>,
    ) -> Option<(&'a Self, String)> {
        places.iter().find_map(|place| {
            let text = match place {
                Self::Header(header) => {
                    let bytes = header.value(headers)?.as_bytes().trim_ascii();
                    // Escaped rather than replaced, so that distinct IDs stay distinct.
                    str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
                }
                Self::Field(path) => payload?.text(path)?,
            };
            Some((place, text))
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "TimestampTable")]
pub struct Timestamp {
    pub source: TimestampSource,
    pub unit: Unit,
}

/// Where the time of signing is.
#[derive(Clone, Debug)]
pub enum TimestampSource {
    Header(Vec<Header>),
    /// The item of the signature header that has this prefix.
    Item(String),
    Field(Path),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TimestampTable {
    #[serde(default, deserialize_with = "one_or_many")]
    header: Vec<Header>,
    item: Option<String>,
    field: Option<Path>,
    #[serde(default)]
    unit: Unit,
}

impl TryFrom<TimestampTable> for Timestamp {
    type Error = &'static str;

    fn try_from(table: TimestampTable) -> Result<Self, Self::Error> {
        let source = match (table.header.is_empty(), table.item, table.field) {
            (false, None, None) => TimestampSource::Header(table.header),
            (true, Some(prefix), None) => TimestampSource::Item(prefix),
            (true, None, Some(path)) => TimestampSource::Field(path),
            _ => return Err("a timestamp needs exactly one of `header`, `item` and `field`"),
        };
        Ok(Self { source, unit: table.unit })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Unit {
    #[default]
    #[strum(serialize = "s", serialize = "sec", serialize = "seconds")]
    Seconds,
    #[strum(serialize = "ms", serialize = "milliseconds")]
    Millis,
    /// Told apart by size: 10¹¹ seconds is the year 5138, and 10¹¹ milliseconds is 1973.
    #[strum(serialize = "s-or-ms")]
    SecondsOrMillis,
    #[strum(serialize = "rfc3339", serialize = "iso8601")]
    Rfc3339,
}

impl Unit {
    pub fn read(self, text: &str) -> Option<Time> {
        if self == Self::Rfc3339 {
            return text.parse::<jiff::Timestamp>().ok().map(Time::from);
        }
        let number = text.parse().ok()?;
        let millis = self == Self::Millis || (self == Self::SecondsOrMillis && number >= 100_000_000_000);
        Some(if millis { Time::from_millis(number) } else { Time::from_secs(number) })
    }

    pub fn write(self, time: Time) -> String {
        match self {
            Self::Seconds | Self::SecondsOrMillis => time.secs().to_string(),
            Self::Millis => time.millis().to_string(),
            Self::Rfc3339 => time.to_string(),
        }
    }
}

impl<'de> Deserialize<'de> for Unit {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        keyword(from, "\"s\", \"ms\", \"s-or-ms\" or \"rfc3339\"")
    }
}

/// Reads one of a few words, in any letter case.
pub(super) fn keyword<'de, T: FromStr, D: Deserializer<'de>>(from: D, choices: &str) -> Result<T, D::Error> {
    let text = String::deserialize(from)?;
    text.trim().parse().map_err(|_| D::Error::custom(format!("{text:?} is not known here; use {choices}")))
}

pub(super) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    units::duration(String::deserialize(from)?.trim()).map(Some).map_err(D::Error::custom)
}

pub(super) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<usize>, D::Error> {
    units::size(String::deserialize(from)?.trim()).map(Some).map_err(D::Error::custom)
}

/// Reads a list, or a single value as a list of one.
pub(crate) fn one_or_many<'de, T: DeserializeOwned, D: Deserializer<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    let values = match toml::Value::deserialize(from)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    values
        .into_iter()
        .map(|value| T::deserialize(value).map_err(|error| D::Error::custom(error.message())))
        .collect()
}

/// The request with which a sender tests an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Handshake {
    Slack,
    Zoom,
    Discord,
    /// A GET, which carries the route's `verify_token`.
    Meta,
    /// A HEAD, unsigned.
    Head,
    /// A POST with a `validationToken`, unsigned.
    Msgraph,
    /// The secret, in a header. Later, empty batches as heartbeats.
    Asana,
    /// The secret, in the body.
    Notion,
    /// A message that asks the guard to confirm a subscription.
    #[strum(serialize = "aws-sns")]
    AwsSns,
}

impl<'de> Deserialize<'de> for Handshake {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        keyword(
            from,
            r#""slack", "zoom", "discord", "meta", "head", "msgraph", "asana", "notion" or "aws-sns""#,
        )
    }
}
