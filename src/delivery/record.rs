//! The record of one event on one route, from its first arrival until it is forgotten.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::Verdict;
use crate::store::{Lease, LeaseHolder, Record, Result, Txn};
use crate::time::Time;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The guard's own ID for it. Keys sort by time of arrival.
    pub key: String,
    /// The ID that it first came with.
    pub id: Option<Fingerprint>,
    pub shown_id: Option<String>,
    pub kind: Option<String>,
    /// The body that Hermes has, or may have. Kept only where the ID is not signed.
    pub body: Option<Fingerprint>,
    pub state: State,
    /// Why it is in that state, where that is a failure.
    pub detail: String,
    /// How many upstream IDs it has used up.
    generation: u32,
    /// An attempt under the present upstream ID may have reached Hermes unseen.
    doubt: bool,
    pub attempts: u32,
    pub received: Time,
    pub updated: Time,
    /// When the last name that finds it is forgotten.
    pub expires: Time,
    pub ticket: Option<Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// By the guard's filter.
    Filtered,
    /// For rate, or by a full queue.
    Refused,
    Forwarding(Lease),
    Failed,
    Unknown,
    /// By Hermes.
    Ignored,
    Delivered,
    Waiting,
    Sending(Lease),
    Parked,
}

/// A delivery's place in its route's queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub queued: Time,
    pub size: u64,
    /// Counts the attempts that failed through the event's own fault, each by its weight.
    pub failures: u32,
    /// The names that are kept from expiring while it is queued.
    pub pinned: Vec<String>,
}

/// A way to find a delivery: by its ID, or by a content that it was signed with.
#[derive(Debug, Serialize, Deserialize)]
pub struct Name {
    pub delivery: String,
    /// The event header that came with that content.
    pub label: Option<Fingerprint>,
    pub expires: Time,
}

/// The right to send a delivery to Hermes once.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub key: String,
    pub upstream_id: String,
    /// Which of the delivery's attempts this is, from 1.
    pub number: u32,
    pub follows_unknown: bool,
    /// When the event was queued, if it comes from the queue.
    pub queued: Option<Time>,
    /// Its size there, where that is known.
    pub size: u64,
    /// Whether Hermes had answered its last probe, so that a lost answer may be the event's fault.
    pub found_hermes_up: bool,
    /// The fingerprint of the body that it carries, where the ID is not signed.
    pub body: Option<Fingerprint>,
    /// `None` if it was an earlier process's.
    lease: Option<Lease>,
}

/// Says that Hermes has lately answered on this route as it does on a `deliver_only` one.
#[derive(Serialize, Deserialize)]
pub struct DeliverOnly;

impl Record for DeliverOnly {
    const KIND: &'static str = "deliveronly";
}

impl Record for Delivery {
    const KIND: &'static str = "delivery";
}

impl Record for Name {
    const KIND: &'static str = "name";
}

impl DeliverOnly {
    pub fn note(txn: &mut Txn) {
        txn.put("", &Self, txn.latest + Duration::from_hours(30 * 24));
    }

    pub fn is_noted(txn: &mut Txn) -> Result<bool> {
        Ok(txn.get_unless_damaged::<Self>("")?.is_some())
    }
}

impl State {
    pub fn lease(self) -> Option<Lease> {
        match self {
            Self::Forwarding(lease) | Self::Sending(lease) => Some(lease),
            _ => None,
        }
    }
}

impl Name {
    pub fn of_id(id: Fingerprint) -> String {
        format!("id:{id}")
    }

    pub fn of_content(content: Fingerprint) -> String {
        format!("signed:{content}")
    }

    /// A name whose delivery has been forgotten finds nothing.
    pub fn follow(txn: &mut Txn, name: &str) -> Result<Option<(Self, Delivery)>> {
        let Some(name) = txn.get::<Self>(name)? else { return Ok(None) };
        Ok(txn.get(&name.delivery)?.map(|delivery| (name, delivery)))
    }
}

impl Delivery {
    pub fn new(now: Time) -> Self {
        Self {
            key: format!("{:011x}{:016x}", now.millis(), fastrand::u64(..)),
            id: None,
            shown_id: None,
            kind: None,
            body: None,
            state: State::Refused,
            detail: String::new(),
            generation: 0,
            doubt: false,
            attempts: 0,
            received: now,
            updated: now,
            expires: now,
            ticket: None,
        }
    }

    /// In the place of a queued delivery whose record cannot be read.
    pub fn stand_in(key: String, txn: &Txn) -> Self {
        let ticket = Ticket { queued: txn.now, size: 0, failures: 0, pinned: Vec::new() };
        Self { key, state: State::Waiting, doubt: true, ticket: Some(ticket), ..Self::new(txn.wall) }
    }

    /// Whether it is in its route's queue, and not parked.
    pub fn is_in_line(&self) -> bool {
        matches!(self.state, State::Waiting | State::Sending(_))
    }

    /// The ID by which the log knows it.
    pub fn display_id(&self) -> &str {
        self.shown_id.as_deref().unwrap_or(&self.key)
    }

