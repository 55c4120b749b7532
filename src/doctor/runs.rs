//! Can the guard do what its configuration says of runs?

use super::{Finding, problem, warning};
use crate::config::Config;
use crate::control::Status;
use crate::delivery::{BudgetUse, RunSummary};
use crate::hermes::home::Home;
use crate::hermes::plugin::files::{self, Installed, NAME};

pub(super) fn examine(config: &Config, home: Option<&Home>, running: Option<&Status>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let installed = home.and_then(|home| files::inspect(&home.dir).ok());
    if installed == Some(Installed::Different) {
        let what = "the plugin in Hermes's home is not this guard's";
        findings.push(warning("plugin", what, "run `hermes-guard plugin install`, and restart Hermes"));
    }
    // The running guard has asked Hermes. Failing that, Hermes's files say.
    let is_in_home = home.map(|home| home.has_enabled(NAME) && installed != Some(Installed::No));
    let is_tracked = running.and_then(|status| status.runs.tracked).or(is_in_home);
    let keys = config.keys_that_need_plugin();
    if is_tracked == Some(false) && !keys.is_empty() {
        let what = format!("runs are not tracked, so these have no effect: {}", keys.join(", "));
        findings.push(problem("plugin", what, "do as `hermes-guard plugin status` says"));
    }
    findings.extend(running.into_iter().flat_map(|status| held_up(&status.runs.summary)));
    findings
}

fn held_up(runs: &RunSummary) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(since) = &runs.provider_down_since {
        let what = format!("the model's provider has been failing since {since}, so the queues are held");
        findings.push(warning(
            "provider",
            what,
            "`hermes-guard deliveries list --run failed` has the errors",
        ));
    }
    for BudgetUse { budget, spent_until, unpriced_runs, .. } in &runs.budgets {
        if let Some(until) = spent_until {
            findings.push(warning(
                "budget",
                format!("the budget of {budget} is spent until {until}"),
                "wait, or raise it",
            ));
        }
        if *unpriced_runs > 0 {
            let what = format!("the budget of {budget} misses the runs that Hermes has no price for");
            findings.push(problem("budget", what, "replace it with a budget of tokens or runs"));
        }
    }
    findings
}
