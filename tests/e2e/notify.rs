//! `[notify]`.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

const QUICK: &str = "after = '1s'\ninterval = '1s'";

/// Where notifications go.
struct Inbox(Port, TcpListener);

impl Inbox {
    fn new() -> Self {
        let port = Port::reserve();
        let listener = port.listen();
        listener.set_nonblocking(true).unwrap();
        Self(port, listener)
    }

    fn config(&self, format: &str) -> String {
        let secret = if format == "json" { format!("secret.value = '{SECRET}'") } else { String::new() };
        format!("[notify]\nurl = '{}/hidden'\nformat = '{format}'\n{secret}\n{QUICK}", self.0.url())
    }

    #[track_caller]
    fn receive(&self, status: u16) -> Message {
        let (mut stream, _) = wait_for("a notification", || self.1.accept().ok());
        stream.set_nonblocking(false).unwrap();
        let message = Message::read(&mut BufReader::new(&stream)).unwrap();
        write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
        message
    }

    /// The keys of the next message: `+` for a problem, and `-` for one that is over.
    #[track_caller]
    fn next(&self) -> String {
        let body: Value = serde_json::from_slice(&self.receive(200).body).unwrap();
        let keys = |sign, list: &str| {
            Vec::from_iter(
                body[list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|item| format!("{sign}{}", item["key"].as_str().unwrap())),
            )
        };
        [keys('+', "problems"), keys('-', "resolved")].concat().join(" ")
    }

    #[track_caller]
    fn assert_quiet(&self) {
        let_pass(3.0);
        assert!(self.1.accept().is_err(), "a notification too many");
    }
}

#[test]
fn a_test_reaches_each_kind_of_receiver_in_its_own_shape_whether_or_not_the_guard_runs() {
    let (hermes, inbox) = (Mock::start(), Inbox::new());
    let guard = Guard::new(&hermes, "");
    let test = |status, code| {
        std::thread::scope(|scope| {
            let receiving = scope.spawn(|| inbox.receive(status));
            let said = guard.cli("notify --test").exits(code).text();
            assert!(!said.contains("hidden"), "{said}");
            receiving.join().unwrap()
        })
    };
    let json = |message: Message| serde_json::from_slice::<Value>(&message.body).unwrap();
    guard.cli("notify --test").exits(1).says("no [notify]");
    guard.configure(&inbox.config("Slack"));
    assert_has(json(test(200, 0))["text"].as_str().unwrap(), "Notifications work");
    test(404, 1);

    guard.run();
    guard.configure("notify.url = 'unfinished'");
    guard.cli("notify --test").exits(1).says("cannot be loaded");
    guard.configure(&inbox.config("discord"));
    let discord = json(test(204, 0));
    assert!(discord["content"].is_string() && discord["allowed_mentions"] == json!({"parse": []}));
    guard.reconfigure(&inbox.config("ntfy"));
    let ntfy = test(200, 0);
    assert!(
        ntfy.body.starts_with(b"Notifications work") && ntfy.headers.iter().any(|(name, _)| name == "title")
    );

    guard.reconfigure(&inbox.config("json"));
    let Message { headers, body, .. } = test(200, 0);
    let code = "import json, sys, standardwebhooks
print(standardwebhooks.Webhook(sys.argv[1]).verify(sys.argv[2], json.loads(sys.argv[3]))['type'])";
    let arguments =
        ["-c", code, SECRET, str::from_utf8(&body).unwrap(), &Value::from_iter(headers).to_string()];
    Output::of(Command::new(project(".venv/bin/python")).args(arguments)).exits(0).says("guard.test");
}

#[test]
fn an_outage_is_told_once_over_a_failed_attempt_and_a_restart_and_so_is_its_end() {
    let (hermes, inbox) = (Mock::stopped(), Inbox::new());
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{}", inbox.config("json")));
    let id = |message: Message| message.headers.into_iter().find(|(name, _)| name == "webhook-id").unwrap();
    assert_eq!(id(inbox.receive(500)), id(inbox.receive(500)));
    assert_eq!(inbox.next(), "+hermes");
    guard.await_log(&["notified"]);
    guard.await_metric("notifications_failed_total", 2);
    guard.cli("status").says("Hermes is down.");
    // Its word of the message reaches the store before the next look at the concerns.
    inbox.assert_quiet();
    guard.stop();
    guard.run();
    inbox.assert_quiet();
    hermes.run();
    assert_eq!(inbox.next(), "-hermes");
    assert!(!guard.log().contains("hidden"));
}

