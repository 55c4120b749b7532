//! Keeps the names that a client chooses apart from every other client's, and from Hermes's own.

use super::call::Call;
use crate::config::Client;
use crate::hermes::api::{DERIVED_SESSION, SESSION_ID, SESSION_KEY};

/// A call's session headers and fields, as Hermes is to get them.
pub(super) struct Renamed {
    pub headers: Vec<(&'static str, String)>,
    /// Only those that change.
    pub fields: Vec<(&'static str, String)>,
}

/// `own` are the call's session IDs that Hermes made for this client, which need no prefix.
pub(super) fn to_hermes(client: &Client, call: &Call, own: &[String]) -> Renamed {
    let prefix = client.namespace.as_deref().unwrap_or_default();
    // A name may come back with its prefix, since a run's status shows it that way.
    let rename = |name: &String| format!("{prefix}{}", name.strip_prefix(prefix).unwrap_or(name));
    let session = |name: &String| if own.contains(name) { name.clone() } else { rename(name) };
    // Left to itself Hermes names the session after the first message, which anyone can send too.
    let fresh =
        || (call.opens_chat && !prefix.is_empty()).then(|| format!("{prefix}{:032x}", fastrand::u128(..)));

    let names = &call.names;
    let headers = present([
        (SESSION_ID, names.session_header.as_ref().map(session).or_else(fresh)),
        (SESSION_KEY, names.session_key.as_ref().map(rename)),
    ]);
    let fields = present([
        ("session_id", names.session_field.as_ref().map(session)),
        ("conversation", names.conversation.as_ref().map(rename)),
    ]);
    Renamed { headers, fields: if prefix.is_empty() { Vec::new() } else { fields } }
}

/// What a session header in Hermes's answer is, to this client.
pub(super) enum SessionName<'a> {
    /// A name that the client chose, or may use as it is.
    Known(&'a str),
    /// An ID that Hermes has just made for the client.
    Created(&'a str),
    /// An ID that other clients can arrive at too, and so none may continue.
    Shared,
}

pub(super) fn from_hermes<'a>(client: &Client, name: &'a str) -> SessionName<'a> {
    match name.strip_prefix(client.namespace.as_deref().unwrap_or_default()) {
        Some(name) => SessionName::Known(name),
        None if name.starts_with(DERIVED_SESSION) => SessionName::Shared,
        None => SessionName::Created(name),
    }
}

fn present(names: [(&'static str, Option<String>); 2]) -> Vec<(&'static str, String)> {
    names.into_iter().filter_map(|(place, name)| Some((place, name?))).collect()
}
