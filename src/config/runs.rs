//! `[runs]`, and a route's `runs`, `results` and `callback`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use super::reader::Section;
use super::secret;
use crate::scheme::{Credential, Scheme};
use crate::units::{self, days};

/// Every run in progress is in one record of the store.
const MAX_CONCURRENT: u32 = 1000;
const MAX_RETRIES: u32 = 100;
const MICROS_PER_USD: f64 = 1e6;

/// Over all routes and replicas.
#[derive(Debug, Default)]
pub struct OverallLimits {
    max_concurrent: Option<usize>,
    pub budgets: Vec<Budget>,
}

#[derive(Clone, Debug)]
pub struct RunSettings {
    pub overall: Arc<OverallLimits>,
    pub max_concurrent: Option<usize>,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub budgets: Vec<Budget>,
    /// Whether a sender may wait for its run's result.
    pub results: bool,
    pub callback: Option<Callback>,
    /// The keys that the file sets, of those that have no effect without the plugin.
    pub(super) needs_plugin: Vec<&'static str>,
}

/// At most `limit` in any `period`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    /// Money is in millionths of a dollar.
    pub limit: u64,
    pub unit: Unit,
    pub period: Duration,
}

/// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    Runs,
    Tokens,
    Usd,
}

#[derive(Clone)]
pub struct Callback {
    /// It may hold a secret, so it is never shown.
    pub url: Url,
    pub scheme: &'static Scheme,
    pub credential: Credential,
}

impl OverallLimits {
    pub(super) fn read(section: &Section) -> Self {
        Self {
            max_concurrent: section.parse("max_concurrent", max_concurrent),
            budgets: section.list("budget", Budget::parse),
        }
    }

    /// The default is below the ten threads of Hermes 0.19.0, so that no run waits in its memory.
    pub fn max_concurrent(&self) -> usize {
        self.max_concurrent.unwrap_or(8)
    }

    pub(super) fn needs_plugin(&self) -> impl Iterator<Item = &'static str> {
        let keys = [
            ("runs.max_concurrent", self.max_concurrent.is_some()),
            ("runs.budget", counts_usage(&self.budgets)),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key))
    }
}

impl RunSettings {
    /// `overall` is filled in once the route is added to the others.
    pub(super) fn read(route: &Section) -> Self {
        let runs = route.section("runs");
        let max_concurrent = runs.parse("max_concurrent", max_concurrent);
        let timeout = runs.parse_time("timeout", units::or_off(units::duration));
        let retries = runs.parse("retries", retries);
        let budgets = runs.list("budget", Budget::parse);
        let results = route.get("results").unwrap_or(false);
        let callback = route.value("callback").and_then(|value| Callback::read(&value.section()?));
        let keys = [
            ("runs.max_concurrent", max_concurrent.is_some()),
            ("runs.timeout", timeout.flatten().is_some()),
            ("runs.retries", retries.is_some_and(|retries| retries > 0)),
            ("runs.budget", counts_usage(&budgets)),
            ("results", results),
            ("callback", callback.is_some()),
        ];
        Self {
            overall: Arc::default(),
            max_concurrent,
            timeout: timeout.unwrap_or(Some(Duration::from_hours(1))),
            retries: retries.unwrap_or(3),
            budgets,
            results,
            callback,
            needs_plugin: keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect(),
        }
    }
}

impl Budget {
    const PERIODS: [(&str, Duration); 6] = [
        ("s", Duration::from_secs(1)),
        ("min", Duration::from_mins(1)),
        ("hour", Duration::from_hours(1)),
        ("day", days(1)),
        ("week", days(7)),
        ("month", days(30)),
    ];

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse_lower(&text.to_lowercase()).ok_or_else(|| {
            format!(
                "{text:?} is not a budget; write one like \"500 runs/day\", \"2000000 tokens/day\" or \"2.50 usd/hour\" (or /min, /week, /month), above zero and with no commas"
            )
        })
    }

    fn parse_lower(text: &str) -> Option<Self> {
        let (amount, period) = units::split_rate(text)?;
        let longer = Self::PERIODS.into_iter().find(|(word, _)| *word == period.trim_end_matches('s'));
        let period = units::period(period).or(longer.map(|(_, period)| period))?;
        let (number, unit) = match amount.strip_prefix('$') {
            Some(number) => (number, "usd"),
            None => amount.split_at(amount.find(char::is_alphabetic)?),
        };
        let number = number.trim().replace('_', "");
        let (unit, limit) = match unit {
            "run" | "runs" => (Unit::Runs, number.parse().ok()?),
            "token" | "tokens" => (Unit::Tokens, number.parse().ok()?),
            "usd" => (Unit::Usd, micros(number.parse().ok().filter(|usd: &f64| usd.is_finite())?)),
            _ => return None,
        };
        (limit > 0).then_some(Self { limit, unit, period })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = Self::PERIODS.into_iter().find(|(_, period)| *period == self.period);
        write!(f, "{} {}/{}", self.unit.shown(self.limit), self.unit, period.unwrap_or_default().0)
    }
}

impl Unit {
    /// An amount as people count it.
    pub fn shown(self, amount: u64) -> f64 {
        amount as f64 / if self == Self::Usd { MICROS_PER_USD } else { 1.0 }
    }
}

/// Dollars, as a budget counts them.
pub(crate) fn micros(usd: f64) -> u64 {
    (usd * MICROS_PER_USD).round() as u64
}

impl Callback {
    fn read(section: &Section) -> Option<Self> {
        let url = section.required("url", "\"https://n8n.example.com/webhook/done\"").and_then(|value| {
            let url = value.parse(callback_url)?;
            if url.scheme() == "http" && !units::is_loopback(&url) {
                value.at.warn("is not encrypted, and will carry the agent's answers; use https");
            }
            Some(url)
        });
        let (scheme, credential) =
            secret::for_signing(&section.required("secret", "{ file = \"callback-secret\" }")?)?;
        Some(Self { url: url?, scheme, credential })
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}

pub(super) fn callback_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "write an http:// or https:// URL".into())
}

/// Whether any of them counts what only the plugin reports.
fn counts_usage(budgets: &[Budget]) -> bool {
    budgets.iter().any(|budget| budget.unit != Unit::Runs)
}

fn max_concurrent(text: &str) -> Result<usize, String> {
    units::whole_number(text, 1..=MAX_CONCURRENT).map(|count| count as usize)
}

fn retries(text: &str) -> Result<u32, String> {
    units::whole_number(text, 0..=MAX_RETRIES)
}
