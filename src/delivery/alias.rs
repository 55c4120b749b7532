//! The names by which a request finds its delivery.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::Identity;
use super::id::DeliveryId;
use super::record::Delivery;
use super::version1;
use crate::config::Route;
use crate::fingerprint::Fingerprint;
use crate::store::{KeyBytes, Kind, Name, Record, Result, Txn};
use crate::time::Time;

/// A content's alias outlives its timestamp by this, so that it cannot expire within a transaction.
const MARGIN: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AliasName {
    /// The sender's ID for the event.
    SenderId(Fingerprint),
    /// All that one of its signatures covered.
    Content(Fingerprint),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Alias {
    pub delivery: DeliveryId,
    /// The event header, or the unsigned body, that came with that content.
    pub unsigned_part: Option<Fingerprint>,
    /// Its own expiry, which it goes back to once its delivery has left the queue.
    pub expires: Time,
}

impl AliasName {
    /// An alias whose delivery has been forgotten finds nothing.
    pub fn find(&self, txn: &mut Txn) -> Result<Option<(Alias, Delivery)>> {
        let Some(alias) = txn.get::<Alias>(self)? else { return Ok(None) };
        Ok(txn.get(&alias.delivery)?.map(|delivery| (alias, delivery)))
    }

    /// Writes this alias, and extends `delivery`'s expiry to cover it. The caller saves the delivery.
    pub fn point_at(
        &self,
        txn: &mut Txn,
        route: &Route,
        identity: &Identity,
        delivery: &mut Delivery,
    ) -> Result<()> {
        let end_of_dedupe = txn.latest + route.dedupe_window;
        let expires = match (self, identity.stale_at) {
            (Self::SenderId(_), _) => end_of_dedupe,
            // Past its timestamp too, or raising `tolerance` would let old requests in again.
            (Self::Content(_), Some(stale_at)) => end_of_dedupe.max(stale_at + MARGIN),
            (Self::Content(_), None) => txn.latest + route.replay_window.unwrap_or_default(),
        };
        delivery.expires = delivery.expires.max(expires);
        txn.put(
            self,
            &Alias { delivery: delivery.id, unsigned_part: identity.unsigned_part, expires },
            expires,
        )
    }
}

impl Name for AliasName {
    fn append_to(&self, key: &mut KeyBytes) {
        let (tag, fingerprint) = match self {
            Self::SenderId(fingerprint) => (0, fingerprint),
            Self::Content(fingerprint) => (1, fingerprint),
        };
        key.push(tag);
        fingerprint.append_to(key);
    }
}

impl Record for Alias {
    type Name = AliasName;

    const KIND: &'static Kind = Kind::ALIAS;
    const DESCRIPTION: &'static str = "alias";
    const VERSION: u8 = 2;

    fn upgrade(_: u8, fields: &[u8]) -> Option<Self> {
        version1::alias(fields)
    }
}
