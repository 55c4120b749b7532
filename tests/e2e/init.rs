//! `init`, `{ hermes = true }` and `follow`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// A guard's folder with no configuration yet, and `files` in the Hermes home that it will find.
fn bare(files: &[(&str, &str)]) -> Guard {
    let guard = Guard::new(&Mock::stopped(), "");
    fs::remove_file(guard.path("guard.toml")).unwrap();
    files.iter().for_each(|(name, text)| guard.write(&format!("hermes/{name}"), text));
    guard
}

/// Moves what `init` wrote to the test's own loopback ports, which is the only change made to it.
fn run_on_loopback(guard: &Guard) {
    let text = guard.read("guard.toml").replace("0.0.0.0:8443", &guard.address().to_string());
    guard.write("guard.toml", format!("{text}\n[admin]\naddress = '{}'", guard.admin.address));
    guard.run();
}

fn written(guard: &Guard) -> toml::Table {
    guard.read("guard.toml").parse().unwrap()
}

#[test]
fn init_then_run_guards_a_real_hermes_however_its_files_were_saved() {
    let mut hermes = RealHermes::new(json!({"plain": {}}));
    hermes.run();
    let subscribe = |name| {
        hermes.cli(&[
            "webhook",
            "subscribe",
            name,
            "--events",
            "push,pull_request",
            "--secret",
            SECRET,
            "--prompt",
            "Push: {text}",
        ]);
    };
    subscribe("ci");
    let saved = |name| fs::read_to_string(hermes.home().join(name)).unwrap();
    let mut runs = Vec::new();
    for (style, mark, newline) in [("clean", "", "\n"), ("crlf", "", "\r\n"), ("marked", "\u{feff}", "\r\n")]
    {
        let guard = bare(&[]);
        for name in ["config.yaml", "webhook_subscriptions.json"] {
            guard.write(&format!("hermes/{name}"), format!("{mark}{}", saved(name).replace('\n', newline)));
        }
        let said = guard.cli("init").exits(0);
        assert_eq!(said.text().contains("byte-order mark"), !mark.is_empty());
        said.says("/webhooks/ci").says("inferred from the event \"pull_request\"").says("self-signed");
        assert!(
            [SECRET, HERMES_SECRET, API_KEY].iter().all(|secret| !guard.read("guard.toml").contains(secret))
        );
        run_on_loopback(&guard);

        let [pushed, plain] = ["pushed", "plain"].map(|route| format!("{route}-{style}"));
        guard.send(&github("ci", json!({"text": pushed}).to_string(), style)).is(200, "queued");
        let hook =
            Sender::new("hermes-v2").secret(HERMES_SECRET).sign("plain", json!({"text": plain}).to_string());
        guard.send(&hook).is(202, "accepted");
        guard.await_state(style, "delivered");
        runs.extend([(pushed, 1), (plain, 1)]);
    }

    let guard = bare(&[]);
    guard.cli(&format!("init --hermes-home {}", hermes.home().display())).exits(0);
    guard.write("guard.toml", guard.read("guard.toml").replace("# follow = true", "follow = true"));
    run_on_loopback(&guard);
    subscribe("later");
    let hook = github("later", json!({"text": "followed"}).to_string(), "1");
    eventually("the subscription to be served", || guard.send(&hook).word() == "queued");
    hermes.assert_runs(runs.into_iter().chain([("followed".into(), 1)]));
}

const CONFIG: &str = "
unrelated: {limit: .inf, ~: 1, 1.5: 2}
gateway:
  platforms:
    webhook:
      extra:
        rate_limit: 90
        port: 1
        routes: {replaced: {secret: never-served-because-replaced}}
platforms:
  webhook:
    enabled: yes
    extra:
      port: '18644'
      max_body_bytes: 5000
      secret: overridden-by-the-environment
      routes:
        Caps.x: {events: [push, merge_request]}
        team:
          secret: the-teams-own-long-secret
          filters: [{any: [{field: headers.X-Team, equals: a}, {not: {field: headers.X-Request-ID, exists: true}}]}]
        open: {secret: INSECURE_NO_AUTH}
        templated: {secret: '${TOKEN}'}
        numeric: {secret: 12345678901234567}
        commanded: {prompt: '{comment.body} - triage this'}
        slashed: {prompt: '/{command}'}
        disabled: {enabled: false}
";
const ENV: &str = "WEBHOOK_ENABLED=true\nexport WEBHOOK_SECRET=\"from-the-$env-file-of-hermes\"\nAPI_SERVER_KEY=0123456789abcdef\nAPI_SERVER_PORT=18642\n";

#[test]
fn init_follows_hermess_precedence_and_leaves_out_what_is_unsafe() {
    let subscriptions =
        r#"{"team": {"secret": "loses", "events": ["push"]}, "a b": {"secret": "a-name-that-is-no-path"}}"#;
    let guard =
        bare(&[("config.yaml", CONFIG), (".env", ENV), ("webhook_subscriptions.json", subscriptions)]);
    let report = guard.cli("init --json").exits(0).json();
    let left_out: Vec<_> =
        report["left_out"].as_array().unwrap().iter().map(|left| left["name"].as_str().unwrap()).collect();
    assert_eq!(left_out, ["a b", "commanded", "disabled", "numeric", "open", "slashed", "templated"]);
    assert_has(&report["notes"].to_string(), "every interface");

    let mut file = written(&guard);
    file["hermes"].as_table_mut().unwrap().remove("home");
    let expected = toml::toml! {
        listen = { address = "0.0.0.0:8443", tls = "self-signed" }
        hermes = { webhook_url = "http://127.0.0.1:18644", api_url = "http://127.0.0.1:18642", api_key = { hermes = true } }
        defaults = { rate = "60/min", burst = 30, max_body = "5000B" }
        routes."Caps.x" = { scheme = "gitlab-token", secret = { hermes = true }, event = { field = "object_kind" }, events = ["push", "merge_request"], delivery = "queued" }
        routes.team = { scheme = "auto", secret = { hermes = true }, pass_headers = ["X-Team"] }
    };
    assert_eq!(file, expected);
    guard.write("body", "{}");
    guard.cli("verify Caps.x --body body -H X-Gitlab-Token:from-the-$env-file-of-hermes").exits(0);
    assert_eq!(guard.read("hermes/config.yaml"), CONFIG);
}

