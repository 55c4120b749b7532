//! A route's `events`, `require`, `exclude` and `keep`.

use toml::de::DeValue;

use super::reader::{Section, Value};
use crate::payload::{Batch, Condition, Filter, Path};
use crate::scheme::Scheme;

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

/// Each item of a batch is judged as a batch of one, in which some paths can never find anything.
pub(super) fn check_batch_paths(route: &Section, filter: &Filter, scheme: &Scheme) {
    let Some(Batch { field: array, .. }) = &scheme.batch else { return };
    // Only of a preset is it known that the guard itself has put `items` around a bare array.
    let is_bare = array.steps() == ["items"] && Scheme::preset(&scheme.name).is_some();
    let require = filter.require.iter().map(|condition| ("require", &condition.path));
    let exclude = filter.exclude.iter().map(|condition| ("exclude", &condition.path));
    for (key, path) in require.chain(exclude).chain(filter.keep.iter().map(|path| ("keep", path))) {
        let (cause, in_item) = match path.below(array) {
            None if is_bare => ("this sender has nothing outside its batch", path.steps()),
            Some([place, rest @ ..]) if place.parse::<usize>().is_ok_and(|place| place > 0) => {
                ("each item is taken as a batch of one", rest)
            }
            _ => continue,
        };
        let meant = [array.steps(), in_item].concat().join(".");
        if let Some(value) = route.value(key) {
            value.at.warn(format!("{path} finds nothing, since {cause}; write {meant:?}"));
        }
    }
}
