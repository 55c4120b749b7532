//! Secrets, numbers, switches and addresses, as Hermes takes them from its files.

use std::net::IpAddr;

use secrecy::SecretString;
use serde_json::Value;

/// In bytes. Every route that inherits a secret holds a copy.
const MAX_SECRET: usize = 4096;

/// A secret of Hermes's, or what is wrong with it.
pub(crate) type HomeSecret = Result<SecretString, Fault>;

/// `what` continues a sentence that begins with the faulty thing's name: "its secret" "is not set".
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{what}; {fix}")]
pub(crate) struct Fault {
    pub what: &'static str,
    pub fix: &'static str,
}

pub(super) fn read_secret(value: &Value) -> HomeSecret {
    let (what, fix) = match value.as_str().map(|text| (text, text.trim())) {
        None if !value.is_null() => ("is a bare number, on which Hermes fails", "put it in quotes"),
        None | Some((_, "")) => ("is not set", "make one with `hermes-guard key`"),
        Some((_, "INSECURE_NO_AUTH")) => ("is INSECURE_NO_AUTH", "make a real one with `hermes-guard key`"),
        Some((_, text)) if text.starts_with("${") && text.ends_with('}') => {
            ("is a ${…} placeholder, which Hermes takes for the secret itself", "put the real value there")
        }
        Some((text, _)) if text.len() > MAX_SECRET => {
            ("is longer than 4096 bytes", "make one with `hermes-guard key`")
        }
        Some((text, _)) => return Ok(text.into()),
    };
    Err(Fault { what, fix })
}

/// The elements of a list. Anything else is a list of one.
pub(super) fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub(super) fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.trim().replace('_', "").parse().ok())
}

pub(super) fn is_true(value: &Value) -> bool {
    let word = value.as_str().map_or_else(|| value.to_string(), |word| word.trim().to_lowercase());
    matches!(&*word, "1" | "true" | "yes" | "on")
}

pub(super) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(super) fn port(value: &Value) -> Option<u16> {
    number(value)?.try_into().ok()
}
