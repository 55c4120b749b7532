//! Signing a request: as a route's sender would, for `send` and `selftest`, and as the guard does its
//! callbacks and notifications.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::message::{Parts, Quirk, TWILIO_BODY_HASH};
use super::{Credential, Header, Place, Request, Scheme, Timestamp, TimestampSource};
use crate::payload::{self, Path, Payload};
use crate::time::Time;

/// A request that is being built and signed.
#[derive(Clone, Debug)]
pub struct Draft {
    pub url: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Draft {
    /// Labels the body as JSON, unless it looks like a form.
    pub fn new(url: impl Into<String>, body: impl Into<Bytes>) -> Self {
        let (url, body) = (url.into(), body.into());
        let label = |label| HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(label))]);
        let form = label("application/x-www-form-urlencoded");
        let is_form = payload::is_form(&form, &body) && body.contains(&b'=');
        Self { url, headers: if is_form { form } else { label("application/json") }, body }
    }

    pub fn request(&self) -> Request<'_> {
        Request { headers: &self.headers, url: &self.url }
    }

    /// Puts an ID or an event type where the scheme will look for it.
    pub fn put(&mut self, place: &Place, text: &str) -> Result<(), String> {
        match place {
            Place::Header(header) => self.put_header(header, text),
            Place::Field(path) => self.put_field(path, text.into()),
        }
    }

    fn put_header(&mut self, header: &Header, text: &str) -> Result<(), String> {
        let value = HeaderValue::from_bytes(text.as_bytes())
            .map_err(|_| format!("{header} cannot hold control characters"))?;
        self.headers.insert(header.name.clone(), value);
        Ok(())
    }

    fn put_field(&mut self, path: &Path, value: Value) -> Result<(), String> {
        let no_room =
            || format!("this sender has a field {path}, for which the body has no room; send a JSON object");
        let mut root: Value = serde_json::from_slice(&self.body).map_err(|_| no_room())?;
        put_at(&mut root, path.steps(), &value).ok_or_else(no_room)?;
        self.body = root.to_string().into();
        Ok(())
    }
}

/// Makes what is missing on the way. At an array, a number picks an element and a name applies to all.
fn put_at(place: &mut Value, path: &[String], value: &Value) -> Option<()> {
    let Some((step, rest)) = path.split_first() else {
        place.clone_from(value);
        return Some(());
    };
    if place.is_null() {
        *place = if step == "0" { json!([null]) } else { json!({}) };
    }
    match (place, step.parse::<usize>()) {
        (Value::Array(elements), Ok(index)) => put_at(elements.get_mut(index)?, rest, value),
        (Value::Array(elements), Err(_)) => {
            elements.iter_mut().try_for_each(|element| put_at(element, path, value))
        }
        (place, _) => put_at(place.as_object_mut()?.entry(step).or_insert(Value::Null), rest, value),
    }
}

impl Scheme {
    pub fn sign(&self, credential: &Credential, mut draft: Draft, now: Time) -> Result<Draft, String> {
        let no_key = || format!("only the sender has the private key that signs for {}", self.name);
        if credential.key_set().is_some() {
            return Err(no_key());
        }
        let mut items = Vec::new();
        let mut written = String::new();
        if let Some(Timestamp { source, unit }) = &self.timestamp {
            written = unit.write(now);
            match source {
                TimestampSource::Header(headers) => {
                    if let Some(header) = headers.first() {
                        draft.put_header(header, &written)?;
                    }
                }
                TimestampSource::Item(prefix) => items.push(format!("{prefix}{written}")),
                TimestampSource::Field(path) => draft
                    .put_field(path, written.parse::<i64>().map_or(written.as_str().into(), Value::from))?,
            }
        }
        if self.quirk == Some(Quirk::Twilio) && !payload::is_form(&draft.headers, &draft.body) {
            let joint = if draft.url.contains('?') { '&' } else { '?' };
            draft.url += &format!("{joint}{TWILIO_BODY_HASH}={}", hex::encode(Sha256::digest(&draft.body)));
        }
        let signature = if self.is_token() {
            self.key.decode(credential.secret.expose_secret().as_bytes())
        } else {
            let id = Place::first(&self.id, &draft.headers, None).map(|(_, id)| id).unwrap_or_default();
            let body = self.signed_body(&draft.request(), &draft.body);
            let payload = self.with_signed_fields(&mut draft)?;
            let (url, id, timestamp) = (&*draft.url, id.as_bytes(), written.as_bytes());
            let messages =
                self.messages(Parts { url, id, timestamp, body: &body, payload: payload.as_ref() });
            credential.key.mac(messages.first().ok_or("the URL's bodySHA256 is not the body's")?)
        };
        items.push(format!("{}{}", self.prefix, self.encoding.encode(&signature.ok_or_else(no_key)?)));
        let value = items.join(&self.separator.map(String::from).unwrap_or_default());
        let place = self.field.clone().map(Place::Field).or(self.headers.first().cloned().map(Place::Header));
        place.map_or(Ok(()), |place| draft.put(&place, &value))?;
        Ok(draft)
    }

    /// The payload, for a scheme that signs fields of it. One that it lacks is taken for a nonce, and made up.
    fn with_signed_fields(&self, draft: &mut Draft) -> Result<Option<Payload>, String> {
        let read = |draft: &Draft| Payload::read(draft.body.clone(), &draft.headers, self.payload_form).ok();
        for path in self.signed.fields() {
            if read(draft).is_none_or(|payload| payload.text(path).is_none()) {
                draft.put_field(path, format!("{:032x}", fastrand::u128(..)).into())?;
            }
        }
        Ok(self.field.as_ref().and_then(|_| read(draft)))
    }
}
