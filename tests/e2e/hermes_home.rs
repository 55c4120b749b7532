//! Hermes's files, which the agent can write, at their worst.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::*;

const SUBSCRIPTIONS: &str = "webhook_subscriptions.json";
const CONFIG: &str = "hermes.follow = true
    [routes.own]
    [routes.subscribed]
    secret = { hermes = true }
    [routes.configured]
    secret = { hermes = true }
    [routes.inherits]
    secret = { hermes = true }
    ";
const ROUTES: [&str; 5] = ["own", "subscribed", "followed", "configured", "inherits"];

/// A guard with a route from each of Hermes's files, and one of its own.
fn guard_with_home(hermes: &Mock) -> Guard {
    let guard = Guard::new(hermes, CONFIG);
    write_home(&guard);
    guard
}

fn write_home(guard: &Guard) {
    let own = json!({"secret": HERMES_SECRET});
    let extra = |extra| json!({"platforms": {"webhook": {"extra": extra}}}).to_string();
    let routes = json!({"configured": own, "inherits": {}});
    let _ = fs::remove_dir_all(guard.path("hermes"));
    guard.write("hermes/gateway.json", extra(json!({"secret": "overridden-by-the-env-file"})));
    guard.write("hermes/config.yaml", extra(json!({"routes": routes})));
    guard.write("hermes/.env", format!("WEBHOOK_ENABLED=1\nWEBHOOK_SECRET={HERMES_SECRET}"));
    guard.write(&format!("hermes/{SUBSCRIPTIONS}"), json!({"subscribed": own, "followed": own}).to_string());
}

/// Those of [`ROUTES`] that take an event. The others must be unknown.
fn served(guard: &Guard) -> Vec<&'static str> {
    let takes = |&route: &&str| {
        let secret = if route == "own" { SECRET } else { HERMES_SECRET };
        let answer = guard
            .send(&Sender::new("hermes-v2").secret(secret).sign(route, event(fastrand::usize(..1 << 30))));
        assert!(matches!(answer.status, 202 | 404), "{route}: {answer:?}");
        answer.status == 202
    };
    ROUTES.into_iter().filter(takes).collect()
}

#[track_caller]
fn assert_only_reported(guard: &Guard, cause: &str) {
    guard.cli("reload").exits(0).says("reloaded: 5 routes").says(cause);
    assert_eq!(served(guard), ROUTES, "{cause}");
    assert_eq!(guard.metric("hermes_home_errors"), Some(1.0), "{cause}");
}

#[test]
fn a_broken_file_keeps_its_last_good_routes_shows_everywhere_and_holds_up_nothing() {
    let hermes = Mock::start();
    let guard = guard_with_home(&hermes);
    guard.run();
    guard.write(&format!("hermes/{SUBSCRIPTIONS}"), "{");
    let cause = "webhook_subscriptions.json is not valid JSON at line 1";
    guard.await_log(&["ERROR", cause]);
    assert_only_reported(&guard, cause);
    guard.cli("status").exits(0).says(cause);
    guard.cli("check").exits(78).says(cause);
    guard.cli("doctor").exits(1).says(cause);

    guard.configure(&format!("{CONFIG}[routes.new]"));
    eventually("the new route", || guard.send(&v2("new", event(1))).status == 202);
    assert_eq!(guard.metric("config_reload_success"), Some(1.0));
    assert_eq!(served(&guard), ROUTES);

    guard.write(&format!("hermes/{SUBSCRIPTIONS}"), json!({"subscribed": {}}).to_string());
    guard.await_metric("hermes_home_errors", 0);
    eventually("the subscription to go", || !served(&guard).contains(&"followed"));
}

