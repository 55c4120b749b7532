//! A batch, item by item, as a route reads and filters it.

use http::HeaderMap;

use crate::config::Route;
use crate::hermes::webhook::EVENT_FIELDS;
use crate::payload::{Batch, Payload, Sifted};
use crate::scheme::Place;

/// What the route's filter leaves of a batch. `None` if the payload is to be judged as one event.
pub(crate) fn sift(route: &Route, headers: &HeaderMap, payload: &Payload, has_id: bool) -> Option<Sifted> {
    let type_of = |alone: &Payload| stated_type(route, headers, alone).or_else(|| type_in_body(alone));
    let batch = route.scheme().batch.as_ref()?;
    if has_id && route.sets_id() {
        // The route's own `id` overrides all that the scheme names events by.
        return Batch { id: Vec::new(), ..batch.clone() }.sift(payload, &route.filter, type_of);
    }
    batch.sift(payload, &route.filter, type_of)
}

pub(super) fn stated_type(route: &Route, headers: &HeaderMap, payload: &Payload) -> Option<String> {
    Place::first(&route.event, headers, Some(payload)).map(|(_, stated)| stated)
}

/// The event type that Hermes would find in the body.
pub(super) fn type_in_body(payload: &Payload) -> Option<String> {
    let mut fields = payload.root().pick(EVENT_FIELDS).into_iter().flatten();
    fields.find_map(|field| field.text().filter(|text| !text.is_empty()))
}
