//! What only a Hermes after 0.19.0 does, against a stand-in for one.

use std::io::{BufRead, BufReader};
use std::thread;

use super::*;

fn start(more: &str) -> (LaterHermes, Guard) {
    let hermes = LaterHermes::start("0.22.0");
    let guard = Guard::start(&hermes, &format!("{}{more}", clients()));
    (hermes, guard)
}

fn conversation(texts: &[&str]) -> Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    json!({"messages": Vec::from_iter(roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})))})
}

#[test]
fn unknown_fields_are_left_out_and_logged_unless_the_client_may_pass_them() {
    let (hermes, guard) = start("pass_fields = ['provider']");
    let body = r#"{"input": "x", "hosted_room_dispatch": {}, "\u005froom_execution_policy": {"terminal": 1},
                   "provider": "dear", "Provider": 1, "conversation": "c", "new\nline": "a-value"}"#;
    for (client, expected) in [
        ("b", json!({"input": "x"})),
        ("admin", json!({"input": "x"})),
        ("a", json!({"input": "x", "provider": "dear"})),
    ] {
        ok(Answer::to(Caller(&guard, client).request("POST", "/v1/runs").body(body)).unwrap());
        assert_eq!(hermes.calls().last().unwrap().1, expected, "{client}");
    }
    guard.await_log(&[
        "client=b",
        r"hosted_room_dispatch, _room_execution_policy, provider, Provider, conversation, new\nline",
    ]);
    assert!(!guard.log().contains("a-value"));

    let admin = Caller(&guard, "admin");
    for (method, path, known) in [
        ("POST", "/v1/responses", "temperature"),
        ("POST", "/v1/runs/r/steer", "input"),
        ("POST", "/v1/runs/r/approval", "request_id"),
        ("POST", "/api/sessions/s/chat", "message"),
        ("PATCH", "/api/jobs/j", "enabled"),
    ] {
        Answer::to(admin.request(method, path).json(&json!({known: "1", "provider": "dear"}))).unwrap();
        assert_eq!(hermes.calls().last().unwrap(), &(path.into(), json!({known: "1"})));
    }

    let many = Value::from_iter((0..100).map(|n| (format!("f{n:02}"), 0)));
    ok(admin.post("/v1/runs", &many, &[]));
    assert!(!guard.await_log(&["f00", "f07"]).contains("f08"));
}

#[test]
fn chats_that_open_alike_and_overlap_do_not_see_each_other() {
    let (hermes, guard) = start("");
    let say = |client, texts: &[&str]| {
        ok(Caller(&guard, client).post("/v1/chat/completions", &conversation(texts), &[]))
    };
    let [of_b, of_admin] = thread::scope(|scope| {
        scope.spawn(|| say("a", &["hi", "hello", "hold: my PIN is 4711"]));
        hermes.await_calls(1);
        let others =
            ["b", "admin"].map(|client| scope.spawn(move || say(client, &["hi", "hello", "and then?"])));
        hermes.await_calls(3);
        hermes.release();
        others.map(|other| other.join().unwrap())
    });
    for answer in [of_b, of_admin] {
        assert_eq!(answer.json()["turns"], conversation(&["hi", "hello", "and then?"])["messages"]);
    }

    // Not even with the very body that Hermes got from the first.
    let session = |client, body| {
        let answer = ok(Caller(&guard, client).post("/v1/chat/completions", body, &[]));
        answer.header("X-Hermes-Session-Id").unwrap().to_owned()
    };
    let (opening, copy) = (chat("hi"), hermes.calls().remove(0).1);
    assert_ne!(session("b", &copy), session("a", &opening));
}

#[test]
fn one_clients_chat_is_one_session_and_goes_as_it_would_without_the_guard() {
    let (hermes, guard) = start("");
    let mut sessions = Vec::new();
    for texts in [&["hi"][..], &["hi", "hello", "more"]] {
        let mut body = conversation(texts);
        body["messages"].as_array_mut().unwrap().insert(0, json!({"role": "system", "content": "Be brief."}));
        let direct = chat_around(&guard, &hermes, &body);
        let guarded = ok(Caller(&guard, "a").post("/v1/chat/completions", &body, &[]));
        assert_eq!((guarded.json(), &direct.json()["delegation"]), (direct.json(), &json!("result")));
        sessions.push(guarded.header("X-Hermes-Session-Id").unwrap().to_owned());
        guard.kill();
        guard.run();
    }
    assert_eq!(sessions[0], sessions[1]);
}

