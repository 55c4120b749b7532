//! Several events in one body, each judged as if it were a batch of one.

use std::collections::HashSet;

use bytes::Bytes;
use serde::Deserialize;

use super::{Dropped, Filter, Json, Path, Payload, View};
use crate::fingerprint::{Fingerprint, excerpt};
use crate::outcome::{Outcome, Refusal};

/// Each is a record in one transaction. SendGrid's 768 KB hold fewer.
const MAX_ITEMS: usize = 5_000;
/// What is around the array is read again for each item.
const MAX_REREAD: usize = 16 << 20;

/// A scheme's `batch`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// The array that holds the events.
    pub field: Path,
    /// The fields of an item that together tell it from every other. Empty if none do.
    #[serde(default)]
    pub id: Vec<Path>,
}

/// What a filter leaves of a batch.
pub(crate) enum Sifted {
    Passed {
        /// `None` if it goes on as it came.
        payload: Option<Payload>,
        /// Of the first item that passed.
        event_type: Option<String>,
        /// Those that passed, in order. Empty if no item has an ID.
        items: Vec<Item>,
    },
    /// By the rule that dropped its first item.
    Dropped(Dropped),
    TooLarge,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub id: Fingerprint,
    pub event_type: Option<String>,
}

/// A payload's text, cut around the array.
struct Frame<'a> {
    before: &'a str,
    array: Json<'a>,
    after: &'a str,
}

impl Batch {
    /// `None` if the payload is no batch, or there is no reason to look at its items.
    pub(crate) fn sift(
        &self,
        payload: &Payload,
        filter: &Filter,
        type_of: impl Fn(&Payload) -> Option<String>,
    ) -> Option<Sifted> {
        let frame = self.frame(payload)?;
        if frame.items().next().is_none() {
            let (rule, found) = ("an empty batch".into(), format!("{} has no items", self.field));
            return Some(Sifted::Dropped(Dropped { rule, found }));
        }
        if self.id.is_empty() && filter.is_empty() {
            return None;
        }
        let all = Vec::from_iter(frame.items().take(MAX_ITEMS + 1));
        let around = frame.before.len().saturating_add(frame.after.len());
        if all.len() > MAX_ITEMS || around.saturating_mul(all.len()) > MAX_REREAD {
            return Some(Sifted::TooLarge);
        }

        let mut ids = self.ids(payload, &all).into_iter();
        let (mut passed, mut items, mut first_type, mut dropped) = (Vec::new(), Vec::new(), None, None);
        let mut seen = HashSet::new();
        for item in &all {
            let id = ids.next();
            // Items that share only an ID may be distinct, so a repeat must have the same text too.
            if id.is_some_and(|id| !seen.insert((id, item.raw()))) {
                continue;
            }
            let alone = frame.around([item.raw()]);
            let event_type = type_of(&alone);
            if let Some(rule) = filter.rule_against_item(event_type.as_deref(), &alone) {
                dropped.get_or_insert(rule);
                continue;
            }
            let event_type = event_type.map(|text| excerpt(&text).to_owned());
            first_type.get_or_insert_with(|| event_type.clone());
            items.extend(id.map(|id| Item { id, event_type }));
            passed.push(item.raw());
        }
        let Some(event_type) = first_type else { return dropped.map(Sifted::Dropped) };
        let payload = if filter.keep.is_empty() {
            (passed.len() < all.len()).then(|| frame.around(passed))
        } else {
            Some(self.keep(&frame, &passed, &filter.keep))
        };
        Some(Sifted::Passed { payload, event_type, items })
    }

    /// A sifted body with only the items that are `chosen`, by position.
    pub(crate) fn select(&self, body: Bytes, chosen: &[bool]) -> Result<Bytes, Refusal> {
        let payload = Payload::from_json(body)?;
        // A `keep` may have left no array.
        let Some(frame) = self.frame(&payload) else { return Ok(payload.body) };
        let items = frame.items().zip(chosen).filter(|&(_, &is_chosen)| is_chosen);
        Ok(frame.around(items.map(|(item, _)| item.raw())).body)
    }

    pub(crate) fn too_large() -> Refusal {
        Outcome::TooLarge.public_message(
            "A batch may have 5,000 items, and what is around them times their number may be 16 MiB",
        )
    }

    /// The path leads through objects only, so that there is just one such array.
    fn frame<'a>(&self, payload: &'a Payload) -> Option<Frame<'a>> {
        let root = payload.root();
        let array = self.field.steps().iter().try_fold(root, |object, step| object.member(step))?;
        array.elements().map(drop)?;
        let start = array.raw().as_ptr().addr().checked_sub(root.raw().as_ptr().addr())?;
        let (before, rest) = root.raw().split_at_checked(start)?;
        Some(Frame { before, array, after: rest.get(array.raw().len()..)? })
    }

    /// One for each item, unless no item has one. The IDs in a body make it unlike any other, so an item
    /// that has none is known by its place in that body.
    fn ids(&self, payload: &Payload, items: &[Json]) -> Vec<Fingerprint> {
        let ids = Vec::from_iter(items.iter().map(|&item| self.id_of(item)));
        if ids.iter().all(Option::is_none) {
            return Vec::new();
        }
        let mut body = None;
        let mut by_place = |place: u64| {
            let body = body.get_or_insert_with(|| Fingerprint::of(&payload.body));
            Fingerprint::of_parts([&body.as_bytes()[..], &place.to_be_bytes()])
        };
        ids.into_iter().zip(0..).map(|(id, place)| id.unwrap_or_else(|| by_place(place))).collect()
    }

    fn id_of(&self, item: Json) -> Option<Fingerprint> {
        let text = |path: &Path| match path.find_map(item, Some) {
            Some(value) if value.raw() != "null" => value.text().unwrap_or_else(|| value.raw().to_owned()),
            _ => String::new(),
        };
        let fields = Vec::from_iter(self.id.iter().map(text));
        if fields.iter().all(String::is_empty) {
            return None;
        }
        // Each by itself first, so that no text can pass from one field to the next.
        Some(Fingerprint::of_parts(fields.iter().map(|field| *Fingerprint::of(field).as_bytes())))
    }

    /// Item by item, so that what is kept of one does not depend on its place.
    fn keep(&self, frame: &Frame, items: &[&str], paths: &[Path]) -> Payload {
        let empty = frame.around([]).keep(paths);
        let Some(kept_frame) = self.frame(&empty) else { return empty };
        let kept = Vec::from_iter(items.iter().map(|&item| {
            let alone = frame.around([item]).keep(paths);
            self.frame(&alone).and_then(|frame| frame.items().next()).map_or("null", Json::raw).to_owned()
        }));
        kept_frame.around(kept.iter().map(String::as_str))
    }
}

impl<'a> Frame<'a> {
    fn items(&self) -> impl Iterator<Item = Json<'a>> + use<'a> {
        self.array.elements().into_iter().flatten()
    }

    /// The payload with `items` in place of its own.
    fn around<'i>(&self, items: impl IntoIterator<Item = &'i str>) -> Payload {
        let mut text = [self.before, "["].concat();
        for (position, item) in items.into_iter().enumerate() {
            text.extend([if position == 0 { "" } else { "," }, item]);
        }
        text.extend(["]", self.after]);
        text.shrink_to_fit();
        Payload { body: text.into(), rewritten: true, view: View::Body }
    }
}
