//! Commands to a running guard, over a Unix socket in `state_dir`: one JSON request, one JSON reply.

mod client;
pub(crate) mod handover;
mod offline;
mod status;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, to_value};

pub(crate) use self::client::{is_serving, request, request_if_running, run_store_command};
pub(crate) use self::status::{Activity, RouteStatus, RunStatus, SecretStatus, Status};
use crate::api::operator::{self as keys, KeyName};
use crate::config::{Config, Problem};
use crate::delivery::{Action, Operator, Selection, pin};
use crate::history::History;
use crate::inspect::{self, RecheckRequest, TestEvent};
use crate::store::Store;
use crate::time::Time;
use crate::webhook::{enrolment, learned};

pub(crate) const SOCKET: &str = "control.sock";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Addresses,
    Doctor,
    Handover,
    /// Which of the settings that the file now has need a restart.
    NeedsRestart,
    Process,
    Recheck(RecheckRequest),
    Reload,
    Retire,
    Routes,
    Runs,
    Status,
    Store(StoreCommand),
    Test(TestEvent),
    TestNotification,
}

/// What needs only the store, and so also works while the guard is stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum StoreCommand {
    List { selection: Selection, limit: usize },
    Show { route: String, id: String, with_body: bool },
    Change { action: Action, route: String, id: String },
    ChangeAll { action: Action, selection: Selection, dry_run: bool },
    Pause { route: Option<String>, paused: bool },
    Pins { route: Option<String> },
    ClearPin { route: String },
    Enrol { route: String, change: enrolment::Change },
    Learned,
    ShowKey(KeyName),
    ForgetKey(KeyName),
    History(inspect::Selection),
    Story { id: String },
    Traffic { since: Time, buckets: usize },
}

/// The reply to [`Command::Reload`], unless that is the file's errors.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reloaded {
    pub routes: usize,
    pub warnings: Vec<Problem>,
}

impl StoreCommand {
    /// Logs a command that changes something, and returns whether this is one.
    pub(crate) fn log_if_change(&self) -> bool {
        let (command, route, id, since) = match self {
            Self::List { .. } | Self::Show { .. } | Self::ChangeAll { dry_run: true, .. } => return false,
            Self::ShowKey(_) | Self::History(_) | Self::Story { .. } | Self::Traffic { .. } => return false,
            Self::Pins { .. } | Self::Learned => return false,
            Self::Enrol { change: enrolment::Change::Nothing, .. } => return false,
            Self::Enrol { route, change: enrolment::Change::Open(_) } => ("enrol", Some(route), None, None),
            Self::Enrol { route, .. } => ("drop enrolment", Some(route), None, None),
            Self::ClearPin { route } => ("clear pin", Some(route), None, None),
            Self::ForgetKey(KeyName { client, key }) => {
                tracing::info!(command = %"forget", %client, idempotency_key = key, "operator");
                return true;
            }
            Self::Change { action, route, id } => (action.into(), Some(route), Some(id.clone()), None),
            Self::ChangeAll { action, selection: Selection { route, ids, since, .. }, .. } => {
                (action.into(), route.as_ref(), (!ids.is_empty()).then(|| ids.join(" ")), *since)
            }
            Self::Pause { route, paused } => {
                (if *paused { "pause" } else { "resume" }, route.as_ref(), None, None)
            }
        };
        tracing::info!(%command, route, delivery_id = id, since = since.map(tracing::field::display), "operator");
        true
    }

    pub(crate) async fn execute(
        self,
        store: &Store,
        config: &Arc<Config>,
        history: &History,
    ) -> anyhow::Result<Value> {
        let operator = Operator { store, config, history };
        Ok(match self {
            Self::List { selection, limit } => to_value(operator.list(&selection, limit).await?),
            Self::Show { route, id, with_body } => to_value(operator.show(&route, &id, with_body).await?),
            Self::Change { action, route, id } => to_value(operator.change(action, &route, &id).await?),
            Self::ChangeAll { action, selection, dry_run } => {
                to_value(operator.change_all(action, &selection, dry_run).await?)
            }
            Self::Pause { route, paused } => to_value(operator.pause(route.as_deref(), paused).await?),
            Self::Pins { route } => to_value(pin::list(store, config, route.as_deref()).await?),
            Self::ClearPin { route } => to_value(pin::clear(store, config, &route).await?),
            Self::Enrol { route, change } => {
                to_value(enrolment::change(store, config, &route, change).await?)
            }
            Self::Learned => to_value(learned::load(store, config).await?),
            Self::ShowKey(name) => to_value(keys::show(store, config, name).await?),
            Self::ForgetKey(name) => to_value(keys::forget(store, config, name).await?),
            Self::History(selection) => to_value(inspect::page(history, config, selection).await?),
            Self::Story { id } => to_value(inspect::story(&operator, config, &id).await?),
            Self::Traffic { since, buckets } => to_value(history.traffic(since, buckets).await?),
        }?)
    }
}

/// A socket's path may be only about 100 bytes long. A deeper one is reached through its open folder.
pub(crate) fn at_socket<T>(state_dir: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = state_dir.join(SOCKET);
    if path.as_os_str().len() < 100 {
        return open(&path);
    }
    let folder = File::open(state_dir)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).as_ref())
}
