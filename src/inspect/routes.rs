//! Each route, as its sender is to be set up.

use serde::Serialize;

use crate::config::Config;
use crate::transport::Addresses;

#[derive(Serialize)]
pub(crate) struct RouteSetup<'a> {
    name: &'a str,
    url: String,
    /// False if `listen.public_url` is unset, so that `url` is only the listener's own.
    is_public_url: bool,
    scheme: &'a str,
    delivery: String,
    setup: Option<&'a str>,
    events: &'a [String],
    max_body: usize,
    deliver_only: bool,
}

pub(crate) fn routes<'a>(config: &'a Config, addresses: &Addresses) -> Vec<RouteSetup<'a>> {
    let local = || Some(config.listen.local_url(*addresses.public.first()?));
    let base = config.listen.public_url.clone().or_else(local).unwrap_or_default();
    let setups = config.routes.values().map(|route| RouteSetup {
        name: &route.name,
        url: format!("{base}{}", route.path),
        is_public_url: config.listen.public_url.is_some(),
        scheme: &route.scheme().name,
        delivery: route.delivery.to_string(),
        setup: route.scheme().setup.as_deref(),
        events: &route.filter.events,
        max_body: route.max_body,
        deliver_only: route.deliver_only,
    });
    setups.collect()
}
