//! Keys, grants and limits.

use std::process::Command;

use super::*;

/// Every route of Hermes's API server, and the group that grants it.
const ROUTES: &str = "
    GET /v1/health models, GET /v1/models models, GET /v1/capabilities models,
    GET /health/detailed inventory, GET /v1/skills inventory, GET /v1/toolsets inventory,
    POST /v1/chat/completions chat, POST /v1/responses responses,
    GET /v1/responses/x responses, DELETE /v1/responses/x responses,
    POST /v1/runs runs, GET /v1/runs/x runs, GET /v1/runs/x/events runs, POST /v1/runs/x/stop runs,
    POST /v1/runs/x/approval approvals,
    GET /api/sessions sessions, POST /api/sessions sessions, GET /api/sessions/x sessions,
    PATCH /api/sessions/x sessions, DELETE /api/sessions/x sessions, GET /api/sessions/x/messages sessions,
    POST /api/sessions/x/fork sessions, POST /api/sessions/x/chat sessions,
    POST /api/sessions/x/chat/stream sessions,
    GET /api/jobs jobs, POST /api/jobs jobs, GET /api/jobs/x jobs, PATCH /api/jobs/x jobs,
    DELETE /api/jobs/x jobs, POST /api/jobs/x/pause jobs, POST /api/jobs/x/resume jobs, POST /api/jobs/x/run jobs,
    POST /api/cron/fire none, POST /api/platforms/x/events none";

#[test]
fn every_route_of_hermes_gets_the_answer_that_its_group_says() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let forwarded = || guard.metric("hermes_duration_seconds_count door=api").unwrap();
    for route in ROUTES.split(',') {
        let [method, path, group] = route.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{route}")
        };
        let keyless = format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        let before = forwarded();
        let (keyless, default) =
            (guard.connect().write(keyless).answer(), Caller(&guard, "a").call(method, path));
        let reaches_hermes = match group {
            "none" => {
                assert_error(&keyless, 404, "unknown_route");
                assert_error(&Caller(&guard, "admin").call(method, path), 404, "unknown_route");
                assert_eq!(forwarded(), before, "{route}");
                continue;
            }
            "responses" | "runs" if path.contains("/x") => {
                assert_error(&default, 404, "not_found");
                false
            }
            "models" | "chat" | "responses" | "runs" => {
                assert_eq!(default.status, if method == "GET" { 200 } else { 400 }, "{route}: {default:?}");
                true
            }
            _ => {
                assert_error(&default, 403, "forbidden");
                false
            }
        };
        assert_error(&keyless, 401, "bad_key");
        assert_eq!(forwarded() - before, f64::from(reaches_hermes), "{route}");

        let granted = Answer::to(Caller(&guard, "admin").request(method, path).body("{}")).unwrap();
        assert!(matches!(granted.status, 200 | 201 | 400 | 404), "{route}: {granted:?}");
        assert_eq!(forwarded() - before, f64::from(reaches_hermes) + 1.0, "{route}");
    }
    guard.get("/health").is(200, "ok");
}

#[test]
fn the_official_sdk_lists_chats_responds_and_streams() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &format!("listen.tls = 'self-signed'\n{}", clients()));
    let marker = prompt("");
    let mut sdk = Command::new(project(".venv/bin/python"));
    sdk.arg(project("tests/sdk/call_openai.py")).args([guard.url(), &marker]);
    sdk.env("OPENAI_API_KEY", key("a")).env("SSL_CERT_FILE", guard.path("state/self-signed.crt"));
    let seen = Output::of(sdk.env("NO_PROXY", "127.0.0.1")).exits(0).json();

    assert_eq!(seen["models"], json!(["hermes-agent"]));
    for call in ["chat", "response", "chat_stream", "response_stream", "retrieved"] {
        assert_has(seen[call].as_str().unwrap(), "scripted reply");
    }
    assert_eq!(seen["wrong_key"], json!(["AuthenticationError", "bad_key"]));
    assert_eq!(seen["unknown_id"], json!(["NotFoundError", "not_found"]));
    hermes.assert_runs([(marker, 4)]);
}

