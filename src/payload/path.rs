//! Dotted paths into a payload, such as `pull_request.base.ref`.
//!
//! At an array, a number picks one element and a name applies to every element.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use super::Json;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Path(Vec<String>);

impl Path {
    pub fn parse(text: &str) -> Result<Self, String> {
        let steps: Vec<String> = text.split('.').map(|step| step.trim().to_owned()).collect();
        if steps.iter().any(String::is_empty) {
            return Err(format!("{text:?} is not a field path; write one like \"pull_request.title\""));
        }
        Ok(Self(steps))
    }

    pub fn steps(&self) -> &[String] {
        &self.0
    }

    /// Every value that the path reaches.
    pub fn find<'a>(&self, root: Json<'a>) -> Vec<Json<'a>> {
        self.0.iter().fold(vec![root], |values, step| {
            let reach = |value: Json<'a>| match (value.elements(), step.parse::<usize>()) {
                (Some(elements), Ok(index)) => Vec::from_iter(elements.get(index).copied()),
                (Some(elements), Err(_)) => {
                    elements.iter().filter_map(|element| element.member(step)).collect()
                }
                (None, _) => Vec::from_iter(value.member(step)),
            };
            values.into_iter().flat_map(reach).collect()
        })
    }
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// A JSON object of what `paths` reach in `root`, and nothing else.
pub fn project(root: Json, paths: &[Path]) -> String {
    let steps: Vec<_> = paths.iter().map(Path::steps).collect();
    kept(root, &steps).unwrap_or_else(|| "{}".into())
}

fn kept(value: Json, paths: &[&[String]]) -> Option<String> {
    if paths.is_empty() {
        return None;
    }
    if paths.iter().any(|path| path.is_empty()) {
        return Some(value.0.to_owned());
    }
    if let Some(elements) = value.elements() {
        return kept_elements(&elements, paths);
    }
    let mut onward = BTreeMap::<&str, Vec<_>>::new();
    for (step, rest) in paths.iter().filter_map(|path| path.split_first()) {
        onward.entry(step).or_default().push(rest);
    }
    let members = value.members()?;
    let member = |(name, rest): (&str, Vec<_>)| {
        let value = kept(*members.get(serde_bytes::Bytes::new(name.as_bytes()))?, &rest)?;
        Some(format!("{}:{value}", serde_json::Value::from(name)))
    };
    let members: Vec<_> = onward.into_iter().filter_map(member).collect();
    (!members.is_empty()).then(|| format!("{{{}}}", members.join(",")))
}

/// Elements keep their positions: one with nothing to keep becomes `null`, unless all after it do.
fn kept_elements(elements: &[Json], paths: &[&[String]]) -> Option<String> {
    let element = |(position, &element): (usize, &Json)| {
        let onward = paths.iter().filter_map(|&path| {
            let (step, rest) = path.split_first()?;
            match step.parse::<usize>() {
                Ok(index) => (index == position).then_some(rest),
                Err(_) => element.0.starts_with('{').then_some(path),
            }
        });
        kept(element, &onward.collect::<Vec<_>>())
    };
    let mut elements: Vec<_> = elements.iter().enumerate().map(element).collect();
    while elements.pop_if(|last| last.is_none()).is_some() {}
    let elements: Vec<_> = elements.iter().map(|element| element.as_deref().unwrap_or("null")).collect();
    Some(format!("[{}]", elements.join(",")))
}
