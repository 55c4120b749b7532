//! Signing as a sender would, for `send` and `selftest`.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use secrecy::ExposeSecret;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::message::{Quirk, TWILIO_BODY_HASH};
use super::{Credential, Header, Place, Request, Scheme, Timestamp, TimestampSource};
use crate::payload::{self, Path};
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
        let field = path.steps().iter().try_fold(&mut root, |object, step| {
            Some(object.as_object_mut()?.entry(step).or_insert_with(|| serde_json::json!({})))
        });
        *field.ok_or_else(no_room)? = value;
        self.body = root.to_string().into();
        Ok(())
    }
}

impl Scheme {
    pub fn sign(&self, credential: &Credential, mut draft: Draft, now: Time) -> Result<Draft, String> {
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
            let messages = self.messages(&draft.url, id.as_bytes(), written.as_bytes(), &body);
            credential.key.mac(messages.first().ok_or("the URL's bodySHA256 is not the body's")?)
        };
        let signature = signature
            .ok_or_else(|| format!("only the sender has the private key that signs for {}", self.name))?;
        items.push(format!("{}{}", self.prefix, self.encoding.encode(&signature)));
        let value = items.join(&self.separator.map(String::from).unwrap_or_default());
        if let Some(header) = self.headers.first() {
            draft.put_header(header, &value)?;
        }
        Ok(draft)
    }
}
