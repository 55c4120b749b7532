//! The 409s: what a sender is told when its request cannot be told from an earlier one.

use super::event::{Event, Identity};
use crate::config::Route;
use crate::outcome::{Outcome, Refusal};

pub(crate) const OTHER_ID: &str = "This signed content already came under another delivery ID";
pub(super) const NO_ID: &str =
    "These signed bytes already came within the route's replay_window; a new event needs a different body";

/// For a copy with another [`Identity::unsigned_part`].
pub(crate) fn altered(route: &Route) -> &'static str {
    if route.scheme().signs_body() {
        "This signed content already came as another event type"
    } else {
        "This signature already came with another body"
    }
}

pub(crate) fn id_conflict(event: &Event) -> Refusal {
    Outcome::IdConflict.public_message(if event.items.is_empty() {
        "This delivery ID came with another body within the route's dedupe_window; give each event its own ID"
    } else {
        "Some of these items were in another batch, whose answer was lost; they may have run"
    })
}

/// `is_held` says that an operator can have it run.
pub(crate) fn replay(why: &str, identity: &Identity, is_held: bool) -> Refusal {
    let held =
        is_held.then_some("It is held, and if it is a new event `hermes-guard deliveries retry` runs it");
    let trust = identity
        .trust_applies
        .then_some("From an address in the route's trust_from, a new ID makes a new event");
    Outcome::Replay.public_message(Vec::from_iter([Some(why), held, trust].into_iter().flatten()).join(". "))
}
