//! `[routes.NAME]`, over `[defaults]`, and the `[schemes.NAME]` that they may use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use governor::Quota;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};

use super::hermes::LazyHome;
use super::reader::{At, Section, Value, suggest};
use super::secret::{self, Held, Secret};
use super::units::{self, days};
use super::{Limits, Listen, filter};
use crate::hermes;
use crate::payload::Path;
use crate::scheme::{Algorithm, Credential, Handshake, Header, Key, Place, Scheme, Verifier};
use crate::store;
use crate::time::Time;
use crate::webhook::filter::Filter;

pub const MAX_BODY: usize = 25 << 20;

#[derive(Debug)]
pub struct Route {
    pub name: String,
    /// Where the route is served, and where Hermes serves it.
    pub path: String,
    pub verifier: Verifier,
    pub hermes_secret: SecretString,
    pub hermes_key: Key,
    pub verify_token: Option<Key>,
    pub rate: Option<Quota>,
    pub max_body: usize,
    pub dedupe_window: Duration,
    pub replay_window: Option<Duration>,
    pub allow_from: Vec<IpNet>,
    pub pass_headers: Vec<Header>,
    pub id: Vec<Place>,
    pub event: Vec<Place>,
    pub gzip: bool,
    pub filter: Filter,
    pub delivery: Delivery,
    pub queue: QueueLimits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Delivery {
    Direct,
    Queued,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    pub max_events: u64,
    pub max_size: u64,
    pub max_age: Duration,
    pub keep_delivered: Duration,
}

/// The rest of the configuration, which a route must fit.
pub struct Surroundings<'a> {
    pub listen: &'a Listen,
    pub limits: &'a Limits,
    pub store: &'a store::Settings,
    pub home: &'a LazyHome<'a>,
    pub follow: bool,
}

/// How a route's sender, and then the guard, prove themselves.
struct Keys {
    scheme: Scheme,
    credentials: Vec<Credential>,
    hermes_secret: SecretString,
}

/// By normal name. `None` marks one whose errors have been reported.
type Schemes = BTreeMap<String, Option<Scheme>>;

pub fn read_all(root: &Section, around: &Surroundings) -> BTreeMap<String, Arc<Route>> {
    let tables = |key| root.value(key).map(|value| value.entries()).unwrap_or_default();
    let schemes: Schemes = tables("schemes")
        .iter()
        .map(|(name, value)| (Scheme::normal_name(name), custom_scheme(name, value)))
        .collect();
    let defaults = root.section("defaults");
    // For its errors alone, which hold whether or not a route inherits them.
    Route::read("", &defaults, Keys::read(&defaults, &schemes, &|_| None));

    let mut routes = BTreeMap::new();
    let mut owners = HashMap::new();
    let mut add = |route: Route, at: &At| {
        for credential in &route.verifier.credentials {
            let owner =
                owners.entry(credential.secret.expose_secret().to_owned()).or_insert(route.name.clone());
            if *owner != route.name {
                at.warn(format!(
                    "shares a secret with the route {owner}, so a request captured on one runs on the other; give each its own"
                ));
            }
        }
        routes.insert(route.name.clone(), Arc::new(route));
    };
    let configured = tables("routes");
    for (name, value) in &configured {
        value.at.check(units::name(name));
        let Some(section) = value.section().map(|section| section.with_defaults(&defaults)) else { continue };
        section.required("scheme", "\"hermes-v2\"");
        section.required("secret", "{ env = \"WEBHOOK_SECRET\" }");
        let keys = Keys::read(&section, &schemes, &|at: &At| around.home.route_secret(name, at));
        let Some(route) = Route::read(name, &section, keys) else { continue };
        route.check_fit(&section, around);
        add(route, &value.at);
    }
    let followed =
        around.follow.then(|| around.home.get()).flatten().into_iter().flat_map(|home| &home.routes);
    let is_configured = |name: &str| configured.iter().any(|&(known, _)| known == name);
    for (name, theirs) in followed.filter(|(name, theirs)| theirs.subscribed && !is_configured(name)) {
        let at = around.home.at.about(format!("the subscription {name:?}"));
        match Route::follow(name, theirs, &defaults, &schemes, around) {
            Ok(Some(route)) => {
                secret::warn_if_weak(&route.hermes_secret, &at);
                add(route, &at);
            }
            Ok(None) => {}
            Err(why) => at.warn(format!("is not served: {why}")),
        }
    }
    routes
}

