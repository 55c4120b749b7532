//! `init --system --dry-run`. scripts/test-systemd takes the steps for real.

use std::fs;

use super::{bare, subscribe};
use crate::support::*;

#[test]
fn a_dry_run_shows_each_step_and_no_secret_and_changes_nothing() {
    let guard = bare(&Mock::stopped());
    subscribe(&guard, json!({"ci": {"secret": SECRET}}));
    guard.write("hermes/.env", format!("API_SERVER_KEY={API_KEY}"));
    fs::rename(guard.path("hermes"), guard.path("100%")).unwrap();
    let is_installed = || ["/etc/hermes-guard", "/var/lib/hermes-guard"].map(|dir| fs::exists(dir).unwrap());
    let before = is_installed();

    let line = "init --system --dry-run --hermes-home 100% --behind ngrok --public-url https://a.ngrok.app";
    let said = guard.cli(line).exits(0).text();
    for part in [
        "write /etc/hermes-guard/guard.toml",
        "| state_dir = \"/var/lib/hermes-guard\"",
        "| # api_key = ",
        "sync the routes ci, with their secrets copied to /etc/hermes-guard/secrets/from-hermes",
        &format!("| PathChanged={}\n", guard.path("100%%").display()),
        "run systemctl reload-or-restart hermes-guard.service",
        "The agent can run it too",
        "ngrok http 127.0.0.1:8443",
    ] {
        assert_has(&said, part);
    }
    assert!(!said.contains(SECRET) && !said.contains(API_KEY));
    assert_eq!(is_installed(), before);
    assert_eq!(fs::read_dir(guard.path("")).unwrap().count(), 1);
    assert_eq!(guard.cli(&format!("{line} --json")).json()["dry_run"], true);
}

#[test]
fn what_cannot_be_set_up_is_refused_before_any_step() {
    let guard = bare(&Mock::stopped());
    guard.cli("init --dry-run").exits(2).says("--system");
    guard.cli("init --system --dry-run").exits(1).says("is not a Hermes home");
    guard.cli("init --system --dry-run --config other.toml").exits(1).says("leave out --config");

    guard.write("a\nExecStart=x/config.yaml", "platforms: {}");
    let arguments = ["init", "--system", "--dry-run", "--hermes-home", "a\nExecStart=x"];
    Output::of(guard.command().args(arguments)).exits(1).says("systemd cannot watch");
}
