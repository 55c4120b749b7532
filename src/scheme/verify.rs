//! Is this request authentic and fresh? First from its header, then from its body.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use super::auto::{self, Candidate};
use super::message::Parts;
use super::{
    Algorithm, Choice, Credential, Encoding, Header, Place, Placeholder, Scheme, Timestamp, TimestampSource,
    Unit, jwt,
};
use crate::fingerprint::Fingerprint;
use crate::outcome::Outcome::{
    BadSignature, KeysUnavailable, MalformedSignature, MissingSignature, StaleTimestamp,
};
use crate::outcome::Refusal;
use crate::payload::Payload;
use crate::test_request;
use crate::time::Time;

/// Senders offer two or three while a secret is rotated.
pub(super) const MAX_SIGNATURES: usize = 16;

/// All that one route asks of a request.
#[derive(Clone, Debug)]
pub struct Verifier {
    pub scheme: Scheme,
    pub credentials: Vec<Credential>,
    pub tolerance: Duration,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub headers: &'a HeaderMap,
    /// As the sender knows it. Only read by schemes that sign it.
    pub url: &'a str,
}

/// The signatures, timestamp and ID in a request's header: well-formed and fresh, but not yet verified.
#[derive(Debug, Default)]
pub struct Offer {
    signatures: Vec<Vec<u8>>,
    /// Its text, which is what is signed, and the time that it parses to.
    timestamp: Option<(String, Time)>,
    id: String,
    /// For `auto`, in place of the rest.
    candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, Default)]
pub struct Verified {
    /// Which of the credentials matched.
    pub credential: usize,
    /// What the signature covers of the body.
    pub body: Bytes,
    /// The fingerprint of the signed message, which no other spelling of the signature changes. `None`
    /// for a token, which signs nothing.
    pub content: Option<Fingerprint>,
    /// When the signed timestamp, if there is one, stops being accepted.
    pub stale_at: Option<Time>,
    /// For `auto`, every preset under which the request is authentic. The likeliest is first, and the other
    /// fields are its.
    pub proofs: Vec<(&'static Scheme, Self)>,
}

impl Verifier {
    /// Both steps at once.
    pub fn check(&self, request: &Request, body: &Bytes, now: Time) -> Result<Verified, Refusal> {
        self.verify(&self.offer(request.headers, now)?, request, body, now)
    }

    /// The first step, which needs no body: checks the signature's presence and form, and the timestamp.
    pub fn offer(&self, headers: &HeaderMap, now: Time) -> Result<Offer, Refusal> {
        let scheme = &self.scheme;
        if scheme.is_auto() {
            return Ok(Offer { candidates: self.candidates(headers, now)?, ..Offer::default() });
        }
        if scheme.is_signed_in_body() {
            return Ok(Offer::default());
        }
        let items = scheme.items(headers)?;
        let signatures = scheme.signatures(&items)?;
        if let (Algorithm::Jwt, [token, ..]) = (scheme.algorithm, &*signatures) {
            jwt::header(token)?;
        }
        let timestamp = match &scheme.timestamp {
            None | Some(Timestamp { source: TimestampSource::Field(_), .. }) => None,
            Some(Timestamp { source: TimestampSource::Header(names), unit }) => {
                let value = single_value(names, headers)?;
                Some(self.check_timestamp(value.map(|value| value.as_bytes().trim_ascii()), *unit, now)?)
            }
            Some(Timestamp { source: TimestampSource::Item(prefix), unit }) => Some(self.check_timestamp(
                items.iter().find_map(|item| strip_prefix_ignore_case(prefix, item)),
                *unit,
                now,
            )?),
        };
        let mut id = String::new();
        if scheme.signed.has(Placeholder::Id) {
            let found = Place::first(&scheme.id, headers, None);
            let (place, text) =
                found.ok_or(MalformedSignature.log_detail("the ID that the signature covers is missing"))?;
            single_value(place.header().map(std::slice::from_ref).unwrap_or_default(), headers)?;
            id = text;
        }
        Ok(Offer { signatures, timestamp, id, candidates: Vec::new() })
    }

