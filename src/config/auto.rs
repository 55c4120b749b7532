//! A route with `scheme = "auto"`, and what it becomes once its sender is known.

use super::reader::Section;
use super::{DeliveryMode, Route};
use crate::hermes::webhook::{self, may_pass};
use crate::scheme::Scheme;

/// Which of a route's settings the file leaves to its sender's preset.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unset {
    pub id: bool,
    pub event: bool,
    pub delivery: bool,
}

impl Unset {
    pub(super) fn read(section: &Section) -> Self {
        let [id, event, delivery] = ["id", "event", "delivery"].map(|key| section.value(key).is_none());
        Self { id, event, delivery }
    }
}

impl Route {
    /// As if the file had named `preset`. `None` if the route's secret is not of that kind.
    pub(crate) fn under(&self, preset: &Scheme) -> Option<Self> {
        let mut route = Self { verifier: self.verifier.under(preset)?, ..self.clone() };
        // A sender that Hermes has served depends on where Hermes reads an event's ID and type.
        let (id, event) = match webhook::verifies(preset) {
            true => (
                [preset.id.clone(), webhook::id_places()].concat(),
                [webhook::event_places(), preset.event.clone()].concat(),
            ),
            false => (preset.id.clone(), preset.event.clone()),
        };
        if self.unset.id {
            route.id = id;
        }
        if self.unset.event {
            route.event = event;
        }
        if self.unset.delivery && !preset.retries {
            route.delivery = DeliveryMode::Queued;
        }
        if preset.timestamp.is_some() && preset.signs_body_alone() {
            // Its signature would be good under a sibling that reads no timestamp.
            route.dedupe_window = route.dedupe_window.max(route.replay_window.unwrap_or_default());
        }
        if preset.timestamp.is_none() && preset.id.is_empty() {
            // The preset is a guess. If it is wrong, a new event with the same bytes would be called a duplicate.
            route.verifier.scheme.unique_bodies = false;
        }
        route.pass_headers.retain(|header| may_pass(header, preset, &route.event));
        Some(route)
    }
}
