//! One `[routes.NAME]`, over `[defaults]`.

use std::time::Duration;

use governor::Quota;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};

use super::auto::Unset;
use super::keys::RouteAuth;
use super::reader::{Location, Section, Value};
use super::runs::RunSettings;
use super::{body_types, client_ca, filter, secret};
use crate::hermes::{self, home::HomeRoute};
use crate::payload::{BodyType, Filter, Path};
use crate::scheme::{Algorithm, Header, Key, Place, Scheme, Verifier};
use crate::time::Time;
use crate::tls::ClientCa;
use crate::units::{self, days};

pub(crate) const MAX_BODY: usize = 25 << 20;

#[derive(Clone, Debug)]
pub struct Route {
    pub name: String,
    /// Where the route is served, and where Hermes serves it.
    pub path: String,
    /// Where it is served too: a followed route stays at its plain path when Hermes gives it a profile.
    pub other_path: Option<String>,
    pub profile: Option<String>,
    pub verifier: Verifier,
    pub hermes_secret: SecretString,
    pub hermes_key: Key,
    pub verify_token: Option<Key>,
    /// The end of the window in which its sender may deliver a secret.
    pub enrol_until: Time,
    pub rate: Option<Quota>,
    pub max_body: usize,
    /// Whether the route has its own, chosen for its sender.
    pub(super) sets_max_body: bool,
    pub dedupe_window: Duration,
    pub replay_window: Option<Duration>,
    pub allow_from: Vec<IpNet>,
    /// The sender's own addresses, from which known bytes under a new ID are a new event.
    pub trust_from: Vec<IpNet>,
    pub client_ca: Option<ClientCa>,
    pub pass_headers: Vec<Header>,
    pub id: Vec<Place>,
    pub event: Vec<Place>,
    pub gzip: bool,
    pub body_types: Vec<BodyType>,
    pub filter: Filter,
    pub delivery: DeliveryMode,
    pub queue: QueueLimits,
    /// Whether it is known beforehand to be a `deliver_only` route in Hermes.
    pub deliver_only: bool,
    /// How long Hermes may hold an event, if its files say that it coalesces this route's.
    pub coalesce_for: Option<Duration>,
    pub runs: RunSettings,
    pub(super) unset: Unset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum DeliveryMode {
    Direct,
    Queued,
}

#[derive(Clone, Copy, Debug)]
pub struct QueueLimits {
    pub max_events: u64,
    pub max_size: u64,
    pub max_age: Duration,
    pub keep_delivered: Duration,
    /// Whether filtered events' bodies are kept for a retry, which goes with the history.
    pub keeps_filtered: bool,
}

impl Route {
    /// Reads every key before giving up on any, so that all errors are reported together.
    pub(super) fn read(name: &str, section: &Section, keys: Option<RouteAuth>) -> Option<Self> {
        let verify_token =
            section.value("verify_token").and_then(|value| secret::single(&value, &secret::not_in_hermes));
        let profile = section.parse("profile", units::name);
        let rate = quota(section, 30);
        let max_body = section.parse("max_body", max_body).unwrap_or(1 << 20);
        let tolerance = section.parse_time("tolerance", units::duration);
        let dedupe_window = section.parse_time("dedupe_window", units::duration).unwrap_or(days(4));
        let replay_window =
            section.parse_time("replay_window", units::or_off(units::duration)).unwrap_or(Some(days(30)));
        let allow_from = section.list("allow_from", units::network);
        let trust_from = section.list("trust_from", units::network);
        let client_ca = client_ca::read(section);
        let pass_headers = section.list("pass_headers", Header::parse);
        let (id, event) = (places(section, "id"), places(section, "event"));
        let gzip = section.get("gzip").unwrap_or(false);
        let body_types = body_types::read(section);
        let filter = filter::read(section);
        let modes = [("direct", DeliveryMode::Direct), ("queued", DeliveryMode::Queued)];
        let delivery = section.parse("delivery", units::choice(&modes)).unwrap_or(DeliveryMode::Direct);
        let queue = QueueLimits::read(&section.section("queue"));
        let deliver_only = section.get("deliver_only").unwrap_or(false);
        let runs = RunSettings::read(section);

        let RouteAuth { mut scheme, credentials, hermes_secret } = keys?;
        scheme.tolerance = tolerance.or(scheme.tolerance);
        let tolerance = scheme.tolerance.unwrap_or(Duration::from_mins(5));
        Some(Self {
            name: name.to_owned(),
            path: hermes::webhook::path(profile.as_deref(), name),
            other_path: None,
            profile,
            hermes_key: Key::new(Algorithm::Sha256, hermes_secret.expose_secret().as_bytes()),
            hermes_secret,
            verify_token: verify_token
                .map(|token| Key::new(Algorithm::Token, token.expose_secret().as_bytes())),
            enrol_until: Time::default(),
            id: id.unwrap_or_else(|| scheme.id.clone()),
            event: event.unwrap_or_else(|| scheme.event.clone()),
            verifier: Verifier { scheme, credentials, tolerance },
            rate,
            max_body,
            sets_max_body: section.sets("max_body"),
            dedupe_window,
            replay_window,
            allow_from,
            trust_from,
            client_ca,
            pass_headers,
            gzip,
            body_types,
            filter,
            delivery,
            queue,
            deliver_only,
            coalesce_for: None,
            runs,
            unset: Unset::read(section),
        })
    }

