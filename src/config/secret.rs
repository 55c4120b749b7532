//! Where secrets come from. No message here ever quotes one.

use secrecy::{ExposeSecret, SecretString};

use super::reader::{Location, Section, Value};
use crate::scheme::{Credential, Scheme, Verifier};
use crate::time::Time;

const SHAPES: &str = "write { env = \"NAME\" }, { file = \"PATH\" }, { value = \"…\" } or { hermes = true }";

/// Finds the secret that `{ hermes = true }` stands for. It reports a failure at the place that it is given.
pub(super) type HermesLookup<'a> = &'a dyn Fn(&Location) -> Option<String>;

pub(super) fn not_in_hermes(at: &Location) -> Option<String> {
    at.error("Hermes holds only a route's secret and its own API key; use `env` or `file` here")
}

pub(super) struct Secret<'a> {
    pub text: SecretString,
    pub until: Time,
    pub from_hermes: bool,
    /// Such as `env NAME`.
    pub source: String,
    pub at: Location<'a>,
}

/// Reports on every secret before giving up on any.
pub(super) fn credentials(scheme: &Scheme, secrets: &[Secret]) -> Option<Vec<Credential>> {
    let credential = |secret: &Secret| {
        if !scheme.algorithm.takes_key_set() {
            warn_if_weak(&secret.text, &secret.at);
        }
        match scheme.credential(secret.text.clone(), secret.until) {
            Err(misfit) if secret.from_hermes => secret.at.leave_out(misfit),
            credential => {
                Some(Credential { source: secret.source.as_str().into(), ..secret.at.check(credential)? })
            }
        }
    };
    let credentials: Vec<_> = secrets.iter().map(credential).collect();
    credentials.into_iter().collect()
}

/// Each secret keeps its count of uses, wherever in the list it has moved. SNS's certificates stay too.
pub(super) fn carry_usage(before: &Verifier, now: &mut Verifier) {
    for credential in &mut now.credentials {
        let is_same = |old: &&Credential| old.secret.expose_secret() == credential.secret.expose_secret();
        if let Some(old) = before.credentials.iter().find(is_same) {
            credential.usage = old.usage.clone();
            if old.key_set().is_some_and(|keys| keys.is_named_by_sender) {
                credential.key = old.key.clone();
            }
        }
    }
}

pub(super) fn warn_if_weak(secret: &SecretString, at: &Location) {
    let text = secret.expose_secret();
    if text.len() < 16 {
        at.warn("the secret is short enough to guess; use 16 characters or more, as from `hermes-guard key`");
    }
    if text.trim() != text {
        at.warn("the secret begins or ends with white space, which counts as part of it; remove it if the sender's has none");
    }
}

/// One source, or a list of them during rotation.
pub(super) fn rotating<'a>(value: &Value<'a>, lookup: HermesLookup) -> Option<Vec<Secret<'a>>> {
    let secrets: Vec<_> = value.items().iter().map(|item| source(item, lookup, true)).collect();
    if secrets.is_empty() {
        return value.at.error(format!("the list is empty; {SHAPES}"));
    }
    secrets.into_iter().collect()
}

pub(super) fn single(value: &Value, lookup: HermesLookup) -> Option<SecretString> {
    source(value, lookup, false).map(|secret| secret.text)
}

/// The secret with which the guard signs what it sends to a URL, and the scheme by which it does.
pub(super) fn for_signing(value: &Value) -> Option<(&'static Scheme, Credential)> {
    let secret = single(value, &not_in_hermes)?;
    warn_if_weak(&secret, &value.at);
    let scheme = Scheme::preset("standard-webhooks")?;
    let credential = scheme.credential(secret, Time::NEVER).map_err(|_| {
        "is not a Standard Webhooks secret, which is one line of Base64 after an optional whsec_; make one with `hermes-guard key`"
    });
    Some((scheme, value.at.check(credential)?))
}

pub(super) fn is_from_hermes(source: &Value) -> bool {
    source.raw().as_table().is_some_and(|table| table.contains_key("hermes"))
}

fn source<'a>(value: &Value<'a>, lookup: HermesLookup, may_expire: bool) -> Option<Secret<'a>> {
    if !value.raw().is_table() {
        return value.at.error(format!("say where the secret comes from: {SHAPES}"));
    }
    let section = value.section()?;
    let until = if may_expire { section.parse("until", until) } else { None };
    let until = until.unwrap_or(Time::NEVER);
    if until <= Time::now() {
        value.at.warn(format!("this secret expired at {until}; replace it"));
    }
    let text = text(&section, lookup)?;
    value.at.check(usable(&text))?;
    let text = text.into();
    value.at.conceal(&text);
    let from_hermes = is_from_hermes(value);
    let named = |key| Some(format!("{key} {}", section.value(key)?.raw().as_str()?.trim()));
    let source = named("env").or_else(|| named("file"));
    let source = source.unwrap_or_else(|| if from_hermes { "hermes" } else { "value" }.into());
    Some(Secret { text, until, from_hermes, source, at: value.at.clone() })
}

fn text(section: &Section, lookup: HermesLookup) -> Option<String> {
    match ["env", "file", "value", "hermes"].map(|key| section.value(key)) {
        [Some(name), None, None, None] => name.parse(|name| {
            std::env::var(name).map_err(|_| {
                format!("the environment variable {name:?} is not set; export it, or use a file")
            })
        }),
        [None, Some(path), None, None] => {
            let text = String::from_utf8(path.at.read_secret(&path.path()?)?);
            let text =
                path.at.check(text.map_err(|_| "the file is not UTF-8 text; save it again as that"))?;
            let text = text.trim_start_matches('\u{feff}');
            Some(text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text).to_owned())
        }
        [None, None, Some(value), None] => {
            value.at.note_secret();
            value.raw().as_str().map(str::to_owned).or_else(|| value.at.error("put the secret in quotes"))
        }
        [None, None, None, Some(flag)] if flag.raw().as_bool() == Some(true) => lookup(&section.at),
        _ => section.at.error(format!("a secret has exactly one source; {SHAPES}")),
    }
}

/// Hermes accepts `INSECURE_NO_AUTH` and an unexpanded `${…}` on loopback. Behind a proxy, either would
/// let the whole world in.
fn usable(text: &str) -> Result<(), &'static str> {
    match text.trim() {
        "" => Err("the secret is empty; make one with `hermes-guard key`"),
        "INSECURE_NO_AUTH" => Err("INSECURE_NO_AUTH is no secret; make one with `hermes-guard key`"),
        placeholder if placeholder.starts_with("${") && placeholder.ends_with('}') => {
            Err("the secret is a ${…} placeholder, which nothing expands; write { env = \"NAME\" }")
        }
        _ => Ok(()),
    }
}

fn until(text: &str) -> Result<Time, String> {
    let time = text.parse::<jiff::Timestamp>().map(Time::from);
    time.map_err(|_| "write a date, a time and an offset, like 2027-01-31T00:00:00Z".into())
}
