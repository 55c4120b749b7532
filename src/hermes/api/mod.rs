//! The endpoints of Hermes's API server, and the group that grants each.

pub(crate) mod capabilities;
mod failure;
mod fields;
mod messages;

use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub(crate) use self::failure::is_failed_run;
pub(crate) use self::messages::{NAME_FIELDS, PASSED_BACK, created_id, invisible_message, outcome_of};

pub(crate) const SESSION_ID: &str = "x-hermes-session-id";
pub(crate) const SESSION_KEY: &str = "x-hermes-session-key";

const UNSAFE_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Group {
    Models,
    Chat,
    Responses,
    Runs,
    Approvals,
    Sessions,
    Jobs,
    Inventory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    /// Starts an agent run.
    Run,
    /// Steers a run or lets it end, so it must get through while its client is at its limits.
    Control,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub method: Method,
    /// `*` stands for an ID.
    pub path: &'static str,
    pub group: Group,
    pub kind: Kind,
}

/// `/api/cron/fire` and `/api/platforms/*/events` are left out: they do not take the API key.
static ENDPOINTS: [Endpoint; 33] = {
    use Group::*;
    use Kind::*;
    const fn row(method: Method, path: &'static str, group: Group, kind: Kind) -> Endpoint {
        Endpoint { method, path, group, kind }
    }
    [
        row(Method::GET, "/v1/models", Models, Plain),
        row(Method::GET, capabilities::PATH, Models, Plain),
        row(Method::GET, "/v1/health", Models, Plain),
        row(Method::POST, "/v1/chat/completions", Chat, Run),
        row(Method::POST, "/v1/responses", Responses, Run),
        row(Method::GET, "/v1/responses/*", Responses, Plain),
        row(Method::DELETE, "/v1/responses/*", Responses, Plain),
        row(Method::POST, "/v1/runs", Runs, Run),
        row(Method::GET, "/v1/runs/*", Runs, Plain),
        row(Method::GET, "/v1/runs/*/events", Runs, Plain),
        row(Method::POST, "/v1/runs/*/stop", Runs, Control),
        row(Method::POST, "/v1/runs/*/steer", Runs, Control),
        row(Method::POST, "/v1/runs/*/approval", Approvals, Control),
        row(Method::GET, "/api/sessions", Sessions, Plain),
        row(Method::POST, "/api/sessions", Sessions, Plain),
        row(Method::GET, "/api/sessions/*", Sessions, Plain),
        row(Method::PATCH, "/api/sessions/*", Sessions, Plain),
        row(Method::DELETE, "/api/sessions/*", Sessions, Plain),
        row(Method::GET, "/api/sessions/*/messages", Sessions, Plain),
        row(Method::POST, "/api/sessions/*/fork", Sessions, Plain),
        row(Method::POST, "/api/sessions/*/chat", Sessions, Run),
        row(Method::POST, "/api/sessions/*/chat/stream", Sessions, Run),
        row(Method::GET, "/api/jobs", Jobs, Plain),
        row(Method::POST, "/api/jobs", Jobs, Plain),
        row(Method::GET, "/api/jobs/*", Jobs, Plain),
        row(Method::PATCH, "/api/jobs/*", Jobs, Plain),
        row(Method::DELETE, "/api/jobs/*", Jobs, Plain),
        row(Method::POST, "/api/jobs/*/pause", Jobs, Plain),
        row(Method::POST, "/api/jobs/*/resume", Jobs, Plain),
        row(Method::POST, "/api/jobs/*/run", Jobs, Run),
        row(Method::GET, "/v1/skills", Inventory, Plain),
        row(Method::GET, "/v1/toolsets", Inventory, Plain),
        row(Method::GET, "/health/detailed", Inventory, Plain),
    ]
};

impl Endpoint {
    /// Whether a whole answer names a new response or run.
    pub(crate) fn returns_new_id(&self) -> bool {
        self.kind == Kind::Run && matches!(self.group, Group::Responses | Group::Runs)
    }

    /// The same for a stream. A chat's ID then stands for a run, to approve or steer it by.
    pub(crate) fn streams_new_id(&self) -> bool {
        self.returns_new_id() || self.group == Group::Chat
    }

    /// Whether a whole answer can tell how a run has ended.
    pub(crate) fn reports_run(&self) -> bool {
        self.kind == Kind::Run || self.path == "/v1/runs/*"
    }
}

/// An endpoint, with the ID that a request put in its path.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub endpoint: &'static Endpoint,
    pub id: Option<String>,
}

impl Target {
    /// Every endpoint at exactly this path, whatever its method.
    pub(crate) fn all_at(path: &str) -> Vec<Self> {
        let target = |endpoint: &'static Endpoint| {
            let Some((before, after)) = endpoint.path.split_once('*') else {
                return (endpoint.path == path).then_some(Self { endpoint, id: None });
            };
            let id =
                percent_decode_str(path.strip_prefix(before)?.strip_suffix(after)?).decode_utf8().ok()?;
            let plain = (1..=256).contains(&id.len())
                && !matches!(&*id, "." | "..")
                && !id.contains(|c: char| c.is_control() || matches!(c, '/' | '\\'));
            plain.then(|| Self { endpoint, id: Some(id.into_owned()) })
        };
        ENDPOINTS.iter().filter_map(target).collect()
    }

    /// The path and query for Hermes. They are built afresh, so that nothing of the request's own
    /// spelling reaches Hermes.
    pub(crate) fn path_and_query(&self, profile: Option<&str>, query: &str) -> String {
        let id = utf8_percent_encode(self.id.as_deref().unwrap_or_default(), UNSAFE_IN_PATH).to_string();
        let mut target = profile.map(|profile| format!("/p/{profile}")).unwrap_or_default();
        target += &self.endpoint.path.replace('*', &id);
        let takes = |name: &str| match self.endpoint.group {
            Group::Sessions | Group::Jobs => true,
            // Where a run's events resume, for a client that cannot send `Last-Event-ID`.
            _ => self.endpoint.path == "/v1/runs/*/events" && name == "last_seq",
        };
        let pairs = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| takes(name));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        if !query.is_empty() {
            target.extend(["?", &query]);
        }
        target
    }

    /// The response or run that the path names.
    pub(crate) fn owned_id(&self) -> Option<&str> {
        match self.endpoint.group {
            Group::Responses | Group::Runs | Group::Approvals => self.id.as_deref(),
            _ => None,
        }
    }
}

/// Whether an error shows that its call is over: Hermes itself has answered, or the request
/// was turned away unread. A proxy's 5xx shows neither, since Hermes may still be running the call.
pub(crate) fn ends_call(status: StatusCode, body: &[u8], may_be_proxied: bool) -> bool {
    #[derive(Deserialize)]
    struct Envelope {
        error: Error,
    }
    #[derive(Deserialize)]
    struct Error {
        #[serde(rename = "type")]
        _kind: IgnoredAny,
        #[serde(rename = "message")]
        _message: IgnoredAny,
        code: Option<String>,
    }
    let error = || serde_json::from_slice::<Envelope>(body).map(|envelope| envelope.error);
    match status.as_u16() {
        // Hermes's only 502 is for a chat that ended with no text, and it has no 504.
        502 => error().is_ok_and(|error| error.code.as_deref() == Some("agent_incomplete")),
        504 => false,
        _ if !may_be_proxied => true,
        // Not implemented, whoever says so.
        501 => true,
        500 | 503 => error().is_ok(),
        // Proxies use 408, and numbers of their own above 431, for a connection that they gave up on.
        400..=407 | 409..=431 => true,
        _ => false,
    }
}
