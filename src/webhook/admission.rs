//! What an authentic event does to the store: one transaction before Hermes, and one after.

use super::event::Event;
use super::identity::{Identity, Standing, id_conflict};
use crate::config::{self, Route};
use crate::delivery::{Attempt, Delivery, Name, State};
use crate::hermes::webhook::{Reply, Verdict};
use crate::outcome::{Outcome, Refusal};
use crate::queue;
use crate::store::{Result, Txn, rate};

#[derive(Debug)]
pub enum Admission {
    Forward {
        attempt: Attempt,
        /// Hermes may have another body under this ID, so its `duplicate` would not be this event's.
        doubtful_body: bool,
    },
    Queued,
    /// Another request is forwarding the same event.
    InFlight,
    Ignored(String),
    Duplicate,
    Refused(Refusal),
}

/// Identity, then filter, then rate: only an event that will be forwarded spends the budget.
pub fn admit(txn: &mut Txn, route: &Route, event: &Event) -> Result<Admission> {
    let identity = &event.identity;
    let mut delivery = match identity.standing(txn, route)? {
        Standing::Open(delivery) => *delivery,
        Standing::InFlight => return Ok(Admission::InFlight),
        Standing::Ignored => {
            return Ok(Admission::Ignored("Hermes ignored it less than a minute ago".into()));
        }
        Standing::Duplicate => return Ok(Admission::Duplicate),
        Standing::Refused(refusal) => return Ok(Admission::Refused(refusal)),
    };
    if let Some(objection) = &event.objection {
        delivery.enter(txn, State::Filtered, objection);
        return Ok(Admission::Ignored(objection.clone()));
    }
    let refusal = match route.delivery {
        // Hermes might call it a duplicate of the other body, when the sender is long gone.
        config::Delivery::Queued if delivery.is_in_doubt() && identity.clashes_with(&delivery) => {
            Some(id_conflict())
        }
        config::Delivery::Queued => queue::refusal(txn, route, event.parcel.size())?,
        config::Delivery::Direct => {
            rate::spend(txn, route.rate)?.map(|wait| Refusal::from(Outcome::RateLimited).wait(wait))
        }
    };
    if let Some(refusal) = refusal {
        delivery.enter(txn, State::Refused, refusal.outcome.word());
        return Ok(Admission::Refused(refusal));
    }
    delivery.carry(identity.body);
    if route.delivery == config::Delivery::Queued {
        // The delivery's own ID, since this request may be a replay under another.
        let ([content, _], id) = (identity.names(route), delivery.id.map(Name::of_id));
        queue::enqueue(txn, delivery, &event.parcel, content.into_iter().chain(id))?;
        return Ok(Admission::Queued);
    }
    let attempt = delivery.begin(txn, State::Forwarding);
    Ok(Admission::Forward { attempt, doubtful_body: identity.clashes_with(&delivery) })
}

/// Records what became of a direct forward. Harmless to apply twice.
pub fn settle(
    txn: &mut Txn,
    route: &Route,
    identity: &Identity,
    attempt: &Attempt,
    reply: &Reply,
) -> Result<()> {
    let Some(mut delivery) = txn.get::<Delivery>(&attempt.key)? else { return Ok(()) };
    // An attempt that has been overtaken has one thing left to say: that Hermes has the event.
    let still_news = reply.verdict.is_done() && delivery.ticket.is_none();
    if !attempt.is_latest(&delivery) && !still_news {
        return Ok(());
    }
    if reply.verdict.is_free() {
        rate::refund(txn, route.rate)?;
    }
    if matches!(reply.verdict, Verdict::Accepted | Verdict::Delivered) {
        delivery.body = identity.body;
    }
    delivery.conclude(attempt, reply);
    let state = match reply.verdict {
        verdict if verdict.is_done() => State::Delivered,
        Verdict::Ignored => State::Ignored,
        Verdict::Unknown => State::Unknown,
        _ => State::Failed,
    };
    delivery.enter(txn, state, &reply.detail);
    Ok(())
}
