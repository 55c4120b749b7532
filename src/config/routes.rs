//! All the routes together: the file's and the followed ones, and how each fits the rest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use secrecy::ExposeSecret;

use super::hermes::LazyHome;
use super::keys::{RouteAuth, Schemes, custom_scheme, scheme};
use super::reader::{Location, Section};
use super::runs::OverallLimits;
use super::{Adoption, Config, DeliveryMode, Route, client_ca, listen, public_keys, secret};
use crate::scheme::{Algorithm, Handshake, Scheme};
use crate::transport::{Limits, Listen};
use crate::units;
use crate::{hermes, store};

/// What a request and its connection take of `buffer_memory`, beside the body.
const REQUEST_OVERHEAD: usize = 128 << 10;

/// The rest of the configuration, which a route must fit.
pub(super) struct Context<'a> {
    pub listen: &'a Listen,
    pub limits: &'a Limits,
    pub store: &'a store::Settings,
    pub runs: &'a Arc<OverallLimits>,
    pub home: &'a LazyHome<'a>,
    pub follow: bool,
    pub keeps_history: bool,
    /// The configuration in force, if this is a reload.
    pub previous: Option<&'a Config>,
}

pub(super) fn read_all(root: &Section, context: &Context) -> BTreeMap<String, Arc<Route>> {
    let tables = |key| root.value(key).map(|value| value.entries()).unwrap_or_default();
    let schemes: Schemes = tables("schemes")
        .iter()
        .map(|(name, value)| (Scheme::normal_name(name), custom_scheme(name, value)))
        .collect();
    let defaults = root.section("defaults");
    // The result is discarded. Reading reports the errors in [defaults], even if no route inherits them.
    Route::read("", &defaults, RouteAuth::read(&defaults, &schemes, &|_| None));

    if context.follow {
        listen::check_allow_from(&defaults, &defaults.list("allow_from", units::network), context.listen);
        client_ca::check(&defaults, context.listen);
    }

    let can_queue = !matches!(context.store, store::Settings::Memory { .. });
    let mut routes = BTreeMap::new();
    let mut owners = HashMap::new();
    let mut add = |mut route: Route, at: &Location| {
        route.runs.overall = context.runs.clone();
        route.queue.keeps_filtered = context.keeps_history;
        route.unset.delivery &= can_queue;
        if let Some(before) = context.previous.and_then(|config| config.routes.get(&route.name)) {
            secret::carry_usage(&before.verifier, &mut route.verifier);
        }
        at.conceal(&route.hermes_secret);
        let (what, proofs) = route.proofs();
        for proof in proofs {
            let owner = owners.entry(proof).or_insert(route.name.clone());
            if *owner != route.name {
                at.warn(format!(
                    "shares {what} with the route {owner}, so a request captured on one runs on the other; give each its own"
                ));
            }
        }
        routes.insert(route.name.clone(), Arc::new(route));
    };
    let configured = tables("routes");
    for (name, value) in &configured {
        value.at.check(units::name(name));
        let Some(section) = value.section().map(|section| section.with_defaults(&defaults)) else { continue };
        RouteAuth::require(&section, &schemes);
        let keys = RouteAuth::read(&section, &schemes, &|at: &Location| context.home.route_secret(name, at));
        let Some(mut route) = Route::read(name, &section, keys) else { continue };
        if let Some(in_hermes) = context.home.route_if_loaded(name) {
            route.learn_from(in_hermes, &value.at);
        }
        route.check_conflicts(&section, context);
        add(route, &value.at);
    }
    let followed = context.follow.then(|| context.home.get()).into_iter().flat_map(|home| &home.routes);
    let is_configured = |name: &str| configured.iter().any(|&(known, _)| known == name);
    for (name, in_hermes) in followed.filter(|(name, in_hermes)| in_hermes.subscribed && !is_configured(name))
    {
        let at = context.home.at.about(format!("the subscription {name:?}"));
        let adoption = Adoption::of(name, in_hermes, scheme(&defaults, &schemes));
        match adoption.and_then(|adoption| adoption.into_route(&defaults, can_queue)) {
            Ok(Some(mut route)) => {
                route.learn_from(in_hermes, &at);
                secret::warn_if_weak(&route.hermes_secret, &at);
                add(route, &at);
            }
            Ok(None) => {}
            Err(why) => at.warn(format!("is not served: {why}")),
        }
    }
    routes
}

