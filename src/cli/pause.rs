//! `pause` and `resume`

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::bail;
use serde_json::json;

use super::output::{Format, counted};
use crate::control::{self, Activity, Command, StoreCommand};

const POLL: Duration = Duration::from_millis(250);
const STILL_PAUSED: &str = "the queues stay paused until `hermes-guard resume`";
const RELEASED: &str = "\nHermes holds no coalesced event any more, but their runs are not tracked, and its own count of runs is unreadable or stale: give them time to end";
const LOST_COALESCED: &str = "\nit may have lost the latest of `deliveries list --state coalesced`";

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
    /// Return only when Hermes holds no coalesced event, and no run is in progress. Runs need the plugin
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
    let waited = if *wait { wait_for_runs(file, which.route.as_deref())? } else { String::new() };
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

/// Returns the lines that say how the wait ended.
fn wait_for_runs(file: &Path, route: Option<&str>) -> anyhow::Result<String> {
    let is_waited_for = |name: &String| route.is_none_or(|route| route == name);
    let (mut shown, mut has_held) = (0, false);
    loop {
        let Some(Activity { runs, active_agents }) = control::request_if_running(file, &Command::Runs)?
        else {
            bail!("cannot wait: only a running guard can tell when the runs have ended; {STILL_PAUSED}");
        };
        let held = runs.summary.coalescing_seconds.iter().filter(|(name, _)| is_waited_for(name));
        let held_for = held.map(|(_, &seconds)| seconds).max();
        if runs.hermes_stopped {
            let lost = if held_for.is_some() { LOST_COALESCED } else { "" };
            return Ok(format!(
                "\nHermes is down, so no run is in progress; any that it cut short show as running until it is back{lost}"
            ));
        }
        if let Some(seconds) = held_for {
            if !has_held {
                has_held = true;
                eprintln!("waiting {seconds} s for the events that Hermes has coalesced");
            }
            sleep(POLL);
            continue;
        }
        // The runs of coalesced events are not tracked, so only Hermes's own count has them.
        let has_coalesced = runs.summary.recently_coalesced.iter().any(is_waited_for);
        let own_count = if has_coalesced { active_agents } else { None };
        let caveat = if has_coalesced && own_count.is_none() { RELEASED } else { "" };
        if runs.tracked != Some(true) && own_count.is_none() {
            bail!(
                "cannot wait: runs are not tracked (see `hermes-guard plugin status`); {STILL_PAUSED}{caveat}"
            );
        }
        let in_progress = runs.summary.in_progress.iter().filter(|(name, _)| is_waited_for(name));
        let count = in_progress.map(|(_, count)| count).sum::<usize>().max(own_count.unwrap_or(0));
        if count == 0 {
            return Ok(format!(
                "\nno {}run is in progress{caveat}",
                if caveat.is_empty() { "" } else { "tracked " }
            ));
        }
        if count != shown {
            eprintln!("waiting for {}", counted(count, "run"));
            shown = count;
        }
        sleep(POLL);
    }
}
