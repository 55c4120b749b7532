//! Signatures: pure functions of headers, body, secrets and time.
//!
//! A [`Scheme`] is data. The presets and an operator's `[schemes.NAME]` are the same thing.

mod algorithm;
mod auto;
pub mod diagnose;
mod field;
mod jwt;
mod key;
mod key_set;
mod message;
mod parts;
mod public_key;
mod sign;
mod sns;
#[cfg(test)]
mod tests;
mod validate;
mod verify;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use http::HeaderMap;
use serde::Deserialize;

pub use self::algorithm::Algorithm;
pub(crate) use self::algorithm::Encoding;
pub(crate) use self::jwt::Claims;
pub(crate) use self::key::{Credential, Key};
pub(crate) use self::key_set::{KeySet, Remote};
use self::message::{Placeholder, Quirk, Template};
pub(crate) use self::parts::{Handshake, Header, Timestamp, Unit, one_or_many};
pub use self::parts::{Place, TimestampSource};
pub use self::sign::Draft;
pub use self::sns::Topic;
pub use self::verify::Verifier;
pub(crate) use self::verify::{Request, Verified};
use crate::payload::{Batch, Path};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scheme {
    #[serde(skip)]
    pub name: String,
    /// Where the signature is: the first of these that the request has.
    #[serde(rename = "header", default, deserialize_with = "one_or_many")]
    pub headers: Vec<Header>,
    /// Or the field of the body that has it.
    pub field: Option<Path>,
    /// What comes before each signature.
    #[serde(default)]
    prefix: String,
    /// What divides the header into items, of which those without `prefix` are passed over.
    separator: Option<char>,
    #[serde(default)]
    pub algorithm: Algorithm,
    #[serde(default = "Encoding::hex")]
    encoding: Encoding,
    /// How the secret's text gives the key's bytes.
    #[serde(default)]
    key: Encoding,
    #[serde(default)]
    signed: Template,
    pub timestamp: Option<Timestamp>,
    /// For a sender whose retries may keep their first timestamp.
    #[serde(default, deserialize_with = "parts::duration")]
    pub tolerance: Option<Duration>,
    /// What a JWT must hold. A route adds its own.
    #[serde(default)]
    pub claims: Claims,
    /// The claim that a route's `subject` pins, if not `sub`.
    pub subject_claim: Option<String>,
    /// Where the sender publishes its keys.
    pub keys_url: Option<String>,
    /// A route's, for SNS.
    #[serde(skip)]
    pub topics: Vec<Topic>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub id: Vec<Place>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub event: Vec<Place>,
    /// The sender reports different events with one body, and only the event's type tells them apart.
    #[serde(default)]
    pub event_in_identity: bool,
    pub batch: Option<Batch>,
    /// The only 2xx status that the sender takes for success, if it is particular.
    pub success: Option<u16>,
    /// The sender shows the answer to a form to its user, so a success is an empty 200.
    #[serde(default)]
    pub silent_forms: bool,
    /// The most that it sends, where that is more than a route takes by default.
    #[serde(default, deserialize_with = "parts::size")]
    pub largest_body: Option<usize>,
    /// Whether the sender tries again by itself after any error, a 429 included.
    #[serde(default = "yes")]
    pub retries: bool,
    /// Two events never have the same body, so the body names an event that has no ID.
    #[serde(default)]
    pub unique_bodies: bool,
    #[serde(default)]
    pub retries_change_body: bool,
    /// The sender may wrap its JSON in a form, as the field `payload`.
    #[serde(default)]
    pub payload_form: bool,
    pub handshake: Option<Handshake>,
    /// What to enter at the sender, for the console to show.
    pub setup: Option<String>,
    /// HTTP Basic authentication: a secret is `user:password`, and a 401 carries a challenge.
    #[serde(skip)]
    pub is_basic_auth: bool,
    /// Whether a route's `token_header` may replace `headers`.
    #[serde(skip)]
    pub takes_token_header: bool,
    #[serde(skip)]
    quirk: Option<Quirk>,
    #[serde(skip)]
    pub choice: Choice,
}

