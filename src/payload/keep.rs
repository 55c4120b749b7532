//! A route's `keep`: a payload cut down to what some paths reach, written in one pass.

use std::collections::BTreeMap;

use super::json::write_string;
use super::{Json, Path};

/// A JSON object of what `paths` reach in `root`, and nothing else.
pub(super) fn project(root: Json, paths: &[Path]) -> Vec<u8> {
    // At worst each `0,` becomes `null,`. Reserving that much avoids a copy when the buffer grows, and
    // pages that are never written cost nothing.
    let mut out = Vec::with_capacity(root.raw().len().saturating_mul(5) / 2);
    if !write(root, &Vec::from_iter(paths.iter().map(Path::steps)), &mut out) {
        out.extend_from_slice(b"{}");
    }
    out.shrink_to_fit();
    out
}

/// What this path of a `keep` leaves of a field, in which a number stands for an element of an array.
impl Path {
    pub(crate) fn keeps_all_of(&self, field: &[String]) -> bool {
        steps_within(self.steps(), field).is_some_and(<[String]>::is_empty)
    }

    pub(crate) fn keeps_any_of(&self, field: &[String]) -> bool {
        steps_within(self.steps(), field).is_some()
    }
}

/// The steps that `kept` goes on by inside `field`, or `None` if the two part ways.
fn steps_within<'a>(mut kept: &'a [String], field: &[String]) -> Option<&'a [String]> {
    let is_index = |step: &str| step.parse::<usize>().is_ok();
    // A name reaches into the objects of one array, and no deeper. The root is never an array.
    let mut may_be_array = false;
    for step in field {
        let Some((next, rest)) = kept.split_first() else { break };
        if next == step {
            (kept, may_be_array) = (rest, true);
        } else if may_be_array && is_index(step) && !is_index(next) {
            may_be_array = false;
        } else {
            return None;
        }
    }
    Some(kept)
}

/// Appends what `paths` reach in `value`, and returns whether that was anything.
fn write(value: Json, paths: &[&[String]], out: &mut Vec<u8>) -> bool {
    if paths.iter().any(|path| path.is_empty()) {
        value.write(out);
        true
    } else if let Some(elements) = value.elements() {
        write_elements(elements, paths, out);
        true
    } else {
        write_members(value, paths, out)
    }
}

fn write_members(object: Json, paths: &[&[String]], out: &mut Vec<u8>) -> bool {
    let mut found = BTreeMap::new();
    for (name, value) in object.members() {
        let name = name.string();
        let mut steps = paths.iter().filter_map(|path| path.first());
        if let Some(step) = steps.find(|step| name.as_deref() == Some(step)) {
            found.insert(step, value);
        }
    }
    let start = out.len();
    for (name, value) in found {
        let onward =
            Vec::from_iter(paths.iter().filter_map(|path| path.strip_prefix(std::slice::from_ref(name))));
        let before = out.len();
        out.push(if before == start { b'{' } else { b',' });
        write_string(name, out);
        out.push(b':');
        if !write(value, &onward, out) {
            out.truncate(before);
        }
    }
    let any = out.len() > start;
    if any {
        out.push(b'}');
    }
    any
}

/// Elements keep their positions: one with nothing to keep becomes `null`, unless all after it do.
fn write_elements<'a>(elements: impl Iterator<Item = Json<'a>>, paths: &[&[String]], out: &mut Vec<u8>) {
    // A path that goes on with a number is for one element, and any other for every object.
    let steps = Vec::from_iter(paths.iter().filter_map(|&path| {
        let (step, rest) = path.split_first()?;
        Some(step.parse::<usize>().map_or((None, path), |index| (Some(index), rest)))
    }));
    let mut onward = Vec::new();
    let mut skipped = 0_usize;
    out.push(b'[');
    for (position, element) in elements.enumerate() {
        onward.clear();
        for &(index, path) in &steps {
            if index.map_or(element.is_object(), |index| index == position) {
                onward.push(path);
            }
        }
        let start = out.len();
        if !onward.is_empty() && write(element, &onward, out) {
            insert_nulls(std::mem::take(&mut skipped), start, out);
            out.push(b',');
        } else {
            skipped = skipped.saturating_add(1);
        }
    }
    out.pop_if(|last| *last == b',');
    out.push(b']');
}

/// Inserts `null,` at `at`, `count` times, without a second buffer.
fn insert_nulls(count: usize, at: usize, out: &mut Vec<u8>) {
    const NULL: &[u8] = b"null,";
    for _ in 0..count {
        out.extend_from_slice(NULL);
    }
    if let Some(tail) = out.get_mut(at..) {
        tail.rotate_right(count.saturating_mul(NULL.len()));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Json, Path, project};

    /// The path of every value below `value`.
    fn fields(value: &Value) -> Vec<String> {
        let children: Vec<_> = match value {
            Value::Object(members) => members.iter().map(|(name, value)| (name.clone(), value)).collect(),
            Value::Array(elements) => elements.iter().enumerate().map(|(n, v)| (n.to_string(), v)).collect(),
            _ => Vec::new(),
        };
        let below = |(step, child): (String, &Value)| {
            Vec::from_iter(fields(child).iter().map(|rest| format!("{step}.{rest}")).chain([step.clone()]))
        };
        children.into_iter().flat_map(below).collect()
    }

    #[test]
    fn what_a_path_is_said_to_keep_is_what_it_keeps() {
        let pair = json!({"n": 1, "m": 2});
        let element = json!({"n": 1, "o": pair, "l": [pair, pair]});
        let payload = json!({"n": 1, "0": pair, "o": element, "l": [element, element], "g": [[pair, pair], [pair, pair]]});
        let (text, fields) = (payload.to_string(), fields(&payload));
        let by_name = ["l.n", "l.o", "l.o.m", "l.l.n", "l.0.l.n", "l.l.1.n", "g.0.n", "absent"];
        for kept in fields.iter().map(String::as_str).chain(by_name) {
            let path = Path::parse(kept).unwrap();
            let left: Value =
                serde_json::from_slice(&project(Json::new(&text), std::slice::from_ref(&path))).unwrap();
            for field in &fields {
                let pointer = format!("/{}", field.replace('.', "/"));
                let found = left.pointer(&pointer).filter(|value| !value.is_null());
                let steps = Vec::from_iter(field.split('.').map(String::from));
                assert_eq!(
                    path.keeps_all_of(&steps),
                    found == payload.pointer(&pointer),
                    "{kept} of {field}"
                );
                assert_eq!(path.keeps_any_of(&steps), found.is_some(), "{kept} of {field}");
            }
        }
        assert!(!Path::parse("g.n").unwrap().keeps_any_of(Path::parse("g.0.0.n").unwrap().steps()));
    }
}