impl Route {
    /// The values that authenticate a request here, and what to call one. Two routes that share one take each
    /// other's requests. With public keys, they are the claims or topics.
    fn proofs(&self) -> (&'static str, Vec<String>) {
        let scheme = self.scheme();
        match scheme.algorithm {
            Algorithm::Jwt => ("an audience", public_keys::audiences(scheme)),
            Algorithm::AwsSns if self.verify_token.is_some() => ("a topic", Vec::new()),
            Algorithm::AwsSns => ("a topic", scheme.topics.iter().map(|topic| topic.arn.clone()).collect()),
            _ => {
                let secrets =
                    self.verifier.credentials.iter().map(|credential| credential.secret.expose_secret());
                ("a secret", secrets.map(String::from).collect())
            }
        }
    }

    /// Reports settings that are valid alone, but conflict with each other or with the rest of the file.
    fn check_conflicts(&self, section: &Section, context: &Context) {
        let at = |key| section.location_of(key);
        let (scheme, name) = (self.scheme(), &self.name);
        let rotating = section.value("secret").is_some_and(|secret| secret.raw().is_array());
        if section.value("hermes_secret").is_none() && (rotating || scheme.algorithm.is_public()) {
            at("secret").reject("is a list or a public key, so add `hermes_secret`: the secret that Hermes holds for this route");
        }
        if scheme.handshake == Some(Handshake::Meta) && section.value("verify_token").is_none() {
            at("scheme").warn("Meta cannot subscribe without a `verify_token`; add one, and enter the same in Meta's dashboard");
        }
        let known_by_bytes_alone = self.id.is_empty() && scheme.timestamp.is_none() && !scheme.unique_bodies;
        if known_by_bytes_alone && !scheme.is_token() && section.value("replay_window").is_none() {
            at("scheme").warn(format!(
                "{} has neither ID nor timestamp, so a new event with an earlier one's bytes is refused for 30 days; set a replay_window that suits it",
                scheme.name
            ));
        }
        if self.runs.results && (scheme.is_auto() || (scheme.timestamp.is_none() && !scheme.is_token())) {
            let signer = if scheme.is_auto() { "auto may take a sender that" } else { &scheme.name };
            let (cause, fix) = (format!("{signer} signs no timestamp"), "use hermes-v2, or a callback");
            match self.replay_window {
                None => at("results").reject(format!("{cause}, so with no replay_window any captured request could read an answer; {fix}")),
                Some(_) => at("results").warn(format!("{cause}, so a repeated request gets no result once its run has ended, and a captured one gets its own after replay_window; {fix}")),
            }
        }
        let keys = ["results", "callback", "runs"];
        for key in keys.into_iter().filter(|key| self.deliver_only && section.sets(key)) {
            at(key).warn("has no effect, since a deliver_only route starts no run; remove it");
        }
        if self.runs.callback.is_some() && matches!(context.store, store::Settings::Memory { .. }) {
            at("callback").warn("in the memory store, callbacks that are pending are lost at exit; use the sqlite or redis engine");
        }
        if section.sets("token_header") && !scheme.takes_token_header {
            at("token_header").reject("is only for scheme = \"token\"; set that, or remove this");
        }
        for header in &self.pass_headers {
            if !hermes::webhook::may_pass(header, scheme, &self.event) {
                at("pass_headers").reject(format!(
                    "{header} is a credential, or a header that Hermes would obey; remove it"
                ));
            }
        }
        listen::check_allow_from(section, &self.allow_from, context.listen);
        listen::check_trust_from(section, &self.trust_from, context.listen);
        if scheme.enrols()
            && section.value("secret").is_none()
            && matches!(context.store, store::Settings::Memory { .. })
        {
            at("scheme").warn("in the memory store, a secret that is enrolled is lost at exit; use the sqlite or redis engine");
        }
        client_ca::check(section, context.listen);
        super::filter::check_batch_paths(section, &self.filter, scheme);
        at("body_types").check(self.check_relabelling());
        if self.max_body.saturating_add(REQUEST_OVERHEAD) > context.limits.buffer_memory {
            at("max_body").warn(format!(
                "the largest body of the route {name} would not fit in limits.buffer_memory; raise that"
            ));
        }
        if scheme.signs_url() && context.listen.public_url.is_none() {
            at("scheme").warn(format!(
                "{} signs the URL; set listen.public_url, or the Host header stands in for it",
                scheme.name
            ));
        }
        match (self.delivery, context.store) {
            (DeliveryMode::Queued, store::Settings::Memory { .. }) => {
                at("delivery").reject("a queue in the memory store would be lost at exit; use the sqlite or redis engine");
            }
            (DeliveryMode::Direct, _) if !scheme.retries => section.at.warn(format!(
                "{} does not retry, so an event is lost whenever Hermes is down or the rate is spent; set delivery = \"queued\"",
                scheme.name
            )),
            _ => {}
        }
    }
}
