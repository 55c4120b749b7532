//! A sender's public keys. Those from a URL are replaced while the guard runs.

use std::time::Duration;

use arc_swap::ArcSwap;
use aws_lc_rs::digest::{self, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1, RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY, RSA_PKCS1_2048_8192_SHA256,
    UnparsedPublicKey, VerificationAlgorithm,
};
use parking_lot::Mutex;
use url::Url;

use super::Algorithm;
use super::public_key::PublicKey;
use crate::time::Time;

/// How many keys a signature is tried under, where the request does not name one.
pub(super) const MAX_TRIED: usize = 8;

pub struct KeySet {
    algorithm: Algorithm,
    pub remote: Option<Remote>,
    /// It holds the certificates that SNS's messages have named, each under its URL.
    pub is_named_by_sender: bool,
    loaded: ArcSwap<Loaded>,
    /// Why the last fetch failed, if it did.
    error: Mutex<Option<String>>,
}

/// Where keys are published, and how often they are fetched.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    pub url: Url,
    pub refresh: Duration,
}

#[derive(Default)]
struct Loaded {
    keys: Vec<PublicKey>,
    until: Time,
}

impl KeySet {
    pub fn empty(algorithm: Algorithm, remote: Option<Remote>) -> Self {
        Self {
            algorithm,
            remote,
            is_named_by_sender: false,
            loaded: ArcSwap::default(),
            error: Mutex::default(),
        }
    }

    pub fn named_by_sender() -> Self {
        Self { is_named_by_sender: true, ..Self::empty(Algorithm::AwsSns, None) }
    }

    pub fn fixed(algorithm: Algorithm, text: &str) -> Result<Self, String> {
        let keys = Self::empty(algorithm, None);
        keys.replace(text, Time::NEVER).map(|()| keys)
    }

    /// After an error the keys are as they were.
    pub fn replace(&self, text: &str, until: Time) -> Result<(), String> {
        self.loaded.store(Loaded { keys: PublicKey::read_all(self.algorithm, text)?, until }.into());
        Ok(())
    }

    /// Adds a key under `name`. The oldest makes room for it.
    pub(crate) fn add(&self, name: &str, text: &str) -> Result<(), String> {
        let new = PublicKey::read_all(self.algorithm, text)?.into_iter().take(1);
        let old = self.loaded.load();
        let keys = new.map(|key| key.named(name)).chain(old.keys.iter().cloned());
        self.loaded.store(Loaded { keys: keys.take(MAX_TRIED).collect(), until: Time::NEVER }.into());
        Ok(())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.loaded.load().keys.iter().any(|key| key.name.as_deref() == Some(name))
    }

    pub(crate) fn is_usable(&self, now: Time) -> bool {
        now < self.loaded.load().until
    }

    /// The end of keys that serve on because a fetch has failed.
    pub(crate) fn stale_until(&self, now: Time) -> Option<Time> {
        let is_stale = self.remote.is_some() && self.error().is_some() && self.is_usable(now);
        is_stale.then(|| self.loaded.load().until)
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    pub(crate) fn set_error(&self, error: Option<String>) {
        *self.error.lock() = error;
    }

    pub(super) fn with_keys<T>(&self, work: impl FnOnce(&[PublicKey]) -> T) -> T {
        work(&self.loaded.load().keys)
    }

    pub(super) fn accepts(&self, message: &[impl AsRef<[u8]>], offered: &[Vec<u8>]) -> bool {
        match self.algorithm {
            Algorithm::Ecdsa => self.accepts_under(&ECDSA_P256_SHA256_ASN1, &SHA256, message, offered),
            _ => self.accepts_under(&RSA_PKCS1_2048_8192_SHA256, &SHA256, message, offered),
        }
    }

    pub(super) fn accepts_rsa_sha1(&self, message: &[impl AsRef<[u8]>], offered: &[Vec<u8>]) -> bool {
        let algorithm = &RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY;
        self.accepts_under(algorithm, &SHA1_FOR_LEGACY_USE_ONLY, message, offered)
    }

    /// The message is hashed once, however many keys and signatures there are.
    fn accepts_under(
        &self,
        algorithm: &'static dyn VerificationAlgorithm,
        hash: &'static digest::Algorithm,
        message: &[impl AsRef<[u8]>],
        offered: &[Vec<u8>],
    ) -> bool {
        let mut hasher = Context::new(hash);
        message.iter().for_each(|part| hasher.update(part.as_ref()));
        let digest = hasher.finish();
        self.loaded.load().keys.iter().filter_map(PublicKey::bytes).any(|key| {
            let key = UnparsedPublicKey::new(algorithm, key);
            offered.iter().any(|signature| key.verify_digest(&digest, signature).is_ok())
        })
    }
}