impl Keys {
    fn read(section: &Section, schemes: &Schemes, held: Held) -> Option<Self> {
        let scheme = scheme(section, schemes);
        let secrets = section.value("secret").and_then(|value| secret::rotating(&value, held));
        let hermes_secret = section.value("hermes_secret").map(|value| secret::single(&value, held));
        let (scheme, secrets) = (scheme?, secrets?);
        let credential = |secret: &Secret| {
            secret::warn_if_weak(&secret.text, &secret.at);
            secret.at.check(scheme.credential(secret.text.clone(), secret.until))
        };
        let credentials: Vec<_> = secrets.iter().map(credential).collect();
        let hermes_secret = hermes_secret.unwrap_or_else(|| Some(secrets.first()?.text.clone()))?;
        Some(Self { credentials: credentials.into_iter().collect::<Option<_>>()?, scheme, hermes_secret })
    }
}

impl Route {
    /// Reads every key before giving up on any, so that all errors are reported together.
    fn read(name: &str, section: &Section, keys: Option<Keys>) -> Option<Self> {
        let verify_token =
            section.value("verify_token").and_then(|value| secret::single(&value, &secret::not_held));
        let profile = section.parse("profile", units::name).map(|profile| format!("/p/{profile}"));
        let rate = quota(section, 30);
        let max_body = section.parse("max_body", max_body).unwrap_or(1 << 20);
        let tolerance = section.parse("tolerance", units::duration).unwrap_or(Duration::from_mins(5));
        let dedupe_window = section.parse("dedupe_window", units::duration).unwrap_or(days(4));
        let replay_window =
            section.parse("replay_window", units::or_off(units::duration)).unwrap_or(Some(days(30)));
        let allow_from = section.list("allow_from", units::network);
        let pass_headers = section.list("pass_headers", Header::parse);
        let (id, event) = (places(section, "id"), places(section, "event"));
        let gzip = section.get("gzip").unwrap_or(false);
        let filter = filter::read(section);
        let modes = [("direct", Delivery::Direct), ("queued", Delivery::Queued)];
        let delivery = section.parse("delivery", units::choice(&modes)).unwrap_or(Delivery::Direct);
        let queue = QueueLimits::read(&section.section("queue"));

        let Keys { scheme, credentials, hermes_secret } = keys?;
        Some(Self {
            name: name.to_owned(),
            path: format!("{}/webhooks/{name}", profile.unwrap_or_default()),
            hermes_key: Key::new(Algorithm::Sha256, hermes_secret.expose_secret().as_bytes()),
            hermes_secret,
            verify_token: verify_token
                .map(|token| Key::new(Algorithm::Token, token.expose_secret().as_bytes())),
            id: id.unwrap_or_else(|| scheme.id.clone()),
            event: event.unwrap_or_else(|| scheme.event.clone()),
            verifier: Verifier { scheme, credentials, tolerance },
            rate,
            max_body,
            dedupe_window,
            replay_window,
            allow_from,
            pass_headers,
            gzip,
            filter,
            delivery,
            queue,
        })
    }

    /// A subscription of Hermes's, under `defaults`. What they leave open is chosen as `init` would.
    fn follow(
        name: &str,
        theirs: &hermes::home::Route,
        defaults: &Section,
        schemes: &Schemes,
        around: &Surroundings,
    ) -> Result<Option<Self>, String> {
        let adoption = theirs.adopt(name)?;
        let scheme = scheme(defaults, schemes).unwrap_or_else(|| adoption.scheme.clone());
        let credentials = vec![scheme.credential(adoption.secret.clone(), Time::NEVER)?];
        let can_queue = !matches!(around.store, store::Settings::Memory { .. });
        let queues = !scheme.retries && !defaults.sets("delivery");
        let keys = Keys { scheme, credentials, hermes_secret: adoption.secret };
        let Some(mut route) = Self::read(name, defaults, Some(keys)) else { return Ok(None) };
        if let Some(field) =
            adoption.event_field.filter(|_| !defaults.sets("event") && !defaults.sets("scheme"))
        {
            route.event = vec![Place::Field(Path::parse(field)?)];
        }
        route.pass_headers.extend(adoption.pass_headers);
        route
            .pass_headers
            .retain(|header| hermes::webhook::may_pass(header, &route.verifier.scheme, &route.event));
        match route.delivery {
            Delivery::Queued if !can_queue => return Err("the memory store cannot hold its queue".into()),
            Delivery::Direct if queues && can_queue => route.delivery = Delivery::Queued,
            _ => {}
        }
        Ok(Some(route))
    }

    pub fn scheme(&self) -> &Scheme {
        &self.verifier.scheme
    }

