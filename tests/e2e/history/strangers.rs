//! The ring.

use std::fs;

use super::{story, text};
use crate::support::*;

/// Whether any file of the store or the journal holds `text`.
pub(super) fn state_holds(guard: &Guard, text: &str) -> bool {
    let files =
        ["state", "state/history"].into_iter().filter_map(|dir| fs::read_dir(guard.path(dir)).ok()).flatten();
    let mut contents = files.filter_map(|file| fs::read(file.unwrap().path()).ok());
    contents.any(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

fn forged(route: &str, n: usize) -> Hook {
    Sender::new("hermes-v2").secret("a guess").sign(route, event(n)).id(&format!("forged-{n}"))
}

#[test]
fn a_flood_is_counted_pushes_out_no_other_routes_few_and_never_touches_the_disk() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.quiet = {}\nroutes.flooded = {}");
    guard.send(&forged("quiet", 0)).is(401, "bad_signature");
    guard.send(&Hook::unsigned("flooded", "{}")).is(401, "missing_signature");
    let mut wire = guard.connect();
    (1..=2000).for_each(|n| _ = guard.send_on(&mut wire, &forged("flooded", n)).is(401, "bad_signature"));

    assert_eq!(guard.outcomes("--route quiet"), ["bad_signature"]);
    assert_eq!(guard.outcomes("--outcome missing_signature"), ["missing_signature"]);
    let flood = guard.history("--route flooded --outcome bad_signature --limit 5000");
    assert!((100..=501).contains(&flood.len()), "{} samples", flood.len());
    assert_eq!(flood.iter().map(|entry| entry["count"].as_u64().unwrap()).sum::<u64>(), 2000);
    guard.stop();
    assert!(!guard.path("state/history").exists() && !state_holds(&guard, "forged-"));
}

#[test]
fn an_unknown_path_is_shown_under_the_route_that_it_names() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.pull-requests]");
    let paths =
        ["/tunnel/webhooks/pull-requests", "/webhooks/pull-requests/", "/webhooks/Pull-Request", "/.env"];
    for path in paths {
        guard.send(&v2("pull-requests", "{}").id("copied").with_path(path)).is(404, "unknown_route");
    }
    let entries = guard.history("--outcome unknown_route");
    assert_eq!(Vec::from_iter(entries.iter().map(|entry| text(&entry["path"]))), paths);
    assert_eq!(story(&guard, "copied")["entry"]["outcome"], "unknown_route");
    guard.send(&v2("pull-requests", "{}").with_path(paths[0]));
    guard.cli("status").says("requests to pull-requests were all refused");
    let listed = guard.cli("history --route pull-requests").exits(0);
    listed.says("/tunnel/webhooks/pull-requests").says("is served at exactly /webhooks/pull-requests");
}

#[test]
fn credentials_are_masked_wherever_they_are_sent() {
    const OWN: &str = "plain-words-secret";
    const FOREIGN: &str = "Zm9yZWlnbjEyMw";
    let hermes = Mock::start();
    let config = format!(
        "hermes.api_key.value = '{API_KEY}'\nclients.app.key.value = 'the-key-of-the-app-client'
         [routes.r]\nscheme = 'bearer'\nsecret.value = '{OWN}'"
    );
    let guard = Guard::start(&hermes, &config);
    for secret in [OWN, FOREIGN] {
        let hook = Hook::unsigned("r", json!({"token": OWN}).to_string()).id(OWN).with("User-Agent", OWN);
        let hook = hook
            .with("Authorization", format!("Bearer {secret}x"))
            .with("Cookie", secret)
            .with("X-Custom", secret);
        for path in [
            format!("/webhooks/r?token={secret}&{secret}"),
            format!("/webhooks/r/{secret}"),
            format!("/webhooks/{secret}"),
            format!("/{}/webhooks/r", secret.replace('-', "%2D")),
            format!("/bot1:{secret}/send"),
            format!("/v1/models?api_key={secret}"),
        ] {
            assert!(!guard.send(&hook.with_path(&path)).is_success());
        }
    }
    let entries = guard.history("");
    assert!(entries.len() >= 8);
    for entry in &entries {
        let story = story(&guard, text(&entry["id"])).to_string();
        assert!(!story.contains("plain") && !story.contains(FOREIGN) && story.contains("•••"), "{story}");
    }
    assert_eq!(entries[0]["path"], "/webhooks/r?token=•••&•••");
    assert_eq!(guard.history(&format!("--search {FOREIGN}")), [] as [Value; 0]);
    guard.send(&v2("misspelt", "{}"));
    guard.await_log(&["unknown_route", "/webhooks/misspelt"]);
    assert!(!guard.log().contains(&format!("/{OWN}")) && !guard.log().contains(FOREIGN), "{}", guard.log());
}

#[test]
fn a_failed_handshake_is_counted_and_listed_by_its_cause() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "listen.tls = 'self-signed'\nlimits.header_timeout = '2s'\n[routes.r]");
    drop(Wire::plain(guard.address()));
    Wire::plain(guard.address()).write(v2("r", "{}").bytes()).await_close();
    let distrustful = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    assert!(distrustful.get(guard.url()).send().is_err());
    Wire::plain(guard.address()).write([22, 3, 1]);
    Wire::plain(guard.address()).write([22, 3, 1]).await_close();
    for cause in ["not_tls", "certificate_rejected", "closed", "timeout"] {
        guard.await_metric(&format!("tls_handshake_failures_total cause={cause}"), 1);
        assert_eq!(guard.history(&format!("--outcome {cause}"))[0]["source"], "127.0.0.1");
    }
    assert_eq!(
        guard.metric("tls_handshake_failures_total"),
        Some(4.0),
        "a bare connection is a health check"
    );
    guard.cli("history").says("may be using http://");
}

#[test]
fn a_request_that_is_not_http_is_listed() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    assert_eq!(guard.connect().write("POST /webhooks/r HTTP/1.1\r\nno colon\r\n\r\n").answer().status, 400);
    assert_eq!(guard.outcomes(""), ["bad_request"]);
}

#[test]
fn every_configured_secret_is_masked_in_a_body_however_it_is_spelt() {
    let hermes = Mock::start();
    let config = format!(
        "notify = {{ url = 'http://{}/a-secret-path', secret.value = 'bm90aWZ5LXNlY3JldA==' }}
         [routes.r]\nsecret.value = 'ab/Cd+ef-the-routes-own'\nverify_token.value = 'the-verify-token'",
        Port::reserve().address
    );
    let guard = Guard::start(&hermes, &config);
    let body = format!(
        r"ab%2FCd%2bef-the-routes-own ab\/Cd+ef-the-routes-own the-verify-token bm90aWZ5LXNlY3JldA%3D%3D {HERMES_SECRET}."
    );
    guard.send(&v2("r", body).id("a")).is(401, "bad_signature");
    assert_eq!(story(&guard, "a")["payload"]["text"], "••• ••• ••• ••• •••.");
}

#[test]
fn diagnosing_a_body_takes_memory_in_proportion_to_it_however_it_is_nested() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let deep = "[".repeat(1 << 17) + &"]".repeat(1 << 17);
    let wide = "[".repeat(64) + &"0,".repeat(1 << 17) + "0" + &"]".repeat(64);
    for body in [deep, wide] {
        guard.send(&Sender::new("hermes-v2").secret("a guess").sign("r", body)).is(401, "bad_signature");
    }
    let before = peak_rss_kib(guard.pid());
    guard.cli("history").says("most likely has another secret");
    let added = peak_rss_kib(guard.pid()) - before;
    assert!(added < 32 << 10, "{added} KiB");
}
