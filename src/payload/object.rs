//! The body of an API call.

use bytes::Bytes;

use super::json::write_string;
use super::{Json, Payload, View};
use crate::outcome::{Outcome, Refusal};

/// One object of strict JSON in UTF-8, or no bytes at all.
#[derive(Debug)]
pub(crate) struct Object(Bytes);

/// What becomes of a member's value.
pub(crate) enum Change {
    /// This string takes its place.
    Replace(String),
    /// This JSON is added to an array that has elements. Any other value stays as it is.
    Append(String),
}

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

    /// The same object with only the members that `keep` takes, and with `changes` made to those.
    /// Of a repeated name that is changed, only the last stays.
    pub(crate) fn rewritten(&self, keep: impl Fn(&str) -> bool, changes: &[(&str, Change)]) -> Self {
        // Eight bytes are enough for a member's quotes, colon and comma.
        let sizes =
            changes.iter().flat_map(|(_, Change::Replace(text) | Change::Append(text))| [text.len(), 8]);
        let mut out = Vec::with_capacity(self.0.len().saturating_add(sizes.sum()));
        let mut changed = vec![None; changes.len()];
        out.push(b'{');
        for (name, value) in self.root().members() {
            let Some(plain) = name.string().filter(|plain| keep(plain)) else { continue };
            if let Some((_, last)) = changes.iter().zip(&mut changed).find(|((name, _), _)| *name == plain) {
                *last = Some(value);
                continue;
            }
            name.write(&mut out);
            out.push(b':');
            value.write(&mut out);
            out.push(b',');
        }
        for ((name, change), value) in changes.iter().zip(changed) {
            let Some(value) = value else { continue };
            write_string(name, &mut out);
            out.push(b':');
            change.write(value, &mut out);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
        Self(out.into())
    }
}

impl Change {
    fn write(&self, old: Json, out: &mut Vec<u8>) {
        match self {
            Self::Replace(text) => write_string(text, out),
            Self::Append(element) => {
                old.write(out);
                if old.elements().is_some_and(|mut elements| elements.next().is_some()) {
                    out.pop();
                    out.extend([",", element, "]"].into_iter().flat_map(str::bytes));
                }
            }
        }
    }
}
