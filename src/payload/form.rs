//! `application/x-www-form-urlencoded`, read in place.

use std::borrow::Cow;

use bytes::Bytes;
use http::HeaderMap;
use percent_encoding::percent_decode;

use super::content_type::ContentType;

/// Labelled as a form, and not starting like JSON: curl labels everything as a form.
pub(crate) fn is_form(headers: &HeaderMap, body: &[u8]) -> bool {
    ContentType::of(headers).media_type().eq_ignore_ascii_case(b"application/x-www-form-urlencoded")
        && encoding_rs::Encoding::for_bom(body).is_none()
        && !matches!(body.trim_ascii_start(), [b'{' | b'[' | b'"', ..])
}

/// The value of a form's `payload` field, if that is its only one.
pub(crate) fn wrapped(form: &[u8]) -> Option<Bytes> {
    let value = form.strip_prefix(b"payload=").filter(|value| !value.contains(&b'&'))?;
    Some(unescape(value).into())
}

/// Each field's name and value, still encoded.
pub(super) fn fields(form: &str) -> impl Iterator<Item = (&str, &str)> {
    let fields = form.split('&').filter(|field| !field.is_empty());
    fields.map(|field| field.split_once('=').unwrap_or((field, "")))
}

pub(super) fn decode(encoded: &str) -> Cow<'_, str> {
    if !encoded.contains(['+', '%']) {
        return encoded.into();
    }
    let text = String::from_utf8(unescape(encoded.as_bytes()));
    text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()).into()
}

fn unescape(encoded: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(encoded.len());
    for word in encoded.split(|&byte| byte == b'+') {
        bytes.extend(percent_decode(word));
        bytes.push(b' ');
    }
    bytes.pop();
    bytes
}
