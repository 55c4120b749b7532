//! An authentic call, described once for the steps that follow.

use bytes::Bytes;
use http::{HeaderMap, Method};

use crate::config::Client;
use crate::fingerprint::{Fingerprint, excerpt};
use crate::hermes::api::{Kind, NAME_FIELDS, SESSION_ID, SESSION_KEY, Target};
use crate::outcome::{Outcome, Refusal};
use crate::payload::{Json, Object};
use crate::store::Durability;

const MAX_LEFT_OUT: usize = 8;

#[derive(Debug)]
pub(crate) struct Call {
    pub target: Target,
    pub query: String,
    pub idempotency: Option<Idempotency>,
    pub names: Names,
    /// The first names of the fields that do not go on to Hermes.
    pub left_out: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Idempotency {
    pub key: Fingerprint,
    /// The fingerprint of the path, the session headers and the body. A retry must match it.
    pub request: Fingerprint,
}

/// What a call names that could be another client's.
#[derive(Debug, Default)]
pub(crate) struct Names {
    pub session_header: Option<String>,
    pub session_key: Option<String>,
    pub session_field: Option<String>,
    pub conversation: Option<String>,
    pub previous_response: Option<String>,
}

impl Call {
    pub(crate) fn read(
        client: &Client,
        target: Target,
        query: String,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<(Self, Object), Refusal> {
        let body = Object::read(body)?;
        let (mut fields, mut left_out) = ([None; 3], Vec::new());
        for (name, value) in body.root().members() {
            let not_text = || Outcome::BadPayload.public_message("A field's name is not Unicode text");
            let name = name.string().ok_or_else(not_text)?;
            if !client.may_send(target.endpoint, &name) {
                if left_out.len() < MAX_LEFT_OUT {
                    left_out.push(excerpt(&name).to_owned());
                }
            } else if let Some((_, field)) =
                NAME_FIELDS.iter().zip(&mut fields).find(|(known, _)| **known == name)
            {
                *field = Some(value);
            }
        }
        let names =
            if target.endpoint.kind == Kind::Run { Names::read(headers, fields)? } else { Names::default() };
        let key = idempotency_key(&target, headers)?;
        let idempotency = key.map(|key| {
            let head = (target.endpoint.path, &target.id, &names.session_header, &names.session_key);
            #[expect(clippy::expect_used, reason = "a tuple of strings always serializes")]
            let head = serde_json::to_vec(&head).expect("strings are JSON");
            Idempotency {
                key: Fingerprint::of(key),
                request: Fingerprint::of_parts([&head[..], body.bytes()]),
            }
        });
        Ok((Self { target, query, idempotency, names, left_out }, body))
    }

    /// The memory that its names take, with the copies that go to the store and to Hermes.
    pub(crate) fn size(&self) -> usize {
        let Names { session_field, conversation, previous_response, .. } = &self.names;
        let names = [session_field, conversation, previous_response].into_iter().flatten();
        names.map(String::len).sum::<usize>().saturating_mul(3)
    }

    pub(crate) fn is_limited(&self) -> bool {
        is_limited(&self.target)
    }

    /// Forgetting a key could run the agent twice.
    pub(crate) fn durability(&self) -> Durability {
        if self.idempotency.is_some() { Durability::PowerLoss } else { Durability::ProcessCrash }
    }
}

impl Names {
    /// `fields` are the values of [`NAME_FIELDS`].
    fn read(headers: &HeaderMap, fields: [Option<Json>; 3]) -> Result<Self, Refusal> {
        let [session, conversation, previous] = fields;
        Ok(Self {
            session_header: header(headers, SESSION_ID)?,
            session_key: header(headers, SESSION_KEY)?,
            session_field: name(session, NAME_FIELDS[0])?,
            conversation: name(conversation, NAME_FIELDS[1])?,
            previous_response: name(previous, NAME_FIELDS[2])?,
        })
    }
}

/// Whether `rate` and `max_concurrent` apply. They never hold back a call that acts on a run.
pub(crate) fn is_limited(target: &Target) -> bool {
    target.endpoint.kind != Kind::Control
}

pub(crate) fn idempotency_key(target: &Target, headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let key = header(headers, "idempotency-key")?;
    Ok(if target.endpoint.method == Method::POST { key } else { None })
}

/// An empty header is no header.
fn header(headers: &HeaderMap, name: &str) -> Result<Option<String>, Refusal> {
    let mut values = headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()));
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(text)), None) => Ok(Some(text.trim()).filter(|text| !text.is_empty()).map(str::to_owned)),
        _ => Err(Outcome::BadRequest.public_message(format!("Give the {name} header once, in UTF-8"))),
    }
}

/// A string or a number. Null and the empty string name nothing.
fn name(value: Option<Json>, field: &str) -> Result<Option<String>, Refusal> {
    let text = value.map_or("null", Json::raw);
    match serde_json::from_str::<Option<String>>(text) {
        Ok(name) => Ok(name.filter(|name| !name.is_empty())),
        Err(_) if text.parse::<f64>().is_ok() => Ok(Some(text.to_owned())),
        Err(_) => Err(Outcome::BadPayload.public_message(format!("`{field}` must be a string"))),
    }
}