#[test]
fn no_other_spelling_of_a_path_gets_past() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &clients());
    let spellings = "/p/x/api/jobs /%61pi/jobs /v1/../api/jobs /v1/models/../../api/jobs //api/jobs /api/jobs/ /API/jobs \
                     /v1/responses/..%2F..%2Fapi%2Fjobs /v1/responses/%2e%2e /v1/runs/a/b/events /v1/models;x /p/x/v1/models";
    for (path, client) in spellings.split(' ').flat_map(|path| [(path, "a"), (path, "admin")]) {
        let request =
            format!("GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\r\n", key(client));
        assert_eq!(guard.connect().write(request).answer().status, 404, "{path}");
    }
    hermes.assert_untouched();
}

#[test]
fn with_no_clients_there_is_no_door() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    Caller(&guard, "a").call("GET", "/v1/models").is(404, "unknown_route");
    assert_eq!(guard.metric("api_requests_total"), None);
}

#[test]
fn a_bad_key_is_refused_before_the_body_is_read_and_counted() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &clients());
    let good = Caller(&guard, "a").hook("/v1/runs", &json!({})).with("Content-Length", 1000);
    let bearer = |key| good.with("Authorization", format!("Bearer {key}"));
    for hook in [good.without("Authorization"), bearer("wrong"), bearer(""), bearer(API_KEY)] {
        assert_error(&guard.connect().write(hook.head()).answer(), 401, "bad_key");
    }
    assert_eq!(guard.metric("auth_failures_total route=_api reason=bad_key"), Some(4.0));
    assert_eq!(guard.metric("api_requests_total client=_unknown outcome=bad_key"), Some(4.0));
    hermes.assert_untouched();
    guard.await_log(&["call", "bad_key", "/v1/runs"]);
    assert!(!guard.log().contains(API_KEY));
}

#[test]
fn a_key_is_rotated_by_a_list_and_ends_at_its_until() {
    let keys = format!(
        "[{{ value = '{}' }}, {{ value = '{}' }}, {{ value = '{}', until = 2020-01-01T00:00:00Z }}]",
        key("new"),
        key("old"),
        key("expired")
    );
    let guard = Guard::start(RealHermes::shared(), &format!("{}[clients.c]\nkey = {keys}", clients()));
    let statuses = ["new", "old", "expired"].map(|key| Caller(&guard, key).call("GET", "/v1/models").status);
    assert_eq!(statuses, [200, 200, 401]);
    assert_eq!(guard.metric("api_key_uses_total client=c key=1"), Some(1.0));
}

#[test]
fn a_client_is_held_to_its_source_size_and_payload() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{}max_body = '100B'", clients()));
    let a = Caller(&guard, "a");
    assert_error(&a.post("/v1/runs", &json!({"input": "x".repeat(100)}), &[]), 413, "too_large");
    assert_error(&a.post("/v1/runs", &json!(["x"]), &[]), 400, "bad_payload");
    assert_error(&a.post("/v1/runs", &json!({"session_id": {"id": "x"}}), &[]), 400, "bad_payload");
    assert_error(
        &a.post("/v1/runs", &json!({}), &[("Content-Encoding", "gzip")]),
        415,
        "unsupported_encoding",
    );
    assert_eq!(a.call("PUT", "/v1/responses/x").header("Allow"), Some("GET, DELETE"));

    guard.configure(&format!("{}allow_from = ['192.0.2.0/24']", clients()));
    guard.cli("reload").exits(0);
    assert_error(&a.call("GET", "/v1/models"), 403, "forbidden");
    hermes.assert_untouched();
}

#[test]
fn each_client_has_its_own_rate() {
    let guard = Guard::start(RealHermes::shared(), &format!("{}rate = '2/hour'", clients()));
    let models = |client| Caller(&guard, client).call("GET", "/v1/models");
    assert_eq!([models("a").status, models("a").status], [200, 200]);
    let refused = models("a");
    assert_error(&refused, 429, "rate_limited");
    assert!(refused.retry_after() > 1000);
    ok(models("b"));
}

