//! `sync`: what it changes, and what it keeps.

use std::fs;

use super::{bare, changes, initialized, route, subscribe};
use crate::support::*;

const OTHER: &str = "another-secret-that-is-long-enough";

#[test]
fn a_new_route_is_appended_and_no_other_byte_changes_however_the_file_was_saved() {
    for (mark, newline, last) in [("", "\n", "\n"), ("\u{feff}", "\r\n", "")] {
        let guard = initialized(json!({"a": {"secret": SECRET}}));
        let text = guard.read("guard.toml").replace("[routes.a]", "# mine\n[ routes.a ]   # odd");
        let before = format!("{mark}{}# rate = '1/s'{last}", text.replace('\n', newline));
        guard.write("guard.toml", &before);
        subscribe(&guard, json!({"a": {"secret": SECRET}, "b.c": {"secret": OTHER, "events": ["push"]}}));

        assert_eq!(changes(&guard, "--dry-run"), ["added b.c"]);
        assert_eq!(guard.read("guard.toml"), before);
        assert_eq!(changes(&guard, ""), ["added b.c"]);
        let after = guard.read("guard.toml");
        let added = after.strip_prefix(&before).unwrap();
        assert_eq!(added.matches('\n').count(), added.matches(newline).count());
        assert_eq!(route(&guard, "b.c").unwrap()["secret"], toml::toml! { hermes = true }.into());
        assert!(!after.contains(OTHER) && !guard.path("secrets").exists());
        guard.cli("check").exits(0);
        guard.cli("sync").exits(0).says("is up to date");
        assert_eq!(guard.read("guard.toml"), after);
    }
}

