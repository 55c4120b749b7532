//! A signature or a token that is in the body.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::message::Parts;
use super::verify::MAX_SIGNATURES;
use super::{Request, Timestamp, TimestampSource, Verified, Verifier};
use crate::fingerprint::Fingerprint;
use crate::outcome::Outcome::{MalformedSignature, MissingSignature};
use crate::outcome::Refusal;
use crate::payload::{Json, Path, Payload};
use crate::time::Time;

impl Verifier {
    pub(super) fn verify_field(
        &self,
        path: &Path,
        request: &Request,
        body: &Bytes,
        now: Time,
    ) -> Result<Verified, Refusal> {
        let scheme = &self.scheme;
        let missing = || MissingSignature.log_detail(format!("the body has no {path}"));
        let payload =
            Payload::read(body.clone(), request.headers, scheme.payload_form).map_err(|_| missing())?;
        if scheme.is_token() {
            return self.verify_tokens(path, &payload, now)?.ok_or_else(missing);
        }
        let signatures = scheme.signatures(&[payload.text(path).ok_or_else(missing)?.as_bytes()])?;
        let Some(Timestamp { source: TimestampSource::Field(stamp), unit }) = &scheme.timestamp else {
            return Err(MalformedSignature.into());
        };
        let written = payload.text(stamp).unwrap_or_default();
        let parts = Parts {
            url: request.url,
            timestamp: written.as_bytes(),
            payload: Some(&payload),
            ..Parts::default()
        };
        let message = scheme.messages(parts).pop().unwrap_or_default();
        let credential = self.signer_of(&message, &signatures, now).ok_or_else(|| self.no_match(now))?;
        let (_, signed_at) = self.check_timestamp(Some(written.as_bytes()), *unit, now)?;
        Ok(Verified {
            credential,
            // With it, whoever reads the event could send another to a route that shares the secret.
            body: blank(payload.root(), path).into(),
            content: Some(Fingerprint::of_parts(&message)),
            stale_at: Some(self.stale_at(signed_at)),
            proofs: Vec::new(),
        })
    }

    /// Each item of a batch must hold a live secret, and none may reach the agent. `None` if an item has
    /// no token.
    fn verify_tokens(&self, path: &Path, payload: &Payload, now: Time) -> Result<Option<Verified>, Refusal> {
        let root = payload.root();
        let mut tokens = BTreeSet::new();
        let is_everywhere = all(root, path.steps(), &mut |value| {
            tokens.extend(value.string());
            value.string().is_some() && tokens.len() <= MAX_SIGNATURES
        });
        if !is_everywhere || tokens.is_empty() {
            return Ok(None);
        }
        let mut credential = 0;
        for token in &tokens {
            let offered = self.scheme.signatures(&[token.as_bytes()])?;
            credential = self.signer_of(&[b""], &offered, now).ok_or_else(|| self.no_match(now))?;
        }
        Ok(Some(Verified { credential, body: blank(root, path).into(), ..Verified::default() }))
    }
}

/// Whether `path` reaches a value in every element of each array on its way, and `test` holds for them all.
fn all<'a>(value: Json<'a>, path: &[String], test: &mut impl FnMut(Json<'a>) -> bool) -> bool {
    let Some((step, rest)) = path.split_first() else { return test(value) };
    let mut holds_in = |object: Json<'a>| object.member(step).is_some_and(|inner| all(inner, rest, test));
    match value.elements() {
        Some(mut elements) => elements.all(holds_in),
        None => holds_in(value),
    }
}

/// The payload, with an empty string for each value at `path`.
fn blank(root: Json, path: &Path) -> String {
    let mut rest = root.raw();
    let mut blanked = String::with_capacity(rest.len());
    all(root, path.steps(), &mut |value| {
        let raw = value.raw();
        let start = raw.as_ptr().addr().saturating_sub(rest.as_ptr().addr());
        let (before, from_value) = rest.split_at_checked(start).unwrap_or_default();
        // A form's values have no quotes.
        blanked.extend([before, if raw.starts_with('"') { "\"\"" } else { "" }]);
        rest = from_value.get(raw.len()..).unwrap_or_default();
        true
    });
    blanked + rest
}
