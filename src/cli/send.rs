//! `send`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::anyhow;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};
use url::Url;

use super::certificate;
use super::output::Format;
use super::sender::Sender;
use crate::time::Time;

#[derive(clap::Args)]
pub(super) struct Args {
    route: String,
    /// The body, or - for standard input
    #[arg(long, value_name = "FILE")]
    body: PathBuf,
    /// Such as text/plain, for a route with `body_types`. Default: JSON, or a form if it looks like one
    #[arg(long, value_name = "TYPE")]
    content_type: Option<HeaderValue>,
    /// The delivery ID. Default: a new one, for senders that put it in a header
    #[arg(long)]
    id: Option<String>,
    /// The event type
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// The guard's address, or the route's whole URL. Default: the first listener, on this machine
    #[arg(long)]
    url: Option<Url>,
    #[command(flatten)]
    certificate: certificate::Args,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(file: &Path, args: &Args) -> anyhow::Result<ExitCode> {
    let config = super::load_config(file)?;
    let route = config.route(&args.route)?;
    let sender = Sender::new(file, &config, args.url.clone(), args.certificate.load()?)?;
    sender.certificate.passes(route.client_ca.as_ref()).map_err(|why| anyhow!(why))?;
    let mut draft =
        sender.draft(route, super::read_body(&args.body)?, args.id.as_deref(), args.event.as_deref())?;
    if let Some(label) = &args.content_type {
        draft.headers.insert(CONTENT_TYPE, label.clone());
    }
    let answer = sender.post(&Sender::sign(route, draft, Time::now())?)?;
    let (status, text) = (answer.status(), answer.text()?);
    let body = serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text.as_str()));
    args.format.report(&json!({ "status": status.as_u16(), "body": body }), |_| {
        format!("{status}\n{text}").trim_end().to_owned()
    });
    Ok(if status.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