#[test]
fn a_route_that_failed_only_during_an_outage_is_not_told_of_afterwards() {
    let (hermes, inbox) = (Mock::stopped(), Inbox::new());
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{}", inbox.config("json")));
    (0..5).for_each(|n| _ = guard.send(&v2("r", event(n))).is(503, "hermes_unavailable"));
    assert_eq!(inbox.next(), "+hermes");
    hermes.run();
    assert_eq!(inbox.next(), "-hermes");
    inbox.assert_quiet();
}

#[test]
fn replicas_tell_of_a_parked_event_once_and_of_none_of_its_text() {
    let (hermes, redis, inbox) = (Mock::start(), Redis::start(), Inbox::new());
    let config = format!("[routes.r]\ndelivery = 'queued'\n{}\n{}", inbox.config("slack"), redis.store());
    let guards = [(); 2].map(|()| Guard::start(&hermes, &config));
    hermes.script([Act::Status(413)]);
    guards[0].send(&v2("r", event(1)).id("<!channel>")).is(200, "queued");
    let text = String::from_utf8(inbox.receive(200).body).unwrap();
    assert!(text.contains("1 event is parked on r") && !text.contains("channel"), "{text}");
    inbox.assert_quiet();
    guards[1].cli("deliveries retry --parked").exits(0);
    assert_has(str::from_utf8(&inbox.receive(200).body).unwrap(), "No event is parked on r");
}

#[test]
fn a_store_that_is_down_is_told_too() {
    let (hermes, redis, inbox) = (Mock::start(), Redis::start(), Inbox::new());
    let _guard = Guard::start(&hermes, &format!("[routes.r]\n{}\n{}", inbox.config("json"), redis.store()));
    redis.kill();
    assert_eq!(inbox.next(), "+store");
    redis.run(&[]);
    assert_eq!(inbox.next(), "-store");
}

#[test]
fn a_failing_route_and_a_spent_budget_are_told_until_they_are_mended() {
    let (hermes, inbox) = (Mock::start(), Inbox::new());
    let config = |runs| {
        format!("[routes.r]\n[routes.costly]\nruns.budget = '{runs} runs/day'\n{}", inbox.config("json"))
    };
    let guard = Guard::start(&hermes, &config(1));
    hermes.script([Act::Status(404); 3]);
    (0..3).for_each(|n| _ = guard.send(&v2("r", event(n))).is(502, "hermes_refused"));
    assert_eq!(inbox.next(), "+failing:r");
    hermes.stop();
    assert_eq!(inbox.next(), "+hermes", "an outage does not mend the route");
    hermes.run();
    assert_eq!(inbox.next(), "-hermes");
    guard.send(&v2("r", event(3))).is(202, "accepted");
    assert_eq!(inbox.next(), "-failing:r");

    guard.send(&v2("costly", event(4))).is(202, "accepted");
    assert_eq!(inbox.next(), "+budget:costly:1 runs/day");
    guard.reconfigure(&config(100));
    assert_eq!(inbox.next(), "-budget:costly:1 runs/day");
}

#[test]
fn a_stranger_causes_one_message_however_often_it_comes_back_and_no_write() {
    let (hermes, redis, inbox) = (Mock::start(), Redis::start(), Inbox::new());
    let config = format!(
        "history.enabled = false\n[routes.a]\n[routes.b]\n{}\n{}",
        inbox.config("json"),
        redis.store()
    );
    let guard = Guard::start(&hermes, &config);
    let forge = |route| {
        (0..5).for_each(|n| _ = guard.send(&Hook::unsigned(route, event(n))).is(401, "missing_signature"))
    };
    forge("a");
    assert_eq!(inbox.next(), "+signatures");
    guard.send(&v2("a", event(1))).is(202, "accepted");
    assert_eq!(inbox.next(), "-signatures");
    forge("a");
    forge("b");
    inbox.assert_quiet();
    assert_eq!(redis.query::<Vec<String>>("KEYS *notified*"), [""; 0]);
}

