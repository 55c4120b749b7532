//! The bytes that a signature covers.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::Bytes;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Request, Scheme};
use crate::payload::{self, Path, Payload};

/// Parts to be joined end to end. They stay apart so that the body is not copied.
pub(super) type Message<'a> = Vec<Cow<'a, [u8]>>;

/// What the placeholders stand for, in one request.
#[derive(Clone, Copy, Default)]
pub(super) struct Parts<'a> {
    pub url: &'a str,
    pub id: &'a [u8],
    pub timestamp: &'a [u8],
    pub body: &'a [u8],
    /// Only where the signature is in the body.
    pub payload: Option<&'a Payload>,
}

/// A scheme's `signed`, such as `v0:{timestamp}:{body}`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Template(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Literal(String),
    Placeholder(Placeholder),
    Field(Path),
}

/// A name in braces, which stands for a part of the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Placeholder {
    Body,
    Timestamp,
    Id,
    Url,
}

/// A sender's departure from what the keys of a scheme can describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quirk {
    /// In form mode, the signature is of the `payload` field and not of the form.
    Gitea,
    /// Some escapes in the URL are decoded before signing.
    HubSpot,
    /// The URL, with or without its port, and then a form's fields in order. A JSON body is not
    /// signed itself: its hash is in the URL.
    Twilio,
}

impl Quirk {
    pub(super) fn of(preset: &str) -> Option<Self> {
        match preset {
            "gitea" | "forgejo" => Some(Self::Gitea),
            "hubspot" => Some(Self::HubSpot),
            "twilio" => Some(Self::Twilio),
            _ => None,
        }
    }
}

impl Scheme {
    /// The part of the body that the signature is of, which is all that may be forwarded.
    pub(super) fn signed_body(&self, request: &Request, body: &Bytes) -> Bytes {
        if self.quirk == Some(Quirk::Gitea)
            && payload::is_form(request.headers, body)
            && let Some(json) = payload::wrapped(body)
        {
            return json;
        }
        body.clone()
    }

    /// What the sender may have signed. Only Twilio has more than one way.
    pub(super) fn messages<'a>(&'a self, parts: Parts<'a>) -> Vec<Message<'a>> {
        let Parts { url, id, timestamp, body, payload } = parts;
        if self.quirk == Some(Quirk::Twilio) {
            return twilio(url, body);
        }
        let part = |segment: &'a Segment| match segment {
            Segment::Literal(text) => text.as_bytes().into(),
            Segment::Field(path) => {
                payload.and_then(|payload| payload.text(path)).unwrap_or_default().into_bytes().into()
            }
            Segment::Placeholder(placeholder) => match placeholder {
                Placeholder::Body => body.into(),
                Placeholder::Timestamp => timestamp.into(),
                Placeholder::Id => id.into(),
                Placeholder::Url if self.quirk == Some(Quirk::HubSpot) => hubspot(url).into_bytes().into(),
                Placeholder::Url => url.as_bytes().into(),
            },
        };
        vec![self.signed.0.iter().map(part).collect()]
    }
}

impl Template {
    pub(super) fn has(&self, placeholder: Placeholder) -> bool {
        self.0.contains(&Segment::Placeholder(placeholder))
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter_map(|segment| if let Segment::Field(path) = segment { Some(path) } else { None })
    }

    pub(super) fn is_body_alone(&self) -> bool {
        self.0 == [Segment::Placeholder(Placeholder::Body)]
    }
}

impl Default for Template {
    fn default() -> Self {
        Self(vec![Segment::Placeholder(Placeholder::Body)])
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(template: String) -> Result<Self, String> {
        let mut segments = Vec::new();
        let mut rest = template.as_str();
        while let Some((text, tail)) = rest.split_once('{') {
            let (name, tail) = tail.split_once('}').ok_or("a { is not closed")?;
            segments.extend([Segment::Literal(text.to_owned()), Segment::named(name)?]);
            rest = tail;
        }
        segments.push(Segment::Literal(rest.to_owned()));
        segments.retain(|segment| *segment != Segment::Literal(String::new()));
        Ok(Self(segments))
    }
}

impl Segment {
    fn named(name: &str) -> Result<Self, String> {
        let (word, path) = name.split_once(':').map_or((name, None), |(word, path)| (word, Some(path)));
        Ok(Self::Placeholder(match (&*word.trim().to_lowercase(), path) {
            ("field", Some(path)) => return Path::parse(path).map(Self::Field),
            ("body", None) => Placeholder::Body,
            ("timestamp", None) => Placeholder::Timestamp,
            ("id", None) => Placeholder::Id,
            ("url", None) => Placeholder::Url,
            _ => {
                return Err(format!(
                    "{{{name}}} is not known; use {{body}}, {{timestamp}}, {{id}}, {{url}} or {{field:a.b}}"
                ));
            }
        }))
    }
}

fn hubspot(url: &str) -> String {
    ":/?@!$'()*,;"
        .chars()
        .fold(url.to_owned(), |url, c| url.replace(&format!("%{:02X}", c as u8), &c.to_string()))
}

pub(super) const TWILIO_BODY_HASH: &str = "bodySHA256";
/// Copying and sorting a stranger's fields must stay cheap. Twilio sends a few dozen.
const TWILIO_MAX_FIELDS: usize = 1000;
const TWILIO_MAX_FORM: usize = 1 << 20;

fn twilio<'a>(url: &str, body: &[u8]) -> Vec<Message<'a>> {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    let fields = match form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == TWILIO_BODY_HASH) {
        Some((_, hash)) if hash.eq_ignore_ascii_case(&hex::encode(Sha256::digest(body))) => String::new(),
        None if body.len() <= TWILIO_MAX_FORM
            && memchr::memchr_iter(b'&', body).nth(TWILIO_MAX_FIELDS).is_none() =>
        {
            let sorted: BTreeSet<_> = form_urlencoded::parse(body).collect();
            sorted.into_iter().flat_map(|(name, value)| [name, value]).collect()
        }
        _ => return Vec::new(),
    };
    let urls = std::iter::once(url.to_owned()).chain(toggle_port(url));
    urls.map(|url| vec![url.into_bytes().into(), fields.clone().into_bytes().into()]).collect()
}

/// The URL without its port, or with the default one if it has none.
fn toggle_port(url: &str) -> Option<String> {
    let uri: http::Uri = url.parse().ok()?;
    let (scheme, host, rest) = (uri.scheme_str()?, uri.host()?, uri.path_and_query()?);
    Some(match (uri.port(), scheme) {
        (Some(_), _) => format!("{scheme}://{host}{rest}"),
        (None, "http") => format!("{scheme}://{host}:80{rest}"),
        (None, _) => format!("{scheme}://{host}:443{rest}"),
    })
}
