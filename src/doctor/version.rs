//! Which Hermes is this, and is the guard tested with it?

use std::path::Path;
use std::time::Duration;

use url::Url;

use super::{Finding, warning};
use crate::config::Config;
use crate::hermes::client::HermesClient;
use crate::hermes::home::Home;
use crate::hermes::version::{Found, Version};
use crate::runtime::block_on;

/// The first version that one of these API servers gives.
pub(crate) fn ask(urls: impl IntoIterator<Item = Url>) -> anyhow::Result<Option<Found>> {
    Ok(block_on(async {
        let client = HermesClient::default();
        for url in urls {
            if let Some(version) = client.probe(&url, Duration::from_secs(5)).await.version {
                return Some(Found { version, source: "its API server" });
            }
        }
        None
    })?)
}

/// With no client, `hermes.api_url` may be only its default, so the home's own port comes first.
pub(super) fn where_to_ask(config: &Config, home_dir: &Path) -> impl Iterator<Item = Url> {
    let home = if config.clients.is_empty() { Home::read(home_dir, None).ok().flatten() } else { None };
    home.as_ref().and_then(api_of).into_iter().chain([config.hermes.api_url.clone()])
}

pub(crate) fn api_of(home: &Home) -> Option<Url> {
    if home.api.enabled { home.api.url().parse().ok() } else { None }
}

pub(super) fn examine(Found { version, .. }: Found) -> Option<Finding> {
    let tested = Version::TESTED;
    (version != tested).then(|| {
        let what = format!("the guard is tested with Hermes {tested}, and not with this {version}");
        warning(
            "version",
            what,
            "read in docs/hermes.md what is known of it, and run `hermes-guard selftest --run-agent`",
        )
    })
}
