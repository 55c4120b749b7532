//! Refuses a description of a scheme that could not work, or that would seem safer than it is.

use std::time::Duration;

use super::{
    Algorithm, Credential, Draft, Encoding, Handshake, Key, Place, Placeholder, Scheme, TimestampSource,
    Verifier,
};
use crate::time::Time;

/// Whether it is broken, and how to mend that.
type Rule = (bool, &'static str);

impl Scheme {
    pub fn validate(&self) -> Result<(), &'static str> {
        let rules = match (self.algorithm, &self.field) {
            (Algorithm::AwsSns, _) => vec![(
                !self.headers.is_empty() || self.field.is_some() || !self.signed.is_body_alone(),
                "aws-sns says where its signature is, and what is signed; remove `header`, `field` and `signed`",
            )],
            (_, Some(_)) => self.rules_for_field(),
            (_, None) => self.rules_for_header(),
        };
        match rules.into_iter().chain(self.rules_for_all()).find(|(broken, _)| *broken) {
            Some((_, message)) => Err(message),
            None => Ok(()),
        }
    }

    fn rules_for_header(&self) -> Vec<Rule> {
        let source = self.timestamp.as_ref().map(|timestamp| &timestamp.source);
        let timestamp_in_header =
            matches!(source, Some(TimestampSource::Header(_) | TimestampSource::Item(_)));
        let id_in_header =
            !self.id.is_empty() && self.id.iter().all(|place| matches!(place, Place::Header(_)));
        vec![
            (
                self.headers.is_empty(),
                "`header` must name the header that holds the signature, or `field` its place in the body",
            ),
            (!self.signed.has(Placeholder::Body), "`signed` must contain {body}"),
            (
                self.signed.fields().next().is_some(),
                "{body} covers every field; remove {field:…} from `signed`",
            ),
            self.token_signs_nothing(),
            (
                self.signed.has(Placeholder::Timestamp) && !timestamp_in_header,
                "`signed` contains {timestamp}; say where it is, as in timestamp = { header = \"X-Time\" }",
            ),
            (
                timestamp_in_header && !self.signed.has(Placeholder::Timestamp),
                "anyone can change a timestamp that is not signed; add {timestamp} to `signed`, or remove `timestamp`",
            ),
            (
                matches!(source, Some(TimestampSource::Item(_))) && self.separator.is_none(),
                "a timestamp `item` needs the `separator` between the header's items",
            ),
            (
                self.signed.has(Placeholder::Id) && !id_in_header,
                "`signed` contains {id}; say which header holds it, as in id = { header = \"X-Id\" }",
            ),
        ]
    }

    /// A signature in the body cannot cover the body. So it must go stale, and be good for one request only.
    fn rules_for_field(&self) -> Vec<Rule> {
        let source = self.timestamp.as_ref().map(|timestamp| &timestamp.source);
        let is_for_one_request = matches!(source, Some(TimestampSource::Field(_)))
            && self.signed.has(Placeholder::Timestamp)
            && self.signed.fields().next().is_some();
        let is_signature = !self.is_token();
        vec![
            (!self.headers.is_empty(), "a signature is in a `header` or in a `field`; remove one"),
            (self.algorithm == Algorithm::Jwt, "a JWT must come in a `header`"),
            self.token_signs_nothing(),
            (
                is_signature
                    && (self.signed.has(Placeholder::Body)
                        || self.signed.has(Placeholder::Id)
                        || !is_for_one_request),
                "a signature in the body covers a timestamp and fields of it, as in signed = \"{timestamp}{field:nonce}\" with timestamp = { field = \"time\" }",
            ),
        ]
    }

    fn token_signs_nothing(&self) -> Rule {
        (
            self.is_token() && (self.timestamp.is_some() || !self.signed.is_body_alone()),
            "a token signs nothing; remove `signed` and `timestamp`",
        )
    }

    fn rules_for_all(&self) -> [Rule; 8] {
        let is_jwt = self.algorithm == Algorithm::Jwt;
        [
            (
                !self.is_token() && self.encoding == Encoding::Text,
                "a signature's `encoding` is \"hex\" or \"base64\"",
            ),
            (
                self.success.is_some_and(|status| !(200..300).contains(&status)),
                "`success` must be a 2xx status",
            ),
            (
                self.separator.is_some_and(|c| !c.is_ascii() || self.encoding.may_write(c)),
                "`separator` must be an ASCII mark that no signature contains, such as \",\"",
            ),
            (
                !is_jwt && (!self.claims.0.is_empty() || self.subject_claim.is_some()),
                "`claims` and `subject_claim` are for algorithm = \"jwt\"; remove them",
            ),
            (
                self.keys_url.is_some() && !self.algorithm.takes_key_set(),
                "`keys_url` is for \"jwt\", \"ecdsa\" and \"rsa-sha256\"; remove it",
            ),
            (
                (self.handshake == Some(Handshake::AwsSns)) != (self.algorithm == Algorithm::AwsSns),
                "\"aws-sns\" is both the `algorithm` and the `handshake`, or neither",
            ),
            (
                self.enrols() && self.algorithm.is_public(),
                "this `handshake` delivers a secret, and not a public key",
            ),
            (
                !is_jwt && self.algorithm != Algorithm::AwsSns && !self.verifies_itself(),
                "a request in this form could never be verified; give the signature a header of its own, and keep `separator` and leading spaces out of `prefix` and `item`",
            ),
        ]
    }

    /// Signs a sample and checks it, which catches settings that conflict with each other.
    fn verifies_itself(&self) -> bool {
        // There is no private key to sign with, so an HMAC stands in.
        let algorithm = if self.algorithm.is_public() { Algorithm::Sha512 } else { self.algorithm };
        let scheme = Self { algorithm, ..self.clone() };
        let secret = self.key.encode(b"sample").into();
        let credential = Credential::new(secret, Time::NEVER, Key::new(algorithm, b"sample"));
        let now = Time::now();
        let mut draft = Draft::new("https://example.com/", "{}");
        if let Some(place @ Place::Header(_)) = self.id.first() {
            let _ = draft.put(place, "sample");
        }
        scheme.sign(&credential, draft, now).is_ok_and(|draft| {
            let verifier = Verifier { scheme, credentials: vec![credential], tolerance: Duration::ZERO };
            verifier.check(&draft.request(), &draft.body, now).is_ok()
        })
    }
}
