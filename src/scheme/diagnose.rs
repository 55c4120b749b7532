//! Why a signature fails: the usual mistakes, tried one at a time. Too costly for the request path.

use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use secrecy::ExposeSecret;
use serde::de::IgnoredAny;

use super::{Credential, Encoding, Request, Scheme, Verifier, jwt};
use crate::outcome::Outcome;
use crate::time::Time;

pub const NO_USUAL_CAUSE: &str =
    "the sender most likely has another secret, or the body was changed on its way";

/// What copying and pasting leaves around a secret: before it, after it, and in words.
const STRAY: [(&str, &str, &str); 9] = [
    ("", "\n", "a trailing newline"),
    ("", "\r\n", "a trailing newline"),
    ("", "\r", "a trailing carriage return"),
    ("", " ", "a trailing space"),
    ("", "  ", "trailing spaces"),
    ("", "\t", "a trailing tab"),
    ("", " \n", "a trailing space and newline"),
    (" ", "", "a leading space"),
    (" ", " ", "a leading and a trailing space"),
];

/// The mistake that explains a bad signature, if one does. `others` are the other routes.
pub fn likely_cause<'a>(
    verifier: &Verifier,
    others: impl IntoIterator<Item = (&'a str, &'a Verifier)>,
    request: &Request,
    body: &Bytes,
    now: Time,
) -> Option<String> {
    let scheme = &verifier.scheme;
    if scheme.algorithm.takes_key_set() {
        // No secret can have been miscopied.
        let fits = |body: &[u8]| verifier.check(request, &Bytes::copy_from_slice(body), now).is_ok();
        let detail = verifier.check(request, body, now).err()?.detail;
        return Some(change_to_body(body, fits).map_or(detail.into(), String::from));
    }
    let own: Vec<&str> =
        verifier.credentials.iter().map(|credential| credential.secret.expose_secret()).collect();
    // Expiry and tolerance are ignored here: the refusal has already said if the timestamp is stale.
    let fits = |scheme: &Scheme, secrets: &[&str], body: &[u8]| {
        let credential = |secret: &&str| scheme.credential((*secret).into(), Time::NEVER).ok();
        let credentials: Vec<Credential> = secrets.iter().filter_map(credential).collect();
        let lenient = Verifier { scheme: scheme.clone(), credentials, tolerance: Duration::MAX };
        lenient.check(request, &Bytes::copy_from_slice(body), now).is_ok()
    };

    if fits(scheme, &own, body) {
        let expired = verifier.credentials.iter().find(|credential| {
            credential.until <= now && fits(scheme, &[credential.secret.expose_secret()], body)
        });
        return Some(match expired {
            Some(credential) => format!("it was signed with a secret that expired at {}", credential.until),
            None => "the signature itself is good; only the timestamp is wrong".into(),
        });
    }
    for (before, after, stray) in STRAY {
        if own.iter().any(|secret| fits(scheme, &[&format!("{before}{secret}{after}")], body)) {
            return Some(format!("the sender's copy of the secret has {stray}; remove it there"));
        }
    }
    if own.iter().any(|secret| fits(scheme, &[secret.trim()], body)) {
        return Some("the route's secret has a trailing newline or spaces that the sender's lacks".into());
    }
    if let Some(cause) = change_to_body(body, |body| fits(scheme, &own, body)) {
        return Some(cause.into());
    }
    for other in [Encoding::Hex, Encoding::Base64, Encoding::Text] {
        if fits(&Scheme { encoding: other, ..scheme.clone() }, &own, body) {
            return Some(format!(
                "the signature is right, but written as {other} instead of {}",
                scheme.encoding
            ));
        }
        if fits(&Scheme { key: other, ..scheme.clone() }, &own, body) {
            return Some(format!(
                "the sender reads the secret as {other}, but {} reads it as {}",
                scheme.name, scheme.key
            ));
        }
    }
    if fits(&Scheme { prefix: String::new(), ..scheme.clone() }, &own, body) {
        return Some(format!("the signature is right, but lacks the prefix {:?}", scheme.prefix));
    }
    if fits(&Scheme { signed: Default::default(), ..scheme.clone() }, &own, body) {
        return Some(format!("the signature is of the body alone, but {} signs more than that", scheme.name));
    }
    let others: Vec<_> = others.into_iter().collect();
    let is_its_scheme = |other: &&Scheme| fits(other, &own, body);
    let of_other_route = || others.iter().map(|(_, other)| &other.scheme).find(is_its_scheme);
    if let Some(other) = Scheme::presets().find(is_its_scheme).or_else(of_other_route) {
        return Some(format!(
            "it is a good {} signature, but the route's scheme is {}",
            other.name, scheme.name
        ));
    }
    let of_other_route = others.iter().find_map(|(route, other)| {
        let secrets: Vec<_> =
            other.credentials.iter().map(|credential| credential.secret.expose_secret()).collect();
        (fits(scheme, &secrets, body) || fits(&other.scheme, &secrets, body))
            .then(|| format!("it was signed with the secret of the route {route}"))
    });
    of_other_route.or_else(|| cause_of_its_kind(verifier, request, body, now))
}

