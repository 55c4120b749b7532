//! A JWT as a bearer token: signed by a known key, in date, and with every claim that the route pins.

use std::collections::BTreeMap;
use std::time::Duration;

use jsonwebtoken::jwk::KeyAlgorithm;
use jsonwebtoken::{Header, Validation};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Verifier;
use super::key_set::MAX_TRIED;
use super::public_key::PublicKey;
use crate::fingerprint::excerpt;
use crate::outcome::Outcome::{BadSignature, KeysUnavailable, MalformedSignature, StaleTimestamp};
use crate::outcome::Refusal;
use crate::time::Time;

/// How far the issuer's clock may be from ours.
const LEEWAY: Duration = Duration::from_mins(1);

/// For each claim, the values of which a token must have one. They are compared as text.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "toml::Table")]
pub struct Claims(pub BTreeMap<String, Vec<String>>);

type Token = Map<String, Value>;

impl Verifier {
    /// Returns which of the credentials signed it.
    pub(super) fn verify_jwt(&self, written: &[u8], now: Time) -> Result<usize, Refusal> {
        let header = header(written)?;
        let signed_by = |keys: &[PublicKey]| {
            let mut likely = keys.iter().filter(|key| may_have_signed(key, &header)).take(MAX_TRIED);
            likely.find_map(|key| decode(written, &header, key))
        };
        let found = self
            .live(now)
            .find_map(|(index, credential)| Some((index, credential.key_set()?.with_keys(signed_by)?)));
        let (credential, token) =
            found.ok_or_else(|| self.unknown_key(&header, now).unwrap_or_else(|| self.no_match(now)))?;
        check_times(&token, now)?;
        self.scheme.claims.check(&token).map(|()| credential)
    }

    /// The refusal of a token whose key may only be too new to have been fetched.
    fn unknown_key(&self, header: &Header, now: Time) -> Option<Refusal> {
        let (kid, (_, credential)) = (header.kid.as_deref()?, self.live(now).next()?);
        let keys = credential.key_set().filter(|keys| keys.remote.is_some() && !keys.has(kid))?;
        let cause = format!("it names the key {:?}, which is not among those fetched", excerpt(kid));
        Some(match keys.error() {
            Some(_) => KeysUnavailable.log_detail(format!("{cause}, and the last fetch failed")),
            None => {
                BadSignature.log_detail(format!("{cause}; if it is new, `reload` and then `history recheck`"))
            }
        })
    }
}

/// Nothing in it is believed: it only narrows down which keys are tried.
pub(super) fn header(written: &[u8]) -> Result<Header, Refusal> {
    jsonwebtoken::decode_header(written)
        .map_err(|_| MalformedSignature.log_detail("the token is not a JWT with a known `alg`"))
}

fn may_have_signed(key: &PublicKey, header: &Header) -> bool {
    key.key.family() == header.alg.family()
        && key.algorithm.is_none_or(|only| only == KeyAlgorithm::from(header.alg))
        && (key.name.is_none() || header.kid.is_none() || key.name == header.kid)
}

/// Checks only the signature. The library would judge the times by the clock, and not as of the request.
fn decode(written: &[u8], header: &Header, key: &PublicKey) -> Option<Token> {
    let mut validation = Validation::new(header.alg);
    validation.required_spec_claims.clear();
    (validation.validate_exp, validation.validate_aud) = (false, false);
    jsonwebtoken::decode(written, &key.key, &validation).ok().map(|token| token.claims)
}

fn check_times(token: &Token, now: Time) -> Result<(), Refusal> {
    let time = |name| Some(Time::from_secs(token.get(name)?.as_f64()? as i64));
    let expires = time("exp").ok_or(BadSignature.log_detail("the token has no `exp`"))?;
    if expires + LEEWAY <= now {
        let late = now.since(expires).as_secs();
        return Err(StaleTimestamp.log_detail(format!("the token expired {late} s ago")));
    }
    if let Some(begins) = time("nbf").filter(|&begins| now + LEEWAY < begins) {
        let early = begins.since(now).as_secs();
        return Err(StaleTimestamp.log_detail(format!("the token is not valid for another {early} s")));
    }
    Ok(())
}

impl Claims {
    /// The refusal names what the token has, which is how an operator learns what to pin.
    fn check(&self, token: &Token) -> Result<(), Refusal> {
        for (name, wanted) in &self.0 {
            let values = match token.get(name) {
                Some(Value::Array(values)) => values,
                value => value.map(std::slice::from_ref).unwrap_or_default(),
            };
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if !values.iter().any(|value| wanted.contains(&text(value))) {
                return Err(BadSignature.log_detail(match values.first().map(text) {
                    Some(found) => format!(
                        "the token's `{name}` is {:?}, which the route does not take",
                        excerpt(&found)
                    ),
                    None => format!("the token has no `{name}`"),
                }));
            }
        }
        Ok(())
    }
}

impl TryFrom<toml::Table> for Claims {
    type Error = String;

    fn try_from(table: toml::Table) -> Result<Self, String> {
        let text = |value: &toml::Value| match value {
            toml::Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            toml::Value::Integer(number) => Some(number.to_string()),
            toml::Value::Boolean(truth) => Some(truth.to_string()),
            _ => None,
        };
        let claim = |(name, value): (String, toml::Value)| {
            let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
            match values.iter().map(text).collect::<Option<Vec<_>>>() {
                Some(texts) if !texts.is_empty() => Ok((name, texts)),
                _ => Err(format!(
                    "the claim {name:?} needs a string, a number, true or false, or a list of those"
                )),
            }
        };
        table.into_iter().map(claim).collect::<Result<_, _>>().map(Self)
    }
}
