//! CORS: which web pages may call the API from a browser.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderValue, Method, StatusCode};

use super::answers;
use crate::answer::Answer;
use crate::config::{Client, Config};
use crate::hermes::api::Target;
use crate::outcome::{Outcome, Refusal};
use crate::transport::Exchange;

const EXPOSED: &str = "Retry-After, X-Should-Retry, Idempotency-Replayed, X-Hermes-Session-Id, \
    X-Hermes-Session-Key, X-Hermes-Completed, X-Hermes-Partial, X-Hermes-Error";

/// The origin of the page that sent a request.
pub(super) enum Origin {
    /// No page sent it.
    Absent,
    Unlisted,
    /// In the `allow_origins` of at least one client.
    Listed(HeaderValue),
}

impl Origin {
    pub(super) fn of(config: &Config, exchange: &Exchange) -> Self {
        match exchange.headers().get(ORIGIN) {
            None => Self::Absent,
            Some(origin) if config.clients.values().any(|client| lists(client, origin)) => {
                Self::Listed(origin.clone())
            }
            Some(_) => Self::Unlisted,
        }
    }

    /// The answer, if the request is a preflight. That has no key, and so is allowed for any client's origin.
    pub(super) fn preflight(&self, exchange: &Exchange, targets: &[Target]) -> Option<Answer> {
        let headers = exchange.headers();
        if exchange.head().method != Method::OPTIONS || !headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD) {
            return None;
        }
        if !matches!(self, Self::Listed(_)) {
            let refusal =
                Outcome::BadKey.log_detail("a preflight from an origin in no client's allow_origins");
            return Some(answers::from_refusal(&refusal));
        }
        let mut answer = Answer::text(Outcome::Handshake, "").with_status(StatusCode::NO_CONTENT);
        answer.headers.extend(answers::methods(targets).map(|all| (ACCESS_CONTROL_ALLOW_METHODS, all)));
        // SDKs add headers of their own. Any is harmless, since only a few go on to Hermes.
        let asked = headers.get(ACCESS_CONTROL_REQUEST_HEADERS);
        answer.headers.extend(asked.map(|asked| (ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())));
        Some(answer.with_header(ACCESS_CONTROL_MAX_AGE, "600"))
    }

    /// Programs send an `Origin` too, so a client with no `allow_origins` may send any, except one that
    /// another client lists: that one passes the preflight, and so a web page could use it.
    pub(super) fn require_for(&self, client: &Client) -> Result<(), Refusal> {
        let is_allowed = match self {
            Self::Absent => true,
            Self::Unlisted => client.allow_origins.is_empty(),
            Self::Listed(origin) => lists(client, origin),
        };
        if !is_allowed {
            return Err(Outcome::Forbidden.public_message("This origin is not in the key's allow_origins"));
        }
        Ok(())
    }

    /// Lets a listed page read `answer`, a refusal included.
    pub(super) fn expose(&self, mut answer: Answer) -> Answer {
        let Self::Listed(origin) = self else { return answer };
        answer.headers.push((ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone()));
        answer.with_header(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED).with_header(VARY, "Origin")
    }
}

fn lists(client: &Client, origin: &HeaderValue) -> bool {
    client.allow_origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
}
