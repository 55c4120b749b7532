//! What an authentic call does to its client's part of the store, before Hermes and after.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::call::{Call, Idempotency};
use super::slots::{Slot, Slots};
use crate::config::{Client, units};
use crate::fingerprint::Fingerprint;
use crate::outcome::Outcome::{IdempotencyKeyConflict, NotFound, OutcomeUnknown, RateLimited};
use crate::outcome::Refusal;
use crate::store::{Lease, Record, Result, Txn, rate};

/// From an ID's last use.
const OWNED_FOR: Duration = units::days(30);

/// What became of the first call with an `Idempotency-Key`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keyed {
    pub request: Fingerprint,
    pub progress: Progress,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    Running(Lease),
    Answered(Kept),
    Streamed,
    /// Answered, with more than is kept.
    TooLarge,
    Unknown,
}

/// An answer, as its client first got it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub status: u16,
    pub headers: Vec<(String, ByteBuf)>,
    pub body: ByteBuf,
}

/// A response, run or session that Hermes made for this client.
#[derive(Debug, Serialize, Deserialize)]
pub struct Owned;

impl Record for Keyed {
    const KIND: &'static str = "keyed";
}

impl Record for Owned {
    const KIND: &'static str = "owned";
}

pub enum Admission {
    /// With no slot, for a call that is not limited.
    Forward(Permit, Option<Slot>),
    Answered(Kept),
    InFlight,
    Refused(Refusal),
}

/// The right to put a call to Hermes once.
#[derive(Clone, Debug)]
pub struct Permit {
    /// Those of the call's session IDs that are [`Owned`].
    pub own_sessions: Vec<String>,
    key: Option<(Fingerprint, Lease)>,
}

/// Idempotency, ownership, concurrency, then rate. Only a call that will be forwarded writes anything.
///
/// The slot is taken here, so that a copy of a running call needs none. It is part of the result,
/// and so goes back if the transaction fails or runs again.
pub fn admit(txn: &mut Txn, client: &Client, call: &Call, slots: &Slots) -> Result<Admission> {
    if let Some(Idempotency { key, request }) = call.idempotency
        && let Some(first) = txn.get::<Keyed>(key)?
    {
        return Ok(first.repeated(txn, request));
    }
    let names = &call.names;
    let (mut used, mut own_sessions) = (Vec::new(), Vec::new());
    if client.namespace.is_some() {
        for id in call.target.owned_id().into_iter().chain(names.previous_response.as_deref()) {
            if !owns(txn, id)? {
                return Ok(Admission::Refused(
                    NotFound.saying("This key made no response or run with that ID"),
                ));
            }
            used.push(id);
        }
        for id in names.session_header.iter().chain(&names.session_field) {
            own_sessions.extend(owns(txn, id)?.then(|| id.clone()));
        }
    }
    let slot = match call.is_limited().then(|| slots.take(client)).transpose() {
        Ok(slot) => slot,
        Err(refusal) => return Ok(Admission::Refused(refusal)),
    };
    if let Some(wait) = rate::spend(txn, client.rate.filter(|_| call.is_limited()))? {
        return Ok(Admission::Refused(Refusal::from(RateLimited).wait(wait)));
    }
    used.into_iter().chain(own_sessions.iter().map(String::as_str)).for_each(|id| own(txn, id));
    let key = call.idempotency.map(|Idempotency { key, request }| {
        let lease = Lease::new(txn);
        Keyed { request, progress: Progress::Running(lease) }.save(txn, client, key);
        (key, lease)
    });
    Ok(Admission::Forward(Permit { own_sessions, key }, slot))
}

impl Keyed {
    fn repeated(self, txn: &Txn, request: Fingerprint) -> Admission {
        Admission::Refused(match self.progress {
            _ if request != self.request => IdempotencyKeyConflict.into(),
            Progress::Running(lease) if lease.is_live(txn) => return Admission::InFlight,
            Progress::Answered(kept) => return Admission::Answered(kept),
            Progress::Streamed => IdempotencyKeyConflict
                .saying("This Idempotency-Key has already started a stream, which cannot be played again"),
            Progress::TooLarge => OutcomeUnknown
                .saying("The first call with this Idempotency-Key ran, but its answer was too large to keep"),
            Progress::Running(_) | Progress::Unknown => OutcomeUnknown.into(),
        })
    }

    fn save(&self, txn: &mut Txn, client: &Client, key: Fingerprint) {
        let from = if let Progress::Running(lease) = self.progress { lease.until() } else { txn.now };
        txn.put(key, self, from.max(txn.latest) + client.idempotency_window);
    }
}

impl Permit {
    pub fn is_keyed(&self) -> bool {
        self.key.is_some()
    }

    pub fn renew(&self, txn: &mut Txn, client: &Client) -> Result<()> {
        let renewed = self.key.map(|(_, mut lease)| {
            lease.renew(txn);
            Progress::Running(lease)
        });
        self.settle(txn, client, renewed)
    }

    /// Records what became of the call. `None` frees its key for another try. Harmless to apply twice.
    pub fn settle(&self, txn: &mut Txn, client: &Client, progress: Option<Progress>) -> Result<()> {
        let Some((key, lease)) = self.key else { return Ok(()) };
        let is_ours = |keyed: &Keyed| matches!(keyed.progress, Progress::Running(held) if held == lease);
        match (txn.get(key)?.filter(is_ours), progress) {
            (Some(keyed), Some(progress)) => Keyed { progress, ..keyed }.save(txn, client, key),
            (Some(_), None) => txn.delete::<Keyed>(key),
            (None, _) => {}
        }
        Ok(())
    }
}

pub fn own(txn: &mut Txn, id: &str) {
    txn.put(Fingerprint::of(id), &Owned, txn.latest + OWNED_FOR);
}

fn owns(txn: &mut Txn, id: &str) -> Result<bool> {
    Ok(txn.get::<Owned>(Fingerprint::of(id))?.is_some())
}
