//! `scheme = "auto"`: the first sender that proves the secret is pinned.

use toml::Table;

use crate::deploy::read;
use crate::support::sign::{PUBLIC_URL, sha1, sha256};
use crate::support::*;

const AUTO: &str = "routes.r.scheme = 'auto'";

#[track_caller]
fn pinned(guard: &Guard, route: &str) -> Value {
    guard.cli(&format!("pin {route} --json")).exits(0).json()[0]["scheme"].clone()
}

fn signed(scheme: &str, n: usize) -> Hook {
    Sender::new(scheme).sign("r", event(n))
}

#[test]
fn every_sender_that_shares_a_secret_is_taken_and_pinned_as_itself() {
    let presets: Table = read("src/scheme/presets.toml").parse().unwrap();
    let must_be_named = "aws-sns discord github-actions google-pubsub mailgun meta msgraph oidc sendgrid";
    let presets =
        Vec::from_iter(presets.keys().filter(|&name| must_be_named.split(' ').all(|named| named != name)));
    let route = |name: &&String| {
        format!(
            "routes.{name} = {{ scheme = 'auto', secret.value = '{}' }}\n",
            Sender::new(name).route_secret()
        )
    };
    let hermes = Mock::start();
    let routes = String::from_iter(presets.iter().map(route));
    let guard = Guard::start(&hermes, &format!("listen.public_url = '{PUBLIC_URL}'\n{routes}"));
    for (n, name) in presets.iter().enumerate() {
        let body = match name.as_str() {
            "twilio" => format!("n={n}"),
            "fireflies" => json!({"n": n, "event": "meeting.transcribed"}).to_string(),
            _ => json!({"n": n, "webhookTimestamp": now() * 1000}).to_string(),
        };
        let hook = Sender::new(name).sign(name, &body);
        let hook = match name.as_str() {
            "gitlab" => hook.with("X-Gitlab-Event", "Push Hook"),
            "bitbucket" => hook.with("X-Event-Key", "repo:push"),
            _ => hook,
        };
        assert_eq!(guard.send(&Sender::new(name).secret("d3Jvbmc=").sign(name, &body)).status, 401, "{name}");
        assert!(guard.send(&hook).is_success(), "{name}");
    }
    let pins = guard.cli("pin --json").exits(0).json();
    assert_eq!(
        json!(Vec::from_iter(pins.as_array().unwrap().iter().map(|row| &row["scheme"]))),
        json!(presets)
    );
    assert_eq!(hermes.await_requests(presets.len()).len(), presets.len());
}

#[test]
fn of_several_signatures_the_strongest_and_likeliest_is_pinned() {
    let (body, hermes) = (event(1), Mock::start());
    let guard =
        Guard::start(&hermes, "defaults.scheme = 'auto'\nroutes = { gh = {}, tea = {}, lab = {}, app = {} }");
    let hub = |route| {
        let old = format!("sha1={}", hex::encode(sha1(SECRET, &body)));
        github(route, &body, "id").with("X-GitHub-Event", "push").with("X-Hub-Signature", old)
    };
    let gitea = hub("tea").with("X-Gitea-Signature", hex::encode(sha256(SECRET, &body)));
    let gitlab = Sender::new("gitlab").sign("lab", &body).with("X-Gitlab-Event", "Push Hook");
    let hooks = [
        ("gh", hub("gh").with("Authorization", "Bearer of-some-proxy"), "github"),
        ("tea", gitea.with("X-Gitea-Event", "push").with("X-Gitea-Delivery", "id"), "gitea"),
        ("lab", gitlab.with("X-Gitlab-Token", SECRET), "gitlab"),
        (
            "app",
            v2("app", &body).with("X-Webhook-Signature", hex::encode(sha256(SECRET, &body))),
            "hermes-v2",
        ),
    ];
    for (route, hook, scheme) in hooks {
        assert_eq!((guard.send(&hook).is_success(), pinned(&guard, route)), (true, json!(scheme)));
    }
    hermes.await_runs(4);
}

