//! How a signature is made, and how it is written.

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Deserializer};
use strum::EnumString;

use super::parts::keyword;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Algorithm {
    #[strum(serialize = "sha1", serialize = "sha-1", serialize = "hmac-sha1")]
    Sha1,
    #[default]
    #[strum(serialize = "sha256", serialize = "sha-256", serialize = "hmac-sha256")]
    Sha256,
    #[strum(serialize = "sha512", serialize = "sha-512", serialize = "hmac-sha512")]
    Sha512,
    /// HMAC with either, told apart by the signature's length.
    #[strum(serialize = "sha1-or-sha256")]
    Sha1OrSha256,
    Ed25519,
    /// On P-256, with SHA-256. A signature is in DER.
    #[strum(serialize = "ecdsa", serialize = "ecdsa-sha256")]
    Ecdsa,
    /// PKCS #1 v1.5.
    #[strum(serialize = "rsa-sha256")]
    RsaSha256,
    /// A token that an issuer has signed. It covers nothing of the request.
    Jwt,
    /// RSA, over certain fields of the body.
    #[strum(serialize = "aws-sns")]
    AwsSns,
    /// No signature: the request holds the secret itself.
    Token,
}

impl Algorithm {
    /// Whether only the sender can sign, and the guard holds a public key.
    pub fn is_public(self) -> bool {
        self == Self::Ed25519 || self.takes_key_set()
    }

    /// Whether its keys are read into a [`KeySet`](super::KeySet).
    pub fn takes_key_set(self) -> bool {
        matches!(self, Self::Ecdsa | Self::RsaSha256 | Self::Jwt | Self::AwsSns)
    }

    /// Whether a signature can be so many bytes long.
    pub(super) fn allows_length(self, length: usize) -> bool {
        match self {
            Self::Sha1 => length == 20,
            Self::Sha256 => length == 32,
            Self::Sha1OrSha256 => matches!(length, 20 | 32),
            Self::Sha512 | Self::Ed25519 => length == 64,
            Self::Ecdsa => matches!(length, 8..=72),
            Self::RsaSha256 | Self::AwsSns => matches!(length, 256..=1024),
            Self::Jwt | Self::Token => true,
        }
    }
}

impl<'de> Deserialize<'de> for Algorithm {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        keyword(
            from,
            r#""sha256", "sha1", "sha512", "sha1-or-sha256", "ed25519", "ecdsa", "rsa-sha256", "jwt", "aws-sns" or "token""#,
        )
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, EnumString, strum::Display)]
#[strum(ascii_case_insensitive, serialize_all = "lowercase")]
pub(crate) enum Encoding {
    #[default]
    Text,
    Hex,
    Base64,
}

impl Encoding {
    pub(super) fn hex() -> Self {
        Self::Hex
    }

    pub(super) fn may_write(self, c: char) -> bool {
        c.is_alphanumeric() || (self == Self::Base64 && "+/=".contains(c))
    }

    pub(super) fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Text => Some(text.to_vec()),
            Self::Hex => {
                let mut bytes = vec![0; text.len() / 2];
                hex::decode_to_slice(text, &mut bytes).ok().map(|()| bytes)
            }
            Self::Base64 => BASE64.decode(text).ok(),
        }
    }

    pub(super) fn encode(self, bytes: &[u8]) -> String {
        match self {
            Self::Text => String::from_utf8_lossy(bytes).into_owned(),
            Self::Hex => hex::encode(bytes),
            Self::Base64 => BASE64.encode(bytes),
        }
    }
}

impl<'de> Deserialize<'de> for Encoding {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        keyword(from, "\"hex\", \"base64\" or \"text\"")
    }
}
