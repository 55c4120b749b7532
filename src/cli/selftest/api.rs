//! The checks of the API door.

use secrecy::ExposeSecret;
use serde_json::json;

use super::{Checklist, Observed, new_id};
use crate::cli::sender::Sender;
use crate::config::Config;
use crate::hermes::api::Group;
use crate::time::Time;

const PROMPT: &str = "This is a hermes-guard selftest. Reply with OK, and use no tools.";

pub(super) fn test(
    sender: &Sender,
    config: &Config,
    run_agent: bool,
    mut checklist: Checklist,
) -> anyhow::Result<()> {
    let send = |request| sender.send(request).map(Observed::from);
    let models = sender.url_of("/v1/models")?;
    let list = || sender.client.get(models.clone());
    checklist.expect("missing key", &send(list())?, &[(401, "bad_key")]);
    checklist.expect("wrong key", &send(list().bearer_auth("selftest-wrong-key"))?, &[(401, "bad_key")]);
    if !run_agent {
        return Ok(());
    }

    let mut clients = Vec::new();
    for client in config.clients.values() {
        match sender.certificate.passes(client.client_ca.as_ref()) {
            Ok(()) => clients.push(client),
            Err(why) => checklist.skip("certificate", &format!("{}: {why}", client.name)),
        }
    }
    if clients.is_empty() {
        return Ok(());
    }
    // A client with no allow_from, where there is one, since this machine may not be in it.
    let key_for = |group| {
        let granted = clients.iter().filter(|client| client.allow.contains(&group));
        let client = granted.min_by_key(|client| client.allow_from.len())?;
        let live = client.verifier.credentials.iter().find(|key| Time::now() < key.until)?;
        Some(live.secret.expose_secret())
    };
    match key_for(Group::Models) {
        Some(key) => checklist.expect("model listing", &send(list().bearer_auth(key))?, &[(200, "")]),
        None => checklist.skip("model listing", "no client is granted `models`"),
    }
    let calls = [
        (Group::Responses, "/v1/responses", json!({ "input": PROMPT })),
        (Group::Chat, "/v1/chat/completions", json!({ "messages": [{ "role": "user", "content": PROMPT }] })),
        (Group::Runs, "/v1/runs", json!({ "input": PROMPT })),
    ];
    let Some((key, path, body)) =
        calls.iter().find_map(|(group, path, body)| Some((key_for(*group)?, path, body)))
    else {
        checklist.skip("idempotent retry", "no client may run the agent");
        return Ok(());
    };
    let url = sender.url_of(path)?;
    let idempotency_key = new_id();
    let call = || {
        let request =
            sender.client.post(url.clone()).bearer_auth(key).header("Idempotency-Key", &idempotency_key);
        send(request.json(body).timeout(config.hermes.api_timeout))
    };
    let first = call()?;
    checklist.record("agent call", &first, matches!(first.status, 200 | 202), "200 or 202");
    if matches!(first.status, 200 | 202) {
        let retry = call()?;
        checklist.record(
            "idempotent retry",
            &retry,
            retry.replayed && retry.body == first.body,
            "the first answer, replayed",
        );
    }
    Ok(())
}
