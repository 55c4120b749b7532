//! `scheme = "auto"`: under which presets does a request prove a route's secret?

use std::cmp::Reverse;

use bytes::Bytes;
use http::HeaderMap;

use super::verify::Offer;
use super::{Algorithm, Choice, Credential, Encoding, Handshake, Place, Request, Scheme, Verified, Verifier};
use crate::outcome::Outcome::{BadSignature, MalformedSignature, MissingSignature};
use crate::outcome::Refusal;
use crate::payload::Payload;
use crate::time::Time;

/// Each costs a pass over the body. No real sender fits more than four.
const MAX_CANDIDATES: usize = 8;
/// Of presets that fit a request equally well, these are the likelier, in this order.
const LIKELIER: [&str; 5] = ["forgejo", "gitea", "github", "standard-webhooks", "jira"];

/// A preset whose signature a request carries, not yet verified.
#[derive(Debug)]
pub(super) struct Candidate {
    preset: &'static Scheme,
    verifier: Verifier,
    offer: Offer,
}

impl Scheme {
    /// The guard's own test events are signed as `hermes-v2` until a sender is pinned.
    pub fn auto() -> Option<Self> {
        let setup = Some(
            "Give the sender this URL and the route's secret. The first to prove that is pinned.".into(),
        );
        Some(Self { name: "auto".into(), choice: Choice::Auto, setup, ..Self::preset("hermes-v2")?.clone() })
    }

    /// Refuses what a sibling scheme signed, cut up differently: `TIMESTAMP.BODY` as a body, say. With one secret
    /// for all of them, that signature would be good here too.
    pub(super) fn refuse_sibling_message(&self, id: &str, body: &[u8]) -> Result<(), Refusal> {
        if self.choice != Choice::Picked || self.is_token() {
            return Ok(());
        }
        // What comes before a payload's JSON, or its form's first value.
        let ends_start = |byte: &u8| matches!(byte, b'{' | b'[' | b'=');
        let is_siblings = if self.signs_body_alone() {
            let start = body.split(ends_start).next().unwrap_or_default();
            let has_unix_time = start.split(|byte| !byte.is_ascii_digit()).any(|digits| digits.len() >= 10);
            has_unix_time || start.contains(&b':')
        } else {
            self.key == Encoding::Text && id.as_bytes().iter().any(ends_start)
        };
        if is_siblings {
            return Err(BadSignature.log_detail("it is another scheme's signed message, divided differently"));
        }
        Ok(())
    }

    /// Whether the request also has a signature of its body alone, which a sibling would take without this one.
    pub fn has_weaker_beside(&self, headers: &HeaderMap) -> bool {
        let is_weaker = |other: &Self| other.signs_body_alone() && !other.is_token();
        self.choice == Choice::Picked
            && !self.signs_body_alone()
            && Self::carried(headers).into_iter().any(is_weaker)
    }

    /// Higher for a signature that gives a captured request less use.
    fn strength(&self) -> (bool, bool, bool) {
        (
            !self.is_token(),
            self.timestamp.is_some(),
            !matches!(self.algorithm, Algorithm::Sha1 | Algorithm::Sha1OrSha256),
        )
    }

    /// How much of the request is where this sender puts it. An event header is the surest sign.
    fn likeness(&self, headers: &HeaderMap, payload: Option<&Payload>) -> (bool, usize) {
        let [id, event] = [&self.id, &self.event].map(|places| Place::first(places, headers, payload));
        let has_event_header = event.as_ref().is_some_and(|(place, _)| place.header().is_some());
        (has_event_header, id.iter().chain(&event).count())
    }
}

impl Verifier {
    /// The same secrets under `preset`, if they are of its kind.
    pub fn under(&self, preset: &Scheme) -> Option<Self> {
        // No sender proves a public key. Meta signs as GitHub does, and cannot subscribe without more.
        if preset.algorithm.is_public() || preset.handshake == Some(Handshake::Meta) {
            return None;
        }
        let convert = |own: &Credential| {
            let key = preset.credential(own.secret.clone(), own.until).ok()?.key;
            Some(Credential { key, ..own.clone() })
        };
        Some(Self {
            credentials: self.credentials.iter().map(convert).collect::<Option<_>>()?,
            scheme: Scheme { choice: Choice::Picked, ..preset.clone() },
            tolerance: self.scheme.tolerance.or(preset.tolerance).unwrap_or(self.tolerance),
        })
    }

    /// The first step, for each preset whose signature header the request has. If none passes it, the
    /// strongest says why.
    pub(super) fn candidates(&self, headers: &HeaderMap, now: Time) -> Result<Vec<Candidate>, Refusal> {
        let mut carried = Scheme::carried(headers);
        carried.sort_by_key(|preset| Reverse(preset.strength()));
        let (mut candidates, mut refusal) = (Vec::new(), None);
        for preset in carried {
            let Some(verifier) = self.under(preset) else { continue };
            match verifier.offer(headers, now) {
                Ok(_) if candidates.len() == MAX_CANDIDATES => {
                    return Err(MalformedSignature.log_detail("carries the signatures of too many schemes"));
                }
                Ok(offer) => candidates.push(Candidate { preset, verifier, offer }),
                Err(own) => refusal = refusal.or(Some(own)),
            }
        }
        if candidates.is_empty() {
            let none = || {
                MissingSignature.log_detail("carries no signature of a preset that fits the secret; for Asana, Notion, Mailgun, Microsoft Graph, SendGrid or SNS, name the scheme")
            };
            return Err(refusal.unwrap_or_else(none));
        }
        Ok(candidates)
    }
}

/// The second step, for each of them.
pub(super) fn verify_any(
    candidates: &[Candidate],
    request: &Request,
    body: &Bytes,
    now: Time,
) -> Result<Verified, Refusal> {
    let (mut proofs, mut refusal) = (Vec::new(), None);
    for Candidate { preset, verifier, offer } in candidates {
        match verifier.verify(offer, request, body, now) {
            Ok(verified) => proofs.push((*preset, verified)),
            Err(own) => refusal = refusal.or(Some(own)),
        }
    }
    if proofs.len() > 1 {
        let payload = Payload::read(body.clone(), request.headers, true).ok();
        proofs.sort_by_cached_key(|(preset, _)| {
            let rank = LIKELIER.iter().position(|&name| name == preset.name).unwrap_or(usize::MAX);
            (Reverse((preset.strength(), preset.likeness(request.headers, payload.as_ref()))), rank)
        });
    }
    match proofs.first().map(|(_, best)| best.clone()) {
        Some(best) => Ok(Verified { proofs, ..best }),
        None => Err(refusal.unwrap_or_else(|| BadSignature.into())),
    }
}