#[test]
fn at_max_concurrent_a_call_is_refused_and_its_key_stays_free() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &format!("{}max_concurrent = 1", clients()));
    let (a, slow, second) = (Caller(&guard, "a"), prompt("[[drip:60]]"), prompt(""));
    let stream =
        a.request("POST", "/v1/responses").json(&json!({"input": slow, "stream": true})).send().unwrap();
    let refused = a.keyed("/v1/responses", &json!({"input": second}), "k");
    assert_error(&refused, 429, "rate_limited");
    assert_eq!(refused.retry_after(), 1);
    ok(Caller(&guard, "b").call("GET", "/v1/models"));

    drop(stream);
    eventually("the slot to be free", || {
        a.keyed("/v1/responses", &json!({"input": second}), "k").is_success()
    });
    hermes.assert_runs([(second, 1)]);
}

#[test]
fn stalled_uploads_hold_nothing_at_hermes() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let (a, body) = (Caller(&guard, "a"), json!({"input": prompt("")}));
    let head = a.hook("/v1/responses", &body).sized().head();
    let mut stalled: Vec<_> = (0..40).map(|_| guard.connect()).collect();
    for wire in &mut stalled {
        wire.write(&head).write("{");
    }
    guard.await_metric("api_key_uses_total client=a", 40);
    ok(a.post("/v1/responses", &body, &[]));
}

#[test]
fn hermess_server_and_hsts_headers_stay_behind() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let answer = ok(Caller(&guard, "a").call("GET", "/v1/models"));
    assert_eq!((answer.header("Server"), answer.header("Strict-Transport-Security")), (None, None));
}

#[test]
fn clients_need_hermess_key_and_keys_of_their_own() {
    let guard = Guard::new(&Mock::stopped(), "[clients.a]\nkey = { value = 'a-key-that-is-long-enough' }");
    guard.cli("check").exits(78).says("`api_key` is missing");
    for (key, holder) in [(API_KEY.into(), "Hermes"), (key("b"), "the client b")] {
        guard.configure(&format!("{}[clients.c]\nkey = {{ value = '{key}' }}", clients()));
        let said = guard.cli("check").exits(78).says(&format!("has the same key as {holder}"));
        assert!(!said.text().contains(&key));
    }
    guard.configure(&format!("{}allow = ['chats']", clients()));
    guard.cli("check").exits(78).says("\"chats\" is not known here");
}

#[test]
fn a_run_can_be_stopped_when_the_rate_is_spent() {
    let guard = Guard::start(RealHermes::shared(), &format!("{}rate = '1/hour'", clients()));
    let a = Caller(&guard, "a");
    let run = ok(a.post("/v1/runs", &json!({"input": prompt("[[drip:60]]")}), &[])).json();
    let path = format!("/v1/runs/{}", run["run_id"].as_str().unwrap());
    assert_error(&a.call("GET", &path), 429, "rate_limited");
    ok(a.call("POST", &format!("{path}/stop")));
}

#[test]
fn capabilities_advertise_only_what_the_client_can_call() {
    let guard = Guard::start(RealHermes::shared(), &format!("{}allow = ['models', 'chat']", clients()));
    let of = |client| ok(Caller(&guard, client).call("GET", "/v1/capabilities")).json();
    let endpoints = |client| Vec::from_iter(of(client)["endpoints"].as_object().unwrap().keys().cloned());
    assert_eq!(
        std::collections::BTreeSet::from_iter(endpoints("a")),
        ["chat_completions", "health", "models"].map(String::from).into()
    );
    assert_eq!((endpoints("b").len(), endpoints("admin").len()), (8, 21));
    for (feature, expected) in [
        ("chat_completions", [true, true, true]),
        ("run_stop", [false, true, true]),
        ("run_approval_response", [false, false, true]),
        ("session_resources", [false, false, true]),
        ("skills_api", [false, false, true]),
        ("jobs_admin", [false, false, false]),
    ] {
        assert_eq!(
            ["a", "b", "admin"].map(|client| of(client)["features"][feature] == true),
            expected,
            "{feature}"
        );
    }
}
