//! Do routes and clients reach the profiles that they name?

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Finding, problem, warning};
use crate::config::{Client, Config, Route};
use crate::hermes::client::HermesClient;
use crate::hermes::home::profile::DEFAULT;
use crate::hermes::home::{Home, HomeRoute};
use crate::hermes::version::{Found, Reading, Version};
use crate::runtime::block_on;

const MULTIPLEX: &str = "run `hermes config set gateway.multiplex_profiles true`, and restart it";

pub(super) fn examine(config: &Config, home: &Home) -> Vec<Finding> {
    let of_routes = config.routes.values().map(|route| &route.profile);
    let named = of_routes.chain(config.clients.values().map(|client| &client.profile)).flatten();
    let others: BTreeSet<_> = named.filter(|&name| name != home.own_profile()).collect();
    let unserved = others.into_iter().filter_map(|name| unserved(name, config, home));
    let routes = config.routes.values().filter_map(|ours| compare(ours, home.routes.get(&ours.name)?, home));
    unserved.chain(routes).collect()
}

/// Whatever its files now say, a 0.19.0 that was started without multiplexing serves every `/p/NAME` from
/// its own profile, and says nothing of it.
pub(super) fn ignored(
    config: &Config,
    running: Option<Found>,
    home: Option<&Home>,
) -> anyhow::Result<Option<Finding>> {
    let own = home.map_or(DEFAULT, Home::own_profile);
    let has_other = |client: &&Arc<Client>| client.profile.as_ref().is_some_and(|profile| profile != own);
    let names =
        Vec::from_iter(config.clients.values().filter(has_other).map(|client| &*client.name)).join(", ");
    if names.is_empty() || running.is_none_or(|found| found.version > Version::TESTED) {
        return Ok(None);
    }
    let is_ignored =
        block_on(async { HermesClient::default().answers_for_any_profile(&config.hermes.api_url).await })?;
    let what =
        format!("the running Hermes ignores the profile of {names}, whose calls share the memory of {own}");
    Ok(is_ignored.then(|| problem("profile", what, MULTIPLEX)))
}

/// Hermes's environment or another gateway may make up for its files, so most of these are warnings.
fn unserved(profile: &str, config: &Config, home: &Home) -> Option<Finding> {
    if !home.profile_dir(profile).is_dir() {
        let (what, lower) = (format!("Hermes has no profile {profile}"), profile.to_lowercase());
        let fix = if home.profile_dir(&lower).is_dir() {
            format!("write profile = \"{lower}\"")
        } else {
            format!("run `hermes profile create {lower}`")
        };
        let is_a_clients = config.clients.values().any(|client| client.profile.as_deref() == Some(profile));
        return Some(if is_a_clients {
            problem("profile", what, fix)
        } else {
            warning("profile", what, fix)
        });
    }
    (!home.is_multiplexing).then(|| {
        let what = format!(
            "Hermes's gateway does not serve the profile {profile}: 0.19.0 runs its requests as {}, and later versions answer 404",
            home.own_profile()
        );
        warning("profile", what, MULTIPLEX)
    })
}

/// After 0.19.0, Hermes serves a route only under the profile that the route itself names.
fn compare(ours: &Route, theirs: &HomeRoute, home: &Home) -> Option<Finding> {
    // A gateway that serves one profile takes that profile's name for none.
    let plain = |name: &&str| *name != DEFAULT && (home.is_multiplexing || *name != home.own_profile());
    let (sent, bound) = (ours.profile.as_deref().filter(plain), theirs.profile.as_deref().filter(plain));
    if sent == bound || (bound.is_none() && !home.readings.maybe(Reading::V0_20)) {
        return None;
    }
    let name = &ours.name;
    let (sent_to, bound_to) = (sent.unwrap_or(DEFAULT), bound.unwrap_or(DEFAULT));
    let what = format!(
        "the guard sends {name} to the profile {sent_to}, but Hermes's route has the profile {bound_to}: \
         0.19.0 runs its events as {sent_to}, and later versions answer 404"
    );
    let fix = format!("give both the same `profile`, in [routes.{name}] and in Hermes's route");
    let is_sure = bound.is_some() || home.readings.surely(Reading::V0_20);
    Some(if is_sure { problem("profile", what, fix) } else { warning("profile", what, fix) })
}
