//! A route's `events`, `require`, `exclude` and `keep`.

use toml::de::DeValue;

use super::reader::{Section, Value};
use crate::payload::{Condition, Filter, Path};

pub(super) fn read(route: &Section) -> Filter {
    let conditions = |key| route.value(key).map(|table| conditions("", &table)).unwrap_or_default();
    if let Some(keep) = route.value("keep").filter(|keep| keep.items().is_empty()) {
        keep.at.reject("an empty list could mean all fields or none; name some, or remove it");
    }
    Filter {
        events: route.list("events", |event| Ok(event.to_owned())),
        events_in_hermes: Vec::new(),
        require: conditions("require"),
        exclude: conditions("exclude"),
        keep: route.list("keep", Path::parse),
    }
}

/// A path without quotes, `sender.type = "Bot"`, is to TOML a table within a table.
fn conditions(prefix: &str, table: &Value) -> Vec<Condition> {
    let entry = |(key, value): (&str, Value)| {
        let path = format!("{prefix}{key}");
        if value.raw().is_table() {
            return conditions(&format!("{path}."), &value);
        }
        if value.items().is_empty() {
            value.at.reject("an empty list matches nothing; give a value, or remove it");
        }
        let any_of = value.items().iter().filter_map(text).collect();
        Vec::from_iter(value.at.check(Path::parse(&path)).map(|path| Condition { path, any_of }))
    };
    table.entries().into_iter().flat_map(entry).collect()
}

fn text(value: &Value) -> Option<String> {
    match value.raw() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Integer(_) => value.get::<i128>().map(|number| number.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        _ => value.at.error("a filter compares with a string, a number, true or false, or a list of those"),
    }
}
