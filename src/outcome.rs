//! How a request ends: one word, which is its `reason` or `status`, its log `outcome` and its
//! metric label.

use std::borrow::Cow;
use std::time::Duration;

use http::StatusCode;
use strum::{EnumCount, EnumIter, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// For what is not an event: an API call, or a health check.
    Ok,
    /// A 2xx of Hermes's API that reports a failed run.
    RunFailed,
    Accepted,
    Coalesced,
    Delivered,
    Ignored,
    /// Hermes's route script chose to drop the event, or crashed. Hermes does not say which.
    ScriptDropped,
    Duplicate,
    Queued,
    Handshake,
    BadRequest,
    BadPayload,
    MissingSignature,
    MalformedSignature,
    BadSignature,
    StaleTimestamp,
    BadKey,
    BadCertificate,
    Forbidden,
    UnknownRoute,
    NotFound,
    MethodNotAllowed,
    Timeout,
    Replay,
    IdConflict,
    IdempotencyKeyConflict,
    OutcomeUnknown,
    TooLarge,
    UnsupportedEncoding,
    HeadersTooLarge,
    RateLimited,
    RunLimited,
    HermesRateLimited,
    HermesFailed,
    HermesRefused,
    HermesUnavailable,
    StoreUnavailable,
    /// The sender's public keys cannot be had, so its request can be neither taken nor called forged.
    KeysUnavailable,
    QueueFull,
    Overloaded,
    HermesTimeout,
}

impl Outcome {
    /// How a request can end before it is known to be for any route.
    pub const WITHOUT_ROUTE: [Self; 6] = [
        Self::BadRequest,
        Self::UnknownRoute,
        Self::MethodNotAllowed,
        Self::Timeout,
        Self::HeadersTooLarge,
        Self::Overloaded,
    ];

    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn status(self) -> StatusCode {
        self.status_and_message().0
    }

    pub fn is_auth_failure(self) -> bool {
        self.status() == StatusCode::UNAUTHORIZED
    }

    /// Whether a request to a webhook route can end this way.
    pub fn is_for_webhooks(self) -> bool {
        use Outcome::*;
        !matches!(
            self,
            Ok | RunFailed
                | NotFound
                | IdempotencyKeyConflict
                | OutcomeUnknown
                | BadKey
                | UnknownRoute
                | HeadersTooLarge
        )
    }

    /// Whether a known client's API call can end this way.
    pub fn is_for_clients(self) -> bool {
        use Outcome::*;
        let for_events = matches!(
            self,
            Accepted
                | Coalesced
                | ScriptDropped
                | Delivered
                | Ignored
                | Queued
                | Handshake
                | Replay
                | IdConflict
                | QueueFull
                | KeysUnavailable
                | RunLimited
        );
        !for_events && !self.is_auth_failure() && self != HeadersTooLarge
    }

