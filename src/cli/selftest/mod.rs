//! `selftest`

mod api;
mod webhook;

use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use reqwest::blocking::Response;
use serde::Serialize;
use serde_json::Value;
use url::Url;

use super::certificate;
use super::output::{Format, table};
use super::sender::Sender;
use crate::time::Time;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Default: every route, and the API
    route: Option<String>,
    /// Also send genuine requests, which run the agent once for each route and once for the API
    #[arg(long)]
    run_agent: bool,
    /// The guard's address. Default: the first listener, on this machine
    #[arg(long)]
    url: Option<Url>,
    #[command(flatten)]
    certificate: certificate::Args,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    url: String,
    at: String,
    version: &'static str,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    subject: String,
    check: &'static str,
    result: CheckResult,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum CheckResult {
    Pass,
    #[strum(serialize = "FAIL")]
    Fail,
    Skip,
}

/// The checks of one subject: the guard, a route or the API.
struct Checklist<'a> {
    subject: &'a str,
    checks: &'a mut Vec<Check>,
}

/// An answer, as far as a check needs it.
struct Observed {
    status: u16,
    /// Its `status`, `reason` or error code, if it has one.
    word: String,
    body: Value,
    replayed: bool,
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<ExitCode> {
    let config = super::load_config(file)?;
    let routes = match &args.route {
        Some(name) => vec![config.route(name)?],
        None => config.routes.values().collect(),
    };
    let sender = Sender::new(file, &config, args.url.clone(), args.certificate.load()?)?;
    ensure!(
        sender.given_path().is_none(),
        "--url is the guard's address alone, with no path but that of listen.public_url"
    );

    let mut checks = Vec::new();
    let health = Observed::from(sender.send(sender.client.get(sender.url_of("/health")?))?);
    let mut checklist = Checklist { subject: "guard", checks: &mut checks };
    match config.listen.health {
        true => checklist.expect("health", &health, &[(200, "ok")]),
        false => checklist.skip("health", "listen.health is off"),
    }
    for route in routes {
        webhook::test(
            &sender,
            &config,
            route,
            args.run_agent,
            Checklist { subject: &route.name, checks: &mut checks },
        )?;
    }
    if args.route.is_none() && !config.clients.is_empty() {
        let own = (!config.listen.api.is_empty()).then(|| sender.for_api(file, &config)).transpose()?;
        let checklist = Checklist { subject: "API", checks: &mut checks };
        api::test(own.as_ref().unwrap_or(&sender), &config, args.run_agent, checklist)?;
    }

    let ok = checks.iter().all(|check| check.result != CheckResult::Fail);
    let url = sender.url.to_string();
    let at = Time::now().to_string();
    args.format.report(&Report { ok, url, at, version: env!("CARGO_PKG_VERSION"), checks }, describe);
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn new_id() -> String {
    format!("selftest-{:016x}", fastrand::u64(..))
}

fn describe(Report { url, at, version, checks, .. }: &Report) -> String {
    let row = |check: &Check| {
        [check.result.to_string(), check.subject.clone(), check.check.into(), check.detail.clone()]
    };
    let [passed, failed, skipped] = [CheckResult::Pass, CheckResult::Fail, CheckResult::Skip]
        .map(|result| checks.iter().filter(|check| check.result == result).count());
    let rows = table(checks.iter().map(row));
    format!(
        "hermes-guard {version}, selftest of {url} at {at}\n\n{rows}\n\n{passed} passed, {failed} failed, {skipped} skipped"
    )
}

impl Checklist<'_> {
    /// Passes if the answer has one of these statuses and words.
    fn expect(&mut self, check: &'static str, observed: &Observed, wanted: &[(u16, &str)]) {
        let passed = wanted.contains(&(observed.status, &observed.word));
        let wanted: Vec<_> =
            wanted.iter().map(|(status, word)| format!("{status} {word}").trim_end().to_owned()).collect();
        self.record(check, observed, passed, &wanted.join(" or "));
    }

    fn record(&mut self, check: &'static str, observed: &Observed, passed: bool, wanted: &str) {
        let got = format!("{} {}", observed.status, observed.word).trim_end().to_owned();
        if passed {
            self.add(check, CheckResult::Pass, got);
        } else {
            self.add(check, CheckResult::Fail, format!("{got}, but expected {wanted}"));
        }
    }

    fn skip(&mut self, check: &'static str, why: &str) {
        self.add(check, CheckResult::Skip, why.into());
    }

    fn add(&mut self, check: &'static str, result: CheckResult, detail: String) {
        self.checks.push(Check { subject: self.subject.into(), check, result, detail });
    }
}

impl From<Response> for Observed {
    fn from(response: Response) -> Self {
        let status = response.status().as_u16();
        let replayed = response.headers().contains_key("idempotency-replayed");
        let body: Value = response.json().unwrap_or_default();
        let word = ["/reason", "/status", "/error/code"].iter().find_map(|path| body.pointer(path)?.as_str());
        Self { status, word: word.unwrap_or_default().into(), body, replayed }
    }
}
