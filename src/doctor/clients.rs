//! Does Hermes take each API client's key, and what do the clients share there?

use std::collections::BTreeMap;

use secrecy::ExposeSecret;

use super::{Finding, problem, warning};
use crate::config::{Client, Config};
use crate::hermes::api::Group;
use crate::hermes::home::Home;
use crate::hermes::home::profile::{DEFAULT, Profile};
use crate::hermes::version::{Found, Reading};

const GRANT_TOOLS: [&str; 2] = ["hosted_room_dispatch", "_room_execution_policy"];

pub(super) fn examine(config: &Config, home: Option<&Home>, running: Option<Found>) -> Vec<Finding> {
    let mut findings = sharing(config, home);
    findings.extend(config.clients.values().filter_map(|client| dangerous_field(client)));
    if let Some(home) = home {
        findings.extend(api_key(config, home));
        findings
            .extend(config.clients.values().filter_map(|client| hermes_key(config, client, home, running)));
    }
    findings
}

/// The agent's memory and its past sessions belong to a profile, whoever calls.
fn sharing(config: &Config, home: Option<&Home>) -> Vec<Finding> {
    let own = home.map_or(DEFAULT, Home::own_profile);
    let may_run = |group: &Group| !matches!(group, Group::Models | Group::Approvals | Group::Inventory);
    let mut by_profile: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for client in config.clients.values().filter(|client| client.allow.iter().any(may_run)) {
        by_profile.entry(client.profile.as_deref().unwrap_or(own)).or_default().push(&*client.name);
    }
    let mut findings = Vec::new();
    for (profile, clients) in &by_profile {
        let names = clients.join(", ");
        let searches = || {
            home.and_then(|home| Profile::load(&home.profile_dir(profile)))
                .is_some_and(|profile| profile.has_session_search)
        };
        if clients.len() > 1 {
            findings.push(warning(
                "shared",
                format!("the clients {names} share Hermes's profile {profile}, so its memory and session_search tools, if they are on, give each what the others have said"),
                "give each a `profile` and a `hermes_key` of its own, as docs/api.md shows",
            ));
        } else if by_profile.len() > 1 && searches() {
            findings.push(warning(
                "shared",
                format!(
                    "the client {names} has session_search, which reads the transcripts of other profiles too"
                ),
                format!("run `hermes -p {profile} tools disable session_search --platform api_server`"),
            ));
        }
    }
    findings
}

fn dangerous_field(Client { name, pass_fields, .. }: &Client) -> Option<Finding> {
    let field = pass_fields.iter().find(|field| GRANT_TOOLS.contains(&field.as_str()))?;
    Some(warning(
        "fields",
        format!("the client {name} may send {field}, which can give a run a terminal and turn approvals off"),
        "take it out of `pass_fields`, unless that client is to have this machine",
    ))
}

fn api_key(config: &Config, home: &Home) -> Option<Finding> {
    match (&config.hermes.api_key, &home.api_key) {
        (_, Err(fault)) if home.api.enabled => {
            Some(problem("secret", format!("Hermes's API key {}", fault.what), fault.fix))
        }
        (Some(ours), Ok(theirs)) if ours.expose_secret() != theirs.expose_secret() => Some(problem(
            "secret",
            "hermes.api_key is not Hermes's API key",
            "set api_key = { hermes = true }",
        )),
        _ => None,
    }
}

fn hermes_key(config: &Config, client: &Client, home: &Home, running: Option<Found>) -> Option<Finding> {
    let Client { name, profile, hermes_key, .. } = client;
    if profile.is_none() && hermes_key.is_none() {
        return None;
    }
    let ours = config.hermes_key(client, running.map(|found| found.version))?.expose_secret();
    let fix = format!("set hermes_key = {{ hermes = true }} in [clients.{name}]");
    let is_gateways = home.api_key.as_ref().is_ok_and(|key| key.expose_secret() == ours);
    match home.api_keys_of(profile.as_deref()).taken_by(home.readings) {
        Ok(theirs) if theirs.expose_secret() == ours => None,
        Ok(_) if is_gateways && !home.readings.surely(Reading::V0_20) => {
            let what = format!(
                "the client {name} has the gateway's key, which Hermes 0.19.0 takes, but later versions take only its profile's"
            );
            Some(warning("secret", what, fix))
        }
        Ok(_) => Some(problem(
            "secret",
            format!("Hermes takes another key than that of the client {name}, whose calls get 502"),
            fix,
        )),
        Err(fault) => profile.as_ref().map(|profile| {
            problem(
                "secret",
                format!("the API key of {profile}, the profile of the client {name}, {}", fault.what),
                fault.fix,
            )
        }),
    }
}