#[test]
fn events_follow_hermes_until_the_operator_edits_them() {
    let with = |events: Value| json!({"ci": {"secret": SECRET, "events": events}});
    let events = |guard: &Guard| route(guard, "ci").unwrap().get("events").map(ToString::to_string);
    let guard = initialized(with(json!(["push"])));
    guard
        .write("guard.toml", guard.read("guard.toml").replace("[routes.ci]", "[routes.ci]\nburst = 2 # few"));

    subscribe(&guard, with(json!(["push", "issues"])));
    assert_eq!(changes(&guard, ""), ["updated ci"]);
    assert_eq!(events(&guard).unwrap(), r#"["push", "issues"]"#);
    subscribe(&guard, with(json!([])));
    assert_eq!((changes(&guard, ""), events(&guard)), (vec!["updated ci".into()], None));
    subscribe(&guard, with(json!(["push", "fork"])));
    assert_eq!(changes(&guard, ""), ["updated ci"]);
    assert_has(&guard.read("guard.toml"), "[routes.ci]\nburst = 2 # few\n");

    guard.write("guard.toml", guard.read("guard.toml").replace(r#"["push", "fork"]"#, "['push']"));
    subscribe(&guard, with(json!(["push", "star"])));
    guard.cli("sync").exits(0).says(r#"drop ["star"]"#);
    assert_eq!(events(&guard).unwrap(), r#"["push"]"#);
}

#[test]
fn a_route_that_hermes_drops_goes_unless_the_operator_has_edited_or_written_it() {
    let guard = initialized(json!({}));
    let by_hand =
        format!("{}\n[routes.mine]\nscheme = 'github'\nsecret.hermes = true\n", guard.read("guard.toml"));
    guard.write("guard.toml", &by_hand);
    let all = ["disabled", "edited", "mine", "removed"].map(|name| (name, json!({"secret": OTHER})));
    subscribe(&guard, Value::from_iter(all));
    assert_eq!(changes(&guard, ""), ["added disabled", "added edited", "added removed"]);
    let text =
        guard.read("guard.toml").replace("[routes.edited]", "[routes.edited]\nallow_from = '192.0.2.7'");
    guard.write("guard.toml", text);

    subscribe(&guard, json!({"disabled": {"secret": OTHER, "enabled": false}}));
    assert_eq!(changes(&guard, ""), ["removed disabled", "removed removed"]);
    guard.cli("sync").exits(0).says("[routes.edited] stays").says("[routes.mine] stays");
    assert!(guard.read("guard.toml").starts_with(&format!("{by_hand}\n[routes.edited]\nallow_from")));
    subscribe(&guard, json!({"disabled": {"secret": OTHER}}));
    assert_eq!(changes(&guard, ""), ["added disabled"]);
}

#[test]
fn a_route_that_the_operator_deleted_stays_out_until_it_is_restored() {
    let guard = initialized(json!({"a": {"secret": SECRET}}));
    guard.write("guard.toml", guard.read("guard.toml").split("[routes.a]").next().unwrap());
    subscribe(&guard, json!({"a": {"secret": OTHER}}));
    guard.cli("sync").exits(0).says("left out: a: you deleted it");
    assert_eq!(route(&guard, "a"), None);
    guard.cli("sync --restore b").exits(1).says("Hermes has no route");
    assert_eq!(changes(&guard, "--restore a"), ["added a"]);
}

#[test]
fn a_copied_secret_follows_hermes_and_is_revoked_with_its_route() {
    let hermes = Mock::start();
    let guard = bare(&hermes);
    guard.configure_verbatim("defaults.scheme = 'hermes-v2'\nthreads = 1");
    fs::create_dir_all(guard.path("secrets/from-hermes")).unwrap();
    guard.write("hermes/.env", format!("API_SERVER_KEY={API_KEY}\nOPENAI_API_KEY=never-copied"));
    subscribe(&guard, json!({"a": {"secret": SECRET}, "b": {"secret": HERMES_SECRET}}));
    assert_eq!(changes(&guard, ""), ["added a", "added b", "copied a", "copied b"]);
    // The stand-in for Hermes knows only that one.
    let edited = format!("[routes.a]\nhermes_secret.value = '{HERMES_SECRET}'");
    guard.write("guard.toml", guard.read("guard.toml").replace("[routes.a]", &edited));
    guard.run();
    let send = |secret, n| guard.send(&Sender::new("hermes-v2").secret(secret).sign("a", event(n)));
    send(SECRET, 1).is(202, "accepted");

    subscribe(&guard, json!({"a": {"secret": "ends-in-a-carriage-return\r"}}));
    assert_eq!(changes(&guard, ""), ["removed b", "copied a"]);
    guard.cli("reload").exits(0);
    send(SECRET, 2).is(401, "bad_signature");
    send("ends-in-a-carriage-return\r", 3).is(202, "accepted");

    subscribe(&guard, json!({}));
    assert_eq!(changes(&guard, ""), ["revoked a"]);
    assert_eq!(changes(&guard, ""), [""; 0]);
    guard.cli("reload").exits(0);
    send("ends-in-a-carriage-return\r", 4).is(401, "bad_signature");
    assert_eq!(fs::read_dir(guard.path("secrets/from-hermes")).unwrap().count(), 1);

    let api_key = "[hermes]\napi_key.file = 'secrets/from-hermes/_api-key'";
    guard.write("guard.toml", guard.read("guard.toml").replace("[hermes]", api_key));
    assert_eq!(changes(&guard, ""), ["copied _api-key"]);
    assert_eq!(guard.read("secrets/from-hermes/_api-key"), format!("{API_KEY}\n"));
}

#[test]
fn a_result_that_would_not_load_is_not_written() {
    let guard = initialized(json!({}));
    subscribe(&guard, json!({"a": {"secret": SECRET}}));
    let good = guard.read("guard.toml");
    for (mistake, cause) in [("rat = 1", "unknown key `rat`"), ("key = 'do-not-show-me", "not TOML")] {
        guard.write("guard.toml", format!("{good}{mistake}"));
        assert!(!guard.cli("sync").exits(78).says(cause).text().contains("do-not-show-me"));
        assert_eq!(guard.read("guard.toml"), format!("{good}{mistake}"));
    }
    let names = fs::read_dir(guard.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.count(), ["guard.toml", "guard.toml.sync", "hermes"].len());
}

#[test]
fn a_followed_route_is_left_to_follow() {
    let guard = initialized(json!({}));
    guard.write("guard.toml", guard.read("guard.toml").replace("# follow = true", "follow = true"));
    subscribe(&guard, json!({"a": {"secret": SECRET}}));
    assert_eq!(changes(&guard, ""), [""; 0]);
}