    /// Takes up what Hermes's files say that it will do with the route's events, and warns of what it
    /// would never get.
    pub(super) fn learn_from(&mut self, in_hermes: &HomeRoute, at: &Location) {
        self.deliver_only |= in_hermes.deliver_only;
        self.coalesce_for = in_hermes.coalesce_for;
        self.filter.events_in_hermes = in_hermes.event_types().map(str::to_owned).collect();
        let field = in_hermes.fields.dropped_by(&self.filter.keep, &self.name);
        let event = in_hermes.event_dropped_by(&self.filter.events, &self.name);
        field.into_iter().chain(event).for_each(|dropped| at.warn(dropped));
    }

    /// Where a sender states the event's type.
    pub(crate) fn event_place(&self) -> Result<Place, String> {
        let generic = || Path::parse(hermes::webhook::EVENT_FIELDS[0]).map(Place::Field);
        self.event.first().cloned().map_or_else(generic, Ok)
    }

    /// Whether the file says where its events' IDs are.
    pub(crate) fn sets_id(&self) -> bool {
        !self.unset.id
    }

    pub fn is_queued(&self) -> bool {
        self.delivery == DeliveryMode::Queued
    }

    pub fn scheme(&self) -> &Scheme {
        &self.verifier.scheme
    }
}

impl QueueLimits {
    pub(crate) const KEEP_DELIVERED: Duration = days(1);

    fn read(section: &Section) -> Self {
        Self {
            max_events: section.parse("max_events", units::count).map_or(10_000, |count| count.get().into()),
            max_size: section.parse("max_size", units::size).map_or(1 << 30, |size| size as u64),
            max_age: section.parse_time("max_age", units::duration).unwrap_or(days(1)),
            keep_delivered: section
                .parse_time("keep_delivered", units::or_off(units::delay))
                .map_or(Self::KEEP_DELIVERED, Option::unwrap_or_default),
            keeps_filtered: false,
        }
    }
}

/// A table's `rate` and `burst`.
pub(super) fn quota(section: &Section, default_per_minute: u32) -> Option<Quota> {
    let burst = section.parse("burst", units::count);
    let default = || Some((default_per_minute.try_into().ok()?, Duration::from_mins(1)));
    let (count, period) = section.parse_time("rate", units::or_off(units::rate)).unwrap_or_else(default)?;
    let interval = period.checked_div(count.get())?.max(Duration::from_nanos(1));
    let burst = burst.unwrap_or(count);
    if interval.saturating_mul(burst.get()) > days(3653) {
        return section.at.error("`burst` would take over ten years to come back at this `rate`; lower it");
    }
    Quota::with_period(interval).map(|quota| quota.allow_burst(burst))
}

pub(super) fn max_body(text: &str) -> Result<usize, String> {
    let size = units::size(text)?;
    if size > MAX_BODY {
        return Err("the most is \"25MiB\"".into());
    }
    Ok(size)
}

fn places(section: &Section, key: &'static str) -> Option<Vec<Place>> {
    let place = |item: &Value| {
        let shape = || item.at.error("write { header = \"X-Name\" } or { field = \"path.to.field\" }");
        if item.raw().is_table() { item.get() } else { shape() }
    };
    Some(section.value(key)?.items().iter().filter_map(place).collect())
}
