//! The keys of a route that both Hermes and the configuration have.

use std::collections::BTreeSet;

use toml::Value;

use super::text::{Edits, RouteTable};
use crate::hermes::home::HomeRoute;

/// Takes up each key that has changed from `old` to `new` and that the operator has not touched, and
/// returns their names.
pub(super) fn update(ours: &RouteTable, old: &str, new: &str, edits: &mut Edits) -> Vec<String> {
    let (Some(old), Some(new)) = (RouteTable::only(old), RouteTable::only(new)) else { return Vec::new() };
    let is_untouched = |key: &str| ours.value(key) == old.value(key);
    let follows = |key: &&str| match *key {
        "secret" => false,
        // These suit the scheme that was inferred, and perhaps not the operator's.
        "event" | "delivery" if !is_untouched("scheme") => false,
        key => is_untouched(key) && old.value(key) != new.value(key),
    };
    let keys: BTreeSet<_> = old.entries.iter().chain(&new.entries).map(|entry| entry.key.as_str()).collect();
    let changed = Vec::from_iter(keys.into_iter().filter(follows));
    for &key in &changed {
        let has_own_comment =
            ours.entry(key).map(|entry| &entry.comment) != old.entry(key).map(|entry| &entry.comment);
        match (ours.entry(key), new.entry(key)) {
            (Some(ours), Some(new)) if has_own_comment => edits.replace_value(ours, new),
            (Some(ours), None) if has_own_comment => edits.leave_only_comment(ours),
            (Some(ours), new) => edits.replace_line(ours, new.map_or("", |new| &new.line)),
            (None, new) => edits.add_line(ours, new.map_or("", |new| &new.line)),
        }
    }
    changed.into_iter().map(String::from).collect()
}

/// A note, if the file's `events` drop some that Hermes asks for.
pub(super) fn dropped_events(name: &str, ours: &Value, in_hermes: &HomeRoute) -> Option<String> {
    let events = ours.get("events")?;
    let events = events.as_array().map_or(std::slice::from_ref(events), Vec::as_slice);
    let admitted: BTreeSet<_> = events.iter().filter_map(Value::as_str).map(str::trim).collect();
    let dropped = Vec::from_iter(in_hermes.event_types().filter(|event| !admitted.contains(event)));
    (!admitted.is_empty() && !dropped.is_empty())
        .then(|| format!("your `events` in [routes.{name}] drop {dropped:?}, which Hermes's route takes"))
}
