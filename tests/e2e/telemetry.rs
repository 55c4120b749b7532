//! The log, the metrics and the health checks.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use crate::support::*;

#[test]
fn each_request_is_one_log_line() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "log.format = 'json'\n[routes.r]");
    guard.send(&v2("r", event(1)).id("ticket \"7\""));
    guard.send(&Hook::unsigned("r", event(2)));
    guard.stop();
    guard.await_log(&["missing_signature"]);
    let log = guard.log();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let requests = Vec::from_iter(lines.filter(|line| line["message"] == "request"));
    assert_eq!(requests.len(), 2, "{log}");
    let line = requests.iter().find(|line| line["outcome"] == "accepted").unwrap();
    let fields = ["route", "status", "source", "delivery_id"].map(|name| line[name].clone());
    assert_eq!(json!(fields), json!(["r", 202, "127.0.0.1", "ticket \"7\""]));
    assert!(line["duration_ms"].is_number());
}

#[test]
fn the_log_says_why_a_signature_failed() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let signed_at = |at| Sender::new("hermes-v2").at(at).sign("r", event(1));
    guard.send(&signed_at(now() - 412));
    guard.await_log(&["stale_timestamp", "timestamp is 4", " s behind"]);
    guard.send(&signed_at(now() * 1000));
    guard.await_log(&["timestamp looks like milliseconds"]);
    guard.send(&github("r", event(1), "a"));
    guard.await_log(&["carries a github signature, but the route's scheme is hermes-v2"]);
}

#[test]
fn the_log_holds_no_secret_signature_or_payload_and_no_forged_line() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes]\nr.id.field = 'id'\ntoken.scheme = 'bearer'");
    let hook = v2("r", r#"{"id":"a\nforged line\u001b[2J","text":"private words"}"#);
    guard.send(&hook);
    guard.send(&hook.with_body("private words"));
    guard.send(&Sender::new("bearer").sign("token", event(1)));
    guard.send(&Sender::new("bearer").sign("r", event(1)));
    guard.connect().write(format!("BROKEN\r\nAuthorization: {SECRET}\r\n\r\n")).await_close();
    guard.send(&v2("last", event(1)));
    guard.await_log(&["unknown_route"]);
    let signature = hook.header("X-Webhook-Signature-V2");
    for text in [SECRET, HERMES_SECRET, signature, "private words", "\nforged line", "\u{1b}"] {
        assert!(!guard.log().contains(text), "{text:?} is in the log");
    }
}

#[test]
fn control_and_bidi_characters_are_escaped_once_in_either_format() {
    let controls = "\u{7f}\u{85}\u{9b}\u{61c}\u{200f}\u{2028}\u{2029}\u{202e}\u{2066}";
    let id = format!("é{controls}\\u009b");
    for format in ["json", "text"] {
        let hermes = Mock::start();
        let config = format!("log.format = '{format}'\nhermes.follow = true\n[routes.r]\nid.field = 'id'");
        // The path of Hermes's home is logged as it stands, where a sender's ID is quoted.
        let home = format!("home\n{controls}");
        let guard = Guard::new(&hermes, &config).env("HERMES_HOME", &home);
        guard.write(&format!("{home}/webhook_subscriptions.json"), "{");
        guard.run();
        guard.send(&v2("r", json!({"id": id}).to_string())).is(202, "accepted");

        let line = guard.await_log(&["delivery_id"]);
        assert!(!guard.log().contains(|c| controls.contains(c)), "{:?}", guard.log());
        guard.await_log(&["home\\n", "webhook_subscriptions.json"]);
        match format {
            "json" => assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["delivery_id"], id),
            _ => assert_has(&line, r"é\u{7f}\u{85}\u{9b}"),
        }
    }
}

const FLOOD: u32 = 4000;

fn flood(guard: &Guard) {
    let forged = v2("r", event(1)).with_body(event(2));
    let mut wire = guard.connect();
    for _ in 0..FLOOD {
        guard.send_on(&mut wire, &forged).is(401, "bad_signature");
    }
    guard.await_metric("requests_total route=r outcome=bad_signature", FLOOD);
}

#[test]
fn a_flood_is_counted_in_full_but_not_logged_in_full() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    flood(&guard);
    guard.send(&v2("r", event(1)).id("after-the-flood")).is(202, "accepted");
    guard.await_log(&["after-the-flood"]);
    let lines = guard.log().lines().count();
    assert!(lines < FLOOD as usize / 2, "{lines} lines");
    assert!(guard.metric("log_lines_dropped_total").unwrap() > 0.0);
}

