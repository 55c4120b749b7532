//! The record of one event on one route.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::Identity;
use super::id::DeliveryId;
use super::run::record::{End, Run};
use super::state::{Move, State, Ticket};
use super::version1;
use crate::fingerprint::Fingerprint;
use crate::store::{Error, Kind, Record, Result, Txn};
use crate::time::Time;

/// For this long, what Hermes has ignored is not sent to it again.
const IGNORED_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub id: DeliveryId,
    /// Of the sender's ID that it first came with. A [twin](Self::is_twin) has none.
    pub sender_id: Option<Fingerprint>,
    /// The start of that ID, for people.
    pub shown_id: Option<String>,
    pub event_type: Option<String>,
    /// The body that Hermes has, or may have. Kept only where the sender's ID is not signed. For a batch
    /// whose items have IDs, it is those.
    pub body: Option<Fingerprint>,
    /// Only [`apply`](Self::apply) moves it to another state.
    state: State,
    /// Why it is in that state, where that is a failure.
    pub detail: String,
    /// How many upstream IDs it has used up.
    pub generation: u32,
    /// An attempt under the present upstream ID may have reached Hermes, with no answer to say so.
    pub is_in_doubt: bool,
    pub attempts: u32,
    pub received: Time,
    pub updated: Time,
    /// When the last alias that finds it is forgotten.
    pub expires: Time,
    /// Its latest tracked run, which may be from under an earlier upstream ID.
    pub run: Option<Box<Run>>,
}

impl Delivery {
    /// It counts as refused until it is admitted.
    pub fn new(now: Time) -> Self {
        Self::restored(DeliveryId::new(now), State::Refused, now)
    }

    /// In the place of a queued delivery whose record cannot be read.
    pub fn placeholder(id: DeliveryId, txn: &Txn) -> Self {
        let ticket = Ticket { queued: txn.now, size: 0, strikes: 0, pinned: Vec::new() };
        Self { is_in_doubt: true, ..Self::restored(id, State::Waiting(ticket), txn.wall) }
    }

    /// One that already had this state, in a record of another form.
    pub fn restored(id: DeliveryId, state: State, received: Time) -> Self {
        Self {
            id,
            sender_id: None,
            shown_id: None,
            event_type: None,
            body: None,
            state,
            detail: String::new(),
            generation: 0,
            is_in_doubt: false,
            attempts: 0,
            received,
            updated: received,
            expires: received,
            run: None,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Makes a move and saves the result. A move that its state does not allow fails the transaction.
    pub fn apply(&mut self, txn: &mut Txn, step: Move, detail: &str) -> Result<()> {
        let (from, name): (&str, &str) = ((&self.state).into(), (&step).into());
        let illegal = || Error::new(format!("a delivery in the state {from} cannot make the move {name}"));
        self.state = self.state.after(step).ok_or_else(illegal)?;
        self.updated = txn.wall;
        detail.clone_into(&mut self.detail);
        self.save(txn)
    }

    pub fn save(&self, txn: &mut Txn) -> Result<()> {
        let needed_until = match self.state {
            _ if self.state.ticket().is_some() || self.is_running() => Time::NEVER,
            State::Forwarding(lease) => lease.until(),
            _ => self.expires,
        };
        txn.put(&self.id, self, needed_until.max(self.expires))
    }

    pub fn renew_lease(&mut self, txn: &mut Txn) -> Result<()> {
        if let State::Forwarding(lease) | State::Sending(_, lease) = &mut self.state {
            lease.renew(txn);
        }
        self.save(txn)
    }

    /// Counts against an event that is being sent from its queue, and returns its total.
    pub fn add_strikes(&mut self, strikes: u32) -> u32 {
        let State::Sending(ticket, _) = &mut self.state else { return 0 };
        ticket.strikes = ticket.strikes.saturating_add(strikes);
        ticket.strikes
    }

    /// The run under its present upstream ID.
    pub fn current_run(&self) -> Option<&Run> {
        self.run.as_deref().filter(|run| run.upstream_id == self.upstream_id())
    }

    pub fn is_running(&self) -> bool {
        self.current_run().is_some_and(|run| run.end.is_none())
    }

    /// Whether an attempt is in flight, from a queue or for a waiting sender.
    pub fn has_live_lease(&self, txn: &Txn) -> bool {
        self.state.lease().is_some_and(|lease| lease.is_live(txn))
    }

    pub fn is_being_forwarded(&self, txn: &Txn) -> bool {
        matches!(self.state, State::Forwarding(lease) if lease.is_live(txn))
    }

    pub fn was_just_ignored(&self, txn: &Txn) -> bool {
        self.state == State::Ignored && txn.wall.distance(self.updated) < IGNORED_FOR
    }

    /// Where the guard keeps no body, only the sender can have a failed run repeated, if that is safe.
    pub fn may_be_redelivered(&self) -> bool {
        let run = self.current_run().filter(|run| run.queued.is_none());
        run.and_then(|run| run.end.as_ref()).is_some_and(End::is_safe_to_repeat)
    }

    /// Whether its sender can do no more for it.
    pub fn is_finished(&self) -> bool {
        !self.state.is_open() && !self.may_be_redelivered()
    }

    /// Whether it stands for a request that brought known bytes under a new ID. That ID may be a stranger's
    /// guess, so it is kept as `shown_id` and never as `sender_id`. Any other delivery has both, or no ID to show.
    pub fn is_twin(&self) -> bool {
        self.sender_id.is_none() && self.shown_id.is_some()
    }

    pub fn has_id_of(&self, identity: &Identity) -> bool {
        if self.is_twin() { self.shown_id == identity.shown_id } else { self.sender_id == identity.sender_id }
    }

    /// How long it has been queued.
    pub fn age(&self, now: Time) -> Duration {
        self.state.ticket().map_or(Duration::ZERO, |ticket| now.since(ticket.queued))
    }

    /// The ID that Hermes sees. It stays the same over attempts, so that Hermes can dedupe them.
    pub fn upstream_id(&self) -> String {
        match self.generation {
            0 => self.id.to_string(),
            generation => format!("{}-{generation}", self.id),
        }
    }

    /// Takes an upstream ID that Hermes has never seen.
    pub fn change_upstream_id(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        self.is_in_doubt = false;
    }

    /// The sender's ID, or failing that the guard's.
    pub fn id_for_log(&self) -> String {
        self.shown_id.clone().unwrap_or_else(|| self.id.to_string())
    }
}

impl Record for Delivery {
    type Name = DeliveryId;

    const KIND: &'static Kind = Kind::DELIVERY;
    const DESCRIPTION: &'static str = "delivery";
    const VERSION: u8 = 3;

    fn upgrade(version: u8, fields: &[u8]) -> Option<Self> {
        match version {
            1 => version1::delivery(fields),
            // It lacks only the last field, and a zero is `None`.
            _ => postcard::from_bytes(&[fields, &[0]].concat()).ok(),
        }
    }
}
