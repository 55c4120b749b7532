//! `verify`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;

use super::output::Format;
use crate::scheme::{Request, diagnose};
use crate::time::Time;

#[derive(clap::Args)]
pub(super) struct Args {
    route: String,
    /// The captured body, byte for byte, or - for standard input
    #[arg(long, value_name = "FILE")]
    body: PathBuf,
    /// A captured header; repeat for each
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Judge the timestamp as of this time, in Unix seconds. Default: now
    #[arg(long, value_name = "UNIX")]
    at: Option<i64>,
    /// The URL that the sender called, for schemes that sign it. Default: from listen.public_url
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    /// The word that the guard would answer with.
    reason: Option<&'static str>,
    detail: String,
    /// The mistake that explains a failure.
    cause: Option<String>,
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<ExitCode> {
    let config = super::load_config(file)?;
    let route = config.route(&args.route)?;
    let body = super::read_body(&args.body)?.into();
    let headers = headers(&args.headers)?;
    let url = match (&args.url, &config.listen.public_url) {
        (Some(url), _) => url.clone(),
        (None, Some(public_url)) => format!("{public_url}{}", route.path),
        (None, None) if route.scheme().signs_url() => bail!("this sender signs its URL; pass --url"),
        (None, None) => String::new(),
    };
    let request = Request { headers: &headers, url: &url };
    let now = args.at.map_or_else(Time::now, Time::from_secs);

    let report = match route.verifier.check(&request, &body, now) {
        Ok(verified) => {
            let scheme = verified.proofs.first().map_or(route.scheme(), |(preset, _)| preset);
            let detail = format!("a good {} signature, under secret {}", scheme.name, verified.credential);
            Report { ok: true, reason: None, detail, cause: None }
        }
        Err(refusal) => {
            let others = config.verifiers_beside(route);
            let cause = diagnose::likely_cause(&route.verifier, others, &request, &body, now);
            Report { ok: false, reason: Some(refusal.outcome.word()), detail: refusal.detail.into(), cause }
        }
    };
    args.format.report(&report, |Report { reason, detail, cause, .. }| match reason {
        None => format!("ok: {detail}"),
        Some(reason) => {
            let cause = cause.as_deref().unwrap_or(diagnose::NO_USUAL_CAUSE);
            format!("{reason}: {detail}\ncause: {cause}")
        }
    });
    Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// An error gives the header's number, since its text may be a token.
fn headers(lines: &[String]) -> anyhow::Result<HeaderMap> {
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        Some((
            name.trim().parse::<HeaderName>().ok()?,
            HeaderValue::from_bytes(value.trim().as_bytes()).ok()?,
        ))
    };
    let numbered =
        lines.iter().flat_map(|lines| lines.lines()).filter(|line| !line.trim().is_empty()).zip(1..);
    numbered
        .map(|(line, number)| {
            parse(line).with_context(|| format!("header {number} is not of the form 'Name: value'"))
        })
        .collect()
}
