//! What an authentic event does to the store before it goes to Hermes.

use super::event::Event;
use super::identity::{Standing, id_conflict};
use super::queue;
use crate::config::{DeliveryMode, Route};
use crate::delivery::{Attempt, Delivery, Name, State};
use crate::outcome::{Outcome, Refusal};
use crate::store::rate::{self, Allowance};
use crate::store::{Result, Txn};

#[derive(Debug)]
pub enum Admission {
    Forward {
        attempt: Attempt,
        /// Hermes may have another body under this ID, so its `duplicate` would not be this event's.
        doubtful_body: bool,
    },
    Queued,
    Ignored(String),
    Duplicate,
    Refused(Refusal),
}

#[derive(Debug)]
pub struct Admitted {
    /// `None` while another request is forwarding the same event.
    pub admission: Option<Admission>,
    /// The request is new, and was not recorded.
    pub is_left_out: bool,
}

/// The rate bounds the records of events that go on. The others are recorded only within an
/// allowance, and past it get the same answer, so that a sender cannot fill the store with them.
pub fn admit(txn: &mut Txn, route: &Route, event: &Event) -> Result<Admitted> {
    let admission = decide(txn, route, event)?;
    let allowance = match &admission {
        Some(Admission::Forward { .. } | Admission::Queued) => {
            return Ok(Admitted { admission, is_left_out: false });
        }
        Some(Admission::Refused(Refusal { outcome: Outcome::RateLimited | Outcome::QueueFull, .. })) => {
            Allowance::Refused
        }
        Some(Admission::Ignored(_)) if event.filtered_by.is_some() => Allowance::Filtered,
        _ => Allowance::Repeated,
    };
    let is_left_out = txn.writes_records() && !allowance.spend(txn)?;
    if is_left_out {
        txn.discard_records();
    }
    Ok(Admitted { admission, is_left_out })
}

/// Identity, then filter, then rate: only an event that will be forwarded spends the budget.
fn decide(txn: &mut Txn, route: &Route, event: &Event) -> Result<Option<Admission>> {
    let identity = &event.identity;
    let (mut delivery, is_copy) = match identity.standing(txn, route)? {
        Standing::Open { delivery, is_copy } => (*delivery, is_copy),
        Standing::InFlight => return Ok(None),
        Standing::Ignored => {
            return Ok(Some(Admission::Ignored("Hermes ignored it less than a minute ago".into())));
        }
        Standing::Duplicate => return Ok(Some(Admission::Duplicate)),
        Standing::Refused(refusal) => return Ok(Some(Admission::Refused(refusal))),
    };
    // A copy that is turned away writes nothing, so that replays use up no allowance.
    let turn_away = |txn: &mut Txn, mut delivery: Delivery, state, why: &str| {
        if is_copy { txn.discard_records() } else { delivery.enter(txn, state, why) }
    };
    if let Some(filtered_by) = &event.filtered_by {
        turn_away(txn, delivery, State::Filtered, filtered_by);
        return Ok(Some(Admission::Ignored(filtered_by.clone())));
    }
    let refusal = match route.delivery {
        // Hermes might call it a duplicate of the other body, when the sender is long gone.
        DeliveryMode::Queued if delivery.is_in_doubt() && identity.clashes_with(&delivery) => {
            Some(id_conflict())
        }
        DeliveryMode::Queued => queue::refusal(txn, route, event.request.size())?,
        DeliveryMode::Direct => rate::spend(txn, route.rate)?
            .map(|wait| Refusal::from(Outcome::RateLimited).with_retry_after(wait)),
    };
    if let Some(refusal) = refusal {
        turn_away(txn, delivery, State::Refused, refusal.outcome.word());
        return Ok(Some(Admission::Refused(refusal)));
    }
    delivery.carry(identity.body);
    if route.is_queued() {
        // The delivery's own ID, since this request may be a replay under another.
        let ([content, _], id) = (identity.names(route), delivery.id.map(Name::of_id));
        queue::enqueue(txn, delivery, &event.request, content.into_iter().chain(id))?;
        return Ok(Some(Admission::Queued));
    }
    let mut attempt = delivery.begin(txn, State::Forwarding);
    attempt.body = identity.body;
    Ok(Some(Admission::Forward { attempt, doubtful_body: identity.clashes_with(&delivery) }))
}
