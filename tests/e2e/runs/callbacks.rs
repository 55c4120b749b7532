//! `callback`.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use super::guard;
use super::rig::*;
use crate::support::sign::base64;
use crate::support::*;

/// What n8n's credential holds. The guard's secret is its Base64.
const KEY: &str = "the text that callbacks are signed with";

fn secret() -> String {
    format!("whsec_{}", base64(KEY))
}

fn guard_calling(port: &Port, keys: &str) -> Guard {
    let (url, secret) = (port.url(), secret());
    guard(&format!(
        "[routes.r]\n{keys}\ncallback = {{ url = '{url}/done?key=hidden', secret.value = '{secret}' }}"
    ))
}

/// Takes one callback, and answers it with `status`. Returns its headers and body.
fn receive(listener: &TcpListener, status: u16) -> Value {
    listener.set_nonblocking(true).unwrap();
    let (mut stream, _) = wait_for("a callback", || listener.accept().ok());
    stream.set_nonblocking(false).unwrap();
    let Message { line, headers, body } = Message::read(&mut BufReader::new(&stream)).unwrap();
    assert_eq!(line.trim(), "POST /done?key=hidden HTTP/1.1");
    let head = format!(
        "HTTP/1.1 {status} X\r\nLocation: /elsewhere\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).unwrap();
    let headers = Value::from_iter(headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)));
    json!({"headers": headers, "body": String::from_utf8(body).unwrap()})
}

/// The payload, if the Standard Webhooks SDK verifies it.
fn verified(request: &Value) -> Value {
    let code = "import json, sys, standardwebhooks
request = json.loads(sys.argv[2])
print(json.dumps(standardwebhooks.Webhook(sys.argv[1]).verify(request['body'], request['headers'])))";
    let mut python = Command::new(project(".venv/bin/python"));
    Output::of(python.args(["-c", code, &secret(), &request.to_string()])).exits(0).json()
}

/// The status with which the shipped workflow answers, and its last node.
fn through_n8n(request: &Value, credential: &str) -> (u64, String) {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"printf %s "$1" | node "$2" "$3""#, "sh", &request.to_string()]);
    shell.arg(project("tests/sdk/n8n_callback.mjs")).arg(project("conf/n8n/run-callback.json"));
    let result = Output::of(shell.env("HMAC_SECRET", credential)).exits(0).json();
    (result["status"].as_u64().unwrap(), result["reached"].as_str().unwrap().into())
}

#[test]
fn a_callback_is_signed_and_sent_until_it_is_taken_over_a_crash_and_no_redirect() {
    let port = Port::reserve();
    let guard = guard_calling(&port, "");
    guard.send(&task("r", "called", "")).is(202, "accepted");
    guard.await_log(&["a callback will be retried", "cannot reach the receiver"]);
    guard.cli("deliveries list").says("its callback is pending");
    guard.cli("status").says("callback failed");
    guard.kill();
    let listener = port.listen();
    guard.run();

    let [redirected, taken] = [307, 204].map(|status| receive(&listener, status));
    assert_eq!(redirected["body"], taken["body"]);
    assert_eq!(redirected["headers"]["webhook-id"], taken["headers"]["webhook-id"]);
    let payload = verified(&taken);
    assert_eq!((&payload["type"], &payload["delivery_id"]), (&json!("run.succeeded"), &json!("called")));
    assert_eq!(payload["run"]["answer"], "answer to called");
    await_row(&guard, "called", |row| row["run"]["callback"] == "sent");
    guard.await_metric("callbacks_total outcome=sent", 1);
    assert!(!guard.log().contains("hidden") && !guard.log().contains("answer to"));
}

#[test]
fn each_run_is_called_back_and_the_n8n_workflow_acts_only_on_a_last_one_that_is_authentic() {
    let port = Port::reserve();
    let (listener, guard) = (port.listen(), guard_calling(&port, "delivery = 'queued'"));
    guard.send(&task("r", "café", "[[flaky:1]]").id("twice"));
    let [failed, succeeded] = [200, 200].map(|status| receive(&listener, status));
    let (first, last) = (verified(&failed), verified(&succeeded));
    assert_eq!((&first["type"], &first["run"]["final"]), (&json!("run.failed"), &json!(false)));
    assert_eq!((&last["type"], &last["run"]["final"]), (&json!("run.succeeded"), &json!(true)));
    assert_ne!(failed["headers"]["webhook-id"], succeeded["headers"]["webhook-id"]);
    assert!(!failed.to_string().contains("scripted failure"), "Hermes's error text is for operators");

    let mut forged = succeeded.clone();
    forged["body"] = succeeded["body"].as_str().unwrap().replace("answer to", "forged for").into();
    assert_eq!(through_n8n(&succeeded, "").0, 500, "without its credential it must not take a callback");
    let reached = [&failed, &succeeded, &forged].map(|request| through_n8n(request, KEY));
    assert_eq!(reached, [(204, "Final?".into()), (204, "Use the answer".into()), (401, "Refuse".into())]);
}