#[test]
fn a_chat_stream_is_approved_and_steered_by_its_own_client_even_at_its_limits() {
    let (_hermes, guard) = start("allow = ['chat', 'runs', 'approvals']\nmax_concurrent = 1\nrate = '2/h'");
    let [a, b] = ["a", "b"].map(|client| Caller(&guard, client));
    for (action, body) in [("approval", json!({"choice": "once"})), ("steer", json!({"input": "left"}))] {
        let request =
            a.request("POST", "/v1/chat/completions").json(&json!({"stream": true, "messages": []}));
        let mut lines = BufReader::new(request.send().unwrap()).lines().map(Result::unwrap);
        let first: Value = serde_json::from_str(&lines.next().unwrap()["data:".len()..]).unwrap();
        let run = format!("/v1/runs/{}", first["id"].as_str().unwrap());
        assert_error(&b.post(&format!("{run}/steer"), &body, &[]), 404, "not_found");
        ok(a.post(&format!("{run}/{action}"), &body, &[]));
        assert_has(&String::from_iter(lines), &body.to_string());
    }
}

#[test]
fn a_runs_events_resume_by_header_or_by_query() {
    let (_hermes, guard) = start("");
    let a = Caller(&guard, "a");
    let run = ok(a.post("/v1/runs", &json!({"input": "x"}), &[])).json();
    let events = format!("/v1/runs/{}/events", run["run_id"].as_str().unwrap());
    let count = |request| ok(Answer::to(request).unwrap()).text.matches("id: ").count();
    assert_eq!(count(a.request("GET", &events)), 4);
    assert_eq!(count(a.request("GET", &events).header("Last-Event-ID", "1")), 2);
    assert_eq!(count(a.request("GET", &format!("{events}?profile=x&last_seq=2"))), 1);
}

#[test]
fn capabilities_that_the_guard_does_not_serve_are_not_advertised() {
    let (_hermes, guard) = start("idempotency_window = '1h'\npass_fields = ['model_options']");
    for (client, has_options, retention) in [("admin", false, 86400), ("a", true, 3600)] {
        let expected = json!({
            "features": {
                "run_steer": true,
                "model_options": has_options,
                "session_model_lock": false,
                "cors": false,
                "runs_idempotency": {"supported": true, "retention_seconds": retention},
            },
            "endpoints": {"run_steer": {"method": "POST", "path": "/v1/runs/{run_id}/steer"}},
        });
        assert_eq!(ok(Caller(&guard, client).call("GET", "/v1/capabilities")).json(), expected);
    }
}

#[test]
fn a_client_with_a_profile_calls_under_that_profiles_key() {
    let (_hermes, guard) = start("profile = 'work'");
    let call = || Caller(&guard, "a").post("/v1/runs", &json!({"input": "x"}), &[]);
    assert_error(&call(), 502, "hermes_refused");
    guard.write("hermes/config.yaml", "gateway: {multiplex_profiles: true}");
    guard.write("hermes/.env", format!("API_SERVER_KEY={API_KEY}"));
    guard.write("hermes/profiles/work/.env", format!("API_SERVER_KEY={}\r\n", LaterHermes::key_of("work")));
    guard
        .cli("doctor")
        .exits(1)
        .says("another key than that of the client a")
        .says("hermes_key = { hermes = true }");

    for source in [format!("value = '{}'", LaterHermes::key_of("work")), "hermes = true".into()] {
        guard.configure(&format!("{}profile = 'work'\nhermes_key = {{ {source} }}", clients()));
        guard.cli("reload").exits(0);
        ok(call());
        ok(Caller(&guard, "b").post("/v1/runs", &json!({"input": "x"}), &[]));
        assert!(!guard.cli("doctor").text().contains("the client a,"));
    }
    guard.write("hermes/profiles/work/.env", format!("API_SERVER_KEY={}", key("b")));
    guard.await_log(&["clients.b", "has the same key as Hermes, and is not served"]);
}

#[test]
fn hermess_own_key_is_not_needed_if_every_client_has_one() {
    let hermes = LaterHermes::start("0.22.0");
    let client = |own: &str| {
        format!("[clients.a]\nkey.value = '{}'\nprofile = 'work'\nhermes_key.value = '{own}'", key("a"))
    };
    let guard = Guard::start(&hermes, &client(&LaterHermes::key_of("work")));
    ok(Caller(&guard, "a").post("/v1/runs", &json!({"input": "x"}), &[]));
    guard.configure(&client(&key("a")));
    guard.cli("check").exits(78).says("has the same key as Hermes");
}
