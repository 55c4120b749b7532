//! `Content-Type`: what a sender says of a body, or of one part of it. No signature covers a request's.

use encoding_rs::Encoding;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

#[derive(Clone, Copy)]
pub(super) struct ContentType<'a>(&'a [u8]);

impl<'a> ContentType<'a> {
    pub(super) fn of(headers: &'a HeaderMap) -> Self {
        Self(headers.get(CONTENT_TYPE).map_or(&[], |value| value.as_bytes()))
    }

    /// Such as `text/plain`, in the sender's letter case. Empty if there is no such header.
    pub(super) fn media_type(self) -> &'a [u8] {
        self.items().next().unwrap_or_default().trim_ascii()
    }

    pub(super) fn charset(self) -> Option<&'a [u8]> {
        self.items().find_map(|item| {
            let mut sides = item.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
            let value =
                sides.next().filter(|name| name.eq_ignore_ascii_case(b"charset")).and(sides.next())?;
            Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
        })
    }

    fn items(self) -> impl Iterator<Item = &'a [u8]> {
        self.0.split(|&byte| byte == b';')
    }
}

pub(super) fn encoding_named(charset: &[u8]) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(charset).ok_or("The declared charset is not known; use UTF-8")
}