    /// What is wrong only in combination.
    fn check_fit(&self, section: &Section, around: &Surroundings) {
        let at = |key| section.value(key).map_or_else(|| section.at.clone(), |value| value.at);
        let (scheme, name) = (self.scheme(), &self.name);
        let rotating = section.value("secret").is_some_and(|secret| secret.raw().is_array());
        if section.value("hermes_secret").is_none() && (rotating || scheme.algorithm == Algorithm::Ed25519) {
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
        if section.sets("token_header") && scheme.name != "token" {
            at("token_header").reject("is only for scheme = \"token\"; set that, or remove this");
        }
        for header in &self.pass_headers {
            if !hermes::webhook::may_pass(header, scheme, &self.event) {
                at("pass_headers").reject(format!(
                    "{header} is a credential, or a header that Hermes would obey; remove it"
                ));
            }
        }
        if self.max_body + (128 << 10) > around.limits.buffer_memory {
            at("max_body").warn(format!(
                "the largest body of the route {name} would not fit in limits.buffer_memory; raise that"
            ));
        }
        if scheme.signs_url() && around.listen.public_url.is_none() {
            at("scheme").warn(format!(
                "{} signs the URL; set listen.public_url, or the Host header stands in for it",
                scheme.name
            ));
        }
        match (self.delivery, around.store) {
            (Delivery::Queued, store::Settings::Memory { .. }) => {
                at("delivery").reject("a queue in the memory store would be lost at exit; use the sqlite or redis engine");
            }
            (Delivery::Direct, _) if !scheme.retries => section.at.warn(format!(
                "{} does not retry, so an event is lost whenever Hermes is down or the rate is spent; set delivery = \"queued\"",
                scheme.name
            )),
            _ => {}
        }
    }
}

impl QueueLimits {
    fn read(section: &Section) -> Self {
        Self {
            max_events: section.parse("max_events", units::count).map_or(10_000, |count| count.get().into()),
            max_size: section.parse("max_size", units::size).map_or(1 << 30, |size| size as u64),
            max_age: section.parse("max_age", units::duration).unwrap_or(days(1)),
            keep_delivered: section
                .parse("keep_delivered", units::or_off(units::delay))
                .map_or(days(1), Option::unwrap_or_default),
        }
    }
}

/// A table's `rate` and `burst`.
pub fn quota(section: &Section, default_per_minute: u32) -> Option<Quota> {
    let burst = section.parse("burst", units::count);
    let default = || Some((default_per_minute.try_into().ok()?, Duration::from_mins(1)));
    let (count, period) = section.parse("rate", units::or_off(units::rate)).unwrap_or_else(default)?;
    let interval = (period / count.get()).max(Duration::from_nanos(1));
    let burst = burst.unwrap_or(count);
    if interval.saturating_mul(burst.get()) > days(3653) {
        return section.at.error("`burst` would take over ten years to come back at this `rate`; lower it");
    }
    Quota::with_period(interval).map(|quota| quota.allow_burst(burst))
}

pub fn max_body(text: &str) -> Result<usize, String> {
    Some(units::size(text)?).filter(|&size| size <= MAX_BODY).ok_or_else(|| "the most is \"25MiB\"".into())
}

fn places(section: &Section, key: &'static str) -> Option<Vec<Place>> {
    let place = |item: &Value| {
        let shape = || item.at.error("write { header = \"X-Name\" } or { field = \"path.to.field\" }");
        if item.raw().is_table() { item.get() } else { shape() }
    };
    Some(section.value(key)?.items().iter().filter_map(place).collect())
}

fn scheme(section: &Section, custom: &Schemes) -> Option<Scheme> {
    let token_header = section.parse("token_header", Header::parse);
    let mut scheme = section.parse("scheme", |name| {
        let found = custom
            .get(&Scheme::normal_name(name))
            .cloned()
            .or_else(|| Scheme::preset(name).cloned().map(Some));
        found.ok_or_else(|| {
            let known: Vec<_> = Scheme::presets()
                .map(|preset| &preset.name)
                .chain(custom.keys())
                .map(String::as_str)
                .collect();
            format!("{name:?} is neither a preset nor a [schemes] table; {}", suggest(name, &known))
        })
    })??;
    if let Some(header) = token_header.filter(|_| scheme.name == "token") {
        scheme.headers = vec![header];
    }
    Some(scheme)
}

/// One with a preset's name replaces that preset, so that a new preset never breaks a file.
fn custom_scheme(name: &str, value: &Value) -> Option<Scheme> {
    if Scheme::preset(name).is_some() {
        value.at.warn("replaces the preset of the same name; rename it to use both");
    }
    let mut scheme: Scheme = value.get()?;
    scheme.name = value.at.check(units::name(name))?;
    value.at.check(scheme.validate()).map(|()| scheme)
}