#[test]
fn the_guard_starts_without_only_the_routes_that_depend_on_a_broken_file() {
    let hermes = Mock::start();
    let guard = guard_with_home(&hermes);
    for (file, expected) in [
        (SUBSCRIPTIONS, &["own", "configured", "inherits"][..]),
        ("config.yaml", &["own", "subscribed", "followed"]),
        // The secret that it overrides must not come into force.
        (".env", &["own", "subscribed", "followed", "configured"]),
        ("gateway.json", &ROUTES),
    ] {
        write_home(&guard);
        fs::remove_file(guard.path(&format!("hermes/{file}"))).unwrap();
        fs::create_dir(guard.path(&format!("hermes/{file}"))).unwrap();
        guard.run();
        assert_eq!(served(&guard), expected, "{file}");
        guard.await_log(&["ERROR", &format!("{file} cannot be read")]);
        let unserved = ["subscribed", "configured", "inherits"];
        let unserved = unserved.iter().filter(|route| !expected.contains(route)).count();
        assert_eq!(guard.metric("hermes_secrets_missing"), Some(unserved as f64));
        guard.stop();
    }
}

#[test]
fn nothing_in_a_files_place_stalls_a_reload() {
    let hermes = Mock::start();
    let guard = guard_with_home(&hermes);
    guard.run();
    symlink("loop", guard.path("loop")).unwrap();
    let replacements: [fn(&Path); 5] = [
        |path| mkfifoat(CWD, path, Mode::RWXU).unwrap(),
        |path| symlink("/dev/zero", path).unwrap(),
        |path| symlink("../loop", path).unwrap(),
        |path| symlink("nowhere", path).unwrap(),
        |path| fs::File::create(path).unwrap().set_len(1 << 36).unwrap(),
    ];
    for file in [SUBSCRIPTIONS, "config.yaml", ".env", "gateway.json"] {
        let (path, draft) = (guard.path(&format!("hermes/{file}")), guard.path("draft"));
        let good = fs::read(&path).unwrap();
        for replace in replacements {
            replace(&draft);
            fs::rename(&draft, &path).unwrap();
            assert_only_reported(&guard, &format!("{file} cannot be read"));
        }
        fs::write(&draft, good).unwrap();
        fs::rename(draft, path).unwrap();
    }
}