    /// The second step: tries each live secret against each signature. `now` is when the request began.
    pub fn verify(
        &self,
        offer: &Offer,
        request: &Request,
        body: &Bytes,
        now: Time,
    ) -> Result<Verified, Refusal> {
        match (self.scheme.algorithm, &self.scheme.field) {
            _ if self.scheme.is_auto() => auto::verify_any(&offer.candidates, request, body, now),
            (Algorithm::AwsSns, _) => self.verify_sns(body, now),
            (Algorithm::Jwt, _) => {
                let credential = self.verify_jwt(offer.signatures.first().map_or(&[], Vec::as_slice), now)?;
                Ok(Verified { credential, body: body.clone(), ..Verified::default() })
            }
            (_, Some(path)) => self.verify_field(path, request, body, now),
            (_, None) => self.verify_header(offer, request, body, now),
        }
    }

    fn verify_header(
        &self,
        offer: &Offer,
        request: &Request,
        body: &Bytes,
        now: Time,
    ) -> Result<Verified, Refusal> {
        let scheme = &self.scheme;
        let body = scheme.signed_body(request, body);
        let timestamp = offer.timestamp.as_ref().map_or("", |(written, _)| written).as_bytes();
        let parts =
            Parts { url: request.url, id: offer.id.as_bytes(), timestamp, body: &body, payload: None };
        let matched = scheme.messages(parts).iter().find_map(|message| {
            let credential = self.signer_of(message, &offer.signatures, now)?;
            Some((credential, (!scheme.is_token()).then(|| Fingerprint::of_parts(message))))
        });
        let (credential, content) = matched.ok_or_else(|| self.no_match(now))?;
        scheme.refuse_sibling_message(&offer.id, &body)?;
        let signed_at = match &scheme.timestamp {
            Some(Timestamp { source: TimestampSource::Field(path), unit }) => {
                let payload = Payload::read(body.clone(), request.headers, scheme.payload_form).ok();
                let written = payload.and_then(|payload| payload.text(path));
                let (_, time) = self.check_timestamp(written.as_deref().map(str::as_bytes), *unit, now)?;
                Some(time)
            }
            _ => offer.timestamp.as_ref().map(|&(_, time)| time),
        };
        let stale_at = signed_at.map(|time| self.stale_at(time));
        Ok(Verified { credential, body, content, stale_at, proofs: Vec::new() })
    }

    /// Counts a use of the secret that verified a sender's request.
    pub fn note_use(&self, verified: &Verified, headers: &HeaderMap, now: Time) {
        if let Some(credential) = self.credentials.get(verified.credential)
            && !test_request::is_marked(headers)
        {
            credential.usage.note(now);
        }
    }

    /// The credentials that can verify now, each with its place in the list.
    pub(super) fn live(&self, now: Time) -> impl Iterator<Item = (usize, &Credential)> {
        self.credentials.iter().enumerate().filter(move |(_, credential)| {
            now < credential.until && credential.key_set().is_none_or(|keys| keys.is_usable(now))
        })
    }

    pub(super) fn signer_of(
        &self,
        message: &[impl AsRef<[u8]>],
        offered: &[Vec<u8>],
        now: Time,
    ) -> Option<usize> {
        self.live(now)
            .find(|(_, credential)| credential.key.accepts(message, offered))
            .map(|(index, _)| index)
    }

    /// Without its keys the guard cannot call a request forged, and has its sender try again.
    pub(super) fn no_match(&self, now: Time) -> Refusal {
        let mut key_sets = self.credentials.iter().filter_map(Credential::key_set);
        if key_sets.any(|keys| keys.remote.is_some() && !keys.is_usable(now)) {
            return KeysUnavailable
                .log_detail("the sender's keys have not been fetched; see `hermes-guard status`");
        }
        BadSignature.log_detail(match self.live(now).next() {
            _ if self.scheme.algorithm.takes_key_set() => "matches none of the sender's keys",
            Some(_) => "matches no live secret",
            None if self.credentials.is_empty() => "the route has no secret yet; see `hermes-guard enrol`",
            None => "every secret of the route is past its `until`",
        })
    }

    pub(super) fn stale_at(&self, signed_at: Time) -> Time {
        Time::from_secs(signed_at.secs().saturating_add(1)) + self.tolerance
    }