/// How a route came by its scheme.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Choice {
    #[default]
    Configured,
    /// It has none yet, and takes any preset that fits its secret.
    Auto,
    /// The preset that `auto` has come to.
    Picked,
}

static PRESETS: LazyLock<BTreeMap<String, Scheme>> = LazyLock::new(|| {
    #[expect(clippy::expect_used, reason = "the file is compiled in, and the tests parse it")]
    let mut presets: BTreeMap<String, Scheme> =
        toml::from_str(include_str!("presets.toml")).expect("the presets parse");
    for (name, scheme) in &mut presets {
        scheme.set_name(name.clone());
        scheme.quirk = Quirk::of(name);
    }
    presets
});

/// The presets under the header of each one's signature.
static BY_HEADER: LazyLock<HeaderMap<&Scheme>> = LazyLock::new(|| {
    let entries =
        |preset: &'static Scheme| preset.headers.iter().map(move |header| (header.name.clone(), preset));
    // A JWT is found as the bearer token that it also is.
    Scheme::presets().filter(|preset| preset.algorithm != Algorithm::Jwt).flat_map(entries).collect()
});

impl Scheme {
    pub fn presets() -> impl Iterator<Item = &'static Self> {
        PRESETS.values()
    }

    pub fn preset(name: &str) -> Option<&'static Self> {
        PRESETS.get(match &*Self::normal_name(name) {
            "svix" => "standard-webhooks",
            name => name,
        })
    }

    /// The presets whose signature header the request has, by name.
    fn carried(headers: &HeaderMap) -> Vec<&'static Self> {
        let mut carried = Vec::from_iter(headers.keys().flat_map(|name| BY_HEADER.get_all(name)).copied());
        carried.sort_by_key(|preset| &preset.name);
        carried.dedup_by_key(|preset| &preset.name);
        carried
    }

    /// Also sets the properties that go with a name. They have no key of their own, so a
    /// `[schemes.NAME]` that replaces a preset inherits them.
    pub fn set_name(&mut self, name: String) {
        self.is_basic_auth = name == "basic";
        self.takes_token_header = name == "token";
        self.name = name;
        if self.algorithm == Algorithm::Jwt {
            self.encoding = Encoding::Text;
        }
    }

    /// `Hermes_V2` and `hermes-v2` are one name.
    pub fn normal_name(name: &str) -> String {
        name.trim().to_lowercase().replace(['_', ' '], "-")
    }

    pub fn is_auto(&self) -> bool {
        self.choice == Choice::Auto
    }

    /// A token proves who is calling, but covers nothing of the request.
    pub fn is_token(&self) -> bool {
        matches!(self.algorithm, Algorithm::Token | Algorithm::Jwt)
    }

    pub fn is_signed_in_body(&self) -> bool {
        self.field.is_some() || self.algorithm == Algorithm::AwsSns
    }

    /// Whether all of the body that goes on is signed.
    pub fn signs_body(&self) -> bool {
        !self.is_token() && self.field.is_none()
    }

    /// Whether the sender makes the secret, and delivers it in its first request.
    pub fn enrols(&self) -> bool {
        matches!(self.handshake, Some(Handshake::Asana | Handshake::Notion))
    }

    pub fn signs_url(&self) -> bool {
        self.signed.has(Placeholder::Url)
    }

    pub fn signs_body_alone(&self) -> bool {
        self.signed.is_body_alone() && !self.is_signed_in_body()
    }

    /// Whether the signature covers the value at `place`, so that a stranger cannot change it.
    pub fn covers(&self, place: &Place) -> bool {
        match place {
            Place::Field(_) => self.signs_body(),
            Place::Header(_) => self.signed.has(Placeholder::Id) && self.id.contains(place),
        }
    }
}

fn yes() -> bool {
    true
}
