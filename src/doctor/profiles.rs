//! Do routes and clients reach the profiles that they name?

use std::collections::BTreeSet;

use super::{Finding, problem, warning};
use crate::config::{Config, Route};
use crate::hermes::home::profile::DEFAULT;
use crate::hermes::home::{Home, HomeRoute};
use crate::hermes::version::Reading;

pub(super) fn examine(config: &Config, home: &Home) -> Vec<Finding> {
    let of_routes = config.routes.values().map(|route| &route.profile);
    let named = of_routes.chain(config.clients.values().map(|client| &client.profile)).flatten();
    let others: BTreeSet<_> = named.filter(|&name| name != home.own_profile()).collect();
    let unserved = others.into_iter().filter_map(|name| unserved(name, home));
    let routes = config.routes.values().filter_map(|ours| compare(ours, home.routes.get(&ours.name)?, home));
    unserved.chain(routes).collect()
}

/// These are warnings, since Hermes's environment or another gateway may make up for its files.
fn unserved(profile: &str, home: &Home) -> Option<Finding> {
    if !home.profile_dir(profile).is_dir() {
        let what = format!("Hermes has no profile {profile}");
        return Some(warning("profile", what, format!("run `hermes profile create {profile}`")));
    }
    (!home.is_multiplexing).then(|| {
        let what = format!(
            "Hermes's gateway does not serve the profile {profile}: 0.19.0 runs its requests as {}, and later versions answer 404",
            home.own_profile()
        );
        warning("profile", what, "run `hermes config set gateway.multiplex_profiles true`, and restart it")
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
