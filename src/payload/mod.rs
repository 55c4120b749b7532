//! Verified bodies: looking up their fields, and rewriting those that Hermes would misread.

mod batch;
mod content_type;
mod filter;
mod form;
mod json;
mod keep;
mod multipart;
mod object;
mod path;
#[cfg(test)]
mod tests;
mod wrap;

use std::borrow::Cow;

use bytes::Bytes;
use http::HeaderMap;

pub(crate) use self::batch::{Batch, Item, Sifted};
pub(crate) use self::filter::{Condition, Dropped, Filter};
pub(crate) use self::form::{is_form, wrapped};
pub(crate) use self::json::Json;
pub(crate) use self::object::{Change, Object};
pub use self::path::Path;
pub(crate) use self::wrap::{BodyType, is_multipart};
use crate::outcome::{Outcome, Refusal};

/// The most unescaped control characters in a form. No encoder leaves any, and each grows to as many
/// as six bytes when the form is written as JSON.
const MAX_CONTROL_CHARACTERS: usize = 1 << 20;

#[derive(Debug)]
pub struct Payload {
    /// What Hermes is sent.
    pub body: Bytes,
    /// Whether `body` is JSON that the guard made or unwrapped, rather than the bytes that came.
    pub rewritten: bool,
    view: View,
}

/// Where a payload's fields are looked up.
#[derive(Debug)]
enum View {
    /// In the body, which is one object of strict JSON in UTF-8.
    Body,
    /// In this copy of the body, converted to strict JSON in UTF-8.
    Strict(String),
    Form,
}

impl Payload {
    /// With `unwrap_form`, a form whose only field is `payload` stands for the JSON in that field.
    pub fn read(body: Bytes, headers: &HeaderMap, unwrap_form: bool) -> Result<Self, Refusal> {
        if body.is_empty() {
            return Ok(Self { body, rewritten: false, view: View::Strict("{}".into()) });
        }
        if !is_form(headers, &body) {
            return Self::from_json(body);
        }
        if unwrap_form && let Some(inner) = wrapped(&body) {
            return Ok(Self { rewritten: true, ..Self::from_json(inner)? });
        }
        Self::from_form(body)
    }

    pub fn root(&self) -> Json<'_> {
        let body = || str::from_utf8(&self.body).unwrap_or("{}");
        match &self.view {
            View::Body => Json::new(body()),
            View::Strict(strict) => Json::new(strict),
            View::Form => Json::form(body()),
        }
    }

    /// The string or number at `path`, unless it is empty.
    pub fn text(&self, path: &Path) -> Option<String> {
        path.find_map(self.root(), Some)?.text().filter(|text| !text.is_empty())
    }

    /// A payload of just these fields, nested as they were.
    pub fn keep(mut self, paths: &[Path]) -> Self {
        if matches!(self.view, View::Strict(_)) {
            // Freed first, so that no more than two copies exist at once.
            self.body = Bytes::new();
        }
        Self { body: keep::project(self.root(), paths).into(), rewritten: true, view: View::Body }
    }

    fn from_json(body: Bytes) -> Result<Self, Refusal> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&body);
        if malformed {
            return Err(Outcome::BadPayload
                .public_message("The body is neither UTF-8 nor UTF-16 with a byte-order mark"));
        }
        let strict = json::validate(&text).map_err(|cause| Outcome::BadPayload.public_message(cause))?;
        match strict.trim_ascii_start().as_bytes().first() {
            Some(b'{') => {
                let as_sent = matches!((&text, &strict), (Cow::Borrowed(text), Cow::Borrowed(_)) if text.len() == body.len());
                let view = if as_sent { View::Body } else { View::Strict(strict.into_owned()) };
                Ok(Self { body, rewritten: false, view })
            }
            Some(b'[') => {
                let wrap = |array: &str| ["{\"items\": ", array, "}"].concat();
                let view = match strict {
                    Cow::Borrowed(_) => View::Body,
                    Cow::Owned(strict) => View::Strict(wrap(&strict)),
                };
                Ok(Self { body: wrap(&text).into(), rewritten: true, view })
            }
            _ => {
                Err(Outcome::BadPayload
                    .public_message("The body is JSON, but neither an object nor an array"))
            }
        }
    }

    fn from_form(body: Bytes) -> Result<Self, Refusal> {
        if !str::from_utf8(&body).is_ok_and(|text| text.contains('=') && !text.contains('\0')) {
            return Err(Outcome::BadPayload
                .public_message("The body is neither JSON nor the form that it is labelled as"));
        }
        if body.iter().filter(|byte| byte.is_ascii_control()).nth(MAX_CONTROL_CHARACTERS).is_some() {
            return Err(
                Outcome::BadPayload.public_message("The form is full of unescaped control characters")
            );
        }
        Ok(Self { body, rewritten: false, view: View::Form })
    }
}
