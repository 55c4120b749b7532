//! Each route, as its sender is to be set up.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::config::Config;

#[derive(Serialize, Deserialize)]
pub(crate) struct RouteSetup {
    pub name: String,
    pub url: String,
    /// False if `listen.public_url` is unset, so that `url` is only the listener's own.
    pub is_public_url: bool,
    /// The sender is to be given `url` with the route's `verify_token` in its query.
    #[serde(default)]
    pub needs_verify_token: bool,
    pub scheme: String,
    pub delivery: String,
    setup: Option<String>,
    events: Vec<String>,
    max_body: usize,
    deliver_only: bool,
}

pub(crate) fn routes(config: &Config, addresses: &[SocketAddr]) -> Vec<RouteSetup> {
    let local = || Some(config.listen.local_url(*addresses.first()?) + &config.listen.path_prefix);
    let base = config.listen.public_url.clone().or_else(local).unwrap_or_default();
    let setups = config.routes.values().map(|route| RouteSetup {
        name: route.name.clone(),
        url: format!("{base}{}", route.path),
        is_public_url: config.listen.public_url.is_some(),
        needs_verify_token: route.verify_token.is_some()
            && (route.scheme().enrols() || !route.scheme().topics.is_empty()),
        scheme: route.scheme().name.clone(),
        delivery: route.delivery.to_string(),
        setup: route.scheme().setup.clone(),
        events: route.filter.events.clone(),
        max_body: route.max_body,
        deliver_only: route.deliver_only,
    });
    setups.collect()
}
