//! Every secret that a configuration holds, so that none is shown back from a request.

use std::fmt;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use secrecy::{ExposeSecret, SecretString};

#[derive(Clone, Default)]
pub struct KnownSecrets {
    secrets: Vec<SecretString>,
    /// One pass over a text, however many routes there are. Made when it is first needed.
    finder: OnceLock<Option<AhoCorasick>>,
}

impl KnownSecrets {
    pub(super) fn add(&mut self, secret: &SecretString) {
        self.secrets.push(secret.clone());
        self.finder.take();
    }

    /// `text` with `mask` in place of each secret, as it is or as a URL, a form or JSON would spell it.
    pub(crate) fn replace(&self, text: &str, mask: &str) -> String {
        let Some(finder) = self.finder.get_or_init(|| self.build_finder()) else { return mask.into() };
        let mut replaced = String::new();
        finder.replace_all_with(text, &mut replaced, |_, _, replaced| {
            replaced.push_str(mask);
            true
        });
        replaced
    }

    fn build_finder(&self) -> Option<AhoCorasick> {
        let spellings = |secret: &str| {
            let encoded = String::from_iter(form_urlencoded::byte_serialize(secret.as_bytes()));
            let escaped = secret.replace('\\', "\\\\").replace('"', "\\\"");
            [secret.to_owned(), encoded.replace('+', "%20"), encoded, escaped.replace('/', "\\/"), escaped]
        };
        let secrets = self.secrets.iter().map(|secret| secret.expose_secret().trim());
        let patterns = secrets.filter(|secret| !secret.is_empty()).flat_map(spellings);
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).ascii_case_insensitive(true).build(patterns).ok()
    }
}

impl fmt::Debug for KnownSecrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KnownSecrets").finish_non_exhaustive()
    }
}