    /// How long it has been queued.
    pub fn age(&self, now: Time) -> Duration {
        self.ticket.as_ref().map_or(Duration::ZERO, |ticket| now.since(ticket.queued))
    }

    /// Counts against a queued event, and returns the total.
    pub fn strike(&mut self, strikes: u32) -> u32 {
        self.ticket.as_mut().map_or(u32::MAX, |ticket| {
            ticket.failures = ticket.failures.saturating_add(strikes);
            ticket.failures
        })
    }

    pub fn save(&self, txn: &mut Txn) {
        let held_until = match self.state {
            State::Waiting | State::Sending(_) | State::Parked => Time::NEVER,
            State::Forwarding(lease) => lease.until(),
            _ => self.expires,
        };
        txn.put(&self.key, self, held_until.max(self.expires));
    }

    pub fn enter(&mut self, txn: &mut Txn, state: State, detail: &str) {
        (self.state, self.updated) = (state, txn.wall);
        detail.clone_into(&mut self.detail);
        self.save(txn);
    }

    /// Notes the body that is about to go to Hermes. After an unknown outcome with another body,
    /// nobody can say which of the two Hermes has.
    pub fn carry(&mut self, body: Option<Fingerprint>) {
        self.body = body.filter(|_| !self.doubt || self.body == body);
    }

    /// Until the attempt is concluded its outcome is unknown, which is what a crash leaves behind.
    pub fn begin(&mut self, txn: &mut Txn, state: fn(Lease) -> State) -> Attempt {
        let lease = Lease::new(txn);
        self.attempts = self.attempts.saturating_add(1);
        let attempt = Attempt {
            key: self.key.clone(),
            upstream_id: self.upstream_id(),
            number: self.attempts,
            follows_unknown: self.doubt,
            queued: self.ticket.as_ref().map(|ticket| ticket.queued),
            size: self.ticket.as_ref().map_or(0, |ticket| ticket.size),
            found_hermes_up: false,
            body: None,
            lease: Some(lease),
        };
        // A queued event shows its last failure until it gets through.
        let detail = if self.ticket.is_some() { std::mem::take(&mut self.detail) } else { String::new() };
        self.doubt = true;
        self.enter(txn, state(lease), &detail);
        attempt
    }

    /// Chooses the upstream ID of the next attempt, in the light of this one.
    ///
    /// Hermes remembers an ID that it failed on, so a 5xx calls for a new one. But if an earlier
    /// attempt may have run, only Hermes's own word that the ID was new makes that safe.
    pub fn conclude(&mut self, attempt: &Attempt, verdict: Verdict) {
        match verdict {
            Verdict::Accepted | Verdict::Delivered => {
                (self.body, self.doubt) = (attempt.body.or(self.body), false)
            }
            _ if !attempt.has_id_of(self) => {}
            Verdict::Undelivered => self.start_afresh(),
            Verdict::Crashed if !attempt.follows_unknown => self.start_afresh(),
            verdict => self.doubt = attempt.follows_unknown || verdict.leaves_doubt(),
        }
    }

    /// Takes an upstream ID that Hermes has never seen.
    pub fn start_afresh(&mut self) {
        (self.generation, self.doubt) = (self.generation.wrapping_add(1), false);
    }

    /// Whether Hermes may have run it under its present upstream ID without saying so.
    pub fn is_in_doubt(&self) -> bool {
        self.doubt
    }

    pub fn upstream_id(&self) -> String {
        match self.generation {
            0 => self.key.clone(),
            generation => format!("{}-{generation}", self.key),
        }
    }
}

impl Attempt {
    /// One that an earlier process made.
    pub fn recalled(upstream_id: &str, number: u32, follows_unknown: bool, queued: Option<Time>) -> Self {
        Self {
            key: upstream_id.split('-').next().unwrap_or_default().to_owned(),
            upstream_id: upstream_id.to_owned(),
            number,
            follows_unknown,
            queued,
            size: 0,
            found_hermes_up: false,
            body: None,
            lease: None,
        }
    }

    /// Whether no later attempt has begun. The lease need not be live for that.
    pub fn is_latest(&self, delivery: &Delivery) -> bool {
        match self.lease {
            Some(lease) => delivery.state.lease() == Some(lease),
            None => delivery.state.lease().is_some() && delivery.attempts == self.number,
        }
    }

    /// Whether the delivery would still be sent under this attempt's ID.
    pub fn has_id_of(&self, delivery: &Delivery) -> bool {
        self.upstream_id == delivery.upstream_id()
    }

    /// Whether the delivery has been put in the queue since this attempt began.
    pub fn was_queued_since(&self, delivery: &Delivery) -> bool {
        delivery.ticket.as_ref().is_some_and(|ticket| Some(ticket.queued) != self.queued)
    }
}

impl LeaseHolder for Attempt {
    fn renew(&self, txn: &mut Txn) -> Result<()> {
        let Some(mut delivery) = txn.get::<Delivery>(&self.key)?.filter(|delivery| self.is_latest(delivery))
        else {
            return Ok(());
        };
        if let State::Forwarding(lease) | State::Sending(lease) = &mut delivery.state {
            lease.renew(txn);
        }
        delivery.save(txn);
        Ok(())
    }
}