#[test]
fn a_pin_holds_over_reloads_and_restarts_until_it_is_cleared() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, AUTO);
    guard.send(&Hook::unsigned("r", event(0))).is(401, "missing_signature");
    guard.send(&signed("github", 0).with_body(event(9))).is(401, "bad_signature");
    guard.send(&Sender::new("stripe").at(now() - 900).sign("r", event(0))).is(401, "stale_timestamp");
    assert_eq!(pinned(&guard, "r"), Value::Null);
    hermes.assert_untouched();

    guard.send(&signed("stripe", 1)).is(202, "accepted");
    guard.await_log(&["pinned", "stripe"]);
    let refuses_others = || {
        for other in ["hermes-v1", "hermes-v2", "github", "bearer"] {
            guard.send(&signed(other, 2)).is(401, "missing_signature");
        }
    };
    refuses_others();
    guard.cli("reload").exits(0);
    refuses_others();
    guard.kill();
    guard.cli("pin").exits(0).says("stripe").says("127.0.0.1");
    guard.run();
    refuses_others();
    guard.await_log(&["the route is pinned to stripe"]);
    guard.cli("status").exits(0).says("stripe (pinned)");

    guard.cli("pin r --clear").exits(0).says("no longer pinned to stripe");
    guard.send(&signed("bearer", 2)).is(202, "accepted");
    guard.send(&signed("stripe", 3)).is(401, "missing_signature");
    assert_eq!(hermes.await_runs(2), [1, 2]);
}

#[test]
fn a_captured_request_neither_runs_nor_pins_under_a_sibling_scheme() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, AUTO);
    // What a timestamped scheme signed long ago, offered as a form that is signed alone.
    let body = r#"{"text": "&text=injected&"}"#;
    for prefix in [
        "1700000000.",
        "msg_1.1700000000.",
        "v0:1700000000:",
        "1700000000:",
        "2023-11-14T22:13:20Z",
        "POSThttps://h/?a=b",
    ] {
        for sibling in ["hermes-v1", "github", "shopify"] {
            guard
                .send(&Sender::new(sibling).sign("r", format!("{prefix}{body}")).form())
                .is(401, "bad_signature");
        }
    }
    // And the reverse: a body that was signed alone, offered as an ID, a time and a form.
    let divided = Sender::new("svix-text").message_id(r#"{"title": "x"#).sign("r", r#"text=injected"}"#);
    guard.send(&divided.form()).is(401, "bad_signature");
    assert_eq!(pinned(&guard, "r"), Value::Null);
    hermes.assert_untouched();

    guard.send(&signed("jira", 1).with("X-Atlassian-Webhook-Identifier", "a")).is(202, "accepted");
    guard.cli("pin r --clear").exits(0);
    for sibling in ["hermes-v1", "github", "gitea", "todoist"] {
        guard.send(&signed(sibling, 1).id("b")).is(409, "replay");
    }
    assert_eq!(pinned(&guard, "r"), Value::Null);
    guard.send(&Sender::new("hermes-v1").sign("r", "n=2&text=a:b").form()).is(202, "accepted");
    assert_eq!(hermes.run_count(), 2);
}

#[test]
fn the_guards_own_test_events_pin_nothing_and_follow_a_pin() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, AUTO);
    let test = |n| {
        guard.write("body", event(n));
        guard.cli("send r --body body").exits(0);
        guard.cli("selftest --run-agent").exits(0);
    };
    test(1);
    assert_eq!(pinned(&guard, "r"), Value::Null);
    guard.send(&signed("jira", 2)).is(202, "accepted");
    test(3);
    guard.send(&v2("r", event(4)).with("X-Hermes-Guard-Test", 1)).is(401, "missing_signature");
    assert_eq!((pinned(&guard, "r"), hermes.run_count()), (json!("jira"), 5));

    // Nor do they count as a sender's, or look like a wrong secret.
    (0..5).for_each(|_| _ = guard.cli("selftest").exits(0));
    let status = guard.status();
    assert_eq!((&status["routes"][0]["secrets"][0]["uses"], &status["concerns"]), (&json!(1), &json!([])));
}

