//! Has this event been here before? The identity rules, as one function of the store.

use std::time::Duration;

use crate::config::Route;
use crate::delivery::{Delivery, Name, State};
use crate::fingerprint::Fingerprint;
use crate::outcome::Outcome::{IdConflict, Replay, StaleTimestamp};
use crate::outcome::Refusal;
use crate::store::{Result, Txn};
use crate::time::Time;

/// For this long, what Hermes has ignored is not put to it again.
const IGNORED_FOR: Duration = Duration::from_secs(60);
/// A content outlives its timestamp by this, so that it cannot expire within a transaction.
const MARGIN: Duration = Duration::from_secs(15);

/// What a request is known by.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub id: Option<Fingerprint>,
    pub shown_id: Option<String>,
    /// All that the signature covers.
    pub content: Option<Fingerprint>,
    pub stale_at: Option<Time>,
    /// The event header, which no signature covers.
    pub label: Option<Fingerprint>,
    /// The body, where another event could come under the same ID.
    pub body: Option<Fingerprint>,
    pub kind: Option<String>,
}

pub enum Standing {
    /// New, or not done yet. The caller gives it a state, which saves it.
    Open {
        delivery: Box<Delivery>,
        /// This very content has come before.
        is_copy: bool,
    },
    InFlight,
    Ignored,
    Duplicate,
    Refused(Refusal),
}

impl Identity {
    /// Looks the request up by its content, and only failing that by its ID. The first rule that
    /// matches wins.
    pub fn standing(&self, txn: &mut Txn, route: &Route) -> Result<Standing> {
        // The request was fresh when it began, but may have dawdled until its record expired.
        if self.stale_at.is_some_and(|stale_at| stale_at <= txn.now) {
            return Ok(Standing::Refused(
                StaleTimestamp.log_detail("timestamp is stale by the store's clock"),
            ));
        }
        let [content_name, id_name] = self.names(route);
        let by_content = follow(txn, content_name.as_deref())?;
        let by_id = if by_content.is_none() { follow(txn, id_name.as_deref())? } else { None };
        let (label, found) = (by_content.as_ref().map(|(name, _)| name.label), by_content.or(by_id));
        let known_content = label.is_some();

        let Some((_, mut delivery)) = found else {
            let mut delivery = Delivery::new(txn.wall);
            (delivery.id, delivery.shown_id) = (self.id, self.shown_id.clone());
            return Ok(self.open(txn, route, delivery, true));
        };
        let standing = match delivery.state {
            _ if label.is_some_and(|label| label != self.label) => {
                Standing::Refused(Replay.public_message("This signed content already came as another event type"))
            }
            State::Forwarding(lease) if lease.is_live(txn) => Standing::InFlight,
            State::Ignored if txn.wall.distance(delivery.updated) < IGNORED_FOR && !self.clashes_with(&delivery) => {
                Standing::Ignored
            }
            State::Filtered | State::Refused | State::Forwarding(_) | State::Failed | State::Unknown | State::Ignored => {
                return Ok(self.open(txn, route, delivery, !known_content));
            }
            _ if known_content && delivery.id != self.id => {
                Standing::Refused(Replay.public_message("This signed content already came under another delivery ID"))
            }
            _ if known_content && self.id.is_none() && self.stale_at.is_none() => Standing::Refused(Replay.public_message(
                "These signed bytes already came within the route's replay_window; a new event needs a different body",
            )),
            _ if self.clashes_with(&delivery) => Standing::Refused(id_conflict()),
            _ => Standing::Duplicate,
        };
        // Whatever the answer, this content now belongs to the delivery and cannot start another.
        if !known_content && content_name.is_some() {
            self.record(txn, route, &mut delivery, false);
            delivery.save(txn);
        }
        Ok(standing)
    }

    /// Whether this is another body than the one that Hermes has under the same unsigned ID.
    pub fn clashes_with(&self, delivery: &Delivery) -> bool {
        self.body.is_some() && self.body != delivery.body
    }

    /// The store's names for the request's content and for its ID.
    pub fn names(&self, route: &Route) -> [Option<String>; 2] {
        let remembered = self.stale_at.is_some() || route.replay_window.is_some();
        [self.content.filter(|_| remembered).map(Name::of_content), self.id.map(Name::of_id)]
    }

    /// A request found by content never records its ID, or a replay could suppress a future event.
    fn open(&self, txn: &mut Txn, route: &Route, mut delivery: Delivery, with_id: bool) -> Standing {
        delivery.kind.clone_from(&self.kind);
        // Long enough to be listed, even if nothing will ever find it by name.
        delivery.expires = delivery.expires.max(txn.latest + route.dedupe_window);
        self.record(txn, route, &mut delivery, with_id);
        Standing::Open { delivery: delivery.into(), is_copy: !with_id }
    }

    fn record(&self, txn: &mut Txn, route: &Route, delivery: &mut Delivery, with_id: bool) {
        let [content_name, id_name] = self.names(route);
        let id_expires = txn.latest + route.dedupe_window;
        let content_expires = match self.stale_at {
            // Past its timestamp too, or raising `tolerance` would let old requests in again.
            Some(stale_at) => id_expires.max(stale_at + MARGIN),
            None => txn.latest + route.replay_window.unwrap_or_default(),
        };
        for (name, expires) in [(content_name, content_expires), (id_name.filter(|_| with_id), id_expires)] {
            let Some(name) = name else { continue };
            txn.put(name, &Name { delivery: delivery.key.clone(), label: self.label, expires }, expires);
            delivery.expires = delivery.expires.max(expires);
        }
    }
}

pub fn id_conflict() -> Refusal {
    IdConflict.public_message("This delivery ID came with another body within the route's dedupe_window; give each event its own ID")
}

fn follow(txn: &mut Txn, name: Option<&str>) -> Result<Option<(Name, Delivery)>> {
    name.map_or(Ok(None), |name| Name::follow(txn, name))
}
