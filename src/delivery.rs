//! The record of one event on one route, from its first arrival until it is forgotten.

use serde::{Deserialize, Serialize};

use crate::fingerprint::Fingerprint;
use crate::hermes::webhook::{Reply, Verdict};
use crate::store::{Lease, Record, Result, Txn};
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
    /// The attempts that failed through the event's own fault.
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
    pub follows_unknown: bool,
    lease: Lease,
}

impl Record for Delivery {
    const KIND: &'static str = "delivery";
}

impl Record for Name {
    const KIND: &'static str = "name";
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

    pub fn save(&self, txn: &mut Txn) {
        let held_until = match self.state {
            State::Waiting | State::Sending(_) | State::Parked => Time::NEVER,
            State::Forwarding(lease) => lease.until(),
            _ => self.expires,
        };
        txn.put(&self.key, self, held_until.max(self.expires));
    }

    pub fn enter(&mut self, txn: &mut Txn, state: State, detail: &str) {
        (self.state, self.updated) = (state, txn.now);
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
        let attempt = Attempt {
            key: self.key.clone(),
            upstream_id: self.upstream_id(),
            follows_unknown: self.doubt,
            lease,
        };
        (self.doubt, self.attempts) = (true, self.attempts.saturating_add(1));
        self.enter(txn, state(lease), "");
        attempt
    }

    /// Chooses the upstream ID of the next attempt, in the light of this one.
    ///
    /// Hermes remembers an ID that it failed on, so a 5xx calls for a new one. But if an earlier
    /// attempt may have run, only Hermes's own word that the ID was new makes that safe.
    pub fn conclude(&mut self, attempt: &Attempt, reply: &Reply) {
        match reply.verdict {
            Verdict::Unknown => self.doubt = true,
            Verdict::Undelivered => self.start_afresh(),
            Verdict::Crashed if !attempt.follows_unknown => self.start_afresh(),
            verdict => self.doubt = attempt.follows_unknown && !verdict.is_done(),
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
    /// Whether no later attempt has begun. The lease need not be live for that.
    pub fn is_latest(&self, delivery: &Delivery) -> bool {
        delivery.state.lease() == Some(self.lease)
    }

    pub fn renew(&self, txn: &mut Txn) -> Result<()> {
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
