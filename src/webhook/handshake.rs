//! The requests with which senders test an endpoint. They are answered here and never forwarded.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::X_CONTENT_TYPE_OPTIONS;
use http::{Method, StatusCode};
use serde_json::json;
use url::Url;

use super::enrolment::NOTION_FIELD;
use crate::answer::Answer;
use crate::config::Route;
use crate::outcome::{Outcome, Refusal};
use crate::payload::{Json, Payload};
use crate::scheme::{Handshake, Key, Topic};

/// Microsoft Graph's are about 120 bytes.
const MAX_VALIDATION_TOKEN: usize = 2 << 10;

/// The answer, if this payload is the handshake. `key` is the one that verified it.
pub fn answer(handshake: Handshake, payload: &Payload, key: &Key) -> Option<Answer> {
    let root = payload.root();
    let text = |name| root.member(name).and_then(Json::text);
    let answer = |body| Answer::json(Outcome::Handshake, &body);
    match handshake {
        Handshake::Slack if text("type").as_deref() == Some("url_verification") => {
            Some(answer(json!({ "challenge": text("challenge") })))
        }
        Handshake::Slack if text("ssl_check").is_some() => Some(answer(json!({ "status": "handshake" }))),
        // This signs text with the key that signs events, so the request must be authentic.
        Handshake::Zoom if text("event")? == "endpoint.url_validation" => {
            let token = root.member("payload").and_then(|inner| inner.member("plainToken")?.text());
            let proof = token.as_ref().and_then(|token| key.mac(&[token])).map(hex::encode);
            Some(answer(json!({ "plainToken": token, "encryptedToken": proof })))
        }
        // Type 1 is an event on an events endpoint, but the ping on an interactions one.
        Handshake::Discord => match &*text("type")? {
            "0" => Some(answer(json!({})).with_status(StatusCode::NO_CONTENT)),
            "1" if root.member("event").is_none() => Some(answer(json!({ "type": 1 }))),
            _ => None,
        },
        Handshake::Asana if root.member("events")?.elements()?.next().is_none() => Some(plain("")),
        Handshake::Notion if root.member(NOTION_FIELD).is_some() => Some(plain("")),
        Handshake::AwsSns if text("Type")? != "Notification" => Some(plain("")),
        _ => None,
    }
}

/// The URL that confirms a subscription, if this authentic message from SNS asks for that.
pub(super) fn confirmation(topics: &[Topic], payload: &Payload) -> Option<Url> {
    if topics.is_empty() {
        return None;
    }
    let [kind, arn, token] = payload.root().pick(["Type", "TopicArn", "Token"]).map(|field| field?.text());
    let topic = topics.iter().find(|topic| Some(&topic.arn) == arn.as_ref())?;
    (kind? == "SubscriptionConfirmation").then_some(topic.confirmation(&token?))
}

/// A handshake that is not signed, and needs no body.
pub(super) enum Probe<'a> {
    Head,
    Validation(Cow<'a, str>),
    /// Meta's: its challenge goes back only to a caller who knows the verify token.
    Subscribe {
        query: &'a str,
        verify_token: &'a Key,
    },
}

impl<'a> Probe<'a> {
    pub(super) fn of(route: &'a Route, method: &Method, query: &'a str) -> Option<Self> {
        match (route.scheme().handshake, method) {
            (Some(Handshake::Head), &Method::HEAD) => Some(Self::Head),
            (_, &Method::HEAD) if route.scheme().is_auto() => Some(Self::Head),
            (Some(Handshake::Msgraph), &Method::POST) => {
                parameter(query, "validationToken").map(Self::Validation)
            }
            (Some(Handshake::Meta), &Method::GET) => {
                Some(Self::Subscribe { query, verify_token: route.verify_token.as_ref()? })
            }
            _ => None,
        }
    }

    /// Whether only the sender gets its answer.
    pub(super) fn proves_sender(&self) -> bool {
        matches!(self, Self::Subscribe { .. })
    }

    pub(super) fn answer(&self) -> Result<Answer, Refusal> {
        match self {
            Self::Head => Ok(plain("")),
            Self::Validation(token) if token.len() <= MAX_VALIDATION_TOKEN => Ok(plain(token.to_string())),
            Self::Validation(_) => Err(Outcome::BadRequest.public_message("The validationToken is too long")),
            Self::Subscribe { query, verify_token } => {
                require_token(query, "hub.verify_token", verify_token)?;
                match (parameter(query, "hub.mode").as_deref(), parameter(query, "hub.challenge")) {
                    (Some("subscribe"), Some(challenge)) => Ok(plain(challenge.into_owned())),
                    _ => {
                        Err(Outcome::BadRequest
                            .public_message("Expected hub.mode=subscribe and a hub.challenge"))
                    }
                }
            }
        }
    }
}

/// Refuses a URL whose parameter `name` is not the route's `verify_token`.
pub(super) fn require_token(query: &str, name: &str, verify_token: &Key) -> Result<(), Refusal> {
    let token =
        parameter(query, name).ok_or_else(|| Outcome::MissingSignature.log_detail(format!("no {name}")))?;
    // A token that was pasted into a URL as it is has had each `+` read as a space.
    let offered = [token.replace(' ', "+").into_bytes(), token.into_owned().into_bytes()];
    if !verify_token.accepts(&[b""], &offered) {
        return Err(Outcome::BadSignature.log_detail(format!("{name} is not the route's verify_token")));
    }
    Ok(())
}

/// No browser takes it for a page, though a stranger may have written it.
pub(super) fn plain(text: impl Into<Bytes>) -> Answer {
    Answer::text(Outcome::Handshake, text).with_header(X_CONTENT_TYPE_OPTIONS, "nosniff")
}

fn parameter<'a>(query: &'a str, name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value)
}
