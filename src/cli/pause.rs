//! `pause` and `resume`

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::bail;
use serde_json::json;

use super::output::{Format, counted};
use crate::control::{self, Command, RunStatus, StoreCommand};

const POLL: Duration = Duration::from_millis(250);
const STILL_PAUSED: &str = "the queues stay paused until `hermes-guard resume`";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Default: every queued route. Direct routes are never held
    route: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(super) struct PauseArgs {
    #[command(flatten)]
    which: Args,
    /// Return only when no run is in progress. Needs the plugin
    #[arg(long)]
    wait: bool,
}

pub(super) fn pause(file: &Path, PauseArgs { which, wait }: &PauseArgs) -> anyhow::Result<()> {
    let routes = set_paused(file, which, true)?;
    if routes.is_empty() && !wait {
        let which = which
            .route
            .as_ref()
            .map_or("no route has".into(), |route| format!("the route {route} does not have"));
        bail!("{which} delivery = \"queued\", so there is no queue to pause");
    }
    let waited = if *wait { wait_for_runs(file, which.route.as_deref())? } else { "" };
    which.format.report(&json!({ "paused": true, "routes": routes }), |_| match routes.join(", ") {
        routes if routes.is_empty() => {
            format!("there is no queue to pause, so senders can start more runs{waited}")
        }
        routes => format!("paused: {routes}; events are queued until `hermes-guard resume`{waited}"),
    });
    Ok(())
}

pub(super) fn resume(file: &Path, which: &Args) -> anyhow::Result<()> {
    let routes = set_paused(file, which, false)?;
    which.format.report(&json!({ "paused": false, "routes": routes }), |_| match routes.join(", ") {
        routes if routes.is_empty() => "there is no queue to resume".into(),
        routes => format!("resumed: {routes}"),
    });
    Ok(())
}

fn set_paused(file: &Path, which: &Args, paused: bool) -> anyhow::Result<Vec<String>> {
    control::run_store_command(file, StoreCommand::Pause { route: which.route.clone(), paused })
}

/// Returns a line that says how the wait ended.
fn wait_for_runs(file: &Path, route: Option<&str>) -> anyhow::Result<&'static str> {
    let mut shown = 0;
    loop {
        let Some(runs) = control::request_if_running::<RunStatus>(file, &Command::Runs)? else {
            bail!("cannot wait: only a running guard can tell when the runs have ended; {STILL_PAUSED}");
        };
        if runs.hermes_stopped {
            return Ok(
                "\nHermes is down, so no run is in progress; any that it cut short show as running until it is back",
            );
        }
        if runs.tracked != Some(true) {
            bail!("cannot wait: runs are not tracked (see `hermes-guard plugin status`); {STILL_PAUSED}");
        }
        let waited_for =
            runs.summary.in_progress.iter().filter(|(name, _)| route.is_none_or(|route| route == *name));
        let count: usize = waited_for.map(|(_, count)| count).sum();
        if count == 0 {
            return Ok("\nno run is in progress");
        }
        if count != shown {
            eprintln!("waiting for {}", counted(count, "run"));
            shown = count;
        }
        sleep(POLL);
    }
}
