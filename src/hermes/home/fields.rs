//! The payload fields that one of Hermes's routes reads, and which of them a `keep` drops.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Caveat;
use super::value::as_list;
use crate::payload::Path;

/// The most fields that are noted of one route, and the most bytes in one. The rest go unchecked.
const MAX_FIELDS: usize = 100;
const MAX_LENGTH: usize = 200;

#[derive(Debug, Default)]
pub(crate) struct Fields {
    read: BTreeSet<(Path, Reader)>,
    /// A script runs after the filters, and the templates are filled from what it prints.
    has_script: bool,
    filters_whole_payload: bool,
    shows_whole_payload: bool,
    is_incomplete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum Reader {
    /// A filter that looks at the field's value.
    #[strum(to_string = "filters")]
    Comparison,
    /// A filter that asks only whether the field is there.
    #[strum(to_string = "filters")]
    Presence,
    Prompt,
    DeliverExtra,
    Coalesce,
}

impl Fields {
    pub(super) fn of(route: &Value, coalesces: bool) -> Self {
        let has_script = route["script"].as_str().is_some_and(|script| !script.is_empty());
        let mut fields = Self { has_script, ..Self::default() };
        as_list(&route["filters"]).iter().for_each(|filter| fields.add_filter(filter));
        let prompt = route["prompt"].as_str().unwrap_or_default();
        fields.shows_whole_payload = prompt.is_empty() || prompt.contains("{__raw__}");
        fields.add_template(prompt, Reader::Prompt);
        let target = route["deliver_extra"].as_object().into_iter().flat_map(|extra| extra.values());
        target.filter_map(Value::as_str).for_each(|text| fields.add_template(text, Reader::DeliverExtra));
        match route.pointer("/coalesce/key").and_then(Value::as_str).map(str::trim) {
            Some(_) if !coalesces => {}
            Some(key) if key.contains('{') => fields.add_template(key, Reader::Coalesce),
            Some(key) => fields.add_template(&format!("{{{key}}}"), Reader::Coalesce),
            None => {}
        }
        fields
    }

    /// The fields that Hermes surely reads, and never gets.
    pub(crate) fn dropped_by(&self, keep: &[Path], route: &str) -> Option<Caveat> {
        let mut dropped = self.missing(keep);
        dropped.retain(|_, reader| reader.is_filter() || !self.has_script);
        let uses = Vec::from_iter(dropped.iter().map(|(field, reader)| format!("{field:?} in its {reader}")));
        (!dropped.is_empty()).then(|| Caveat {
            what: format!("the `keep` of {route} drops what Hermes reads: {}", uses.join(", ")),
            fix: format!("add {} to that `keep`", quoted(dropped.keys())),
        })
    }

    /// Why Hermes may need more than `keep` leaves, where its files do not say.
    pub(crate) fn doubt_about(&self, keep: &[Path], route: &str) -> Option<Caveat> {
        if keep.is_empty() {
            return None;
        }
        let mut fix = "see that `keep` names each field that Hermes needs".to_owned();
        let cause = if self.has_script {
            let mut missing = self.missing(keep);
            missing.retain(|field, reader| !reader.is_filter() && field != "script_output");
            if !missing.is_empty() {
                fix = format!("{fix}, and {} unless the script supplies that", quoted(missing.keys()));
            }
            "gives the payload to a script"
        } else if self.filters_whole_payload {
            "filters on the whole payload"
        } else if self.is_incomplete {
            "reads too many fields, or too long a one"
        } else {
            return None;
        };
        Some(Caveat { what: format!("the `keep` of {route} cannot be checked in full: Hermes {cause}"), fix })
    }

