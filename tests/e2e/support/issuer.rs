//! A sender that holds a private key. It shares no code with the guard's JWT library.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _, RsaKeyPair, RsaPublicKeyComponents,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, SigningKey};

use super::{Value, json};

pub struct Issuer {
    pub kid: String,
    pub key: KeyPair,
}

impl Issuer {
    pub fn rsa(kid: &str) -> Self {
        Self { kid: kid.into(), key: KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap() }
    }

    pub fn p256(kid: &str) -> Self {
        Self { kid: kid.into(), key: KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap() }
    }

    /// With SHA-256: PKCS #1 v1.5, or ECDSA in DER.
    pub fn sign(&self, message: impl AsRef<[u8]>) -> Vec<u8> {
        self.key.sign(message.as_ref()).unwrap()
    }

    pub fn certificate(&self) -> String {
        CertificateParams::default().self_signed(&self.key).unwrap().pem()
    }

    pub fn jwk(&self) -> Value {
        if let Some(pair) = self.as_p256() {
            let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
            return json!({"kty": "EC", "crv": "P-256", "kid": self.kid, "x": encode(x), "y": encode(y)});
        }
        let pair = RsaKeyPair::from_pkcs8(self.key.serialized_der()).unwrap();
        let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
        json!({"kty": "RSA", "alg": "RS256", "use": "sig", "kid": self.kid, "n": encode(n), "e": encode(e)})
    }

    pub fn token(&self, claims: &Value) -> String {
        match self.as_p256() {
            Some(pair) => Self::forge(&json!({"alg": "ES256", "kid": self.kid}), claims, |message| {
                pair.sign(&SystemRandom::new(), message.as_bytes()).unwrap().as_ref().into()
            }),
            None => Self::forge(&json!({"alg": "RS256", "typ": "JWT", "kid": self.kid}), claims, |message| {
                self.sign(message)
            }),
        }
    }

    /// A token with any header, and any signature.
    pub fn forge(header: &Value, claims: &Value, sign: impl Fn(&str) -> Vec<u8>) -> String {
        let message = format!("{}.{}", encode(header.to_string()), encode(claims.to_string()));
        format!("{message}.{}", encode(sign(&message)))
    }

    fn as_p256(&self) -> Option<EcdsaKeyPair> {
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, self.key.serialized_der()).ok()
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}