#[test]
fn a_certificate_near_its_end_is_told_and_so_is_its_renewal() {
    let (hermes, inbox) = (Mock::start(), Inbox::new());
    let guard = Guard::new(
        &hermes,
        &format!("listen.tls = {{ cert = 'tls.pem', key = 'tls.pem' }}\n{}", inbox.config("json")),
    );
    let issue = |days_left: u64| {
        let (key, mut params) = (
            rcgen::KeyPair::generate().unwrap(),
            rcgen::CertificateParams::new(["localhost".into()]).unwrap(),
        );
        let end = std::time::SystemTime::now() + std::time::Duration::from_hours(24 * days_left);
        (params.not_before, params.not_after) =
            ((end - std::time::Duration::from_hours(24 * 90)).into(), end.into());
        guard.write("tls.pem", params.self_signed(&key).unwrap().pem() + &key.serialize_pem());
    };
    issue(10);
    guard.run();
    assert_eq!(inbox.next(), "+certificate");
    issue(89);
    assert_eq!(inbox.next(), "-certificate");
}

#[test]
fn a_deliver_only_route_of_the_real_hermes_carries_a_message_and_starts_no_run() {
    let target = json!({"repo": "example/example", "pr_number": "1"});
    let alerts = json!({"prompt": "{text}", "deliver_only": true, "deliver": "github_comment", "deliver_extra": target});
    let mut hermes = RealHermes::new(json!({"alerts": alerts, "agent": {"prompt": "{text}"}}));
    hermes.run();
    let guard = Guard::start(&hermes, "routes.agent = {}\nnotify.route = 'agent'");
    guard.cli("check").exits(78).says("not known to be deliver_only");
    guard.cli("notify --test").exits(1).says("not known to be deliver_only");
    guard.reconfigure("routes.alerts.deliver_only = true\nnotify.route = 'alerts'");
    guard.cli("notify --test").exits(0);
    assert_has(&hermes.lines_of("comments").join("\n"), "Notifications work");
    assert_eq!(hermes.count("Notifications work"), 0);
}

#[test]
fn a_mistake_in_the_table_is_named_and_the_url_is_not() {
    let guard = Guard::new(&Mock::stopped(), "");
    for (table, message) in [
        ("", "give either a `url`"),
        ("url = 'https://example.com/hidden'\nroute = 'r'", "give either a `url`"),
        ("url = 'https://example.com/hidden'", "JSON is signed"),
        ("url = 'example.com/hidden'\nformat = 'slack'", "write an http:// or https:// URL"),
        ("url = 'https://example.com/hidden'\nformat = 'teams'", "slack"),
        ("url = 'https://ntfy.sh/hidden'\nsecret.value = 'x'", "is only for format"),
        ("route = 'alrts'", "serves no route"),
    ] {
        guard.configure(&format!("[notify]\n{table}"));
        assert!(!guard.cli("check").exits(78).says(message).text().contains("hidden"));
    }
}

#[test]
fn a_restart_is_not_told_as_a_cure() {
    let (hermes, inbox) = (Mock::start(), Inbox::new());
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{}", inbox.config("json")));
    hermes.script([Act::Status(404); 3]);
    (0..3).for_each(|n| _ = guard.send(&v2("r", event(n))).is(502, "hermes_refused"));
    assert_eq!(inbox.next(), "+failing:r");
    inbox.assert_quiet();
    guard.stop();
    guard.run();
    assert_has(
        str::from_utf8(&inbox.receive(200).body).unwrap(),
        "since the guard restarted, and it may go on",
    );
}

#[test]
fn the_real_providers_outage_is_told_as_that_and_not_as_a_failing_route() {
    let (mut hermes, inbox) =
        (RealHermes::new(json!({"r": {"prompt": "Task: {n}"}})).with_plugin(), Inbox::new());
    hermes.run();
    let config = inbox.config("json").replace("after = '1s'", "after = '3s'");
    let guard = Guard::start(
        &hermes,
        &format!("hermes.startup_wait = '0s'\n[routes.r]\ndelivery = 'queued'\n{config}"),
    );
    hermes.set_outage(503);
    (0..4).for_each(|n| _ = guard.send(&v2("r", event(n))).is(200, "queued"));
    assert_eq!(inbox.next(), "+provider");
    eventually("three runs to fail", || guard.history("--outcome failed").len() >= 3);
    inbox.assert_quiet();
    hermes.set_outage(0);
    assert_eq!(inbox.next(), "-provider");
}