    fn status_and_message(self) -> (StatusCode, &'static str) {
        use StatusCode as S;
        match self {
            Self::Accepted | Self::Coalesced => (S::ACCEPTED, "Accepted"),
            Self::Ok
            | Self::RunFailed
            | Self::Delivered
            | Self::Ignored
            | Self::ScriptDropped
            | Self::Duplicate
            | Self::Queued
            | Self::Handshake => (S::OK, "OK"),
            Self::BadRequest => (S::BAD_REQUEST, "Bad request"),
            Self::BadPayload => (S::BAD_REQUEST, "Cannot parse body"),
            Self::MissingSignature | Self::MalformedSignature | Self::BadSignature | Self::StaleTimestamp => {
                (S::UNAUTHORIZED, "Invalid signature")
            }
            Self::BadKey => (S::UNAUTHORIZED, "Invalid API key"),
            Self::BadCertificate => (S::UNAUTHORIZED, "Missing or invalid client certificate"),
            Self::Forbidden => (S::FORBIDDEN, "Forbidden"),
            Self::UnknownRoute => (S::NOT_FOUND, "Unknown route"),
            Self::NotFound => (S::NOT_FOUND, "Not found"),
            Self::MethodNotAllowed => (S::METHOD_NOT_ALLOWED, "Method not allowed"),
            Self::Timeout => (S::REQUEST_TIMEOUT, "Request took too long to arrive"),
            Self::Replay => (S::CONFLICT, "Replayed request"),
            Self::IdConflict => (S::CONFLICT, "Delivery ID already used"),
            Self::IdempotencyKeyConflict => (S::CONFLICT, "This Idempotency-Key came with another request"),
            Self::OutcomeUnknown => {
                (S::CONFLICT, "The first call with this Idempotency-Key was cut off, and may have run")
            }
            Self::TooLarge => (S::PAYLOAD_TOO_LARGE, "Payload too large"),
            Self::UnsupportedEncoding => (S::UNSUPPORTED_MEDIA_TYPE, "Unsupported Content-Encoding"),
            Self::HeadersTooLarge => (S::REQUEST_HEADER_FIELDS_TOO_LARGE, "Request headers too large"),
            Self::RateLimited | Self::HermesRateLimited => (S::TOO_MANY_REQUESTS, "Rate limit exceeded"),
            Self::RunLimited => (S::TOO_MANY_REQUESTS, "The limit on agent runs is reached"),
            Self::HermesFailed => (S::BAD_GATEWAY, "Hermes failed"),
            Self::HermesRefused => (S::BAD_GATEWAY, "Hermes refused the guard's request"),
            Self::HermesUnavailable => (S::SERVICE_UNAVAILABLE, "Hermes is unavailable"),
            Self::StoreUnavailable => (S::SERVICE_UNAVAILABLE, "The store is unavailable"),
            Self::KeysUnavailable => (S::SERVICE_UNAVAILABLE, "The sender's keys are unavailable"),
            Self::QueueFull => (S::SERVICE_UNAVAILABLE, "The queue is full"),
            Self::Overloaded => (S::SERVICE_UNAVAILABLE, "Overloaded"),
            Self::HermesTimeout => (S::GATEWAY_TIMEOUT, "Hermes did not answer; the outcome is unknown"),
        }
    }

    /// A refusal with a cause that only the operator is told.
    pub fn log_detail(self, detail: impl Into<Cow<'static, str>>) -> Refusal {
        Refusal { detail: detail.into(), ..self.into() }
    }

    /// A refusal with a cause that the sender is told too.
    pub fn public_message(self, message: impl Into<Cow<'static, str>>) -> Refusal {
        let message = message.into();
        Refusal { message: message.clone(), ..self.log_detail(message) }
    }
}

/// Why a request goes no further. Neither text ever holds a secret, a signature or a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub outcome: Outcome,
    /// For the sender.
    pub message: Cow<'static, str>,
    /// For the log.
    pub detail: Cow<'static, str>,
    wait: Duration,
}

impl Refusal {
    pub fn with_retry_after(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// The `Retry-After` value, in whole seconds rounded up, for the statuses that carry one.
    pub fn retry_after(&self) -> Option<u64> {
        matches!(self.outcome.status().as_u16(), 429 | 503)
            .then(|| self.wait.as_secs().saturating_add(u64::from(self.wait.subsec_nanos() > 0)))
    }
}

impl From<Outcome> for Refusal {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            message: outcome.status_and_message().1.into(),
            detail: "".into(),
            wait: Duration::from_secs(5),
        }
    }
}

/// Why a TLS handshake came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TlsFailure {
    NotTls,
    CertificateRejected,
    Incompatible,
    Closed,
    Timeout,
    Other,
}

impl TlsFailure {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::NotTls => "what came is not TLS; a sender or tunnel may be using http:// for https://",
            Self::CertificateRejected => {
                "the sender refused the certificate: it may be self-signed, expired, for another name, or lack its chain"
            }
            Self::Incompatible => {
                "the sender has no TLS version, cipher or protocol in common with the guard"
            }
            Self::Closed => {
                "the sender hung up during the handshake, as some do when they refuse the certificate"
            }
            Self::Timeout => "the handshake did not end within header_timeout",
            Self::Other => "the handshake broke the protocol, or there is no certificate yet",
        }
    }
}
