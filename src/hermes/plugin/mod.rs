//! The guard's side of the plugin's protocol, which `docs/plugin.md` describes. Only the plugin knows
//! Hermes's insides.

pub(crate) mod files;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use url::Url;

use super::client::{Failure, Head, HermesClient};
use crate::fingerprint::Fingerprint;
use crate::scheme::Key;

const VERSION: u32 = 1;
const PATH: &str = "/webhooks/_guard";
pub(super) const TOKEN_HEADER: &str = "X-Hermes-Guard-Token";
const PLUGIN_HEADER: &str = "X-Hermes-Guard-Plugin";

/// How long the plugin may hold a question for a run to end. A new run, or a stop, waits as long.
const WAIT: Duration = Duration::from_secs(1);
/// Hermes serves nothing while it posts a comment.
const TIMEOUT: Duration = Duration::from_secs(40);
const MAX_ANSWER: usize = 16 << 20;

/// Whether Hermes has the plugin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tracking {
    /// Hermes has not answered since the guard started, or since it went down without the plugin.
    #[default]
    Unknown,
    Absent,
    Present(Instance),
}

/// Tells one plugin's records from another's. It lasts over Hermes's restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance(pub(crate) u64);

/// What the plugin adds to Hermes's answers.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub instance: Instance,
    /// Hermes is shutting down, and answers 202 to events that it will not run.
    pub is_draining: bool,
}

/// Names a run to the plugin, and is the right to read and stop it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(Fingerprint);

#[derive(Debug, Default)]
pub(crate) struct Question {
    pub runs: Vec<Token>,
    pub stop: Vec<Token>,
    /// Those whose ends are in the store, so that the plugin can erase their answers.
    pub collected: Vec<Token>,
}

pub(crate) enum Response {
    Reports(Mark, Reports),
    /// From a Hermes that has no plugin, which says 404, or from a proxy that will not pass the question on.
    Other(StatusCode),
}

#[derive(Debug, Deserialize)]
pub(crate) struct Reports {
    runs: HashMap<String, Option<Report>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub state: RunState,
    pub reason: Option<String>,
    pub detail: Option<String>,
    pub fault: Option<Fault>,
    /// Another try may well go better.
    pub transient: bool,
    pub duration_ms: u64,
    /// `None` if it is not known which ran.
    pub tools: Option<BTreeMap<String, u32>>,
    pub model: Option<String>,
    pub tokens: u64,
    pub cost_usd: Option<f64>,
    pub target: Target,
    pub answer: Option<String>,
    pub answer_truncated: bool,
    /// What Hermes would have posted of a failure.
    pub error: Option<String>,
}

/// Stored by position.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum RunState {
    #[default]
    Running,
    Succeeded,
    Failed,
    Interrupted,
    #[value(alias = "not-run")]
    NotRun,
    Stopped,
    Untracked,
}

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fault {
    Event,
    Hermes,
    Provider,
    /// The provider's or the event's.
    Unclear,
}

/// Whether the answer reached the route's target. Stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Target {
    /// There was nothing to send.
    #[default]
    None,
    Sent,
    Failed,
    Unknown,
}

impl Tracking {
    pub(crate) fn instance(self) -> Option<Instance> {
        if let Self::Present(instance) = self { Some(instance) } else { None }
    }
}

impl Mark {
    /// `None` also for a plugin that speaks another version.
    pub(super) fn of(headers: Option<&HeaderMap>) -> Option<Self> {
        let mut words = headers?.get(PLUGIN_HEADER)?.to_str().ok()?.split(' ');
        if words.next()?.parse() != Ok(VERSION) {
            return None;
        }
        let instance = Instance(u64::from_str_radix(words.next()?, 16).ok()?);
        Some(Self { instance, is_draining: words.any(|word| word == "draining") })
    }
}

impl Token {
    /// The same for every attempt under one upstream ID. What is signed here is no event, since an
    /// event's message begins with a timestamp.
    pub(crate) fn new(hermes_key: &Key, upstream_id: &str) -> Self {
        Self(Fingerprint::of(hermes_key.mac(&["run token.", upstream_id]).unwrap_or_default()))
    }

    pub(super) fn text(&self) -> String {
        self.0.to_string()
    }
}

impl Reports {
    /// `None` if there is nothing to say of the run yet, and `Some(None)` if the plugin does not have it.
    pub(crate) fn take(&mut self, token: Token) -> Option<Option<Report>> {
        self.runs.remove(&token.text())
    }
}

impl Report {
    /// For a run of which nothing more can be learnt.
    pub(crate) fn lost(detail: &str) -> Self {
        let (reason, detail) = (Some("lost".into()), Some(detail.into()));
        Self { state: RunState::Interrupted, reason, detail, target: Target::Unknown, ..Self::default() }
    }
}

impl HermesClient {
    pub(crate) async fn ask_plugin(&self, base: &Url, question: &Question) -> Result<Response, Failure> {
        let texts = |tokens: &[Token]| Vec::from_iter(tokens.iter().map(Token::text));
        let body = json!({
            "protocol": VERSION,
            "runs": texts(&question.runs),
            "stop": texts(&question.stop),
            "collected": texts(&question.collected),
            "wait": if question.runs.is_empty() { 0 } else { WAIT.as_secs() },
        });
        let mut head = Head::new(&Method::POST, PATH);
        head.add("Content-Type", "application/json");
        let deadline = Instant::now() + TIMEOUT;
        let response = self.send(base, head, body.to_string().as_bytes(), deadline).await?;
        let (status, mark) = (response.status, Mark::of(response.headers()));
        let body = response.whole(MAX_ANSWER, deadline).await?;
        Ok(match (mark, serde_json::from_slice(&body)) {
            (Some(mark), Ok(reports)) => Response::Reports(mark, reports),
            _ if status.is_server_error() => return Err(Failure::Lost("a server error")),
            _ => Response::Other(status),
        })
    }
}