#[test]
fn a_sender_that_never_retries_is_queued_from_its_first_event() {
    let hermes = Mock::stopped();
    let guard =
        Guard::start(&hermes, &format!("{AUTO}\nroutes.d = {{ scheme = 'auto', delivery = 'direct' }}"));
    guard.send(&github("r", event(1), "a")).is(200, "queued");
    assert_eq!(guard.send(&github("d", event(2), "b")).status, 503);
    guard.await_metric("queue_depth route=r", 1);
    guard.cli("pause r").exits(0);
    guard.stop();
    guard.cli("resume r").exits(0).says("resumed: r");
    hermes.run();
    guard.run();
    assert_eq!(hermes.await_runs(1), [1]);
}

#[test]
fn a_refused_event_that_is_rechecked_pins_its_sender() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{AUTO}\nroutes.r.secret.value = 'not-the-senders-secret'"));
    guard.send(&github("r", event(1), "a")).is(401, "bad_signature");
    guard.reconfigure(AUTO);
    guard.cli("history recheck --all --dry-run").exits(0);
    assert_eq!(pinned(&guard, "r"), Value::Null);
    guard.cli("history recheck --all").exits(0);
    assert_eq!((pinned(&guard, "r"), hermes.await_runs(1)), (json!("github"), vec![1]));
}

#[test]
fn replicas_agree_on_one_of_two_senders_that_come_at_once() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let config = format!("{AUTO}\n{}", redis.store());
    let guards = [(); 2].map(|()| Guard::start(&hermes, &config));
    let schemes = ["stripe", "hermes-v1"];
    let answers = at_once(8, |n| guards[n / 4].send(&signed(schemes[n % 2], n)));
    let pin = pinned(&guards[0], "r");
    for (n, answer) in answers.iter().enumerate() {
        assert_eq!(answer.status, if pin == schemes[n % 2] { 202 } else { 401 });
    }
    guards[0].cli("pin r --clear").exits(0);
    eventually("the other to hear of it", || guards[1].send(&signed("bearer", 9)).is_success());
    assert_eq!(hermes.run_count(), 5);
}

#[test]
fn init_and_follow_guess_only_from_a_sure_clue_and_copy_the_events() {
    let cases = [
        (json!([]), "plain", "auto"),
        (json!(["payment_intent.succeeded"]), "plain", "auto"),
        (json!(["release"]), "plain", "auto"),
        (json!(["pull_request", "deploy_finished"]), "plain", "auto"),
        (json!(["push", "issues"]), "plain", "auto"),
        (json!(["jira:issue_created"]), "plain", "auto"),
        (json!([]), "whsec_c2VjcmV0", "auto"),
        (json!(["Push Hook"]), "whsec_c2VjcmV0", "auto"),
        (json!(["release", "pull_request"]), "plain", "github"),
        (json!(["invoice.paid"]), "whsec_c2VjcmV0", "stripe"),
    ];
    let subscriptions = cases.iter().enumerate().map(|(n, (events, secret, _))| {
        (format!("r{n}"), json!({"events": events, "secret": format!("{secret}{n}000")}))
    });
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "hermes.follow = true");
    guard.write("hermes/webhook_subscriptions.json", Value::from_iter(subscriptions).to_string());
    guard.cli("--config new.toml init").exits(0);
    guard.run();
    let (written, followed): (Table, _) =
        (guard.read("new.toml").parse().unwrap(), guard.cli("routes --json").json());
    for (n, (events, _, scheme)) in cases.iter().enumerate() {
        let route = json!(written["routes"][&format!("r{n}")]);
        assert_eq!((&route["scheme"], route.get("events").unwrap_or(&json!([]))), (&json!(scheme), events));
        assert_eq!((&followed[n]["scheme"], &followed[n]["events"]), (&json!(scheme), events));
    }

    // Hermes reads the event's type from this header, whatever signed the request.
    hermes.set_secret("plain2000");
    let hook = |n| Sender::new("hermes-v2").secret("plain2000").sign("r2", event(n));
    guard.send(&hook(1)).is(200, "ignored");
    guard.send(&hook(2).with("X-GitHub-Event", "release")).is(202, "accepted");
}

