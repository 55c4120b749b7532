//! What a verified body says, and the bytes in which Hermes will read it rightly.

mod json;
mod path;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

pub use self::json::Json;
pub use self::path::Path;
use crate::outcome::{Outcome, Refusal};

#[derive(Debug)]
pub struct Payload {
    /// What Hermes is sent.
    pub body: Bytes,
    /// Whether `body` is JSON that the guard made or unwrapped, rather than the bytes that came.
    pub rewritten: bool,
    /// The same as one JSON object in UTF-8, where `body` is not that already.
    view: Option<String>,
}

impl Payload {
    /// With `unwrap_form`, a form whose only field is `payload` stands for the JSON in that field.
    pub fn read(body: Bytes, headers: &HeaderMap, unwrap_form: bool) -> Result<Self, Refusal> {
        if body.is_empty() {
            return Ok(Self { body, rewritten: false, view: Some("{}".into()) });
        }
        if !is_form(headers, &body) {
            return Self::from_json(body);
        }
        match wrapped(&body).filter(|_| unwrap_form) {
            Some(inner) => Ok(Self { rewritten: true, ..Self::from_json(inner)? }),
            None => Self::from_form(body),
        }
    }

    pub fn root(&self) -> Json<'_> {
        Json(self.view.as_deref().or_else(|| str::from_utf8(&self.body).ok()).unwrap_or("{}"))
    }

    /// The string or number at `path`, unless it is empty.
    pub fn text(&self, path: &Path) -> Option<String> {
        path.find(self.root()).first()?.text().filter(|text| !text.is_empty())
    }

    /// A payload of just these fields, nested as they were.
    pub fn keep(&self, paths: &[Path]) -> Self {
        let kept = path::project(self.root(), paths);
        Self { body: kept.into(), rewritten: true, view: None }
    }

    fn from_json(body: Bytes) -> Result<Self, Refusal> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&body);
        if malformed {
            return Err(
                Outcome::BadPayload.saying("The body is neither UTF-8 nor UTF-16 with a byte-order mark")
            );
        }
        let strict = json::validate(&text).map_err(|cause| Outcome::BadPayload.saying(cause))?;
        match strict.trim_ascii_start().as_bytes().first() {
            Some(b'{') => {
                let as_sent = matches!((&text, &strict), (Cow::Borrowed(text), Cow::Borrowed(_)) if text.len() == body.len());
                let view = (!as_sent).then(|| strict.into_owned());
                Ok(Self { body, rewritten: false, view })
            }
            Some(b'[') => {
                let wrap = |array: &str| format!("{{\"items\": {array}}}");
                let view = matches!(strict, Cow::Owned(_)).then(|| wrap(&strict));
                Ok(Self { body: wrap(&text).into(), rewritten: true, view })
            }
            _ => Err(Outcome::BadPayload.saying("The body is JSON, but neither an object nor an array")),
        }
    }

    fn from_form(body: Bytes) -> Result<Self, Refusal> {
        if !str::from_utf8(&body).is_ok_and(|text| text.contains('=') && !text.contains('\0')) {
            return Err(
                Outcome::BadPayload.saying("The body is neither JSON nor the form that it is labelled as")
            );
        }
        let fields: BTreeMap<_, _> = form_urlencoded::parse(&body).collect();
        let view = Some(serde_json::to_string(&fields).expect("a map of strings is JSON"));
        Ok(Self { body, rewritten: false, view })
    }
}

/// An API call's body as strict JSON in UTF-8. It must be one object, or empty.
pub fn json_object(body: Bytes) -> Result<Bytes, Refusal> {
    if body.is_empty() {
        return Ok(body);
    }
    match Payload::from_json(body)? {
        Payload { rewritten: true, .. } => Err(Outcome::BadPayload.saying("The body must be a JSON object")),
        Payload { body, view, .. } => Ok(view.map_or(body, Bytes::from)),
    }
}

/// Labelled as a form, and not starting like JSON: curl labels everything as a form.
pub fn is_form(headers: &HeaderMap, body: &[u8]) -> bool {
    let label =
        headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|&byte| byte == b';').next());
    label.is_some_and(|label| label.trim_ascii().eq_ignore_ascii_case(b"application/x-www-form-urlencoded"))
        && encoding_rs::Encoding::for_bom(body).is_none()
        && !matches!(body.trim_ascii_start(), [b'{' | b'[' | b'"', ..])
}

/// The value of a form's `payload` field, if that is its only one.
pub fn wrapped(form: &[u8]) -> Option<Bytes> {
    let value = form.strip_prefix(b"payload=").filter(|value| !value.contains(&b'&'))?;
    let spaced: Vec<u8> = value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    Some(percent_encoding::percent_decode(&spaced).collect())
}
