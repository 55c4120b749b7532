//! `sync` on a home that the agent has tampered with.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::process::Command;

use super::{changes, initialized, route, subscribe};
use crate::doctor::chmod;
use crate::support::*;

const SUBSCRIPTIONS: &str = "hermes/webhook_subscriptions.json";

/// With the route `a`, whose secret is copied.
fn copying() -> Guard {
    let guard = initialized(json!({}));
    fs::create_dir_all(guard.path("secrets/from-hermes")).unwrap();
    subscribe(&guard, json!({"a": {"secret": SECRET}}));
    assert_eq!(changes(&guard, ""), ["added a", "copied a"]);
    guard
}

#[test]
fn an_unusable_file_changes_nothing() {
    let guard = copying();
    let state = || ["guard.toml", "guard.toml.sync", "secrets/from-hermes/a"].map(|name| guard.read(name));
    let before = state();
    for (content, status, cause) in [
        ("{\"a\": ".into(), 1, "not valid JSON"),
        (" ".repeat(2 << 20), 1, "larger than 1 MiB"),
        (String::new(), 0, "is empty"),
    ] {
        guard.write(SUBSCRIPTIONS, content);
        guard.cli("sync").exits(status).says(cause);
        assert_eq!(state(), before);
    }
    fs::remove_file(guard.path(SUBSCRIPTIONS)).unwrap();
    Output::of(Command::new("mkfifo").arg(guard.path(SUBSCRIPTIONS))).exits(0);
    guard.cli("sync").exits(1).says("not a regular file");
    fs::remove_dir_all(guard.path("hermes")).unwrap();
    guard.cli("sync").exits(1).says("is not a Hermes home");
    assert_eq!(state(), before);
}

#[test]
fn hermess_text_is_never_a_path_toml_or_a_variable_of_the_guards() {
    let guard = copying().env("PRIVATE", "a-value-that-only-the-guard-has");
    let event = "x\"]\n[routes.evil]\n'''\u{1b}[2J";
    guard.write("hermes/.env", "WEBHOOK_ENABLED=true\nWEBHOOK_SECRET=${PRIVATE}");
    subscribe(
        &guard,
        json!({
            "../../guard.toml": {"secret": SECRET},
            "b]\n[routes.evil\u{1b}[2J": {"secret": SECRET},
            "_api-key": {"secret": SECRET},
            "inherits": {},
            "a": {"secret": SECRET, "events": ["push", event]},
        }),
    );
    let said = guard.cli("sync").exits(0).says("left out: inherits").text();
    assert!(!said.contains(['\u{1b}']) && !said.contains("\n[routes") && !said.contains(SECRET));
    let routes = guard.read("guard.toml").parse::<toml::Table>().unwrap()["routes"].clone();
    assert_eq!(Vec::from_iter(routes.as_table().unwrap().keys()), ["a"]);
    assert_eq!(fs::read_dir(guard.path("secrets/from-hermes")).unwrap().count(), 1);
    assert_eq!(changes(&guard, ""), [""; 0]);
}

#[test]
fn a_secret_that_would_stop_the_guard_holds_back_its_own_route_alone() {
    let guard = copying();
    let text = guard.read("guard.toml");
    guard.write("guard.toml", text.replace("\"auto\"", "'svix'"));
    subscribe(
        &guard,
        json!({"a": {"secret": "whsec_not base64, and so no key"}, "b": {"secret": HERMES_SECRET}}),
    );
    assert_eq!(changes(&guard, ""), ["added b", "copied b"]);
    guard.cli("sync").exits(0).says("left out: a: its change would not load");
    assert_eq!(guard.read("secrets/from-hermes/a"), format!("{SECRET}\n"));
    guard.cli("check").exits(0);
}

/// Where the tests do not run as root, the closed folder is closed to their own user.
#[test]
fn a_link_leads_nowhere_that_hermess_user_cannot_read() {
    let guard = copying();
    let user = Some(unprivileged_uid());
    guard.write("closed/webhook_subscriptions.json", json!({"stolen": {"secret": SECRET}}).to_string());
    chmod(&guard, "", 0o755);
    chmod(&guard, "closed", 0);
    // In a home that is not the agent's, its profiles may be.
    guard.write("hermes/active_profile", "work");
    fs::create_dir(guard.path("hermes/profiles")).unwrap();
    symlink(guard.path("closed"), guard.path("hermes/profiles/work")).unwrap();
    chown(guard.path("hermes/profiles"), user, None).unwrap();
    guard.cli("sync");
    assert_eq!(route(&guard, "stolen"), None);
    fs::remove_file(guard.path("hermes/active_profile")).unwrap();
    guard.cli("sync").exits(0);

    chown(guard.path("hermes"), user, None).unwrap();
    assert_eq!(changes(&guard, ""), [""; 0]);

    fs::remove_file(guard.path(SUBSCRIPTIONS)).unwrap();
    symlink(guard.path("closed/webhook_subscriptions.json"), guard.path(SUBSCRIPTIONS)).unwrap();
    guard.cli("sync").exits(1).says("Permission denied");

    fs::remove_dir_all(guard.path("hermes")).unwrap();
    symlink(guard.path("closed"), guard.path("hermes")).unwrap();
    lchown(guard.path("hermes"), user, None).unwrap();
    guard.cli("sync").exits(1).says("Permission denied");
    assert_eq!(route(&guard, "stolen"), None);
    assert_eq!(guard.path("secrets/from-hermes/a").metadata().unwrap().mode() & 0o007, 0);
    chmod(&guard, "closed", 0o700);
}
