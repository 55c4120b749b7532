//! The body of an API call.

use bytes::Bytes;

use super::json::write_string;
use super::{Json, Payload, View};
use crate::outcome::{Outcome, Refusal};

/// One object of strict JSON in UTF-8, or no bytes at all.
#[derive(Debug)]
pub(crate) struct Object(Bytes);

impl Object {
    pub(crate) fn read(body: Bytes) -> Result<Self, Refusal> {
        if body.is_empty() {
            return Ok(Self(body));
        }
        match Payload::from_json(body)? {
            Payload { rewritten: true, .. } => {
                Err(Outcome::BadPayload.public_message("The body must be a JSON object"))
            }
            Payload { view: View::Strict(strict), .. } => Ok(Self(strict.into())),
            Payload { body, .. } => Ok(Self(body)),
        }
    }

    pub(crate) fn root(&self) -> Json<'_> {
        Json::new(str::from_utf8(&self.0).unwrap_or_default())
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The same object, with these strings in place of all members of their names.
    pub(crate) fn with(&self, changes: &[(&str, String)]) -> Self {
        // Eight bytes are enough for a member's quotes, colon and comma.
        let added: usize = changes.iter().flat_map(|(name, text)| [name.len(), text.len(), 8]).sum();
        let mut out = Vec::with_capacity(self.0.len().saturating_add(added));
        out.push(b'{');
        for (name, value) in self.root().members() {
            let plain = name.string();
            if changes.iter().all(|(changed, _)| plain.as_deref() != Some(changed)) {
                name.write(&mut out);
                out.push(b':');
                value.write(&mut out);
                out.push(b',');
            }
        }
        for (name, text) in changes {
            write_string(name, &mut out);
            out.push(b':');
            write_string(text, &mut out);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
        Self(out.into())
    }
}