#[test]
fn a_log_that_nobody_reads_blocks_no_request() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "[routes.r]");
    let _unread = Process::spawn(guard.command().arg("run").stderr(Stdio::piped()));
    eventually("the guard", || guard.public.is_open() && guard.admin.is_open());
    flood(&guard);
    // Together these lines are several times what a pipe holds.
    for n in 0..500 {
        guard.send(&v2("r", event(n)).id(&format!("{n:0>200}"))).is(202, "accepted");
    }
}

const BACKLOG_LINES: usize = 16_384;

/// Runs a guard whose stdout and stderr are one unread pipe, and sends it events until it drops a line.
fn overflow_the_log(guard: &Guard) -> (Process, PipeReader) {
    let (reader, writer) = std::io::pipe().unwrap();
    let process =
        Process::spawn(guard.command().arg("run").stdout(writer.try_clone().unwrap()).stderr(writer));
    eventually("the guard", || guard.public.is_open() && guard.admin.is_open());
    let (mut sent, mut wire) = (0, guard.connect());
    while guard.metric("log_lines_dropped_total") == Some(0.0) {
        assert!(sent < 2 * BACKLOG_LINES, "the backlog has no bound");
        for n in sent..sent + 200 {
            guard.send_on(&mut wire, &v2("r", event(n))).is(202, "accepted");
        }
        sent += 200;
    }
    (process, reader)
}

#[test]
fn an_unread_log_keeps_a_bounded_backlog_and_reports_the_lines_that_it_dropped() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "store.engine = 'memory'\n[routes.r]");
    let (_process, reader) = overflow_the_log(&guard);
    let dropped = guard.metric("log_lines_dropped_total").unwrap();
    // The warning comes at most every ten seconds. Let it fall due while the backlog is full.
    let_pass(10.0);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || BufReader::new(reader).lines().try_for_each(|line| sender.send(line.unwrap())));

    let mut kept = 0;
    let warning = loop {
        let line = lines.recv_timeout(DEADLINE).unwrap();
        if line.contains("left lines out of the log") {
            break line;
        }
        kept += 1;
    };
    // The pipe, and the write that it blocked, hold a little more than the backlog.
    assert!((BACKLOG_LINES..BACKLOG_LINES + 2000).contains(&kept), "{kept} lines");
    let (_, reported) = warning.split_once("lines=").unwrap();
    // The last request's line may have been dropped after the metric was read.
    assert!(reported.parse::<f64>().unwrap() >= dropped, "{dropped} were dropped: {warning}");
}

#[test]
fn an_unread_log_does_not_hold_up_the_exit() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "store.engine = 'memory'\n[routes.r]");
    let (mut process, _unread) = overflow_the_log(&guard);
    process.signal(Signal::TERM);
    assert_eq!(process.wait().code(), Some(0));
}

fn series(guard: &Guard) -> BTreeSet<String> {
    let page = guard.admin_get("/metrics").text;
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    samples.filter_map(|line| Some(line.rsplit_once(' ')?.0.into())).collect()
}

#[test]
fn every_metric_is_there_before_the_first_request() {
    let config = "listen.tls = 'self-signed'\n[routes.r]\ndelivery = 'queued'";
    let guard = Guard::start(&Mock::stopped(), config);
    let at_zero = [
        "requests_total route=r outcome=queued",
        "requests_total route=r outcome=replay",
        "requests_total route=_unknown outcome=unknown_route",
        "auth_failures_total route=r reason=bad_signature",
        "secret_uses_total route=r",
        "forwards_after_unknown_total route=r",
        "request_duration_seconds_count",
        "hermes_duration_seconds_count",
        "connections",
        "buffer_bytes",
        "shed_total",
        "hermes_up",
        "store_errors_total",
        "queue_depth route=r",
        "queue_parked route=r",
        "queue_bytes route=r",
        "queue_paused route=r",
        "queue_oldest_age_seconds route=r",
        "queue_attempts_total route=r",
        "log_lines_dropped_total",
    ];
    for selector in at_zero {
        guard.await_metric(selector, 0);
    }
    let build = concat!("build_info version=", env!("CARGO_PKG_VERSION"));
    for selector in ["store_up", "config_reload_success", build] {
        guard.await_metric(selector, 1);
    }
    eventually("the store's size", || guard.metric("store_size_bytes") > Some(0.0));

    guard.write("metrics", guard.admin_get("/metrics").text);
    let mut lint = Command::new("promtool");
    lint.args(["check", "metrics"]).stdin(File::open(guard.path("metrics")).unwrap());
    assert!(Process::spawn(&mut lint).wait().success());
}

