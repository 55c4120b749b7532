//! An authentic call, described once for the steps that follow.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, Method};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::edge::Exchange;
use crate::fingerprint::Fingerprint;
use crate::hermes::api::{Group, Kind, SESSION_ID, SESSION_KEY, Target};
use crate::outcome::{Outcome, Refusal};
use crate::store::Survives;

#[derive(Debug)]
pub struct Call {
    pub target: Target,
    pub query: String,
    /// Empty, or one JSON object in UTF-8.
    pub body: Bytes,
    pub idempotency: Option<Idempotency>,
    pub names: Names,
    /// A chat that brings no history of its own.
    pub opens_chat: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Idempotency {
    pub key: Fingerprint,
    /// All that makes it the same call.
    pub request: Fingerprint,
}

/// What a call names that could be another client's.
#[derive(Debug, Default)]
pub struct Names {
    pub session_header: Option<String>,
    pub session_key: Option<String>,
    pub session_field: Option<String>,
    pub conversation: Option<String>,
    pub previous_response: Option<String>,
}

/// A body's top level, each value as it was written. Of repeated names the last counts, as in Hermes.
pub type Fields<'a> = BTreeMap<String, &'a RawValue>;

impl Call {
    pub fn read(target: Target, exchange: &Exchange, body: Bytes) -> Result<Self, Refusal> {
        let body = crate::payload::json_object(body)?;
        let fields = fields(&body).ok_or(Outcome::BadPayload.saying("A field's name is not Unicode text"))?;
        let headers = exchange.headers();
        let names =
            if target.endpoint.kind == Kind::Run { Names::read(headers, &fields)? } else { Names::default() };
        let key = header(headers, "idempotency-key")?.filter(|_| target.endpoint.method == Method::POST);
        let idempotency = key.map(|key| {
            let head = (target.endpoint.path, &target.id, &names.session_header, &names.session_key);
            let head = serde_json::to_vec(&head).expect("strings are JSON");
            Idempotency { key: Fingerprint::of(key), request: Fingerprint::of_parts([&head, &*body]) }
        });
        let opens_chat = target.endpoint.group == Group::Chat && turns(&fields) == Some(1);
        let query = exchange.head().uri.query().unwrap_or_default().to_owned();
        Ok(Self { target, query, idempotency, names, opens_chat, body: body.clone() })
    }

    /// What ends a run is never held back.
    pub fn is_limited(&self) -> bool {
        self.target.endpoint.kind != Kind::Control
    }

    /// Forgetting a key could run the agent twice.
    pub fn survives(&self) -> Survives {
        if self.idempotency.is_some() { Survives::PowerLoss } else { Survives::Kill }
    }
}

impl Names {
    fn read(headers: &HeaderMap, fields: &Fields) -> Result<Self, Refusal> {
        Ok(Self {
            session_header: header(headers, SESSION_ID)?,
            session_key: header(headers, SESSION_KEY)?,
            session_field: name(fields, "session_id")?,
            conversation: name(fields, "conversation")?,
            previous_response: name(fields, "previous_response_id")?,
        })
    }
}

pub fn fields(body: &[u8]) -> Option<Fields<'_>> {
    if body.is_empty() { Some(Fields::new()) } else { serde_json::from_slice(body).ok() }
}

/// An empty header is no header.
fn header(headers: &HeaderMap, name: &str) -> Result<Option<String>, Refusal> {
    let mut values = headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()));
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(text)), None) => Ok(Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned)),
        _ => Err(Outcome::BadRequest.saying(format!("Give the {name} header once, in UTF-8"))),
    }
}

/// A string or a number. Null and the empty string name nothing.
fn name(fields: &Fields, field: &str) -> Result<Option<String>, Refusal> {
    let text = fields.get(field).map_or("null", |value| value.get());
    match serde_json::from_str::<Option<String>>(text) {
        Ok(name) => Ok(name.filter(|name| !name.is_empty())),
        Err(_) if text.parse::<f64>().is_ok() => Ok(Some(text.to_owned())),
        Err(_) => Err(Outcome::BadPayload.saying(format!("`{field}` must be a string"))),
    }
}

/// How many of a chat's messages Hermes takes for the conversation.
fn turns(fields: &Fields) -> Option<usize> {
    #[derive(Deserialize)]
    struct Message {
        role: String,
    }
    let messages: Vec<Message> = serde_json::from_str(fields.get("messages")?.get()).ok()?;
    Some(messages.iter().filter(|message| matches!(&*message.role, "user" | "assistant")).count())
}
