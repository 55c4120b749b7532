//! Requests that the senders' own SDKs sign, or judge, while the test runs.

use std::collections::BTreeMap;
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::senders::routes;
use crate::support::sign::PUBLIC_URL;
use crate::support::*;

pub fn signed_by_sdk(sender: &str, path: &str, body: &str) -> Hook {
    let output = match sender {
        "github" => {
            Output::of(Command::new("node").arg(project("tests/sdk/sign_github.mjs")).args([SECRET, body]))
        }
        _ => Output::of(Command::new(project(".venv/bin/python")).arg(project("tests/sdk/sign.py")).args([
            sender,
            SECRET,
            body,
            &format!("{PUBLIC_URL}{path}"),
        ])),
    };
    let headers: BTreeMap<String, String> = serde_json::from_value(output.exits(0).json()).unwrap();
    let hook = Hook::unsigned("", body).with_path(path);
    headers.iter().fold(hook, |hook, (name, value)| hook.with(name, value))
}

/// `key` is what the SDK is given to verify with.
pub fn sdk_accepts(sender: &str, key: &str, hook: &Hook) -> bool {
    let (program, script) = match sender {
        "elevenlabs" => (project(".venv/bin/python"), "tests/sdk/accepts.py"),
        _ => ("node".into(), "tests/sdk/accepts.mjs"),
    };
    let (body, headers) = (String::from_utf8_lossy(&hook.body), json!(hook.headers).to_string());
    let output = Output::of(Command::new(program).arg(project(script)).args([sender, key, &body, &headers]));
    output.exits(0).json().as_bool().unwrap()
}

#[track_caller]
fn assert_passes_only_unchanged(scheme: &str, hook: &Hook) {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &routes([scheme]));
    let altered = String::from_utf8_lossy(&hook.body).replace("hello", "jello");
    guard.send(&hook.with_body(altered)).is(401, "bad_signature");
    let answer = guard.send(hook);
    assert!(answer.is_success(), "{answer:?}");
    assert_eq!(hermes.runs()[0].body, hook.body);
}

const JSON: &str = r#"{"id": "evt_1", "type": "greeting", "text": "hello, wörld ✓"}"#;

fn assert_json_passes(sender: &str) {
    let hook = signed_by_sdk(sender, &format!("/webhooks/{sender}"), JSON);
    assert_passes_only_unchanged(sender, &hook);
}

#[test]
fn stripes_sdk_signs_what_the_guard_passes() {
    assert_json_passes("stripe");
}

#[test]
fn githubs_sdk_signs_what_the_guard_passes() {
    assert_json_passes("github");
}

#[test]
fn the_standard_webhooks_sdk_signs_what_the_guard_passes() {
    assert_json_passes("standard-webhooks");
}

#[test]
fn slacks_sdk_signs_events_and_commands_that_the_guard_passes() {
    assert_json_passes("slack");
    let command = signed_by_sdk("slack", "/webhooks/slack", "command=%2Fask&text=hello+there");
    assert_passes_only_unchanged("slack", &command.form());
}

#[test]
fn twilios_sdk_signs_forms_and_json_that_the_guard_passes() {
    let fields = "To=%2B15550100&Body=hello+w%C3%B6rld&Empty=";
    let form = signed_by_sdk("twilio", "/webhooks/twilio?tenant=1", fields);
    assert_passes_only_unchanged("twilio", &form.form());
    let path = format!("/webhooks/twilio?bodySHA256={}", hex::encode(Sha256::digest(JSON)));
    assert_passes_only_unchanged("twilio", &signed_by_sdk("twilio", &path, JSON));
}

#[test]
fn twilios_sdk_signs_with_a_shared_key_what_the_guard_passes() {
    let form = signed_by_sdk("twilio-shared-key", "/webhooks/twilio", "To=%2B15550100&Body=hello");
    assert_passes_only_unchanged("twilio", &form.form());
}

#[test]
fn the_guard_passes_what_the_sdks_of_notion_and_elevenlabs_accept() {
    for sender in ["notion", "elevenlabs"] {
        let hook = Sender::new(sender).sign(sender, JSON);
        assert!(sdk_accepts(sender, SECRET, &hook), "{sender}");
        assert!(!sdk_accepts(sender, SECRET, &hook.with_body(JSON.replace("hello", "jello"))), "{sender}");
        assert_passes_only_unchanged(sender, &hook);
    }
}
