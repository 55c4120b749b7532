//! `[notify]`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use url::Url;

use super::reader::{Section, Value, suggest};
use super::runs::callback_url;
use super::{Route, secret};
use crate::scheme::{Credential, Scheme};
use crate::units;

#[derive(Clone, Debug)]
pub struct Notify {
    pub recipient: Recipient,
    /// How long a concern must have lasted to be told, and have been gone to be over.
    pub after: Duration,
    /// The least time between two messages.
    pub interval: Duration,
}

#[derive(Clone)]
pub enum Recipient {
    /// The URL is a secret itself, so it is never shown.
    Url(Url, Box<MessageFormat>),
    /// A `deliver_only` route of Hermes's.
    Route(String),
}

#[derive(Clone)]
pub enum MessageFormat {
    Slack,
    Discord,
    Ntfy,
    Json(&'static Scheme, Box<Credential>),
}

impl Notify {
    pub(super) fn read(
        section: &Section,
        routes: &BTreeMap<String, Arc<Route>>,
        follow: bool,
    ) -> Option<Self> {
        let after = section.parse_time("after", units::delay).unwrap_or(Duration::from_mins(1));
        let interval = section.parse_time("interval", units::duration).unwrap_or(Duration::from_mins(5));
        let recipient = match ["url", "format", "secret", "route"].map(|key| section.value(key)) {
            [Some(url), format, secret, None] => to_url(section, &url, format, secret),
            [None, None, None, Some(route)] => to_route(&route, routes, follow),
            [None, _, _, Some(route)] => {
                route.at.error("`format` and `secret` are only for a `url`; remove them")
            }
            _ => section.at.error("give either a `url`, or the name of a deliver_only `route`"),
        };
        Some(Self { recipient: recipient?, after, interval })
    }
}

fn to_url(
    section: &Section,
    source: &Value,
    format: Option<Value>,
    secret: Option<Value>,
) -> Option<Recipient> {
    let url = match source.raw().as_str() {
        Some(url) => {
            let url = url.into();
            source.at.note_secret();
            source.at.conceal(&url);
            url
        }
        None => secret::single(source, &secret::not_in_hermes)?,
    };
    let url = source.at.check(callback_url(url.expose_secret().trim()))?;
    let formats = ["slack", "discord", "ntfy", "json"].map(|name| (name, name));
    let format = match format {
        Some(format) => format.parse(units::choice(&formats))?,
        None => format_of(&url),
    };
    let format = match (format, secret) {
        ("json", Some(secret)) => {
            let (scheme, credential) = secret::for_signing(&secret)?;
            MessageFormat::Json(scheme, credential.into())
        }
        ("json", None) => {
            return section.at.error(
                "JSON is signed, so add a line like secret = { file = \"notify-secret\" }; or set `format` to slack, discord or ntfy",
            );
        }
        (_, Some(secret)) => {
            return secret.at.error("is only for format = \"json\"; set that, or remove this");
        }
        ("slack", None) => MessageFormat::Slack,
        ("discord", None) => MessageFormat::Discord,
        (_, None) => MessageFormat::Ntfy,
    };
    Some(Recipient::Url(url, format.into()))
}

fn format_of(url: &Url) -> &'static str {
    match url.host_str().unwrap_or_default() {
        "hooks.slack.com" => "slack",
        "discord.com" | "discordapp.com" | "ptb.discord.com" | "canary.discord.com" => "discord",
        host if host.starts_with("ntfy.") => "ntfy",
        _ => "json",
    }
}

/// What depends on Hermes's files does not stop the guard, since the agent can change those.
fn to_route(value: &Value, routes: &BTreeMap<String, Arc<Route>>, follow: bool) -> Option<Recipient> {
    let name = value.parse(units::name)?;
    let unknown = || {
        let known = Vec::from_iter(routes.keys().map(String::as_str));
        let hint = if known.is_empty() { "add it".into() } else { suggest(&name, &known) };
        format!("the guard serves no route {name:?}; {hint}")
    };
    match routes.get(&name) {
        None if follow => value.at.home_error(unknown()),
        None => value.at.reject(unknown()),
        Some(route) if route.deliver_only => {}
        Some(_) => value.at.home_error(format!(
            "{name} is not known to be deliver_only, so a message might start an agent run and none is sent; if it is one in Hermes, set deliver_only = true on it"
        )),
    }
    Some(Recipient::Route(name))
}

impl fmt::Debug for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recipient").finish_non_exhaustive()
    }
}
