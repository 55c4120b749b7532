//! Public keys, in the forms in which senders publish them.

use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use x509_parser::oid_registry::{OID_KEY_TYPE_EC_PUBLIC_KEY, OID_PKCS1_RSAENCRYPTION, OID_SIG_ED25519};
use x509_parser::prelude::{FromDer, Pem, SubjectPublicKeyInfo};

use super::key_set::MAX_TRIED;
use super::{Algorithm, Encoding};

/// In a JWKS, where a token names its key.
const MAX_NAMED: usize = 100;
/// A point on P-256, uncompressed.
const P256_LENGTH: usize = 65;

#[derive(Clone)]
pub(super) struct PublicKey {
    /// A JWK's `kid`.
    pub name: Option<String>,
    /// The only one that it may be used with, if it says.
    pub algorithm: Option<KeyAlgorithm>,
    pub key: DecodingKey,
}

impl PublicKey {
    /// Those that `algorithm` can use, from a JWKS, from PEM keys and certificates, or from one key in
    /// Base64. The error quotes nothing of `text`.
    pub(super) fn read_all(algorithm: Algorithm, text: &str) -> Result<Vec<Self>, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let (mut keys, most) = match (text.starts_with('{'), text.contains("-----BEGIN")) {
            (true, _) if algorithm == Algorithm::Jwt => (from_jwks(text)?, MAX_NAMED),
            (_, true) => (from_pem(text)?, MAX_TRIED),
            _ => (Vec::from_iter(from_base64(text)), MAX_TRIED),
        };
        keys.retain(|key| key.suits(algorithm));
        match (keys.len(), algorithm) {
            (0, Algorithm::Jwt) => Err("holds no public key for signatures; give a JWKS, or PEM".into()),
            (0, Algorithm::Ecdsa) => Err("holds no P-256 public key; give it in PEM or Base64".into()),
            (0, _) => Err("holds no RSA public key or certificate; give it in PEM".into()),
            (count, _) if count > most => Err(format!("holds {count} keys; the most is {most}")),
            _ => Ok(keys),
        }
    }

    pub(super) fn named(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        self.key.try_get_as_bytes().ok()
    }

    fn suits(&self, algorithm: Algorithm) -> bool {
        match (algorithm, self.key.family()) {
            // A secret that is published proves nothing.
            (_, AlgorithmFamily::Hmac) => false,
            (Algorithm::Jwt, _) => true,
            (Algorithm::Ecdsa, family) => {
                family == AlgorithmFamily::Ec && self.bytes().is_some_and(|key| key.len() == P256_LENGTH)
            }
            (_, family) => family == AlgorithmFamily::Rsa,
        }
    }
}

/// A key of a kind that is unknown here does not spoil the others.
fn from_jwks(text: &str) -> Result<Vec<PublicKey>, &'static str> {
    #[derive(Deserialize)]
    struct Document {
        #[serde(default)]
        keys: Vec<serde_json::Value>,
        jwks_uri: Option<String>,
    }
    let document: Document = serde_json::from_str(text).map_err(|_| "is not a JWKS; check its JSON")?;
    if document.keys.is_empty() && document.jwks_uri.is_some() {
        return Err("is an issuer's discovery document; give the URL that it has as `jwks_uri`");
    }
    let read = |value| {
        let jwk: Jwk = serde_json::from_value(value).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let is_for_signatures =
            jwk.common.public_key_use.is_none_or(|usage| usage == PublicKeyUse::Signature);
        is_for_signatures.then_some(PublicKey {
            name: jwk.common.key_id,
            algorithm: jwk.common.key_algorithm,
            key,
        })
    };
    Ok(document.keys.into_iter().filter_map(read).collect())
}

fn from_pem(text: &str) -> Result<Vec<PublicKey>, &'static str> {
    // A configuration file may have indented it.
    let text = Vec::from_iter(text.lines().map(str::trim)).join("\n");
    let mut keys = Vec::new();
    for block in Pem::iter_from_buffer(text.as_bytes()) {
        let block = block.map_err(|_| "is not whole PEM; copy it again from the sender")?;
        keys.extend(match &*block.label {
            label if label.contains("PRIVATE") => {
                return Err("is a private key; give the sender's public one");
            }
            "CERTIFICATE" => {
                block.parse_x509().ok().and_then(|certificate| from_spki(certificate.public_key()))
            }
            "RSA PUBLIC KEY" => Some(unnamed(DecodingKey::from_rsa_der(&block.contents))),
            _ => from_der(&block.contents),
        });
    }
    Ok(keys)
}

fn from_base64(text: &str) -> Option<PublicKey> {
    from_der(&Encoding::Base64.decode(String::from_iter(text.split_whitespace()).as_bytes())?)
}

fn from_der(der: &[u8]) -> Option<PublicKey> {
    from_spki(&SubjectPublicKeyInfo::from_der(der).ok()?.1)
}

fn from_spki(info: &SubjectPublicKeyInfo) -> Option<PublicKey> {
    let read = match &info.algorithm.algorithm {
        kind if *kind == OID_PKCS1_RSAENCRYPTION => DecodingKey::from_rsa_der,
        kind if *kind == OID_KEY_TYPE_EC_PUBLIC_KEY => DecodingKey::from_ec_der,
        kind if *kind == OID_SIG_ED25519 => DecodingKey::from_ed_der,
        _ => return None,
    };
    Some(unnamed(read(&info.subject_public_key.data)))
}

fn unnamed(key: DecodingKey) -> PublicKey {
    PublicKey { name: None, algorithm: None, key }
}
