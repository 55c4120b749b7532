//! `send`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use serde_json::{Value, json};
use url::Url;

use super::output::Format;
use super::sender::Sender;
use crate::config::Config;
use crate::hermes::webhook::EVENT_FIELDS;
use crate::payload;
use crate::scheme::Place;
use crate::time::Time;

#[derive(clap::Args)]
pub struct Args {
    route: String,
    /// The body, or - for standard input
    #[arg(long, value_name = "FILE")]
    body: PathBuf,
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
    format: Format,
}

pub fn run(file: &Path, args: &Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(file)?;
    let route = super::route(&config, &args.route)?;
    let sender = Sender::new(file, &config, args.url.clone())?;
    let mut draft = sender.draft(route, super::read_body(&args.body)?);

    let mut put = |place: &Place, text: &str| draft.put(place, text).map_err(|cause| anyhow!(cause));
    // The scheme's own ID may be signed, and so be needed even where the route reads another.
    if let Some(place @ Place::Header(_)) = route.scheme().id.first() {
        put(place, &format!("send-{:016x}", fastrand::u64(..)))?;
    }
    if let Some(id) = &args.id {
        put(route.id.first().context("this route's sender has no delivery ID; leave out --id")?, id)?;
    }
    if let Some(event) = &args.event {
        let generic = Place::Field(payload::Path::parse(EVENT_FIELDS[0]).map_err(|cause| anyhow!(cause))?);
        put(route.event.first().unwrap_or(&generic), event)?;
    }

    let answer = sender.post(&Sender::sign(route, draft, Time::now())?)?;
    let (status, text) = (answer.status(), answer.text()?);
    let body = serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text.as_str()));
    args.format.report(&json!({ "status": status.as_u16(), "body": body }), |_| {
        format!("{status}\n{text}").trim_end().to_owned()
    });
    Ok(if status.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
