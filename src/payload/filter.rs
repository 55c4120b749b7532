//! Which events a route wants, and how much of each.

use super::{Json, Path, Payload};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Empty admits every event type.
    pub events: Vec<String>,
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

impl Filter {
    /// The rule that drops this event, if one does.
    pub fn rule_against(&self, event: Option<&str>, payload: &Payload) -> Option<String> {
        if !self.events.is_empty() && !self.events.iter().any(|wanted| wanted == event.unwrap_or("unknown")) {
            return Some("not in `events`".into());
        }
        if let Some(unmet) = self.require.iter().find(|condition| !condition.holds(payload)) {
            return Some(format!("`require` fails on {}", unmet.path));
        }
        let met = self.exclude.iter().find(|condition| condition.holds(payload))?;
        Some(format!("`exclude` matches on {}", met.path))
    }
}

impl Condition {
    /// Values are compared as text, since a form has nothing else. Of an array, any element will do.
    fn holds(&self, payload: &Payload) -> bool {
        let is_wanted = |value: Json| value.is_among(&self.any_of);
        let matches = |value: Json| match value.elements() {
            Some(mut elements) => elements.any(is_wanted),
            None => is_wanted(value),
        };
        self.path.find_map(payload.root(), |value| matches(value).then_some(())).is_some()
    }
}
