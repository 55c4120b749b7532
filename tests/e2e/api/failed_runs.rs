//! Runs that fail behind a 2xx, and the operator's `idempotency` command.

use super::*;

#[test]
fn a_failed_run_is_counted_as_one_at_every_endpoint() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let admin = Caller(&guard, "admin");
    let session = ok(admin.post("/api/sessions", &json!({}), &[])).json()["session"]["id"].clone();
    let in_session = format!("/api/sessions/{}/chat", session.as_str().unwrap());
    let mut failures = 0;
    for (script, fails) in
        [("[[fail]]", true), ("[[tools:1]] [[http:500]]", true), ("[[say:HTTP 404: not found]]", false)]
    {
        for (path, stream) in [
            ("/v1/chat/completions", false),
            ("/v1/chat/completions", true),
            ("/v1/responses", false),
            ("/v1/responses", true),
        ] {
            let mut body = chat(&prompt(script));
            (body["input"], body["stream"]) = (prompt(script).into(), stream.into());
            ok(admin.post(path, &body, &[]));
            failures += u32::from(fails);
        }
    }
    for path in [in_session.clone(), in_session + "/stream"] {
        ok(admin.post(&path, &json!({"message": prompt("[[fail]]")}), &[]));
    }
    let run = ok(admin.keyed("/v1/runs", &json!({"input": prompt("[[fail]]")}), "k")).json();
    guard.cli("idempotency show admin k").says("started");
    let run = format!("/v1/runs/{}", run["run_id"].as_str().unwrap());
    assert_has(&ok(admin.call("GET", &format!("{run}/events"))).text, "run.failed");
    ok(admin.call("GET", &run));
    guard.await_metric("api_requests_total client=admin outcome=run_failed", failures + 3);
    guard.cli("idempotency show admin k").says("run_failed");
    guard.await_metric("api_requests_total client=admin outcome=ok", 7);
}

#[test]
fn a_failed_runs_key_is_shown_and_can_be_forgotten_with_the_guard_up_or_down() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &clients());
    let text = prompt("[[flaky:1]]");
    let call = |client| ok(Caller(&guard, client).keyed("/v1/responses", &json!({"input": text}), "-order"));
    let failure = call("a").text;
    guard.await_log(&["outcome=run_failed", "client=a", r#"idempotency_key="-order""#]);
    assert_eq!(call("a").text, failure);
    guard.cli("idempotency show a -order").exits(0).says("run_failed").says("idempotency forget");
    assert_eq!(guard.cli("idempotency show a -order --body").exits(0).text(), failure);
    guard.cli("idempotency forget b -order").exits(1).says("b has no call under that key");
    guard.cli("idempotency show c -order").exits(1).says("there are: a, admin, b");

    guard.cli("idempotency forget a -order").exits(0).says("forgot -order (run_failed)");
    guard.await_log(&["operator", "forget", "client=a"]);
    assert_has(&call("a").text, "scripted reply");
    guard.stop();
    let shown = guard.cli("idempotency show a -order --json").exits(0).json();
    assert_eq!(
        shown,
        json!({"client": "a", "key": "-order", "state": "answered", "status": 200, "body_base64": null})
    );
    guard.cli("idempotency forget a -order").exits(0);
    guard.run();
    call("a");
    hermes.assert_runs([(text, 3)]);
}

#[test]
fn the_key_of_a_running_call_is_not_forgotten() {
    let hermes = LaterHermes::start("0.22.0");
    let guard = Guard::start(&hermes, &clients());
    let mut wire = guard.connect();
    wire.write(
        Caller(&guard, "a").hook("/v1/chat/completions", &chat("hold")).with("Idempotency-Key", "k").bytes(),
    );
    hermes.await_calls(1);
    guard.cli("idempotency forget a k").exits(1).says("still running");
    hermes.release();
    ok(wire.answer());
    guard.cli("idempotency show a k").exits(0).says("answered");
}

#[test]
fn the_api_port_is_probed_apart_from_the_webhook_port_once_it_has_a_client() {
    let (webhooks, api) = (Mock::start(), Mock::stopped());
    let routes = format!("hermes.api_url = '{}'\nroutes.r = {{}}\n", api.api_url());
    let guard = Guard::start(&webhooks, &routes);
    assert_eq!((guard.metric("hermes_api_up"), &guard.status()["hermes_api_up"]), (None, &Value::Null));
    guard.configure(&(routes + &clients()));
    guard.await_log(&["WARN", "Hermes's API is down"]);
    assert_eq!(["hermes_up", "hermes_api_up"].map(|name| guard.metric(name)), [Some(1.0), Some(0.0)]);
    guard.cli("status").says("Hermes's API").says("DOWN");
    api.run();
    guard.await_metric("hermes_api_up", 1);
}
