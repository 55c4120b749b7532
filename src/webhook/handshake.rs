//! The requests with which senders test an endpoint. They are answered here and never forwarded.

use http::StatusCode;
use http::header::X_CONTENT_TYPE_OPTIONS;
use serde_json::json;

use crate::answer::Answer;
use crate::outcome::{Outcome, Refusal};
use crate::payload::{Json, Payload};
use crate::scheme::{Handshake, Key};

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
        _ => None,
    }
}

/// Meta's GET: its challenge goes back only to a caller who knows the verify token.
pub(crate) fn subscribe(query: &str, verify_token: &Key) -> Result<Answer, Refusal> {
    let parameter =
        |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value);
    let token =
        parameter("hub.verify_token").ok_or(Outcome::MissingSignature.log_detail("no hub.verify_token"))?;
    if !verify_token.accepts(&[b""], &[token.as_bytes().to_vec()]) {
        return Err(Outcome::BadSignature.log_detail("hub.verify_token is not the route's verify_token"));
    }
    let mode = parameter("hub.mode");
    let (Some("subscribe"), Some(challenge)) = (mode.as_deref(), parameter("hub.challenge")) else {
        return Err(Outcome::BadRequest.public_message("Expected hub.mode=subscribe and a hub.challenge"));
    };
    Ok(Answer::text(Outcome::Handshake, challenge.into_owned())
        .with_header(X_CONTENT_TYPE_OPTIONS, "nosniff"))
}
