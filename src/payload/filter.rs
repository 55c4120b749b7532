//! Which events a route wants, and how much of each.

use std::fmt;

use super::{Json, Path, Payload};
use crate::fingerprint::excerpt;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty admits every event type.
    pub events: Vec<String>,
    /// Hermes's own, if they are known. It judges a batch by one type, so the guard holds each item to them.
    pub events_in_hermes: Vec<String>,
    pub require: Vec<Condition>,
    pub exclude: Vec<Condition>,
    /// Empty keeps the whole payload.
    pub keep: Vec<Path>,
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub path: Path,
    pub any_of: Vec<String>,
}

/// Why a filter drops an event.
#[derive(Clone, Debug)]
pub struct Dropped {
    pub rule: String,
    /// What the rule found. It is part of the payload, so it is never logged.
    pub found: String,
}

impl Filter {
    /// Whether it passes every item of a batch, whole.
    pub(super) fn is_empty(&self) -> bool {
        let Self { events, events_in_hermes, require, exclude, keep } = self;
        events.is_empty()
            && events_in_hermes.is_empty()
            && require.is_empty()
            && exclude.is_empty()
            && keep.is_empty()
    }

    /// The rule that drops this item of a batch, if one does.
    pub(super) fn rule_against_item(&self, event: Option<&str>, alone: &Payload) -> Option<Dropped> {
        let in_hermes = || unlisted(event, &self.events_in_hermes, "not in Hermes's `events`");
        self.rule_against(event, alone).or_else(in_hermes)
    }

    /// The rule that drops this event, if one does.
    pub fn rule_against(&self, event: Option<&str>, payload: &Payload) -> Option<Dropped> {
        if let Some(dropped) = unlisted(event, &self.events, "not in `events`") {
            return Some(dropped);
        }
        if let Some(unmet) = self.require.iter().find(|condition| condition.find(payload).is_none()) {
            let found = describe(unmet.path.find_map(payload.root(), Some));
            return Some(Dropped { rule: format!("`require` fails on {}", unmet.path), found });
        }
        self.exclude.iter().find_map(|condition| {
            let found = describe(Some(condition.find(payload)?));
            Some(Dropped { rule: format!("`exclude` matches on {}", condition.path), found })
        })
    }
}

impl fmt::Display for Dropped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.found)
    }
}

impl Condition {
    /// The value that meets it. Values are compared as text, since a form has nothing else. Of an array,
    /// any element will do.
    fn find<'a>(&self, payload: &'a Payload) -> Option<Json<'a>> {
        let is_wanted = |value: &Json| value.is_among(&self.any_of);
        self.path.find_map(payload.root(), |value| match value.elements() {
            Some(mut elements) => elements.find(is_wanted),
            None => Some(value).filter(is_wanted),
        })
    }
}

fn unlisted(event: Option<&str>, wanted: &[String], rule: &str) -> Option<Dropped> {
    if wanted.is_empty() || wanted.iter().any(|wanted| wanted == event.unwrap_or("unknown")) {
        return None;
    }
    let found =
        event.map_or("it has no event type".into(), |event| format!("its type is {:?}", excerpt(event)));
    Some(Dropped { rule: rule.into(), found })
}

fn describe(value: Option<Json>) -> String {
    match value {
        None => "it is absent".into(),
        Some(value) if value.is_object() => "it is an object".into(),
        Some(value) => match value.string() {
            Some(text) => format!("it is {:?}", excerpt(&text)),
            None => format!("it is {}", excerpt(value.raw())),
        },
    }
}
