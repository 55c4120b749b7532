//! `multipart/form-data`, as a JSON object of its fields.

use std::borrow::Cow;
use std::convert::Infallible;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use futures_util::{FutureExt, stream};
use indexmap::IndexMap;
use memchr::memmem;
use multer::{Field, Multipart};
use serde::{Serialize, Serializer};

use super::content_type::{ContentType, encoding_named};

const MAX_PARTS: usize = 1000;
const TOO_MANY_PARTS: &str = "The multipart body has more than 1000 parts";
/// RFC 2046 allows 70.
const MAX_BOUNDARY: usize = 200;
const NO_BOUNDARY: &str =
    "The multipart body does not begin with a boundary and end with the same, in lines that end in CRLF";
/// In place of `multer`'s errors, which quote the body.
const MALFORMED: &str = "A part of the multipart body has a malformed header or boundary";

/// The parts of each name, in the order in which the names first came.
pub(super) struct Form {
    parts: IndexMap<String, Vec<Part>>,
    /// For the parts that declare none.
    encoding: &'static Encoding,
}

struct Part {
    filename: Option<String>,
    content_type: Option<String>,
    encoding: Option<&'static Encoding>,
    content: Bytes,
}

/// What Hermes is sent for a name.
#[derive(Serialize)]
#[serde(untagged)]
enum Value<'a> {
    Field(Cow<'a, str>),
    /// A file, or a field that is not text.
    File {
        filename: Option<&'a str>,
        content_type: Option<&'a str>,
        size: usize,
        #[serde(flatten)]
        content: Content<'a>,
    },
    Repeated(Vec<Self>),
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content<'a> {
    Text(Cow<'a, str>),
    Base64(String),
}

/// From the body's first line, which is signed, and never from the `Content-Type`. With a boundary
/// of their own, whoever replays a request could pass off what one field holds as the whole form.
pub(super) fn boundary_of(body: &[u8]) -> Option<&str> {
    let rest = body.trim_ascii_start().strip_prefix(b"--")?;
    let length = memmem::find(rest, b"\r\n").filter(|&length| length <= MAX_BOUNDARY)?;
    let boundary = str::from_utf8(rest.get(..length)?.trim_ascii_end()).ok()?;
    let is_closed = memmem::find(rest, format!("\r\n--{boundary}--").as_bytes()).is_some();
    // A line of dashes in plain text is no boundary.
    (is_closed && boundary.contains(|c| c != '-')).then_some(boundary)
}

impl Form {
    pub(super) fn read(body: Bytes) -> Result<Self, &'static str> {
        let boundary = boundary_of(&body).ok_or(NO_BOUNDARY)?.to_owned();
        let parser = Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
        // The parser has the whole body, and so nothing to wait for.
        let parts = read_parts(parser).now_or_never().ok_or(MALFORMED)??;
        // RFC 7578, section 4.6.
        let charset = parts.get("_charset_").and_then(|parts| parts.first());
        let encoding = charset.map_or(Ok(UTF_8), |part| encoding_named(&part.content))?;
        Ok(Self { parts, encoding })
    }
}

async fn read_parts(mut parser: Multipart<'_>) -> Result<IndexMap<String, Vec<Part>>, &'static str> {
    let mut parts = IndexMap::<_, Vec<_>>::new();
    while let Some(field) = parser.next_field().await.map_err(|_| MALFORMED)? {
        if field.index() == MAX_PARTS {
            return Err(TOO_MANY_PARTS);
        }
        let name = field.name().ok_or("A part of the multipart body has no name in UTF-8")?.to_owned();
        parts.entry(name).or_default().push(Part::read(field).await?);
    }
    Ok(parts)
}

impl Serialize for Form {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.parts.iter().map(|(name, parts)| match &parts[..] {
            [only] => (name, only.value(self.encoding)),
            _ => (name, Value::Repeated(parts.iter().map(|part| part.value(self.encoding)).collect())),
        }))
    }
}

impl Part {
    async fn read(field: Field<'_>) -> Result<Self, &'static str> {
        let content_type = ContentType::of(field.headers());
        let media_type = String::from_utf8_lossy(content_type.media_type()).to_ascii_lowercase();
        Ok(Self {
            filename: field.file_name().map(String::from),
            content_type: (!media_type.is_empty()).then_some(media_type),
            // `file --mime` calls a binary file's charset so.
            encoding: content_type
                .charset()
                .filter(|charset| !charset.eq_ignore_ascii_case(b"binary"))
                .map(encoding_named)
                .transpose()?,
            content: field.bytes().await.map_err(|_| MALFORMED)?,
        })
    }

    fn value(&self, default: &'static Encoding) -> Value<'_> {
        let (text, _, malformed) = self.encoding.unwrap_or(default).decode(&self.content);
        let content = match (malformed || text.contains('\0'), &self.filename) {
            (false, None) => return Value::Field(text),
            (false, Some(_)) => Content::Text(text),
            (true, _) => Content::Base64(BASE64_STANDARD.encode(&self.content)),
        };
        Value::File {
            filename: self.filename.as_deref(),
            content_type: self.content_type.as_deref(),
            size: self.content.len(),
            content,
        }
    }
}