    /// Compares in whole seconds, so that the tolerance is inclusive.
    pub(super) fn check_timestamp(
        &self,
        written: Option<&[u8]>,
        unit: Unit,
        now: Time,
    ) -> Result<(String, Time), Refusal> {
        let written = written.ok_or(MalformedSignature.log_detail("the timestamp is missing"))?;
        let read = str::from_utf8(written).ok().and_then(|text| Some((text, unit.read(text)?)));
        let (text, time) = read.ok_or(MalformedSignature.log_detail(match unit {
            Unit::Rfc3339 => "the timestamp is not an RFC 3339 time",
            _ => "the timestamp is not a whole number",
        }))?;
        let skew = |time: Time| time.secs().abs_diff(now.secs());
        if skew(time) <= self.tolerance.as_secs() {
            return Ok((text.to_owned(), time));
        }
        let near_as = |other: Unit| other.read(text).is_some_and(|time| skew(time) < 365 * 86_400);
        Err(match unit {
            Unit::Seconds if near_as(Unit::Millis) => {
                StaleTimestamp.log_detail("timestamp looks like milliseconds")
            }
            Unit::Millis if near_as(Unit::Seconds) => {
                StaleTimestamp.log_detail("timestamp looks like seconds")
            }
            _ if time < now => StaleTimestamp.log_detail(format!("timestamp is {} s behind", skew(time))),
            _ => StaleTimestamp.log_detail(format!("timestamp is {} s ahead", skew(time))),
        })
    }
}

impl Scheme {
    /// The signature header, divided at the separator.
    fn items<'a>(&self, headers: &'a HeaderMap) -> Result<Vec<&'a [u8]>, Refusal> {
        let value = single_value(&self.headers, headers)?.ok_or_else(|| self.missing_signature(headers))?;
        let items = value.as_bytes().split(|&byte| self.separator == Some(byte.into()));
        // Beside its signatures, a header may hold a timestamp and a few items unknown to us.
        let items: Vec<_> =
            items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty()).take(4 * MAX_SIGNATURES).collect();
        Ok(items)
    }

    pub(super) fn signatures(&self, items: &[&[u8]]) -> Result<Vec<Vec<u8>>, Refusal> {
        let written: Vec<_> =
            items.iter().filter_map(|item| strip_prefix_ignore_case(&self.prefix, item)).collect();
        if written.len() > MAX_SIGNATURES {
            return Err(
                MalformedSignature.log_detail(format!("offers more than {MAX_SIGNATURES} signatures"))
            );
        }
        let read = |encoding: Encoding| {
            let decoded = written.iter().filter_map(move |text| encoding.decode(text));
            decoded.filter(move |bytes| self.algorithm.allows_length(bytes.len()))
        };
        let signatures: Vec<_> = read(self.encoding).collect();
        if !signatures.is_empty() {
            return Ok(signatures);
        }
        let other = if self.encoding == Encoding::Hex { Encoding::Base64 } else { Encoding::Hex };
        Err(MalformedSignature.log_detail(if items.is_empty() {
            "the signature is empty".to_owned()
        } else if written.is_empty() {
            format!("the signature does not start with {:?}", self.prefix)
        } else if read(other).next().is_some() {
            format!("the signature is {other}, but {} uses {}", self.name, self.encoding)
        } else {
            format!("the signature is not {} of the right length", self.encoding)
        }))
    }

    /// Names the sender whose signature the request does carry, if it carries one.
    fn missing_signature(&self, headers: &HeaderMap) -> Refusal {
        let is_well_formed =
            |preset: &&Self| preset.items(headers).is_ok_and(|items| preset.signatures(&items).is_ok());
        let carried = Self::carried(headers).into_iter().find(is_well_formed);
        MissingSignature.log_detail(match (carried, self.headers.first()) {
            (Some(other), _) if self.choice == Choice::Picked => {
                format!(
                    "carries a {} signature, but the route is pinned to {}; see `hermes-guard pin`",
                    other.name, self.name
                )
            }
            (Some(other), _) => {
                format!("carries a {} signature, but the route's scheme is {}", other.name, self.name)
            }
            (None, Some(header)) if self.enrols() => {
                format!("no {header} header; if the sender is registering, run `hermes-guard enrol` first")
            }
            (None, Some(header)) => format!("no {header} header"),
            (None, None) => String::new(),
        })
    }
}

/// The value of the first of `names` that the request has. A repeated header is an error.
fn single_value<'a>(names: &[Header], headers: &'a HeaderMap) -> Result<Option<&'a HeaderValue>, Refusal> {
    let Some(header) = names.iter().find(|header| headers.contains_key(&header.name)) else {
        return Ok(None);
    };
    let mut values = headers.get_all(&header.name).iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value),
        _ => Err(MalformedSignature.log_detail(format!("{header} is repeated"))),
    }
}

/// What follows `prefix`, whatever its letter case.
fn strip_prefix_ignore_case<'a>(prefix: &str, item: &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = item.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix.as_bytes()).then(|| rest.trim_ascii_start())
}
