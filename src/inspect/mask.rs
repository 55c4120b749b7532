//! Hiding the credentials that a refused request may carry. A wrong secret is often a right one for
//! something else, so only what is known to be harmless is shown.

use http::{HeaderMap, HeaderName};
use percent_encoding::percent_decode_str;

use crate::config::{Config, Route};
use crate::scheme::{Place, Timestamp, TimestampSource};

const MASK: &str = "•••";
const MAX_PARTS: usize = 12;
const MAX_WORD: usize = 20;
/// Microsoft Graph's, Notion's, Mailgun's and SNS's, which may come to a route that names another scheme.
const PROOF_FIELDS: [&str; 4] = ["clientState", "verification_token", "signature", "Signature"];
const HARMLESS_HEADERS: [&str; 14] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "transfer-encoding",
    "user-agent",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
];

/// A path and query. Words and routes' names are left, up to the first route's name.
pub(crate) fn target(config: &Config, target: &str) -> String {
    let target = start_of(target);
    let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    let path = secrets(config, &percent_decode_str(path).decode_utf8_lossy());
    let (mut is_past_route, last) = (false, path.rsplit('/').next().unwrap_or_default());
    let segments = path.split('/').take(MAX_PARTS).map(|segment| {
        let is_route = config.routes.contains_key(segment);
        // `is_like_route` compares it with every route, so only the last segment gets that test.
        let is_last = std::ptr::eq(segment, last);
        let is_plain = || is_word(segment) || (is_last && is_like_route(config, segment));
        let is_shown = is_route || matches!(segment, "" | "webhooks") || (!is_past_route && is_plain());
        is_past_route |= is_route;
        if is_shown { segment } else { MASK }
    });
    let path = Vec::from_iter(segments).join("/");
    let Some(query) = query else { return path };
    let pairs = query.split('&').take(MAX_PARTS).map(|pair| match pair.split_once('=') {
        Some((name, _)) if is_word(name) => format!("{}={MASK}", secrets(config, name)),
        _ => MASK.to_owned(),
    });
    format!("{path}?{}", Vec::from_iter(pairs).join("&"))
}

pub(super) fn headers(config: &Config, route: Option<&Route>, headers: &HeaderMap) -> Vec<(String, String)> {
    let shown = headers.iter().map(|(name, value)| {
        let is_harmless = HARMLESS_HEADERS.contains(&name.as_str())
            || route.is_some_and(|route| describes_event(route, name));
        let value = if is_harmless {
            secrets(config, &String::from_utf8_lossy(value.as_bytes()))
        } else {
            MASK.into()
        };
        (secrets(config, name.as_str()), value)
    });
    shown.collect()
}

/// A refused body, without the configured secrets or the fields in which senders put their own.
pub(super) fn body(config: &Config, route: Option<&Route>, text: &str) -> String {
    let own = route.and_then(|route| route.scheme().field.as_ref()?.steps().last()).map(String::as_str);
    PROOF_FIELDS.into_iter().chain(own).fold(secrets(config, text), |text, name| field(&text, name))
}

/// The text may be broken JSON, so this looks only for the name, a colon and a string.
fn field(text: &str, name: &str) -> String {
    let quoted = format!("\"{name}\"");
    let mut pieces = text.split(&quoted);
    let mut masked = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let value = piece.trim_start().strip_prefix(':').and_then(|rest| rest.trim_start().strip_prefix('"'));
        match value {
            Some(value) => masked.extend([&quoted, ":\"", MASK, "\"", after_string(value)]),
            None => masked.extend([&quoted, piece]),
        }
    }
    masked
}

/// What follows the closing quote, if there is one.
fn after_string(content: &str) -> &str {
    let mut chars = content.chars();
    while let Some(c) = chars.next().filter(|&c| c != '"') {
        if c == '\\' {
            chars.next();
        }
    }
    chars.as_str()
}

/// Any text, without the configured secrets.
pub(super) fn secrets(config: &Config, text: &str) -> String {
    config.origin.secrets.replace(text, MASK)
}

/// The start of a stranger's text, so that its length costs nothing. A secret that begins within what is
/// shown of it ends within this.
pub(super) fn start_of(text: &str) -> &str {
    text.split_at(text.floor_char_boundary(2 << 10)).0
}

/// Such as `webhooks`, `v1`, `Hooks` or `favicon.ico`, and unlike a random token.
fn is_word(text: &str) -> bool {
    let count = |is_kind: fn(&u8) -> bool| text.bytes().filter(is_kind).count();
    text.len() <= MAX_WORD
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_. ".contains(&byte))
        && count(u8::is_ascii_digit) <= 1
        && count(u8::is_ascii_uppercase) <= 2
}

fn is_like_route(config: &Config, text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let is_near = |name: &String| {
        name.len().abs_diff(text.len()) <= 2 && strsim::levenshtein(&name.to_ascii_lowercase(), &text) <= 2
    };
    config.routes.keys().any(is_near)
}

/// Whether the header has an event's ID, type or time.
fn describes_event(route: &Route, name: &HeaderName) -> bool {
    let scheme = route.scheme();
    let timestamps = match &scheme.timestamp {
        Some(Timestamp { source: TimestampSource::Header(headers), .. }) => &**headers,
        _ => &[],
    };
    let mut described = route.id.iter().chain(&route.event).filter_map(Place::header).chain(timestamps);
    described.any(|header| header.name == name) && scheme.headers.iter().all(|header| header.name != name)
}