#[test]
fn requests_are_counted_by_outcome_and_add_no_series() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let before = series(&guard);
    let hook = v2("r", event(1)).id("a");
    for request in [&hook, &hook, &hook, &hook.id("b"), &hook.with_body(event(2))] {
        guard.send(request);
    }
    for n in 0..3 {
        guard.send(&v2(&format!("made-up-{n}"), event(1)));
    }
    guard.await_metric("requests_total route=r outcome=accepted", 1);
    guard.await_metric("requests_total route=r outcome=duplicate", 2);
    guard.await_metric("requests_total route=r outcome=replay", 1);
    guard.await_metric("auth_failures_total route=r reason=bad_signature", 1);
    guard.await_metric("requests_total route=_unknown outcome=unknown_route", 3);
    guard.await_metric("hermes_duration_seconds_count", 1);
    assert_eq!(series(&guard), before);
}

#[test]
fn what_leaves_the_configuration_leaves_no_series_even_with_a_request_in_flight() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let reload = |config: &str| {
        guard.configure(config);
        guard.cli("reload").exits(0);
        series(&guard)
    };
    let client = "hermes.api_key.value = 'hermes'\nclients.stays.key";
    let before = series(&guard);
    let with_a_client = reload(&format!("{client} = {{ value = 'a' }}\n[routes.r]"));
    let with_more = reload(&format!(
        "{client} = [{{ value = 'a' }}, {{ value = 'b' }}]
         clients.goes.key.value = 'c'
         routes.r.secret = [{{ value = '{SECRET}' }}, {{ value = 'd' }}]
         routes.direct = {{}}
         routes.queued.delivery = 'queued'"
    ));
    assert!(with_more.is_superset(&with_a_client) && with_more.len() > with_a_client.len());
    guard.send(&v2("r", event(1))).is(202, "accepted");
    hermes.script([Act::Stall]);
    let mut in_flight = guard.connect();
    in_flight.write(v2("direct", event(2)).bytes());
    hermes.await_requests(2);

    assert_eq!(reload(&format!("{client} = {{ value = 'a' }}\n[routes.r]")), with_a_client);
    hermes.release();
    in_flight.answer().is(202, "accepted");
    assert_eq!(series(&guard), with_a_client);
    assert_eq!(reload("[routes.r]"), before);
    assert_eq!(guard.metric("requests_total route=r outcome=accepted"), Some(1.0));
}

#[test]
fn public_health_follows_hermes_and_the_admin_checks_do_not() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.await_metric("hermes_up", 1);
    assert_eq!(guard.get("/health").json(), json!({"status": "ok", "platform": "webhook"}));
    hermes.stop();
    guard.await_metric("hermes_up", 0);
    guard.get("/health").is(503, "hermes_unavailable");
    assert_eq!(guard.admin_get("/healthz").status, 200);
    assert_eq!(guard.admin_get("/readyz").status, 200);
    hermes.run();
    eventually("/health to recover", || guard.get("/health").status == 200);
}

#[test]
fn public_health_is_never_forwarded() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let (start, before) = (now(), hermes.probes());
    for _ in 0..100 {
        guard.get("/health");
    }
    let periodic = (now() - start) as usize + 3;
    assert!(hermes.probes() - before <= periodic);
}

#[test]
fn public_health_can_be_turned_off() {
    let guard = Guard::start(&Mock::stopped(), "listen.health = false\n[routes.r]");
    guard.get("/health").is(404, "unknown_route");
}

#[test]
fn the_admin_port_is_read_only() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    for path in ["/webhooks/r", "/metrics", "/pause"] {
        let request = v2("r", event(1)).with_path(path).bytes();
        let answer = Wire::plain(guard.admin.address).write(request).answer();
        assert_eq!(answer.status, 405, "{path}: {answer:?}");
    }
    hermes.assert_untouched();
}