#[test]
fn wrong_shapes_deep_nesting_and_bombs_are_errors_of_their_file() {
    let hermes = Mock::start();
    let guard = guard_with_home(&hermes);
    guard.run();
    let doubling = |line: fn(usize, usize) -> String| String::from_iter((1..30).map(|n| line(n, n - 1)));
    let laughs = doubling(|n, last| format!("a{n}: &a{n} [*a{last}, *a{last}]\n"));
    let many = Value::from_iter((0..2001).map(|n| (format!("r{n}"), json!({}))));
    let cases = [
        (SUBSCRIPTIONS, "".into()),
        (SUBSCRIPTIONS, "null".into()),
        (SUBSCRIPTIONS, "[]".into()),
        (SUBSCRIPTIONS, r#"{"followed": 5}"#.into()),
        (SUBSCRIPTIONS, r#"{"a":"#.repeat(20_000)),
        (SUBSCRIPTIONS, json!({"a": {"filters": vec![json!({"": 0}); 100_000]}}).to_string()),
        (SUBSCRIPTIONS, many.to_string()),
        ("gateway.json", r#"{"platforms": 5}"#.into()),
        ("config.yaml", "".into()),
        ("config.yaml", "- a list".into()),
        ("config.yaml", "platforms: {webhook: {extra: {routes: [a]}}}".into()),
        ("config.yaml", format!("platforms: {}", "[".repeat(100_000))),
        ("config.yaml", format!("platforms:\n {}x", "- ".repeat(100_000))),
        ("config.yaml", format!("platforms: {}{}", "[".repeat(30), "]".repeat(30))),
        ("config.yaml", format!("a0: &a0 x\n{laughs}platforms: {{x: *a29}}")),
        ("config.yaml", format!("a: &a {}\nplatforms: {{x: [{}]}}", "x".repeat(500_000), "*a,".repeat(1000))),
        (".env", format!("A0=x\n{}", doubling(|n, last| format!("A{n}=${{A{last}}}${{A{last}}}\n")))),
    ];
    for (file, text) in cases {
        let name = format!("hermes/{file}");
        let good = guard.read(&name);
        guard.write(&name, text);
        assert_only_reported(&guard, file);
        guard.write(&name, good);
    }
    guard.write("hermes/.env", guard.read("hermes/.env") + &"\nA=b".repeat(200_000));
    guard.cli("reload").exits(0);
    assert_eq!(guard.metric("hermes_home_errors"), Some(0.0));
}

#[test]
fn an_api_server_that_is_no_table_costs_no_route() {
    let hermes = Mock::start();
    let guard = guard_with_home(&hermes);
    let config =
        guard.read("hermes/config.yaml").replace(r#""webhook":"#, r#""api_server":false,"webhook":"#);
    guard.write("hermes/config.yaml", config);
    guard.run();
    assert_eq!(served(&guard), ROUTES);
}

#[test]
fn a_home_that_is_away_is_waited_for_but_a_mistyped_one_fails_the_reload() {
    let hermes = Mock::start();
    let guard = guard_with_home(&hermes);
    guard.run();
    guard.configure(&format!("hermes.home = 'hemres'\n{CONFIG}"));
    guard.cli("reload").exits(78).says("hemres is not a Hermes home");

    guard.configure(CONFIG);
    fs::rename(guard.path("hermes"), guard.path("away")).unwrap();
    assert_only_reported(&guard, "is not a Hermes home");
    guard.stop();
    guard.run();
    assert_eq!(served(&guard), ["own"]);
    fs::rename(guard.path("away"), guard.path("hermes")).unwrap();
    eventually("the routes to come back", || served(&guard) == ROUTES);
}

#[test]
fn a_secret_that_does_not_fit_its_scheme_costs_only_its_route() {
    let hermes = Mock::start();
    let guard =
        Guard::new(&hermes, "[routes.r]\n[routes.theirs]\nscheme = 'basic'\nsecret = { hermes = true }");
    guard
        .write(&format!("hermes/{SUBSCRIPTIONS}"), json!({"theirs": {"secret": "has-no-colon"}}).to_string());
    guard.run();
    guard.send(&v2("r", event(1))).is(202, "accepted");
    guard.cli("status").exits(0).says("routes.theirs.secret");
}

#[test]
fn hermess_api_key_outlasts_its_file_and_its_loss_costs_only_the_api() {
    let (real, hermes) = (RealHermes::shared(), Mock::start());
    let client_key = "the-key-of-a-client-of-the-api";
    let guard = Guard::new(
        &hermes,
        &format!(
            "hermes = {{ api_url = '{}', api_key.hermes = true }}\nclients.c.key.value = '{client_key}'\n[routes.r]",
            real.api_url()
        ),
    );
    let models = || {
        let client = guard.client_builder().build().unwrap();
        Answer::to(client.get(format!("{}/v1/models", guard.url())).bearer_auth(client_key)).unwrap().status
    };
    guard.write("hermes/.env", format!("API_SERVER_KEY={API_KEY}"));
    guard.run();
    guard.write("hermes/.env", "{");
    guard.cli("reload").exits(0).says("Hermes's API key is not set");
    assert_eq!(models(), 200);

    guard.stop();
    guard.run();
    assert_eq!(models(), 502);
    guard.write("hermes/.env", format!("API_SERVER_KEY={client_key}"));
    guard.cli("reload").exits(0).says("has the same key as Hermes");
    guard.send(&v2("r", event(1))).is(202, "accepted");
}

#[test]
fn a_file_of_hermess_that_never_rests_does_not_hold_up_the_guards_own() {
    let hermes = Mock::start();
    let guard = guard_with_home(&hermes);
    guard.run();
    guard.configure(&format!("{CONFIG}[routes.new]"));
    eventually("the new route", || {
        guard.write(&format!("hermes/{SUBSCRIPTIONS}"), "{}");
        guard.send(&v2("new", event(1))).status == 202
    });
}
