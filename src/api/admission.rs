//! What an authentic call does to its client's part of the store, before Hermes and after.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::call::{Call, Idempotency};
use super::concurrency::RunningCall;
use crate::config::Client;
use crate::fingerprint::Fingerprint;
use crate::outcome::Outcome::{IdempotencyKeyConflict, NotFound, OutcomeUnknown, RateLimited};
use crate::outcome::Refusal;
use crate::store::{Kind, Lease, LeaseHolder, Record, Result, Txn, rate};
use crate::units;

/// From an ID's last use.
pub(super) const OWNED_FOR: Duration = units::days(30);

/// What became of the first call with an `Idempotency-Key`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IdempotentCall {
    pub request: Fingerprint,
    pub progress: Progress,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Progress {
    Running(Lease),
    Answered(Kept),
    Streamed,
    /// Answered, with more than is kept.
    TooLarge,
    Unknown,
}

/// An answer, as its client first got it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub status: u16,
    pub headers: Vec<(String, ByteBuf)>,
    pub body: ByteBuf,
}

/// A response, run, chat or session that Hermes made for this client.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Owned;

impl Record for IdempotentCall {
    type Name = Fingerprint;

    const KIND: &'static Kind = Kind::IDEMPOTENT_CALL;
    const DESCRIPTION: &'static str = "idempotency";
}

impl Record for Owned {
    type Name = Fingerprint;

    const KIND: &'static Kind = Kind::OWNERSHIP;
    const DESCRIPTION: &'static str = "ownership";
}

pub(crate) enum Admission {
    /// A call that is not limited does not count as running.
    Forward(Permit, Option<RunningCall>),
    Answered(Kept),
    /// It may go later.
    Limited(Limit),
    Refused(Refusal),
}

pub(crate) enum Limit {
    Concurrency(Refusal),
    /// With the time until the rate has room.
    Rate(Duration),
}

impl From<Limit> for Refusal {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Concurrency(refusal) => refusal,
            Limit::Rate(wait) => Self::from(RateLimited).with_retry_after(wait),
        }
    }
}

/// The right to put a call to Hermes once.
#[derive(Clone, Debug)]
pub(crate) struct Permit {
    /// Those of the call's session IDs that are [`Owned`].
    pub own_sessions: Vec<String>,
    pub key: Option<KeyLease>,
}

/// A running call's hold on its `Idempotency-Key`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyLease {
    key: Fingerprint,
    lease: Lease,
    /// The client's `idempotency_window`.
    window: Duration,
}

/// Idempotency, ownership, concurrency, then rate. Only a call that will be forwarded writes anything.
/// `None` while the first call with its key is running.
///
/// The call starts to count as running here, so that a copy of a running call does not. That is part
/// of the result, and so is undone if the transaction fails or runs again.
pub(crate) fn admit(
    txn: &mut Txn,
    client: &Client,
    call: &Call,
    start_running: impl FnOnce() -> std::result::Result<RunningCall, Refusal>,
) -> Result<Option<Admission>> {
    if let Some(Idempotency { key, request }) = call.idempotency
        && let Some(first) = txn.get::<IdempotentCall>(&key)?
    {
        return Ok(first.repeated(txn, request));
    }
    let names = &call.names;
    let (mut used, mut own_sessions) = (Vec::new(), Vec::new());
    if client.namespace.is_some() {
        for id in call.target.owned_id().into_iter().chain(names.previous_response.as_deref()) {
            if !owns(txn, id)? {
                return Ok(Some(Admission::Refused(
                    NotFound.public_message("This key made no response or run with that ID"),
                )));
            }
            used.push(id);
        }
        for id in names.session_header.iter().chain(&names.session_field) {
            if owns(txn, id)? {
                own_sessions.push(id.clone());
            }
        }
    }
    let running = match call.is_limited().then(start_running).transpose() {
        Ok(running) => running,
        Err(refusal) => return Ok(Some(Admission::Limited(Limit::Concurrency(refusal)))),
    };
    if call.is_limited()
        && let Some(wait) = rate::spend(txn, client.rate)?
    {
        return Ok(Some(Admission::Limited(Limit::Rate(wait))));
    }
    for id in used.into_iter().chain(own_sessions.iter().map(String::as_str)) {
        own(txn, id)?;
    }
    let key = match call.idempotency {
        Some(Idempotency { key, request }) => {
            let key = KeyLease { key, lease: Lease::new(txn), window: client.idempotency_window };
            key.save(txn, &IdempotentCall { request, progress: Progress::Running(key.lease) })?;
            Some(key)
        }
        None => None,
    };
    Ok(Some(Admission::Forward(Permit { own_sessions, key }, running)))
}

impl IdempotentCall {
    fn repeated(self, txn: &Txn, request: Fingerprint) -> Option<Admission> {
        let refusal = match self.progress {
            _ if request != self.request => IdempotencyKeyConflict.into(),
            Progress::Running(lease) if lease.is_live(txn) => return None,
            Progress::Answered(kept) => return Some(Admission::Answered(kept)),
            Progress::Streamed => IdempotencyKeyConflict.public_message(
                "This Idempotency-Key has already started a stream, which cannot be played again",
            ),
            Progress::TooLarge => OutcomeUnknown.public_message(
                "The first call with this Idempotency-Key ran, but its answer was too large to keep",
            ),
            Progress::Running(_) | Progress::Unknown => OutcomeUnknown.into(),
        };
        Some(Admission::Refused(refusal))
    }
}

impl KeyLease {
    /// Records what became of the call. `None` frees its key for another try. Harmless to apply twice.
    pub(crate) fn finish(&self, txn: &mut Txn, progress: Option<Progress>) -> Result<()> {
        let is_ours = |first: &IdempotentCall| matches!(first.progress, Progress::Running(lease) if lease == self.lease);
        match (txn.get(&self.key)?.filter(is_ours), progress) {
            (Some(first), Some(progress)) => self.save(txn, &IdempotentCall { progress, ..first })?,
            (Some(_), None) => txn.delete::<IdempotentCall>(&self.key),
            (None, _) => {}
        }
        Ok(())
    }

    fn save(&self, txn: &mut Txn, first: &IdempotentCall) -> Result<()> {
        let from = if let Progress::Running(lease) = first.progress { lease.until() } else { txn.now };
        txn.put(&self.key, first, from.max(txn.latest) + self.window)
    }
}

impl LeaseHolder for KeyLease {
    fn renew(&self, txn: &mut Txn) -> Result<()> {
        let mut lease = self.lease;
        lease.renew(txn);
        self.finish(txn, Some(Progress::Running(lease)))
    }
}

pub(crate) fn own(txn: &mut Txn, id: &str) -> Result<()> {
    txn.put(&Fingerprint::of(id), &Owned, txn.latest + OWNED_FOR)
}

fn owns(txn: &mut Txn, id: &str) -> Result<bool> {
    Ok(txn.get::<Owned>(&Fingerprint::of(id))?.is_some())
}
