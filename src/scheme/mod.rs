//! Signatures: pure functions of headers, body, secrets and time.
//!
//! A [`Scheme`] is data. The presets and an operator's `[schemes.NAME]` are the same thing.

mod auto;
pub mod diagnose;
mod key;
mod message;
mod parts;
mod sign;
#[cfg(test)]
mod tests;
mod verify;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;

pub use self::key::Algorithm;
pub(crate) use self::key::{Credential, Encoding, Key};
use self::message::{Placeholder, Quirk, Template};
pub(crate) use self::parts::{Handshake, Header, Timestamp, Unit, one_or_many};
pub use self::parts::{Place, TimestampSource};
pub use self::sign::Draft;
pub use self::verify::Verifier;
pub(crate) use self::verify::{Request, Verified};
use crate::payload::Batch;
use crate::time::Time;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scheme {
    #[serde(skip)]
    pub name: String,
    /// Where the signature is: the first of these that the request has.
    #[serde(rename = "header", deserialize_with = "one_or_many")]
    pub headers: Vec<Header>,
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
    /// Whether the sender tries again by itself after an error.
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

    /// Also sets the properties that go with a name. They have no key of their own, so a
    /// `[schemes.NAME]` that replaces a preset inherits them.
    pub fn set_name(&mut self, name: String) {
        self.is_basic_auth = name == "basic";
        self.takes_token_header = name == "token";
        self.name = name;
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
        self.algorithm == Algorithm::Token
    }

    pub fn signs_url(&self) -> bool {
        self.signed.has(Placeholder::Url)
    }

    pub fn signs_body_alone(&self) -> bool {
        self.signed.is_body_alone()
    }

    /// Whether the signature covers the value at `place`, so that a stranger cannot change it.
    pub fn covers(&self, place: &Place) -> bool {
        match place {
            Place::Field(_) => !self.is_token(),
            Place::Header(_) => self.signed.has(Placeholder::Id) && self.id.contains(place),
        }
    }

    /// Refuses a description that could not work, or that would seem safer than it is.
    pub fn validate(&self) -> Result<(), &'static str> {
        let source = self.timestamp.as_ref().map(|timestamp| &timestamp.source);
        let timestamp_in_header =
            matches!(source, Some(TimestampSource::Header(_) | TimestampSource::Item(_)));
        let id_in_header =
            !self.id.is_empty() && self.id.iter().all(|place| matches!(place, Place::Header(_)));
        let rules = [
            (self.headers.is_empty(), "`header` must name the header that holds the signature"),
            (!self.signed.has(Placeholder::Body), "`signed` must contain {body}"),
            (
                self.is_token() && (source.is_some() || !self.signs_body_alone()),
                "a token signs nothing; remove `signed` and `timestamp`",
            ),
            (
                !self.is_token() && self.encoding == Encoding::Text,
                "a signature's `encoding` is \"hex\" or \"base64\"",
            ),
            (
                self.signed.has(Placeholder::Timestamp) && !timestamp_in_header,
                "`signed` contains {timestamp}; say where it is, as in timestamp = { header = \"X-Time\" }",
            ),
            (
                timestamp_in_header && !self.signed.has(Placeholder::Timestamp),
                "anyone can change a timestamp that is not signed; add {timestamp} to `signed`, or remove `timestamp`",
            ),
            (
                matches!(source, Some(TimestampSource::Item(_))) && self.separator.is_none(),
                "a timestamp `item` needs the `separator` between the header's items",
            ),
            (
                self.signed.has(Placeholder::Id) && !id_in_header,
                "`signed` contains {id}; say which header holds it, as in id = { header = \"X-Id\" }",
            ),
            (
                self.success.is_some_and(|status| !(200..300).contains(&status)),
                "`success` must be a 2xx status",
            ),
            (
                self.separator.is_some_and(|c| !c.is_ascii() || self.encoding.may_write(c)),
                "`separator` must be an ASCII mark that no signature contains, such as \",\"",
            ),
            (
                !self.verifies_itself(),
                "a request in this form could never be verified; give the signature a header of its own, and keep `separator` and leading spaces out of `prefix` and `item`",
            ),
        ];
        match rules.into_iter().find(|(broken, _)| *broken) {
            Some((_, message)) => Err(message),
            None => Ok(()),
        }
    }

    /// Signs a sample and checks it, which catches settings that conflict with each other.
    fn verifies_itself(&self) -> bool {
        // There is no private key to sign with, and SHA-512's signatures are as long.
        let algorithm = if self.algorithm == Algorithm::Ed25519 { Algorithm::Sha512 } else { self.algorithm };
        let secret = self.key.encode(b"sample").into();
        let credential = Credential::new(secret, Time::NEVER, Key::new(algorithm, b"sample"));
        let now = Time::now();
        let mut draft = Draft::new("https://example.com/", "{}");
        if let Some(place @ Place::Header(_)) = self.id.first() {
            let _ = draft.put(place, "sample");
        }
        self.sign(&credential, draft, now).is_ok_and(|draft| {
            let verifier =
                Verifier { scheme: self.clone(), credentials: vec![credential], tolerance: Duration::ZERO };
            verifier.check(&draft.request(), &draft.body, now).is_ok()
        })
    }
}

fn yes() -> bool {
    true
}
