//! Bodies that Hermes cannot read, wrapped in JSON for the routes that opt in to them.

use std::borrow::Cow;

use bytes::{BufMut, Bytes};
use encoding_rs::UTF_8;
use http::HeaderMap;
use serde::Serialize;

use super::content_type::{ContentType, encoding_named};
use super::multipart::{self, Form};
use super::{Payload, View};
use crate::outcome::{Outcome, Refusal};

/// One of a route's `body_types`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum BodyType {
    Text,
    Xml,
    Multipart,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Wrapper<'a> {
    Text(Cow<'a, str>),
    Xml(Cow<'a, str>),
}

impl Payload {
    /// As [`Self::read`], but a body that is labelled as one of `types` is wrapped, within `limit` bytes.
    /// JSON stays JSON under any `Content-Type`: AWS SNS labels its own as plain text.
    pub fn read_or_wrap(
        body: Bytes,
        headers: &HeaderMap,
        unwrap_form: bool,
        types: &[BodyType],
        limit: usize,
    ) -> Result<Self, Refusal> {
        let content_type = ContentType::of(headers);
        // As text or as a form it would have other fields, and so could slip past a filter.
        if types.contains(&BodyType::Multipart)
            && !is_multipart(headers)
            && multipart::boundary_of(&body).is_some()
        {
            return Err(bad_payload("The body is multipart, but is not labelled multipart/form-data"));
        }
        match (Self::read(body.clone(), headers, unwrap_form), BodyType::of(content_type)) {
            (Err(_), Some(kind)) if types.contains(&kind) => {
                Ok(Self { body: kind.wrap(body, content_type, limit)?, rewritten: true, view: View::Body })
            }
            (Err(Refusal { message, .. }), Some(kind)) => Err(Outcome::BadPayload.public_message(format!(
                "{message}; to take it as {kind}, add that to the route's body_types"
            ))),
            (read, _) => read,
        }
    }
}

pub(crate) fn is_multipart(headers: &HeaderMap) -> bool {
    BodyType::of(ContentType::of(headers)) == Some(BodyType::Multipart)
}

impl BodyType {
    fn of(content_type: ContentType) -> Option<Self> {
        match &*content_type.media_type().to_ascii_lowercase() {
            b"text/plain" => Some(Self::Text),
            b"text/xml" | b"application/xml" | [.., b'+', b'x', b'm', b'l'] => Some(Self::Xml),
            b"multipart/form-data" => Some(Self::Multipart),
            _ => None,
        }
    }

    fn wrap(self, body: Bytes, content_type: ContentType, limit: usize) -> Result<Bytes, Refusal> {
        match self {
            Self::Text => to_json(&Wrapper::Text(text(&body, content_type).map_err(bad_payload)?), limit),
            Self::Xml => to_json(&Wrapper::Xml(xml(&body, content_type).map_err(bad_payload)?), limit),
            Self::Multipart => to_json(&Form::read(body).map_err(bad_payload)?, limit),
        }
    }
}

const MISENCODED: &str = "The body is not in its declared charset, which is UTF-8 if it declares none";

/// A byte-order mark outranks the `Content-Type`.
fn text<'a>(body: &'a [u8], content_type: ContentType) -> Result<Cow<'a, str>, &'static str> {
    let (text, _, malformed) = content_type.charset().map_or(Ok(UTF_8), encoding_named)?.decode(body);
    if malformed { Err(MISENCODED) } else { Ok(text) }
}

/// It is not parsed, so no entity is expanded or fetched. The `Content-Type` outranks the declaration
/// (RFC 7303).
fn xml<'a>(body: &'a [u8], content_type: ContentType) -> Result<Cow<'a, str>, &'static str> {
    let encoding = match (content_type.charset(), declared_encoding(body)) {
        (Some(charset), _) => encoding_named(charset)?,
        // A declaration that reads as ASCII is not in UTF-16, though .NET's often say so.
        (None, Some(declared)) => encoding_named(declared)?.output_encoding(),
        (None, None) => UTF_8,
    };
    match encoding.decode(body) {
        (_, _, true) => Err(MISENCODED),
        (text, ..) if text.trim_start().starts_with('<') => Ok(text),
        _ => Err("The body is neither JSON nor the XML that it is labelled as"),
    }
}

/// The name in `<?xml version="1.0" encoding="NAME"?>`.
fn declared_encoding(body: &[u8]) -> Option<&[u8]> {
    let declaration = body.trim_ascii_start().strip_prefix(b"<?xml")?.split(|&byte| byte == b'?').next()?;
    let attribute = declaration.get(memchr::memmem::find(declaration, b"encoding")?..)?;
    attribute.split(|byte| matches!(byte, b'"' | b'\'')).nth(1)
}

/// Escapes can make a body six times as large, so writing stops at the limit.
fn to_json(value: &impl Serialize, limit: usize) -> Result<Bytes, Refusal> {
    let mut json = Vec::new();
    serde_json::to_writer((&mut json).limit(limit).writer(), value).map_err(|_| {
        Outcome::TooLarge.public_message("Wrapped in JSON, the body is over the route's max_body")
    })?;
    Ok(json.into_boxed_slice().into())
}

fn bad_payload(cause: &'static str) -> Refusal {
    Outcome::BadPayload.public_message(cause)
}