/// What is likelier than a wrong secret, for this sender.
fn cause_of_its_kind(verifier: &Verifier, request: &Request, body: &Bytes, now: Time) -> Option<String> {
    let (scheme, refusal) = (&verifier.scheme, verifier.check(request, body, now).err()?);
    let bearer = request
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.as_bytes().rsplit(|&byte| byte == b' ').next());
    Some(match refusal.outcome {
        Outcome::MissingSignature if scheme.is_signed_in_body() => refusal.detail.into(),
        _ if bearer.is_some_and(|token| jwt::header(token).is_ok()) => {
            "it carries a JWT; name the scheme oidc, github-actions or google-pubsub".into()
        }
        _ if scheme.enrols() => "the sender has a secret that is not enrolled; run `hermes-guard enrol`, and register it again".into(),
        _ if scheme.signs_url() => {
            "the sender signs its URL, which may not be the one that listen.public_url makes; or it has another secret".into()
        }
        _ => return None,
    })
}

/// What was done to the body since it was signed. What it may have been is tried one form at a time.
fn change_to_body(body: &[u8], fits: impl Fn(&[u8]) -> bool) -> Option<&'static str> {
    if fits(body.trim_ascii_end()) {
        return Some("the body has a trailing newline that was not signed");
    }
    if fits(&[body, b"\n"].concat()) {
        return Some("the signed body had a trailing newline that this one lacks");
    }
    let text = str::from_utf8(body).ok()?;
    let fits = |text: &str| fits(text.as_bytes());
    let unmarked = text.trim_start_matches('\u{feff}');
    if fits(unmarked) {
        return Some("the body has a byte-order mark that was not signed");
    }
    let unix = text.replace("\r\n", "\n");
    if fits(&unix) {
        return Some("the body has CRLF line endings, but was signed with LF");
    }
    if fits(&unix.replace('\n', "\r\n")) {
        return Some("the body has LF line endings, but was signed with CRLF");
    }
    serde_json::from_str::<IgnoredAny>(unmarked).ok()?;
    [(",", ":", 0), (", ", ": ", 0), (",", ": ", 2), (",", ": ", 4)]
        .into_iter()
        .filter_map(|(comma, colon, indent)| lay_out(unmarked, comma, colon, indent))
        .any(|json| fits(&json) || (!json.is_ascii() && fits(&escape_non_ascii(&json))))
        .then_some("the JSON was written again after signing; send the very bytes that were signed")
}

/// Valid JSON with other white space, as JavaScript and Python write it. Members keep their order.
/// `None` if it grows more than a real payload would: a stranger can nest one to grow a hundredfold.
fn lay_out(json: &str, comma: &str, colon: &str, indent: usize) -> Option<String> {
    let max_size = json.len().saturating_mul(4).saturating_add(64 << 10);
    let mut out = String::new();
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut escaped = false;
    // Whether the last character opened an object or an array.
    let mut opened = false;
    let new_line = |depth: usize| match indent {
        0 => String::new(),
        _ => format!("\n{}", " ".repeat(indent).repeat(depth)),
    };
    for c in json.chars() {
        if in_string {
            in_string = escaped || c != '"';
            escaped = !escaped && c == '\\';
            out.push(c);
        } else if !c.is_whitespace() {
            let closes = matches!(c, '}' | ']');
            if closes {
                depth = depth.saturating_sub(1);
            }
            // A line breaks after an opening bracket and before a closing one, but not in `{}` or `[]`.
            if opened != closes {
                out += &new_line(depth);
            }
            match c {
                ',' => out.extend([comma, &new_line(depth)]),
                ':' => out += colon,
                _ => out.push(c),
            }
            in_string = c == '"';
            opened = matches!(c, '{' | '[');
            if opened {
                depth = depth.saturating_add(1);
            }
        }
        if out.len() > max_size {
            return None;
        }
    }
    Some(out)
}

fn escape_non_ascii(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}
