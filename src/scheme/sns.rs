//! Amazon SNS, which signs certain fields of its message with a key that all of its customers share.

use std::collections::BTreeMap;

use bytes::Bytes;
use url::Url;

use super::{Credential, Encoding, KeySet, Unit, Verified, Verifier};
use crate::fingerprint::{Fingerprint, excerpt};
use crate::outcome::Outcome::{BadSignature, MalformedSignature, MissingSignature};
use crate::outcome::Refusal;
use crate::payload::Json;
use crate::time::Time;

const TYPES: [&str; 3] = ["Notification", "SubscriptionConfirmation", "UnsubscribeConfirmation"];
const CERTIFICATE_FIELD: &str = "SigningCertURL";
const CERTIFICATE_PREFIX: &str = "SimpleNotificationService-";

/// A topic whose messages a route takes.
#[derive(Clone, Debug)]
pub struct Topic {
    pub arn: String,
    /// Where SNS is in the topic's region. The guard asks no other host on the topic's behalf.
    pub service: Url,
}

/// A message that is well-formed, but not yet verified.
struct Message {
    /// The signed fields, which sort in the order in which they are signed.
    signed: BTreeMap<&'static str, String>,
    signature: Vec<u8>,
    is_sha1: bool,
}

impl Topic {
    pub fn parse(arn: &str) -> Result<Self, String> {
        let is_plain = |part: &str| {
            !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let service = match *Vec::from_iter(arn.split(':')) {
            ["arn", partition, "sns", region, account, name]
                if [region, account, name].into_iter().all(is_plain) =>
            {
                let country = if partition == "aws-cn" { ".cn" } else { "" };
                format!("https://sns.{region}.amazonaws.com{country}/").parse().ok()
            }
            _ => None,
        };
        let hint = "write the topic's ARN, like \"arn:aws:sns:eu-west-1:123456789012:orders\"";
        Ok(Self { arn: arn.to_owned(), service: service.ok_or(hint)? })
    }

    /// The URL of the certificate that a message names, if that is one of SNS's, on the host of one of `topics`.
    pub fn certificate_for(topics: &[Self], body: &[u8]) -> Option<Url> {
        let url = Json::start_of(body).member(CERTIFICATE_FIELD)?.text()?;
        let file = topics.iter().find_map(|topic| url.strip_prefix(topic.service.as_str()))?;
        let id = file.strip_prefix(CERTIFICATE_PREFIX)?.strip_suffix(".pem")?;
        let is_plain = id.len() <= 64 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if is_plain { url.parse().ok() } else { None }
    }

    /// What a message's `SubscribeURL` holds, but made here.
    pub(crate) fn confirmation(&self, token: &str) -> Url {
        let mut url = self.service.clone();
        let query = [("Action", "ConfirmSubscription"), ("TopicArn", &self.arn), ("Token", token)];
        url.query_pairs_mut().extend_pairs(query);
        url
    }
}

impl Verifier {
    /// Where the certificates go that messages name, if the route fetches any.
    pub(crate) fn named_keys(&self) -> Option<&KeySet> {
        self.credentials
            .iter()
            .filter_map(Credential::key_set)
            .find(|keys| keys.is_named_by_sender)
            .map(|keys| &**keys)
    }

    /// Only the signed fields go on.
    pub(super) fn verify_sns(&self, body: &[u8], now: Time) -> Result<Verified, Refusal> {
        let Message { signed, signature, is_sha1 } = Message::read(Json::start_of(body))?;
        let field = |name| signed.get(name).map_or("", String::as_str);
        if !self.scheme.topics.iter().any(|topic| topic.arn == field("TopicArn")) {
            let detail =
                format!("its topic is {:?}, which the route does not take", excerpt(field("TopicArn")));
            return Err(BadSignature.log_detail(detail));
        }
        let message = Vec::from_iter(signed.iter().flat_map(|(name, value)| [*name, "\n", value, "\n"]));
        let offered = [signature];
        let matched = self.live(now).find(|(_, credential)| match credential.key_set() {
            Some(keys) if is_sha1 => keys.accepts_rsa_sha1(&message, &offered),
            _ => credential.key.accepts(&message, &offered),
        });
        let (credential, _) = matched.ok_or_else(|| {
            let is_fetched = |url: Url| self.named_keys().is_some_and(|keys| keys.has(url.as_str()));
            match self.named_keys() {
                Some(_) if !Topic::certificate_for(&self.scheme.topics, body).is_some_and(is_fetched) => BadSignature.log_detail(
                    "its certificate has not been fetched: only the running guard does that, from the host of the route's topic",
                ),
                _ => self.no_match(now),
            }
        })?;
        let (_, signed_at) = self.check_timestamp(Some(field("Timestamp").as_bytes()), Unit::Rfc3339, now)?;
        Ok(Verified {
            credential,
            body: Bytes::from(serde_json::json!(signed).to_string()),
            content: Some(Fingerprint::of_parts(&message)),
            stale_at: Some(self.stale_at(signed_at)),
            proofs: Vec::new(),
        })
    }
}

impl Message {
    fn read(root: Json) -> Result<Self, Refusal> {
        const NAMES: [&str; 10] = [
            "Signature",
            "SignatureVersion",
            "Message",
            "MessageId",
            "Subject",
            "SubscribeURL",
            "Timestamp",
            "Token",
            "TopicArn",
            "Type",
        ];
        let fields = NAMES.into_iter().zip(root.pick(NAMES));
        let mut signed = BTreeMap::from_iter(
            fields.filter_map(|(name, value)| Some((name, value?.string()?.into_owned()))),
        );
        let signature = signed.remove("Signature").ok_or(
            MissingSignature
                .log_detail("the body has no Signature; turn the subscription's raw message delivery off"),
        )?;
        let signature = Encoding::Base64.decode(signature.as_bytes());
        let signature = signature.ok_or(MalformedSignature.log_detail("the signature is not base64"))?;
        let is_sha1 = match signed.remove("SignatureVersion").as_deref() {
            Some("1") => true,
            Some("2") => false,
            _ => return Err(MalformedSignature.log_detail("SignatureVersion is neither 1 nor 2")),
        };
        // The fields are joined by newlines, so one in any but the first would let them be cut elsewhere.
        let is_whole = ["Message", "MessageId", "Timestamp"].iter().all(|name| signed.contains_key(name))
            && signed.get("Type").is_some_and(|kind| TYPES.contains(&kind.as_str()))
            && signed.iter().all(|(name, value)| *name == "Message" || !value.contains('\n'));
        if !is_whole {
            return Err(MalformedSignature.log_detail("the body is not an SNS message"));
        }
        Ok(Self { signed, signature, is_sha1 })
    }
}
