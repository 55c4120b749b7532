//! What `status` shows of a running guard.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::delivery::{RunSummary, Summary};
use crate::notify::Concern;
use crate::telemetry::Counts;
use crate::transport::Addresses;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Status {
    pub version: String,
    pub addresses: Addresses,
    pub hermes_up: bool,
    /// Whether the queues are waiting for Hermes to finish starting.
    #[serde(default)]
    pub hermes_starting: bool,
    /// Whether its API server answers. `None` without API clients.
    #[serde(default)]
    pub hermes_api_up: Option<bool>,
    pub store_up: bool,
    /// Its last failure, if that was within a minute.
    #[serde(default)]
    pub store_error: Option<String>,
    /// When it was found to have lost its records, if that was within a week.
    #[serde(default)]
    pub store_lost_at: Option<String>,
    pub last_reload_ok: bool,
    /// What cannot be used in Hermes's home, and the routes that are left out for it.
    #[serde(default)]
    pub hermes_home_errors: Vec<String>,
    pub tls: String,
    /// Absent without TLS, and until ACME has issued one.
    pub certificate_expires: Option<String>,
    /// Why the last order failed, while one is still needed.
    #[serde(default)]
    pub acme_order_error: Option<String>,
    /// Certificates and accounts that are only in memory.
    #[serde(default)]
    pub acme_unsaved_files: Vec<String>,
    pub routes: Vec<RouteStatus>,
    pub clients: Vec<String>,
    #[serde(default)]
    pub client_keys: BTreeMap<String, Vec<SecretStatus>>,
    pub queues: Vec<Summary>,
    #[serde(default)]
    pub runs: RunStatus,
    pub recent_since: String,
    pub recent_requests: Counts,
    pub recent_calls: Counts,
    #[serde(default)]
    pub recent_runs: Counts,
    /// What needs an operator.
    #[serde(default)]
    pub concerns: Vec<Concern>,
    #[serde(default)]
    pub history_enabled: bool,
    /// Why it is not being written.
    #[serde(default)]
    pub history_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RouteStatus {
    pub name: String,
    pub scheme: String,
    pub delivery: String,
    /// The file says `auto`, and `scheme` is what the first sender has made it.
    #[serde(default)]
    pub pinned: bool,
    #[serde(default)]
    pub secrets: Vec<SecretStatus>,
}

/// One secret of a route, or key of a client, since the guard started or it was added.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SecretStatus {
    pub source: String,
    pub uses: u64,
    pub last_used: Option<String>,
    pub until: Option<String>,
    /// Why the last fetch failed, for keys from a URL.
    #[serde(default)]
    pub error: Option<String>,
    /// Until when the keys from before that failure serve. `None` if there are none.
    #[serde(default)]
    pub stale_until: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunStatus {
    /// Whether Hermes has the plugin. `None` until Hermes has answered.
    pub tracked: Option<bool>,
    /// Nothing listens on its port, so whatever was in progress there has been cut short.
    pub hermes_stopped: bool,
    pub max_concurrent: usize,
    /// The settings that have no effect, and why.
    pub unenforced: Vec<String>,
    #[serde(flatten)]
    pub summary: RunSummary,
}

/// What `pause --wait` goes by.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub runs: RunStatus,
    /// Hermes's own count of the agents at work, if the guard can read it.
    pub active_agents: Option<usize>,
}

impl RouteStatus {
    /// Why its sender's keys cannot be fetched, and until when the last ones serve.
    pub(crate) fn key_trouble(&self) -> Option<(&str, Option<&str>)> {
        self.secrets.iter().find_map(|secret| Some((secret.error.as_deref()?, secret.stale_until.as_deref())))
    }
}