    /// What the prompt withholds from the agent of a batch whose items are in `array`.
    pub(crate) fn hidden_of_batch(&self, array: &Path, route: &str) -> Option<Caveat> {
        if self.has_script {
            return None;
        }
        let in_prompt =
            self.read.iter().filter(|(_, reader)| *reader == Reader::Prompt).map(|(field, _)| field);
        let is_in_item = |field: &&Path| field.below(array).is_some_and(|rest| !rest.is_empty());
        let effect = if let Some(field) = in_prompt.clone().find(is_in_item) {
            format!("leaves {{{field}}} as it is, since it cannot look into a list")
        } else if self.shows_whole_payload {
            "shows only the first 4,000 characters of a batch".into()
        } else if in_prompt.clone().any(|field| array.below(field).is_some()) {
            "shows only the first 2,000 characters of a batch".into()
        } else {
            return None;
        };
        Some(Caveat {
            what: format!("the prompt of Hermes's route {route} {effect}"),
            fix: "give that route a `script` that prints the items as text, and put {script_output} in the prompt".into(),
        })
    }

    /// Each field as `keep` would name it, with its first reader.
    fn missing(&self, keep: &[Path]) -> BTreeMap<String, Reader> {
        let mut missing = BTreeMap::new();
        if keep.is_empty() {
            return missing;
        }
        // In a filter, `payload.` means the body's member of that name if it has one, and else the body.
        let keeps_member = keep.iter().any(|kept| kept.steps().first().is_some_and(|step| step == "payload"));
        for (field, reader) in &self.read {
            // A template cannot look into a list, whatever is kept of it.
            if !reader.is_filter() && field.steps().iter().any(|step| step.parse::<usize>().is_ok()) {
                continue;
            }
            let steps = match field.steps() {
                [first, rest @ ..] if first == "payload" && reader.is_filter() && !keeps_member => rest,
                steps => steps,
            };
            // To show the agent only part of an object is what `keep` is for, but it changes a comparison.
            let suffices = |kept: &Path| match reader {
                Reader::Comparison => kept.keeps_all_of(steps),
                _ => kept.keeps_any_of(steps),
            };
            if !keep.iter().any(suffices) {
                missing.entry(steps.join(".")).or_insert(*reader);
            }
        }
        missing
    }

    fn add_filter(&mut self, filter: &Value) {
        if let Some(group) = filter.get("all").or(filter.get("any")) {
            return group.as_array().into_iter().flatten().for_each(|inner| self.add_filter(inner));
        }
        if let Some(inner) = filter.get("not") {
            return self.add_filter(inner);
        }
        let field = filter["field"].as_str().unwrap_or_default().trim();
        let steps = Vec::from_iter(field.split('.').filter(|step| !step.is_empty()).take(MAX_LENGTH));
        let is_presence = filter.get("exists").is_some() || filter["missing"] == true;
        match steps.as_slice() {
            // The guard sends the event's type in a header, whatever `keep` drops.
            [] | ["event" | "event_type" | "headers", ..] => {}
            ["payload"] => self.filters_whole_payload = true,
            _ => self.add(&steps.join("."), if is_presence { Reader::Presence } else { Reader::Comparison }),
        }
    }

    fn add_template(&mut self, template: &str, reader: Reader) {
        let names = template.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        for name in names.filter(|&name| is_placeholder(name) && !matches!(name, "__raw__" | "event_type")) {
            self.add(name, reader);
        }
    }

    fn add(&mut self, field: &str, reader: Reader) {
        if field.len() > MAX_LENGTH {
            self.is_incomplete = true;
        } else if let Ok(path) = Path::parse(field) {
            let entry = (path, reader);
            if self.read.len() < MAX_FIELDS {
                self.read.insert(entry);
            } else if !self.read.contains(&entry) {
                self.is_incomplete = true;
            }
        }
    }
}

impl Reader {
    fn is_filter(self) -> bool {
        matches!(self, Self::Comparison | Self::Presence)
    }
}

/// Whether Hermes fills in `{name}`.
pub(super) fn is_placeholder(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'))
}

fn quoted<'a>(fields: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(fields.map(|field| format!("{field:?}"))).join(", ")
}