#[test]
fn with_no_hermes_home_init_writes_a_starter_and_never_overwrites() {
    let guard = bare(&[]);
    guard.cli("init --hermes-home nowhere").exits(1).says("is not a folder");
    let said = guard.cli("init").exits(0).says("starter file").text();
    let (file, secret) = (guard.read("guard.toml"), guard.read("secrets/example"));
    assert!(secret.len() > 32 && !said.contains(secret.trim()) && !file.contains(secret.trim()));
    assert_eq!(fs::metadata(guard.path("secrets/example")).unwrap().permissions().mode() & 0o777, 0o600);
    guard.cli("check").exits(0).says("public senders will refuse a self-signed certificate");

    guard.cli("init --domain hooks.example.com").exits(1).says("exists already");
    assert_eq!((guard.read("guard.toml"), guard.read("secrets/example")), (file, secret));
}

#[test]
fn a_domain_sets_up_acme_on_port_443() {
    let guard = bare(&[]);
    guard.cli("init --domain https://hooks.example.com/").exits(2).says("is not a host's name");
    guard.cli("init --domain Hooks.Example.com").exits(0).says("https://hooks.example.com/webhooks/example");
    let expected =
        toml::toml! { address = "0.0.0.0:443" tls = { acme = { domains = ["hooks.example.com"] } } };
    assert_eq!(written(&guard)["listen"].as_table(), Some(&expected));
    guard.cli("check").exits(0).says("0 warnings");
}

#[test]
fn a_broken_home_is_named_by_file_and_line_and_never_quoted() {
    let guard = bare(&[("config.yaml", "platforms:\n  webhook:\n    secret: \"do-not-show-me\n  x: [")]);
    let said = guard.cli("init").exits(1).says("config.yaml is not valid YAML at line").text();
    assert!(!said.contains("do-not-show-me") && !guard.path("guard.toml").exists());
}

#[test]
fn a_secret_of_hermess_is_held_to_the_same_rules_as_any() {
    let guard = bare(&[("config.yaml", CONFIG)]);
    for (route, cause) in
        [("open", "INSECURE_NO_AUTH"), ("templated", "placeholder"), ("absent", "Hermes has no route absent")]
    {
        guard.configure(&format!("[routes.{route}]\nsecret = {{ hermes = true }}"));
        guard.cli("check").exits(78).says(cause);
    }
}

#[test]
fn a_route_that_hermes_drops_is_left_out_and_holds_up_nothing_else() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "[routes.r]\n[routes.theirs]\nsecret = { hermes = true }");
    guard.write("hermes/webhook_subscriptions.json", json!({"theirs": {"secret": SECRET}}).to_string());
    guard.run();
    guard.send(&v2("theirs", event(1))).is(202, "accepted");

    guard.write("hermes/webhook_subscriptions.json", "{}");
    guard.await_log(&["a route is not served", "Hermes has no route theirs"]);
    guard.cli("reload").exits(0).says("reloaded: 1 route");
    guard.cli("doctor").exits(1).says("Hermes has no route theirs");
    guard.stop();
    guard.run();
    guard.send(&v2("theirs", event(2))).is(404, "unknown_route");
    guard.send(&v2("r", event(2))).is(202, "accepted");
}

#[test]
fn a_followed_route_is_warned_of_like_any_other() {
    let guard = bare(&[(
        "webhook_subscriptions.json",
        &json!({"weak": {"secret": "x"}, "twin": {"secret": SECRET}}).to_string(),
    )]);
    guard.configure("hermes.follow = true\n[routes.r]");
    guard
        .cli("check")
        .exits(0)
        .says("\"weak\": the secret is short")
        .says("\"twin\": shares a secret with the route r");
}

#[test]
fn only_follow_serves_a_subscription_and_it_does_so_under_the_defaults() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "");
    let subscriptions = json!({"new": {"secret": HERMES_SECRET}, "open": {"secret": "INSECURE_NO_AUTH"}});
    guard.write("hermes/webhook_subscriptions.json", subscriptions.to_string());
    guard.run();
    let hook = |route, n| Sender::new("hermes-v2").secret(HERMES_SECRET).sign(route, event(n));
    guard.send(&hook("new", 1)).is(404, "unknown_route");

    guard.configure("hermes.follow = true\n[defaults]\nrate = '1/day'");
    guard.cli("reload").exits(0).says("the subscription \"open\": is not served");
    guard.send(&hook("new", 1)).is(202, "accepted");
    guard.send(&hook("new", 2)).is(429, "rate_limited");
    guard.send(&hook("open", 3)).is(404, "unknown_route");

    guard.write("hermes/webhook_subscriptions.json", "{}");
    eventually("the route to go", || guard.send(&hook("new", 1)).status == 404);
}
