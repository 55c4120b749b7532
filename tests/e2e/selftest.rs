//! `selftest` and `status`

use crate::api::clients;
use crate::support::*;

fn with_result(report: &Value, result: &str) -> Vec<String> {
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["result"] == result);
    checks
        .map(|check| format!("{} {}", check["subject"].as_str().unwrap(), check["check"].as_str().unwrap()))
        .collect()
}

#[test]
fn only_with_run_agent_does_it_run_the_real_agent_and_then_once_for_each_door() {
    let hermes = RealHermes::shared();
    let guard = Guard::start(hermes, &format!("listen.tls = 'self-signed'\n{}[routes.r]", clients()));
    let refusals = [
        "guard health",
        "r unsigned",
        "r oversize",
        "r altered",
        "r stale",
        "API missing key",
        "API wrong key",
    ];
    assert_eq!(with_result(&guard.cli("selftest --json").exits(0).json(), "pass"), refusals);
    hermes.assert_runs([("hermes-guard selftest", 0)]);

    let passed = with_result(&guard.cli("selftest --run-agent --json").exits(0).json(), "pass");
    let more: Vec<_> = passed.iter().filter(|check| !refusals.contains(&check.as_str())).collect();
    assert_eq!(
        more,
        [
            "r genuine",
            "r duplicate",
            "r replay",
            "API model listing",
            "API agent call",
            "API idempotent retry"
        ]
    );
    hermes.assert_runs([("hermes-guard selftest", 2)]);
}

#[test]
fn it_passes_for_every_preset_and_gets_through_a_routes_filters() {
    let presets: toml::Table = include_str!("../../src/scheme/presets.toml").parse().unwrap();
    let hermes = Mock::start();
    let filtered =
        "[routes.filtered]\nscheme = 'github'\nevents = ['issues']\nrequire = { 'issue.state' = 'open' }";
    let jwt = "issuer = 'i'\naudience = 'a'\nsubject = 's'\nkeys.file = 'ec.pem'";
    let with_keys = [
        ("oidc", jwt),
        ("github-actions", jwt),
        ("google-pubsub", jwt),
        ("sendgrid", "keys.file = 'ec.pem'"),
        ("aws-sns", "topic = 'arn:aws:sns:eu-west-1:1:t'\nverify_token.value = 'in-the-url'"),
    ];
    let shared =
        presets.keys().map(String::as_str).filter(|name| with_keys.iter().all(|(other, _)| name != other));
    let route = |(name, keys)| format!("[routes.{name}]\nscheme = '{name}'\n{keys}\n");
    let guard = Guard::new(
        &hermes,
        &format!("{}\n{}{filtered}", crate::senders::routes(shared), with_keys.map(route).concat()),
    );
    guard.write("ec.pem", Issuer::p256("").certificate());
    guard.run();
    guard.cli("selftest").exits(0).says("0 failed");
    hermes.assert_untouched();
    guard.cli("selftest --run-agent").exits(0).says("0 failed");
    // Only Discord and those five can sign for themselves.
    assert_eq!(hermes.run_count(), presets.len() - 6 + 1);
}

#[test]
fn it_fails_when_hermes_is_down_or_disagrees_and_when_the_guard_is() {
    let hermes = Mock::stopped();
    let guard = Guard::start(&hermes, "[routes.r]\n[routes.other]");
    assert_eq!(with_result(&guard.cli("selftest r --json").exits(1).json(), "fail"), ["guard health"]);
    hermes.set_secret("another");
    hermes.run();
    guard.await_metric("hermes_up", 1);
    guard.cli("selftest r --run-agent").exits(1).says("502 hermes_refused, but expected");
    guard.stop();
    guard.cli("selftest").exits(1).says("is the guard running?");
}

#[test]
fn status_shows_routes_outcomes_queues_the_certificate_and_hermes() {
    let guard = Guard::new(
        &Mock::stopped(),
        "listen.tls = 'self-signed'\n[routes.r]\n[routes.q]\ndelivery = 'queued'",
    );
    guard.cli("status").exits(1).says("the guard is not running");
    guard.run();
    guard.send(&v2("q", event(1))).is(200, "queued");
    guard.send(&Hook::unsigned("r", "{}")).is(401, "missing_signature");
    guard.cli("pause").exits(0);

    let screen = guard.cli("status").exits(0).stdout;
    for part in ["DOWN", "self-signed, expires 20", "1 waiting", "PAUSED", "1 queued", "1 missing_signature"]
    {
        assert_has(&screen, part);
    }
    let status = guard.status();
    assert_eq!(status["recent_requests"], json!({"q": {"queued": 1}, "r": {"missing_signature": 1}}));
}

#[test]
fn a_queued_route_passes_only_once_hermes_has_taken_its_event() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.q]\ndelivery = 'queued'");
    guard.cli("selftest --run-agent").exits(0).says("Hermes took it");
    hermes.set_secret("another");
    guard.cli("selftest --run-agent").exits(1).says("waiting: Hermes said 401");
}

#[test]
fn a_route_that_cannot_be_signed_for_does_not_end_the_report() {
    let expired = format!("[routes.a]\nsecret = {{ value = '{SECRET}', until = 2020-01-01T00:00:00Z }}");
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{expired}\n[routes.tiny]\nmax_body = '8B'\n[routes.z]"));
    let report = guard.cli("selftest --json").exits(1).json();
    assert_eq!(with_result(&report, "fail"), ["a signed"]);
    assert_eq!(with_result(&report, "skip"), ["tiny signed"]);
}
