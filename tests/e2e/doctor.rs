//! `doctor`

mod batches;
mod examples;
mod keep;

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

pub fn chmod(guard: &Guard, name: &str, mode: u32) {
    set_permissions(guard.path(name), Permissions::from_mode(mode)).unwrap();
}

/// Gives Hermes these webhook settings, beside sound ones, and returns the problems that are found.
fn problems(guard: &Guard, settings: Value) -> Vec<String> {
    let mut extra =
        json!({"host": "127.0.0.1", "secret": HERMES_SECRET, "rate_limit": 60, "routes": {"r": {}}});
    extra.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    guard.write(
        "hermes/config.yaml",
        json!({"platforms": {"webhook": {"enabled": true, "extra": extra}}}).to_string(),
    );
    ["hermes/config.yaml", "guard.toml"].iter().for_each(|name| chmod(guard, name, 0o600));

    let output = guard.cli("doctor --json");
    assert!([SECRET, HERMES_SECRET].iter().all(|secret| !output.text().contains(secret)));
    let mut findings = output.json()["findings"].as_array().unwrap().clone();
    assert!(
        findings.iter().all(|finding| finding["fix"].as_str().is_some_and(|fix| !fix.is_empty())),
        "{findings:?}"
    );
    findings.retain(|finding| finding["severity"] == "problem");
    output.exits(i32::from(!findings.is_empty()));
    findings
        .iter()
        .map(|finding| {
            format!("{}: {}; {}", finding["check"].as_str().unwrap(), finding["what"], finding["fix"])
        })
        .collect()
}

#[track_caller]
fn assert_only(problems: &[String], parts: &[&str]) {
    assert_eq!(problems.len(), parts.len(), "{problems:#?}");
    problems.iter().zip(parts).for_each(|(problem, part)| assert_has(problem, part));
}

const ROUTE: &str = "[routes.r]\nrate = '30/min'\n";

#[test]
fn each_disagreement_with_hermes_is_found_and_a_sound_pair_has_none() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, &format!("{ROUTE}pass_headers = ['X-Team']"));
    let filter = |header| json!({"routes": {"r": {"filters": {"field": format!("headers.{header}")}}}});
    for (settings, expected) in [
        (json!({}), &[][..]),
        (json!({"host": null}), &["webhook port is set to listen on every interface"]),
        (json!({"routes": {}}), &["Hermes has no such route"]),
        (json!({"secret": "not-the-one-that-the-guard-holds"}), &["hold different secrets"]),
        (json!({"secret": "INSECURE_NO_AUTH"}), &["is INSECURE_NO_AUTH"]),
        (json!({"secret": "${SECRET}"}), &["placeholder"]),
        (json!({"rate_limit": 59}), &["admits 60 events in a minute"]),
        (json!({"max_body_bytes": 1000}), &["max_body_bytes is 1000"]),
        (filter("X-Team"), &[]),
        (filter("x-team"), &["in that letter case, in pass_headers"]),
        (filter("X-Request-ID"), &["never passed on"]),
        (json!({"routes": {"r": {"prompt": " {text}"}}}), &["can run gateway commands"]),
        (json!({"routes": {"r": {"prompt": "Read: {text}"}}}), &[]),
    ] {
        assert_only(&problems(&guard, settings), expected);
    }
    hermes.assert_untouched();
    hermes.stop();
    assert_only(&problems(&guard, json!({})), &["Hermes does not answer"]);
}

#[test]
fn an_api_or_dashboard_set_to_listen_beyond_loopback_is_found() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, ROUTE);
    guard.write(
        "hermes/.env",
        format!(
            "API_SERVER_KEY={API_KEY}\nAPI_SERVER_HOST=0.0.0.0\nHERMES_DASHBOARD=1\nHERMES_DASHBOARD_HOST=::"
        ),
    );
    chmod(&guard, "hermes/.env", 0o600);
    assert_only(
        &problems(&guard, json!({})),
        &["API port is set to listen on 0.0.0.0", "dashboard port is set to listen on ::"],
    );
}

#[test]
fn a_secret_that_everyone_can_read_and_a_certificate_near_its_end_are_found() {
    let hermes = Mock::start();
    let guard = Guard::new(
        &hermes,
        &format!(
            "listen.tls = {{ cert = 'cert.pem', key = 'key.pem' }}\n{ROUTE}secret = {{ file = 'secret' }}"
        ),
    );
    let (key, mut params) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
    params.not_after = (std::time::SystemTime::now() + std::time::Duration::from_hours(48)).into();
    guard.write("cert.pem", params.self_signed(&key).unwrap().pem());
    guard.write("key.pem", key.serialize_pem());
    guard.write("secret", SECRET);
    chmod(&guard, "key.pem", 0o640);
    chmod(&guard, "secret", 0o644);
    assert_only(&problems(&guard, json!({})), &["chmod o-rwx secret", "the certificate expires at"]);
}

#[test]
fn a_redis_that_would_forget_is_found() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guard = Guard::new(&hermes, &format!("{ROUTE}{}", redis.store()));
    assert_only(&problems(&guard, json!({})), &[]);
    redis.query::<()>("CONFIG SET maxmemory-policy volatile-lru appendfsync everysec");
    assert_only(
        &problems(&guard, json!({})),
        &["set maxmemory-policy noeviction", "appendfsync is everysec"],
    );
    redis.query::<()>("CONFIG SET maxmemory-policy noeviction appendonly no");
    assert_only(&problems(&guard, json!({})), &["appendonly off"]);
    redis.kill();
    assert_only(&problems(&guard, json!({})), &["the store cannot be reached"]);
}

#[test]
fn a_hermes_that_refuses_although_its_files_agree_is_told_to_restart() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, ROUTE);
    hermes.set_secret("the-one-that-it-started-with");
    guard.send(&v2("r", event(1))).is(502, "hermes_refused");
    guard.cli("doctor").says("Hermes has refused the guard for r").says("restart Hermes");
}