#[test]
fn doctor_and_sync_notice_that_the_copied_events_are_out_of_date() {
    let guard = Guard::new(&Mock::stopped(), "");
    let subscribe = |events: &[&str]| {
        guard.write(
            "hermes/webhook_subscriptions.json",
            json!({"r": {"secret": SECRET, "events": events}}).to_string(),
        );
    };
    let warns = || guard.cli("--config new.toml doctor").text().contains("takes the event \"issues\"");
    subscribe(&["push"]);
    guard.cli("--config new.toml init").exits(0);
    let port = guard.admin.number();
    guard.write("new.toml", guard.read("new.toml").replace(":8644", &format!(":{port}")));
    subscribe(&["push ", "issues"]);
    assert!(warns());
    guard.cli("--config new.toml check").exits(0).says("which the guard's `events` drop");
    guard.cli("--config new.toml sync").exits(0);
    assert!(!warns());
    subscribe(&["pull_request"]);
    guard.cli("--config new.toml sync").exits(0);
    assert_has(&guard.read("new.toml"), "scheme = \"auto\"");
}

#[test]
fn the_weaker_of_two_signatures_does_not_run_its_event_again() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, AUTO);
    let both = |n, age: i64| {
        let hook = Sender::new("hermes-v2").at(now() - age).sign("r", event(n));
        hook.with("X-Webhook-Signature", hex::encode(sha256(SECRET, event(n))))
    };
    // The last is another event with the same body.
    for (n, age) in [(1, 0), (2, 9), (2, 0)] {
        guard.send(&both(n, age)).is(202, "accepted");
    }
    guard.cli("pin r --clear").exits(0);
    for n in [1, 2] {
        guard.send(&signed("hermes-v1", n)).is(409, "replay");
    }
    assert_eq!((pinned(&guard, "r"), hermes.run_count()), (Value::Null, 3));
}

#[test]
fn a_sender_gets_from_the_guard_what_it_got_from_the_real_hermes() {
    let whsec = format!("whsec_{}", sign::base64(HERMES_SECRET));
    let cases = [
        ("hermes-v2", json!({"event_type": "push", "type": "other"}), &[][..]),
        ("hermes-v2", json!({"type": "other"}), &[("X-GitHub-Event", "push")]),
        ("hermes-v1", json!({"type": "push"}), &[]),
        ("github", json!({}), &[("X-GitHub-Event", "push")]),
        ("github", json!({"event_type": "push", "object": "invoice"}), &[]),
        ("gitlab-token", json!({"event_type": "push"}), &[]),
        ("gitlab-token", json!({"event_type": "other"}), &[("X-Gitlab-Event", "push")]),
        ("svix", json!({"type": "event", "event_type": "push"}), &[]),
    ];
    let names = Vec::from_iter((0..cases.len()).map(|n| format!("r{n}")));
    let mut hermes =
        RealHermes::new(Value::from_iter(names.iter().map(|name| (name, json!({"events": ["push"]})))));
    hermes.run();
    let routes = String::from_iter(names.iter().map(|name| format!("routes.{name} = {{}}\n")));
    let defaults =
        format!("scheme = 'auto', events = 'push', delivery = 'direct', secret.value = '{HERMES_SECRET}'");
    let guard = Guard::start(&hermes, &format!("defaults = {{ {defaults} }}\n{routes}"));
    let client = guard.client_builder().build().unwrap();
    for (route, (scheme, body, headers)) in names.iter().zip(cases) {
        for (way, base) in [("direct", &*hermes.webhook_url()), ("guarded", guard.url())] {
            let (id, mut body) = (format!("{route}-{way}"), body.clone());
            body["text"] = id.clone().into();
            // Under this secret, the key is the text of Hermes's.
            let secret = if scheme == "svix" { &whsec } else { HERMES_SECRET };
            let hook =
                Sender::new(scheme).secret(secret).message_id(&id).sign(route, body.to_string()).id(&id);
            let hook = headers.iter().fold(hook, |hook, (name, value)| hook.with(name, value));
            let answers = [(); 2].map(|()| Answer::to(hook.request(&client, base)).unwrap().word());
            assert_eq!(answers, ["accepted", "duplicate"], "{id}");
        }
    }
}
