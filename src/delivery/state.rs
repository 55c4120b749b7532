//! A delivery's states, and every move between them.
//!
//! ```text
//!           ┌─▶ Filtered, Refused
//!           │
//! arrival ──┼─▶ Forwarding ──▶ Delivered, Coalesced, Ignored, Failed, Unknown
//!           │
//!           ├─▶ Held
//!           │    ▼
//!           └─▶ Waiting ⇄ Sending ──▶ Delivered, Coalesced, Ignored
//!                  └────────┴──▶ Parked
//!
//! Delivered from the queue, if its run fails ──▶ Parked, or BackingOff ──▶ Waiting
//! ```
//!
//! A sender's retry of a delivery that is [open](State::is_open) counts as its arrival again. An
//! operator's retry leads back to `Waiting`, and a reply that is heard late can overturn an outcome.

use serde::{Deserialize, Serialize};

use super::alias::AliasName;
use crate::store::Lease;
use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum State {
    /// The route's filter dropped it.
    Filtered,
    /// Its sender was told to try later: the rate was spent, or the queue full.
    Refused,
    /// On its way to Hermes while its sender waits. If the lease lapses, the outcome is unknown.
    Forwarding(Lease),
    /// Hermes did not take it, and its sender was told so.
    Failed,
    /// Hermes's answer was lost.
    Unknown,
    /// Hermes's own filter dropped it.
    Ignored,
    /// Hermes has it.
    Delivered,
    /// In its route's queue.
    Waiting(Ticket),
    /// First in the queue, and on its way to Hermes. If the lease lapses, it is sent again.
    Sending(Ticket, Lease),
    /// A dead letter: kept, but sent only if an operator asks.
    Parked(Ticket),
    /// Its run has failed. It is counted as waiting, and joins the queue at the end of a backoff.
    BackingOff(Ticket),
    /// Hermes took it into memory, to run the latest event of its group. It does not say when it has.
    Coalesced,
    /// A replay, or a new event with known bytes. Its sender was refused, and it is sent only if an operator
    /// asks. These aliases find it.
    Held(Vec<AliasName>),
}

#[derive(Clone, Debug, strum::IntoStaticStr)]
pub enum Move {
    Filter,
    Refuse,
    Forward(Lease),
    Fail,
    LoseAnswer,
    Ignore,
    Deliver,
    Coalesce,
    Enqueue(Ticket),
    Send(Lease),
    Defer,
    Park,
    BackOff(Ticket),
    ParkAfterRun(Ticket),
    Hold(Vec<AliasName>),
}

/// What a delivery holds for as long as its queue counts it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub queued: Time,
    /// Of its body and headers.
    pub size: u64,
    /// The attempts that failed through the event's own fault, each by its weight.
    pub strikes: u32,
    /// The aliases that are kept from expiring meanwhile.
    pub pinned: Vec<AliasName>,
}

impl State {
    /// The state that `step` leads to, or `None` if it cannot be made from this one.
    pub fn after(&self, step: Move) -> Option<Self> {
        use State::*;
        Some(match (self, step) {
            // On arrival.
            (state, Move::Filter) if state.is_open() => Filtered,
            (state, Move::Refuse) if state.is_open() => Refused,
            (state, Move::Forward(lease)) if state.is_open() || state.is_held() => Forwarding(lease),
            (Refused, Move::Hold(aliases)) => Held(aliases),
            // Also by an operator's retry, by a repair of the queue, and by a failure heard late.
            (_, Move::Enqueue(ticket)) => Waiting(ticket),

            // By the queue's worker.
            (Waiting(ticket) | Sending(ticket, _), Move::Send(lease)) => Sending(ticket.clone(), lease),
            (Waiting(ticket) | Sending(ticket, _), Move::Park) => Parked(ticket.clone()),

            // By a reply. A success counts however late it is heard.
            (_, Move::Deliver) => Delivered,
            (_, Move::Coalesce) => Coalesced,
            (Forwarding(_) | Sending(..), Move::Ignore) => Ignored,
            (Forwarding(_), Move::LoseAnswer) => Unknown,
            (Sending(ticket, _), Move::Defer) => Waiting(ticket.clone()),
            // A failure heard late shows that a later attempt's `duplicate` was no success. A sender's
            // redelivery reopens an event whose run has failed.
            (Forwarding(_) | Delivered | Unknown, Move::Fail) => Failed,

            // By the end of its run.
            (Delivered, Move::BackOff(ticket)) => BackingOff(ticket),
            (Delivered, Move::ParkAfterRun(ticket)) => Parked(ticket),

            _ => return None,
        })
    }

    /// Whether the guard has yet to answer for it: Hermes is not known to have it, and it is not queued.
    pub fn is_open(&self) -> bool {
        use State::*;
        matches!(self, Filtered | Refused | Forwarding(_) | Failed | Unknown | Ignored)
    }

    /// Whether it is in its route's queue, and not parked.
    pub fn is_in_line(&self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Sending(..))
    }

    /// Whether it is going to Hermes, now or in its turn, with nobody's help.
    pub fn is_on_its_way(&self) -> bool {
        matches!(self, Self::Forwarding(_) | Self::Waiting(_) | Self::Sending(..) | Self::BackingOff(_))
    }

    /// Whether Hermes has it.
    pub fn is_taken(&self) -> bool {
        matches!(self, Self::Delivered | Self::Coalesced)
    }

    pub fn is_parked(&self) -> bool {
        matches!(self, Self::Parked(_))
    }

    pub fn is_held(&self) -> bool {
        matches!(self, Self::Held(_))
    }

    pub fn ticket(&self) -> Option<&Ticket> {
        match self {
            Self::Waiting(ticket)
            | Self::Sending(ticket, _)
            | Self::Parked(ticket)
            | Self::BackingOff(ticket) => Some(ticket),
            _ => None,
        }
    }

    pub fn lease(&self) -> Option<Lease> {
        match self {
            Self::Forwarding(lease) | Self::Sending(_, lease) => Some(*lease),
            _ => None,
        }
    }
}
