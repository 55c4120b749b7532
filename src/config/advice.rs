//! Settings that are valid, but with which a sender's rarer events do not run.

use bytesize::ByteSize;

use super::{Config, Route};
use crate::scheme::Place;

/// What may happen, and how to prevent it.
pub(crate) struct Advice {
    pub what: String,
    pub fix: String,
}

impl Config {
    /// For each route that leaves `max_body` below what its sender may send.
    pub(crate) fn advice_on_size(&self) -> impl Iterator<Item = Advice> {
        self.routes.values().filter(|route| !route.sets_max_body).filter_map(|route| {
            let (name, scheme) = (&route.name, route.scheme());
            let largest = scheme.largest_body.filter(|&largest| largest > route.max_body)?;
            let (largest, limit) = (largest / 1_000_000, ByteSize(route.max_body as u64));
            Some(Advice {
                what: format!("{} sends up to {largest} MB, but {name} answers 413 above {limit}", scheme.name),
                fix: format!(
                    "give the route max_body = \"{largest}MB\" and raise Hermes's extra.max_body_bytes to match, or a smaller max_body of its own to accept that"
                ),
            })
        })
    }

    /// For the routes on which a new event with an earlier one's bytes is taken for a replay.
    pub(crate) fn advice_on_same_bytes(&self) -> Vec<Advice> {
        let on_ids = self.names_of(Route::may_take_event_for_replay).map(|names| Advice {
            what: format!("on {names}, a new event with an earlier one's very bytes gets 409, and runs only if the route is queued and you `deliveries retry` it"),
            fix: "list the sender's addresses in `trust_from` to have it run by itself".into(),
        });
        let takes_any_type =
            |route: &Route| route.scheme().event_in_identity && route.filter.events.is_empty();
        let on_types = self.names_of(takes_any_type).map(|names| Advice {
            what: format!("on {names}, a captured request can run under made-up event types, 16 in all, after which a real one with that body gets 409"),
            fix: "list the types that you want in `events`".into(),
        });
        on_ids.into_iter().chain(on_types).collect()
    }

    fn names_of(&self, is_exposed: impl Fn(&Route) -> bool) -> Option<String> {
        let exposed = self.routes.values().filter(|route| is_exposed(route));
        let names = Vec::from_iter(exposed.map(|route| &*route.name));
        (!names.is_empty()).then(|| names.join(", "))
    }
}

impl Route {
    fn may_take_event_for_replay(&self) -> bool {
        let scheme = self.scheme();
        let has_unsigned_id =
            matches!(self.id.first(), Some(place @ Place::Header(_)) if !scheme.covers(place));
        let is_known_by_bytes = !scheme.is_token() && scheme.timestamp.is_none() && !scheme.unique_bodies;
        (scheme.is_auto() || (has_unsigned_id && is_known_by_bytes))
            && self.replay_window.is_some()
            && self.trust_from.is_empty()
    }
}

impl std::fmt::Display for Advice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.what, self.fix)
    }
}
