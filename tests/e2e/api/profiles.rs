//! What clients share inside one profile of the real Hermes, and the manual's cure.

use super::*;

#[test]
fn clients_share_memory_and_sessions_until_each_has_a_profile() {
    let settings = json!({
        "gateway": {"multiplex_profiles": true},
        "memory": {"memory_enabled": true},
        "platform_toolsets": {"api_server": ["memory", "session_search"]},
    });
    let mut hermes = RealHermes::new(json!({})).with(&["--settings", &settings.to_string()]);
    hermes.run();
    for client in ["a", "b"] {
        hermes.cli(&["profile", "create", client, "--clone", "--no-alias"]);
    }
    let config = |has_profiles: bool| {
        let client = |name| {
            let own = if has_profiles {
                format!("profile = '{name}'\nhermes_key.hermes = true")
            } else {
                String::new()
            };
            format!("[clients.{name}]\nkey.value = '{}'\n{own}\n", key(name))
        };
        format!(
            "hermes.home = '{}'\nhermes.api_key.hermes = true\n{}{}",
            hermes.home().display(),
            client("a"),
            client("b")
        )
    };
    let guard = Guard::start(&hermes, &config(false));
    let ask = |client, input: String| {
        ok(Caller(&guard, client).post("/v1/responses", &json!({"input": input}), &[]))
    };
    // Whether b learns the secret from its memory, and from a's session.
    let leaks = |secret: &str| {
        let note = json!({"action": "add", "target": "memory", "content": secret});
        let told = ask("a", format!("[[call:memory {note}]]"));
        let session = json!({"session_id": told.header("X-Hermes-Session-Id")});
        ["[[system]]".into(), format!("[[call:session_search {session}]]")]
            .map(|input| ask("b", input).text.contains(secret))
    };
    let warnings = || {
        let findings = guard.cli("doctor --json").json()["findings"].as_array().unwrap().clone();
        let shared = findings
            .into_iter()
            .filter(|finding| matches!(finding["check"].as_str(), Some("shared" | "profile")));
        Value::from_iter(shared).to_string()
    };
    assert_eq!(leaks("the first secret"), [true, true]);
    assert_has(&warnings(), "the clients a, b share Hermes's profile default");

    guard.configure(&config(true));
    guard.cli("reload").exits(0);
    assert_eq!(leaks("the second secret"), [false, true]);
    assert_has(&warnings(), "hermes -p b tools disable session_search --platform api_server");

    for client in ["a", "b"] {
        hermes.cli(&["-p", client, "tools", "disable", "session_search", "--platform", "api_server"]);
    }
    assert_eq!((leaks("the third secret"), &*warnings()), ([false, false], "[]"));
}

/// A running guard whose client `a` has a profile, and a home whose files state this version of Hermes.
fn with_a_profile(api_url: &str, stated: &str) -> Guard {
    let client = format!("key.value = '{}'\nprofile = 'work'\nhermes_key.hermes = true", key("a"));
    let guard = Guard::new(&Mock::stopped(), &format!("hermes.api_url = '{api_url}'\n[clients.a]\n{client}"));
    guard.write("hermes/.env", format!("API_SERVER_KEY={API_KEY}"));
    guard.write("hermes/profiles/work/.env", format!("API_SERVER_KEY={}", LaterHermes::key_of("work")));
    guard.write("hermes/gateway_state.json", json!({"code_version": stated}).to_string());
    guard.run();
    guard
}

#[test]
fn the_running_hermes_settles_which_key_a_profile_takes_where_its_files_do_not() {
    let (old, new) = (RealHermes::shared(), LaterHermes::start("0.22.0"));
    for (url, stated) in [(old.api_url(), "0.0.0"), (old.api_url(), "0.22.0"), (new.api_url(), "0.19.0")] {
        let guard = with_a_profile(&url, stated);
        ok(Caller(&guard, "a").call("GET", "/v1/capabilities"));
        assert!(!guard.cli("doctor").text().contains("another key"));
    }
}

#[test]
fn the_first_call_to_a_hermes_that_has_just_come_up_goes_under_the_right_key() {
    let hermes = LaterHermes::start("0.22.0");
    hermes.set_down(true);
    let guard = with_a_profile(&hermes.api_url(), "0.19.0");
    hermes.set_down(false);
    ok(Caller(&guard, "a").call("GET", "/v1/capabilities"));
}

/// A call to a Hermes that has stalled before it could give its version.
fn waiting_for_the_version() -> (LaterHermes, Guard, Wire) {
    let hermes = LaterHermes::start("0.22.0");
    hermes.set_stalled(true);
    let guard = with_a_profile(&hermes.api_url(), "0.22.0");
    let mut wire = guard.connect();
    wire.write(Caller(&guard, "a").hook("/v1/chat/completions", &chat("hello")).bytes());
    guard.await_metric("api_key_uses_total", 1);
    (hermes, guard, wire)
}

#[test]
fn a_call_that_waits_for_the_version_does_not_run_if_it_loses_its_key_meanwhile() {
    let (hermes, guard, mut wire) = waiting_for_the_version();
    guard.write("guard.toml", guard.read("guard.toml").replace(&key("a"), &key("b")));
    guard.cli("reload").exits(0);
    hermes.set_stalled(false);
    assert_error(&wire.answer(), 403, "forbidden");
    assert_eq!(hermes.calls(), []);
}

#[test]
fn a_call_that_waits_for_the_version_does_not_run_if_its_caller_leaves() {
    let (hermes, guard, wire) = waiting_for_the_version();
    drop(wire);
    guard.await_log(&["call", "the client left"]);
    hermes.set_stalled(false);
    assert_eq!(hermes.calls(), []);
}

#[test]
fn an_endpoint_that_this_hermes_lacks_is_named_as_that() {
    let guard = Guard::start(RealHermes::shared(), &clients());
    let answer = Caller(&guard, "admin").post("/v1/runs/r/steer", &json!({"input": "x"}), &[]);
    assert_error(&answer, 404, "not_found");
    assert_has(&answer.text, "This version of Hermes has no such endpoint");
}
