//! Fixed-size stand-ins for text of any length that a peer chose.

use std::fmt;

use base64::Engine as _;
use base64::display::Base64Display;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The first 128 bits of a SHA-256 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::of_parts([bytes])
    }

    /// The fingerprint of the parts joined end to end, wherever the cuts between them fall.
    pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let hash = parts.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize();
        Self(hash.first_chunk().copied().unwrap_or_default())
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// The reverse of [`Display`](fmt::Display).
    pub fn parse(text: &str) -> Option<Self> {
        BASE64_URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.0, &BASE64_URL_SAFE_NO_PAD).fmt(f)
    }
}

/// As much of a peer's text as is worth keeping in a record or a log line.
pub(crate) fn excerpt(text: &str) -> &str {
    text.split_at(text.floor_char_boundary(200)).0
}
