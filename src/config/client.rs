//! `[clients.NAME]`: the callers of Hermes's API server.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use governor::Quota;
use ipnet::IpNet;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use strum::IntoEnumIterator;

use super::reader::Section;
use super::route::{max_body, quota};
use super::{HermesSettings, secret};
use crate::hermes::api::Group;
use crate::scheme::{Scheme, Verifier};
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
    pub profile: Option<String>,
    pub rate: Option<Quota>,
    pub max_concurrent: usize,
    pub max_body: usize,
    pub idempotency_window: Duration,
}

pub(super) fn read_all(root: &Section, hermes: &HermesSettings) -> BTreeMap<String, Arc<Client>> {
    let tables = root.value("clients").map(|value| value.entries()).unwrap_or_default();
    let is_hermes_key =
        |key: &str| hermes.api_key.as_ref().is_some_and(|in_hermes| in_hermes.expose_secret() == key);
    let same_key =
        |holder: &str| format!("has the same key as {holder}; make its own with `hermes-guard key`");
    let mut holders = HashMap::new();
    let mut clients = BTreeMap::new();
    for (name, value) in tables {
        value.at.check(units::name(name));
        let Some(client) = value.section().and_then(|section| Client::read(name, &section)) else { continue };
        let mut keys = client.verifier.credentials.iter().map(|credential| credential.secret.expose_secret());
        for key in keys.clone() {
            let holder = *holders.entry(key.to_owned()).or_insert(name);
            if holder != name {
                value.at.reject(same_key(&format!("the client {holder}")));
            }
        }
        if !keys.any(is_hermes_key) {
            clients.insert(name.to_owned(), Arc::new(client));
        } else if hermes.api_key_from_home {
            value.at.home_error(same_key("Hermes, and is not served"));
        } else {
            value.at.reject(same_key("Hermes"));
        }
    }
    clients
}

impl Client {
    fn read(name: &str, section: &Section) -> Option<Self> {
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
        Some(Self {
            name: name.to_owned(),
            scope: format!("_client.{name}"),
            namespace: (!allow.contains(&Group::Sessions)).then(prefix),
            allow,
            allow_from: section.list("allow_from", units::network),
            profile: section.parse("profile", units::name),
            rate: quota(section, 60),
            max_concurrent: section
                .parse("max_concurrent", units::count)
                .map_or(4, |most| most.get() as usize),
            max_body: section.parse("max_body", max_body).unwrap_or(10_000_000),
            idempotency_window: section
                .parse_time("idempotency_window", units::duration)
                .unwrap_or(units::days(1)),
            verifier: Verifier { credentials: credentials?, scheme, tolerance: Duration::ZERO },
        })
    }
}
