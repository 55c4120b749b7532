//! What an operator can see of a client's `Idempotency-Key`, and forgetting one.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::admission::{IdempotentCall, Progress};
use super::failed_run;
use crate::config::Config;
use crate::fingerprint::Fingerprint;
use crate::hermes::api::{created_id, is_failed_run};
use crate::store::{self, Durability, Store, Txn};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeyName {
    pub client: String,
    pub key: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct KeyReport {
    #[serde(flatten)]
    pub name: KeyName,
    pub state: KeyState,
    /// Of the kept answer, as is the body.
    pub status: Option<u16>,
    pub body_base64: Option<String>,
}

/// What became of the first call with the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum KeyState {
    Running,
    Answered,
    /// It began a run from `/v1/runs`, which has not been seen to fail.
    Started,
    RunFailed,
    Streamed,
    TooLarge,
    Unknown,
}

pub(crate) async fn show(store: &Store, config: &Config, name: KeyName) -> anyhow::Result<KeyReport> {
    look_up(store, config, name, false).await
}

/// Returns what there was. The client's next call with the key runs the agent.
pub(crate) async fn forget(store: &Store, config: &Config, name: KeyName) -> anyhow::Result<KeyReport> {
    let report = look_up(store, config, name, true).await?;
    ensure!(report.state != KeyState::Running, "its call is still running; wait for its end");
    Ok(report)
}

async fn look_up(store: &Store, config: &Config, name: KeyName, erase: bool) -> anyhow::Result<KeyReport> {
    let KeyName { client, key } = &name;
    let known = || Vec::from_iter(config.clients.keys().map(String::as_str)).join(", ");
    let unknown = || format!("there is no client {client:?}; there are: {}", known());
    let scope = &config.clients.get(client).with_context(unknown)?.scope;
    let fingerprint = Fingerprint::of(key.trim());
    let work = move |txn: &mut Txn| {
        let Some(first) = txn.get::<IdempotentCall>(&fingerprint)? else { return Ok(None) };
        let state = state_of(txn, &first.progress)?;
        if erase && state != KeyState::Running {
            txn.delete::<IdempotentCall>(&fingerprint);
        }
        Ok(Some((state, if let Progress::Answered(kept) = first.progress { Some(kept) } else { None })))
    };
    let found = store.transact(scope, Durability::PowerLoss, work).await?;
    let (state, kept) =
        found.with_context(|| format!("{client} has no call under that key, so its next one will run"))?;
    let (status, body_base64) = kept.map(|kept| (kept.status, BASE64_STANDARD.encode(kept.body))).unzip();
    Ok(KeyReport { name, state, status, body_base64 })
}

fn state_of(txn: &mut Txn, progress: &Progress) -> store::Result<KeyState> {
    Ok(match progress {
        Progress::Running(lease) if lease.is_live(txn) => KeyState::Running,
        Progress::Answered(kept) => {
            let started_run = if kept.status == 202 { created_id(&kept.body) } else { None };
            match started_run {
                Some(run_id) if failed_run::has_failed(txn, &run_id)? => KeyState::RunFailed,
                Some(_) => KeyState::Started,
                None if is_failed_run(&kept.body) => KeyState::RunFailed,
                None => KeyState::Answered,
            }
        }
        Progress::Streamed => KeyState::Streamed,
        Progress::TooLarge => KeyState::TooLarge,
        Progress::Running(_) | Progress::Unknown => KeyState::Unknown,
    })
}
