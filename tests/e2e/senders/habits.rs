//! What senders do besides signing: how they retry, what answer they need, and how much they send.

use super::routes;
use crate::support::*;

#[test]
fn a_retry_that_keeps_its_first_timestamp_is_still_taken() {
    let hermes = Mock::start();
    let config = routes(["linear", "zoom", "discord"]);
    let guard = Guard::start(&hermes, &format!("{config}[routes.pinned]\nscheme = 'auto'"));
    let linear = |route, age: i64| {
        let body = json!({"webhookTimestamp": (now() - age) * 1000}).to_string();
        Sender::new("linear").sign(route, body).with("Linear-Delivery", age)
    };
    let timed = |scheme, age| Sender::new(scheme).at(now() - age).sign(scheme, event(1));
    let hours = |count: i64| count * 3600;
    for hook in [
        linear("linear", hours(7) + 60),
        linear("pinned", hours(7)),
        timed("zoom", 85 * 60),
        timed("discord", 600),
    ] {
        assert!(guard.send(&hook).is_success(), "{hook:?}");
    }
    for hook in [linear("linear", hours(9)), linear("pinned", hours(9)), timed("zoom", hours(2))] {
        guard.send(&hook).is(401, "stale_timestamp");
    }
    assert_eq!(hermes.await_requests(4).len(), 4);

    guard.reconfigure(
        "defaults.tolerance = '5m'\nroutes = { linear.scheme = 'linear', pinned.scheme = 'auto' }",
    );
    for route in ["linear", "pinned"] {
        guard.send(&linear(route, 600)).is(401, "stale_timestamp");
    }
}

#[test]
fn check_warns_of_a_direct_route_whose_sender_gives_up_on_a_429() {
    let senders = ["bitbucket", "intercom", "zoom"];
    let guard = Guard::new(&Mock::stopped(), &routes(senders));
    senders
        .iter()
        .fold(guard.cli("check").exits(0), |output, name| output.says(&format!("{name} does not retry")));
}

#[test]
fn slacks_commands_and_buttons_get_an_empty_200() {
    for delivery in ["direct", "queued"] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("{}delivery = '{delivery}'", routes(["slack"])));
        let button = "payload=%7B%22type%22%3A%22block_actions%22%2C%22trigger_id%22%3A%222%22%7D";
        for body in ["command=%2Fask&trigger_id=1", button, button] {
            let answer = guard.send(&Sender::new("slack").sign("slack", body).form());
            assert_eq!((answer.status, &*answer.text), (200, ""));
        }
        guard
            .send(&Sender::new("slack").secret("wrong").sign("slack", button).form())
            .is(401, "bad_signature");
        guard.await_metric("requests_total outcome=duplicate", 1);
        assert_eq!(hermes.await_requests(2).len(), 2);
    }
}

#[test]
fn gitlabs_manual_resend_is_a_duplicate_though_its_body_is_redacted() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &routes(["gitlab-token"]));
    let push = |email| {
        let body = json!({"user_email": email}).to_string();
        Sender::new("gitlab-token").sign("gitlab-token", body).with("Idempotency-Key", "one")
    };
    guard.send(&push("dev@example.com")).is(202, "accepted");
    guard.send(&push("[REDACTED]")).is(200, "duplicate");
    assert_eq!(hermes.run_count(), 1);
}

#[test]
fn doctor_warns_until_max_body_is_chosen_for_a_sender_of_large_bodies() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, &routes(["github", "stripe"]));
    let warnings = || guard.cli("doctor").text().matches("sends up to").count();
    guard.cli("doctor").says("github sends up to 25 MB, but github answers 413 above 1.0 MiB");
    assert_eq!(warnings(), 1);
    for size in ["25MB", "1MiB"] {
        guard.configure(&format!("{}max_body = '{size}'", routes(["github"])));
        assert_eq!(warnings(), 0);
    }
}

#[test]
fn init_tells_of_githubs_large_bodies_and_of_trust_from() {
    let guard = Guard::new(&Mock::stopped(), "");
    let route = json!({"secret": HERMES_SECRET, "events": ["pull_request"]});
    let config = json!({"platforms": {"webhook": {"enabled": true, "extra": {"routes": {"pulls": route}}}}});
    guard.write("hermes/config.yaml", config.to_string());
    guard.cli("init --config new.toml").exits(0).says("sends up to 25 MB").says("`trust_from`");
}

#[test]
fn check_points_to_trust_from_and_warns_where_it_would_trust_anyone() {
    let guard = Guard::new(&Mock::stopped(), &routes(["gitea", "stripe"]));
    let report = |config: &str| {
        guard.configure(&format!("{config}\n[routes.tea]\nscheme = 'gitea'\ndelivery = 'queued'"));
        guard.cli("check --json").exits(0).json()
    };
    guard.cli("check").exits(0).says("note: on gitea, a new event").says("`trust_from`");
    let clean = report("defaults.trust_from = ['192.0.2.7']");
    assert_eq!((&clean["notes"], &clean["warnings"]), (&json!([]), &json!([])));
    for (trusted, whom) in
        [("0.0.0.0/0", "every address"), ("127.0.0.1", "loopback"), ("10.0.0.0/8", "a proxy")]
    {
        let config = format!("listen.trusted_proxies = ['10.1.0.0/16']\ndefaults.trust_from = ['{trusted}']");
        assert_has(report(&config)["warnings"][0]["message"].as_str().unwrap(), whom);
    }
}
