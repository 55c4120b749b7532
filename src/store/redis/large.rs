//! Large values, moved in pieces. Sent whole, one would keep the shared connection from every other
//! route for as long as the link took, and would pass for a stall.

use std::time::Duration;

use bytes::Bytes;

use super::Redis;
use crate::store::{Error, Result};

const PIECE: usize = 128 << 10;
/// How long a staged value outlasts a guard that has died before committing it.
const STAGED_FOR: Duration = Duration::from_mins(10);

/// A value that Redis has under a temporary key, for a commit to move into place.
#[derive(Clone)]
pub(super) struct Staged {
    pub key: String,
    pub value: Bytes,
}

impl Redis {
    pub(super) async fn stage(&self, scope: &str, value: Bytes) -> Result<Staged> {
        let key = self.keys.in_scope(scope, format!("staged:{:032x}", fastrand::u128(..)));
        for (offset, piece) in (0..value.len()).step_by(PIECE).zip(value.chunks(PIECE)) {
            if let Err(mut error) = self.append(&key, piece, offset.saturating_add(piece.len())).await {
                error.shortfall = value.len().saturating_sub(offset) as u64;
                self.unstage(&key).await;
                return Err(error);
            }
        }
        Ok(Staged { key, value })
    }

    /// `length` is what the value should then have.
    async fn append(&self, key: &str, piece: &[u8], length: usize) -> Result<()> {
        let mut commands = redis::pipe();
        commands.append(key, piece).expire(key, STAGED_FOR.as_secs().cast_signed()).ignore();
        let (stored,): (usize,) = self.connection.query(&commands).await?;
        if stored == length {
            Ok(())
        } else {
            Err(Error::new("Redis lost part of a body while it was uploaded"))
        }
    }

    /// If this fails, the value expires.
    pub(super) async fn unstage(&self, key: &str) {
        let _ = self.connection.query::<()>(redis::pipe().del(key)).await;
    }

    /// For a value that does not change. One that is deleted meanwhile counts as absent.
    pub(super) async fn download(&self, key: &str) -> Result<Option<Bytes>> {
        let mut value = Vec::new();
        loop {
            let mut commands = redis::pipe();
            commands
                .cmd("GETRANGE")
                .arg((key, value.len(), value.len().saturating_add(PIECE - 1)))
                .strlen(key);
            let (piece, length): (Vec<u8>, usize) = self.connection.query(&commands).await?;
            if length == 0 || piece.is_empty() {
                return Ok(None);
            }
            value.reserve_exact(length.saturating_sub(value.len()));
            value.extend_from_slice(&piece);
            if value.len() >= length {
                return Ok(Some(value.into()));
            }
        }
    }
}
