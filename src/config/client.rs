//! `[clients.NAME]`: the callers of Hermes's API server.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use governor::Quota;
use ipnet::IpNet;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use strum::IntoEnumIterator;

use super::hermes::LazyHome;
use super::reader::{Location, Section, Value};
use super::route::{max_body, quota};
use super::{Config, HermesSettings, client_ca, listen, secret};
use crate::hermes::api::{Endpoint, Group};
use crate::hermes::home::profile::ApiKeys;
use crate::scheme::{Scheme, Verifier};
use crate::tls::ClientCa;
use crate::transport::Listen;
use crate::units;

#[derive(Debug)]
pub struct Client {
    pub name: String,
    /// Its part of the store. No route's name can begin with `_`.
    pub scope: String,
    /// The prefix of the session and conversation names that it chooses. `None` if it is granted `sessions`.
    pub namespace: Option<String>,
    pub verifier: Verifier,
    pub allow: Vec<Group>,
    pub allow_from: Vec<IpNet>,
    pub client_ca: Option<ClientCa>,
    pub allow_origins: Vec<String>,
    pub pass_fields: Vec<String>,
    pub profile: Option<String>,
    /// In place of `hermes.api_key`.
    pub hermes_key: Option<SecretString>,
    /// What `hermes_key = { hermes = true }` can stand for. The running Hermes's version settles which.
    pub(super) keys_in_hermes: Option<ApiKeys>,
    pub rate: Option<Quota>,
    pub max_concurrent: usize,
    pub max_wait: Duration,
    pub max_body: usize,
    pub idempotency_window: Duration,
}

/// Whether any client is without a `hermes_key` of its own.
pub(super) fn need_api_key(root: &Section) -> bool {
    let has_own =
        |client: &Value| client.raw().as_table().is_some_and(|table| table.contains_key("hermes_key"));
    root.value("clients").is_some_and(|clients| !clients.entries().iter().all(|(_, client)| has_own(client)))
}

pub(super) fn read_all(
    root: &Section,
    hermes: &HermesSettings,
    home: &LazyHome,
    listen: &Listen,
    previous: Option<&Config>,
) -> BTreeMap<String, Arc<Client>> {
    let mut read = Vec::new();
    // Each with whether it is from Hermes's home, where the agent can change it.
    let mut hermes_keys = Vec::from_iter(hermes.api_key.clone().map(|key| (key, hermes.api_key_from_home)));
    for (name, value) in root.value("clients").map(|value| value.entries()).unwrap_or_default() {
        value.at.check(units::name(name));
        let Some(section) = value.section() else { continue };
        let Some(mut client) = Client::read(name, &section, home) else { continue };
        if let Some(before) = previous.and_then(|config| config.clients.get(name)) {
            secret::carry_usage(&before.verifier, &mut client.verifier);
        }
        client_ca::check(&section, listen);
        // The API's own listener is for callers that come directly.
        if listen.api.is_empty() {
            listen::check_allow_from(&section, &client.allow_from, listen);
        }
        match &client.keys_in_hermes {
            Some(ApiKeys { of_gateway, own }) => {
                hermes_keys.extend([of_gateway, own].into_iter().flatten().map(|key| (key.clone(), true)));
            }
            None => hermes_keys.extend(client.hermes_key.clone().map(|key| (key, false))),
        }
        read.push((client, value.at));
    }

    let same_key =
        |holder: &str| format!("has the same key as {holder}; make its own with `hermes-guard key`");
    let mut holders = HashMap::new();
    let mut clients = BTreeMap::new();
    for (client, at) in read {
        let keys = || client.verifier.credentials.iter().map(|credential| credential.secret.expose_secret());
        for key in keys() {
            let holder = holders.entry(key.to_owned()).or_insert_with(|| client.name.clone());
            if *holder != client.name {
                at.reject(same_key(&format!("the client {holder}")));
            }
        }
        match hermes_keys.iter().find(|(in_hermes, _)| keys().any(|key| key == in_hermes.expose_secret())) {
            None => {
                clients.insert(client.name.clone(), Arc::new(client));
            }
            Some((_, true)) => at.home_error(same_key("Hermes, and is not served")),
            Some((_, false)) => at.reject(same_key("Hermes")),
        }
    }
    clients
}

impl Client {
    /// Whether Hermes's version decides the key under which its calls go there.
    pub(crate) fn key_depends_on_version(&self) -> bool {
        self.keys_in_hermes.is_some()
    }

    /// Whether a top-level field of its call goes on to Hermes.
    pub(crate) fn may_send(&self, endpoint: &Endpoint, field: &str) -> bool {
        endpoint.fields().contains(&field) || self.pass_fields.iter().any(|passed| passed == field)
    }

    fn read(name: &str, section: &Section, home: &LazyHome) -> Option<Self> {
        let keys = section.required("key", "{ env = \"CLIENT_KEY\" }");
        let keys = keys.and_then(|value| secret::rotating(&value, &secret::not_in_hermes));
        let groups: Vec<_> = Group::iter().map(|group| (group.into(), group)).collect();
        let allow = match section.value("allow") {
            Some(_) => section.list("allow", units::choice(&groups)),
            None => vec![Group::Models, Group::Chat, Group::Responses, Group::Runs],
        };
        // The hash keeps one client's prefix from being the start of another's.
        let [h0, h1, h2, h3, ..]: [u8; 32] = Sha256::digest(name).into();
        let prefix = || format!("{name}-{}-", hex::encode([h0, h1, h2, h3]));
        let scheme = Scheme::preset("bearer")?.clone();
        let credentials = keys.and_then(|keys| secret::credentials(&scheme, &keys));
        let profile = section.parse("profile", units::name);
        let hermes_key = section.value("hermes_key");
        let from_hermes = hermes_key.as_ref().filter(|key| secret::is_from_hermes(key));
        let keys_in_hermes = from_hermes.map(|key| home.client_keys(profile.as_deref(), &key.at));
        let likely_key = |at: &Location| home.likely_key(keys_in_hermes.as_ref()?, at);
        let hermes_key = hermes_key.and_then(|key| secret::single(&key, &likely_key));
        Some(Self {
            name: name.to_owned(),
            scope: format!("_client.{name}"),
            namespace: (!allow.contains(&Group::Sessions)).then(prefix),
            allow,
            allow_from: section.list("allow_from", units::network),
            client_ca: client_ca::read(section),
            allow_origins: section.list("allow_origins", units::origin),
            pass_fields: section.list("pass_fields", field_name),
            profile,
            hermes_key,
            keys_in_hermes,
            rate: quota(section, 60),
            max_concurrent: section
                .parse("max_concurrent", units::count)
                .map_or(4, |most| most.get() as usize),
            max_wait: section
                .parse_time("max_wait", units::or_off(units::delay))
                .flatten()
                .unwrap_or_default(),
            max_body: section.parse("max_body", max_body).unwrap_or(10_000_000),
            idempotency_window: section
                .parse_time("idempotency_window", units::duration)
                .unwrap_or(units::days(1)),
            verifier: Verifier { credentials: credentials?, scheme, tolerance: Duration::ZERO },
        })
    }
}

fn field_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(|c: char| c.is_whitespace() || matches!(c, '.' | ',' | '*')) {
        return Err("write one top-level field's name, like \"provider\"".into());
    }
    Ok(text.to_owned())
}
