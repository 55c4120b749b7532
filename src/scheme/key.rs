//! Secrets, prepared once for checking signatures in constant time.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::{Algorithm, Encoding, KeySet, Scheme};
use crate::time::Time;

/// One of a route's secrets.
#[derive(Clone, Debug)]
pub struct Credential {
    pub secret: SecretString,
    pub until: Time,
    pub key: Key,
    /// Where the configuration has it from, such as `file orders-new`.
    pub source: Arc<str>,
    /// It goes with the secret from one configuration to the next.
    pub usage: Arc<Usage>,
}

/// How often a secret has verified a request, and when it last did.
#[derive(Debug, Default)]
pub struct Usage {
    count: AtomicU64,
    last_millis: AtomicI64,
}

impl Credential {
    pub(super) fn new(secret: SecretString, until: Time, key: Key) -> Self {
        Self { secret, until, key, source: Arc::default(), usage: Arc::default() }
    }

    /// Public keys, which have no secret but are known by their `source`.
    pub fn of_keys(keys: KeySet, source: &str) -> Self {
        Self { source: source.into(), ..Self::new(source.into(), Time::NEVER, Key::Public(keys.into())) }
    }

    pub fn key_set(&self) -> Option<&Arc<KeySet>> {
        if let Key::Public(keys) = &self.key { Some(keys) } else { None }
    }
}

impl Usage {
    pub fn note(&self, now: Time) {
        self.count.fetch_add(1, Relaxed);
        self.last_millis.store(now.millis(), Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn last(&self) -> Option<Time> {
        (self.count() > 0).then(|| Time::from_millis(self.last_millis.load(Relaxed)))
    }
}

impl Scheme {
    pub fn credential(&self, secret: SecretString, until: Time) -> Result<Credential, String> {
        let text = secret.expose_secret();
        if self.algorithm.takes_key_set() {
            let key = Key::Public(KeySet::fixed(self.algorithm, text)?.into());
            return Ok(Credential::new(secret, until, key));
        }
        let encoded =
            if self.key == Encoding::Base64 { text.strip_prefix("whsec_").unwrap_or(text) } else { text };
        let bytes =
            self.key.decode(encoded.as_bytes()).filter(|bytes| !bytes.is_empty()).ok_or_else(|| {
                format!(
                    "a {} secret is {}, and this is not; copy it again from the sender",
                    self.name, self.key
                )
            })?;
        if self.algorithm == Algorithm::Ed25519 && bytes.len() != 32 {
            return Err(format!(
                "a {} secret is the sender's public key, of 32 bytes; this has {}",
                self.name,
                bytes.len()
            ));
        }
        if self.is_basic_auth && !text.contains(':') {
            return Err("a basic secret has the form user:password".into());
        }
        Ok(Credential::new(secret, until, Key::new(self.algorithm, &bytes)))
    }
}

#[derive(Clone)]
pub enum Key {
    Sha1(Hmac<Sha1>),
    Sha256(Hmac<Sha256>),
    Sha512(Box<Hmac<Sha512>>),
    Sha1OrSha256(Box<[Self; 2]>),
    Public(Arc<KeySet>),
    Ed25519(UnparsedPublicKey<Vec<u8>>),
    /// A hash of the token, so that comparing reveals nothing of its length.
    Token([u8; 32]),
}

impl Key {
    pub fn new(algorithm: Algorithm, bytes: &[u8]) -> Self {
        #[expect(clippy::expect_used, reason = "HMAC pads or hashes a key to the length that it needs")]
        fn keyed<M: KeyInit>(bytes: &[u8]) -> M {
            M::new_from_slice(bytes).expect("HMAC takes a key of any length")
        }
        match algorithm {
            Algorithm::Sha1 => Self::Sha1(keyed(bytes)),
            Algorithm::Sha256 => Self::Sha256(keyed(bytes)),
            Algorithm::Sha512 => Self::Sha512(Box::new(keyed(bytes))),
            Algorithm::Sha1OrSha256 => {
                Self::Sha1OrSha256([Self::Sha1(keyed(bytes)), Self::Sha256(keyed(bytes))].into())
            }
            // Their keys are not plain bytes, so this one accepts nothing.
            Algorithm::Ecdsa | Algorithm::RsaSha256 | Algorithm::Jwt | Algorithm::AwsSns => {
                Self::Public(KeySet::empty(algorithm, None).into())
            }
            Algorithm::Ed25519 => Self::Ed25519(UnparsedPublicKey::new(&ED25519, bytes.to_vec())),
            Algorithm::Token => Self::Token(Sha256::digest(bytes).into()),
        }
    }

    /// The MAC of the parts joined end to end, for the keys that make one.
    pub fn mac(&self, message: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
        fn run<M: Mac + Clone>(key: &M, message: &[impl AsRef<[u8]>]) -> Vec<u8> {
            message.iter().fold(key.clone(), M::chain_update).finalize().into_bytes().to_vec()
        }
        match self {
            Self::Sha1(key) => Some(run(key, message)),
            Self::Sha256(key) => Some(run(key, message)),
            Self::Sha512(key) => Some(run(&**key, message)),
            Self::Sha1OrSha256(keys) => keys.first()?.mac(message),
            Self::Public(_) | Self::Ed25519(_) | Self::Token(_) => None,
        }
    }

    /// Whether any signature offered is good. The MAC is computed once, however many there are.
    pub fn accepts(&self, message: &[impl AsRef<[u8]>], offered: &[Vec<u8>]) -> bool {
        match self {
            Self::Token(hash) => offered.iter().any(|token| Sha256::digest(token)[..].ct_eq(hash).into()),
            Self::Ed25519(key) => {
                let message = message.iter().map(AsRef::as_ref).collect::<Vec<_>>().concat();
                offered.iter().any(|signature| key.verify(&message, signature).is_ok())
            }
            Self::Public(keys) => keys.accepts(message, offered),
            Self::Sha1OrSha256(keys) => {
                let [sha1, sha256] = &**keys;
                let is_sha1 = offered.first().is_some_and(|first| Algorithm::Sha1.allows_length(first.len()));
                if is_sha1 { sha1 } else { sha256 }.accepts(message, offered)
            }
            _ => self
                .mac(message)
                .is_some_and(|mac| offered.iter().any(|signature| mac.ct_eq(signature).into())),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
