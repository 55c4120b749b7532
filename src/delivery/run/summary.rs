//! The runs in progress, the provider and the budgets, for `status` and the gauges.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::board::{Board, SCOPE};
use super::budget::{OVERALL, Spending};
use crate::config::Config;
use crate::delivery::coalesced;
use crate::store::{Durability, Result, Store, Txn};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunSummary {
    /// By route. An event that is on its way to Hermes counts.
    pub in_progress: BTreeMap<String, usize>,
    /// By route, for how many more seconds Hermes may hold events that it has coalesced.
    #[serde(default)]
    pub coalescing_seconds: BTreeMap<String, u64>,
    /// The routes whose coalesced events may still be running, untracked.
    #[serde(default)]
    pub recently_coalesced: Vec<String>,
    /// While this is set, the queues are held.
    pub provider_down_since: Option<String>,
    pub budgets: Vec<BudgetUse>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BudgetUse {
    /// `None` for all routes together.
    pub route: Option<String>,
    pub budget: String,
    pub limit: f64,
    pub used: f64,
    /// When some of it is left again, if it is spent.
    pub spent_until: Option<String>,
    /// Runs that it could not count, since Hermes had no price for them.
    pub unpriced_runs: u32,
}

impl RunSummary {
    pub(crate) async fn read(store: &Store, config: Arc<Config>) -> Result<Self> {
        store.transact(SCOPE, Durability::ProcessCrash, move |txn| Self::of(txn, &config)).await
    }

    fn of(txn: &mut Txn, config: &Config) -> Result<Self> {
        let board = Board::load(txn)?;
        let mut summary = Self {
            in_progress: BTreeMap::new(),
            coalescing_seconds: coalesced::seconds_left(txn)?,
            recently_coalesced: coalesced::recent_routes(txn)?,
            provider_down_since: board.provider.down_since().map(|since| since.to_string()),
            budgets: Vec::new(),
        };
        for place in board.places {
            let count = summary.in_progress.entry(place.route).or_default();
            *count = count.saturating_add(1);
        }
        let routes = config.routes.values().map(|route| (Some(&*route.name), &route.runs.budgets));
        for (route, budgets) in [(None, &config.runs.budgets)].into_iter().chain(routes) {
            if budgets.is_empty() {
                continue;
            }
            let spending = Spending::load(txn, route.unwrap_or(OVERALL))?;
            for budget in budgets {
                summary.budgets.push(BudgetUse {
                    route: route.map(String::from),
                    budget: budget.to_string(),
                    limit: budget.unit.shown(budget.limit),
                    used: budget.unit.shown(spending.used(budget)),
                    spent_until: spending.wait(txn.now, budget).map(|wait| (txn.wall + wait).to_string()),
                    unpriced_runs: spending.unknown(budget),
                });
            }
        }
        Ok(summary)
    }
}
