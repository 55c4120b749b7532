//! Dotted paths into a payload, such as `pull_request.base.ref`.
//!
//! At an array, a number picks one element and a name applies to every element.

use std::fmt;

use serde::Deserialize;

use super::Json;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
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

    /// The steps by which it goes on from `parent`. `None` if it does not pass through that.
    pub(crate) fn below(&self, parent: &Self) -> Option<&[String]> {
        self.0.strip_prefix(parent.steps())
    }

    /// Visits each value that the path reaches, until `visit` returns something.
    pub fn find_map<'a, T>(&self, root: Json<'a>, mut visit: impl FnMut(Json<'a>) -> Option<T>) -> Option<T> {
        walk(root, &self.0, &mut visit)
    }
}

fn walk<'a, T>(
    value: Json<'a>,
    steps: &[String],
    visit: &mut impl FnMut(Json<'a>) -> Option<T>,
) -> Option<T> {
    let Some((step, rest)) = steps.split_first() else { return visit(value) };
    match (value.elements(), step.parse::<usize>()) {
        (Some(mut elements), Ok(index)) => walk(elements.nth(index)?, rest, visit),
        (Some(mut elements), Err(_)) => elements.find_map(|element| walk(element.member(step)?, rest, visit)),
        (None, _) => walk(value.member(step)?, rest, visit),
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
