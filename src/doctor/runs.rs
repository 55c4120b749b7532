//! Can the guard do what its configuration says of runs?

use super::{Finding, problem, warning};
use crate::config::Config;
use crate::control::Status;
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
    let budgets = running.iter().flat_map(|status| &status.runs.summary.budgets);
    findings.extend(budgets.filter(|used| used.unpriced_runs > 0).map(|used| {
        let what = format!("the budget of {} has missed runs that Hermes has no price for", used.budget);
        problem("budget", what, "add a budget of tokens or runs")
    }));
    findings
}
