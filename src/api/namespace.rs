//! Keeps the names that a client chooses apart from every other client's, and from Hermes's own.

use super::call::Call;
use crate::config::Client;
use crate::fingerprint::Fingerprint;
use crate::hermes::api::{Group, SESSION_ID, SESSION_KEY, invisible_message};
use crate::payload::Change;

/// A call's session headers and fields, as Hermes is to get them.
pub(super) struct Renamed {
    pub headers: Vec<(&'static str, String)>,
    /// Only those that change.
    pub fields: Vec<(&'static str, Change)>,
}

/// `own` are the call's session IDs that Hermes made for this client, which need no prefix.
pub(super) fn to_hermes(client: &Client, hermes_key: &str, call: &Call, own: &[String]) -> Renamed {
    let prefix = client.namespace.as_deref().unwrap_or_default();
    // A name may come back with its prefix, since a run's status shows it that way.
    let rename = |name: &String| format!("{prefix}{}", name.strip_prefix(prefix).unwrap_or(name));
    let session = |name: &String| if own.contains(name) { name.clone() } else { rename(name) };

    let names = &call.names;
    let headers = present([
        (SESSION_ID, names.session_header.as_ref().map(session)),
        (SESSION_KEY, names.session_key.as_ref().map(rename)),
    ]);
    let mut fields = Vec::new();
    if client.namespace.is_some() {
        fields = present([
            ("session_id", names.session_field.as_ref().map(session).map(Change::Replace)),
            ("conversation", names.conversation.as_ref().map(rename).map(Change::Replace)),
        ]);
    }
    // Hermes names such a chat's session after its first message, which any client can send too. A
    // session header would part them, but has Hermes drop the chat's history and detach its subagents.
    if call.target.endpoint.group == Group::Chat && names.session_header.is_none() {
        // With the key in it, no client knows a mark, and so none can write one into its own text.
        let mark = Fingerprint::of_parts(["chats of ", &client.name, " under ", hermes_key]);
        fields.push(("messages", Change::Append(invisible_message(mark.as_bytes()))));
    }
    Renamed { headers, fields }
}

/// What a session header in Hermes's answer is, to this client.
pub(super) enum SessionName<'a> {
    /// A name that the client chose, or may use as it is.
    Known(&'a str),
    /// An ID that Hermes has just made for the client.
    Created(&'a str),
}

pub(super) fn from_hermes<'a>(client: &Client, name: &'a str) -> SessionName<'a> {
    match name.strip_prefix(client.namespace.as_deref().unwrap_or_default()) {
        Some(name) => SessionName::Known(name),
        None => SessionName::Created(name),
    }
}

fn present<T>(names: [(&'static str, Option<T>); 2]) -> Vec<(&'static str, T)> {
    names.into_iter().filter_map(|(place, name)| Some((place, name?))).collect()
}
