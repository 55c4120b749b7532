//! Each way in which a run can end gets its true state, whatever Hermes itself makes of it.

use crate::rig::*;
use crate::support::*;
use crate::{Start, on_both_stores};

on_both_stores!(each_ending_gets_its_true_state, each_restart_gets_its_true_state);

/// Direct routes, so that each event has one run.
const ROUTES: &str = "runs.max_concurrent = 20\nroutes = { r = {}, raw = {} }";

fn each_ending_gets_its_true_state(start: Start) {
    let hermes = running(hermes_with(json!({"agent": {"max_turns": 5, "api_max_retries": 2}})));
    let guards = start(&hermes, ROUTES);
    let provider = "failed, provider";
    let scenarios = [
        ("while-starting", "", "succeeded"),
        ("after-one-500", "[[flaky:1]]", "succeeded"),
        ("silent", "[[say:NO_REPLY]]", "succeeded"),
        ("delegated", "[[delegate]]", "succeeded"),
        ("early", "[[tools:1]] [[aside:answer to early, beside a tool call.]] [[say:]]", "succeeded"),
        ("noted", "[[tools:1]] [[aside:A note along the way.]]", "succeeded"),
        ("undeliverable", "", "succeeded"),
        ("500", "[[http:500]]", provider),
        ("429", "[[http:429]]", provider),
        ("401", "[[http:401]]", provider),
        ("400", "[[http:400]]", provider),
        ("tool-then-500", "[[tools:1]] [[http:500]]", provider),
        ("empty", "[[say:]]", "failed, empty_answer"),
        ("output-limit", "[[length]]", "failed, incomplete"),
        ("max-turns", "[[tools:20]]", "failed, step_limit"),
    ];
    for (n, (id, script, _)) in scenarios.iter().enumerate() {
        guards.nth(n).send(&task("r", id, script)).is(202, "accepted");
        hermes.await_runs(&format!("<{id}>"), 1);
    }
    guards.nth(0).send(&v2("raw", r#"{"text": "/help"}"#).id("help")).is(202, "accepted");
    let run = |id| await_end(guards.nth(1), id)["run"].take();
    for (id, _, expected) in scenarios.into_iter().chain([("help", "", "not_run, command")]) {
        assert_eq!(ending(&await_end(guards.nth(1), id)), format!("delivered: {expected}"), "{id}");
    }
    assert_eq!(run("tool-then-500")["tools"], json!({"todo": 1}));
    assert_eq!(run("delegated")["tools"], json!({"delegate_task": 1, "todo": 1}));
    assert_eq!((&run("delegated")["tokens"], &run("delegated")["cost_usd"]), (&json!(4000), &json!(0.04)));
    assert_eq!(["undeliverable", "silent"].map(|id| run(id)["target"].take()), ["failed", "none"]);
    let posted = ["after-one-500", "delegated", "early, beside a tool call.", "noted", "while-starting"];
    assert_eq!(comments(&hermes), posted.map(|id| format!("answer to {id}")));
}

fn each_restart_gets_its_true_state(start: Start) {
    let hermes = running(hermes_with(json!({})));
    let guards = start(&hermes, ROUTES);
    for (signal, reason) in [("TERM", "shutdown"), ("KILL", "hermes_died")] {
        let [at_model, in_tool] = ["model", "tool"].map(|place| format!("{signal}-{place}"));
        guards.nth(0).send(&task("r", &at_model, "[[slow:60]]")).is(202, "accepted");
        hermes.await_runs(&at_model, 1);
        guards.nth(1).send(&task("r", &in_tool, &format!("[[sh:echo x >> {signal}; sleep 20]]")));
        eventually("the command to start", || !hermes.lines_of(signal).is_empty());
        hermes.restart(signal);

        for (id, tools) in [(at_model, json!({})), (in_tool, json!({"terminal": 1}))] {
            let row = await_end(guards.nth(0), &id);
            assert_eq!(
                (ending(&row), &row["run"]["tools"]),
                (format!("delivered: interrupted, {reason}"), &tools)
            );
        }
    }
    // Once this has run, Hermes would have resumed the runs that it was killed in.
    guards.nth(0).send(&task("r", "0", "")).is(202, "accepted");
    await_end(guards.nth(0), "0");
    assert_eq!((hermes.count(""), comments(&hermes)), (5, answers("", 0..1)));
}

#[test]
fn as_hermes_shuts_down_a_direct_event_is_not_run_and_the_queues_are_held() {
    let hermes = running(hermes_with(json!({"agent": {"restart_drain_timeout": 10}})));
    let guard =
        Guard::start(&hermes, "routes = { r = {}, other.delivery = 'queued' }\nhermes.startup_wait = '0s'");
    guard.send(&task("r", "draining", "[[slow:60]]"));
    hermes.await_runs("<draining>", 1);
    std::thread::scope(|scope| {
        scope.spawn(|| hermes.restart("TERM"));
        eventually("Hermes to drain", || hermes.lines_of("gateway_state.json").concat().contains("draining"));
        guard.send(&task("r", "late", "")).is(202, "accepted");
        guard.send(&task("other", "0", "")).is(200, "queued");
        await_row(&guard, "0", |row| row["detail"] == "Hermes is shutting down");
    });
    assert_eq!(ending(&await_end(&guard, "late")), "delivered: not_run, shutdown");
    assert_eq!(await_end(&guard, "0")["run"]["retries"], 0);
    assert_eq!(comments(&hermes), answers("", 0..1));
}

#[test]
fn an_event_that_hermes_has_no_key_or_no_session_for_is_not_run() {
    let no_key = json!({"model": {"provider": "anthropic", "api_key": "", "base_url": ""}});
    for (settings, busy) in [(no_key, 0), (json!({"gateway": {"max_concurrent_sessions": 1}}), 1)] {
        let hermes = running(hermes_with(settings));
        let guard = Guard::start(&hermes, ROUTES);
        for _ in 0..busy {
            guard.send(&task("r", "busy", "[[slow:30]]"));
            hermes.await_runs("<busy>", 1);
        }
        guard.send(&task("r", "unrun", "")).is(202, "accepted");
        let row = await_end(&guard, "unrun");
        assert_eq!(ending(&row), "delivered: not_run, not_started");
        assert!(row["run"]["error"].is_string() && comments(&hermes).is_empty());
    }
}

#[test]
fn a_provider_that_refuses_connections_has_failed() {
    let closed = Port::reserve();
    let hermes = running(hermes_with(json!({"model": {"base_url": format!("{}/v1", closed.url())}})));
    let guard = Guard::start(&hermes, ROUTES);
    guard.send(&task("r", "refused", ""));
    let row = await_end(&guard, "refused");
    assert_eq!(
        (ending(&row), &row["run"]["detail"]),
        ("delivered: failed, provider".into(), &json!("connection"))
    );
}

#[test]
fn a_run_that_hermes_gives_up_on_is_incomplete_and_one_with_no_price_is_not_passed_over_in_silence() {
    let hermes = running(hermes_with(json!({"agent": {"gateway_timeout": 10}})).with(&["--no-prices"]));
    let guard = Guard::start(&hermes, "runs.budget = '1 usd/day'\nroutes.r = {}");
    guard.send(&task("r", "0", ""));
    assert_eq!(await_end(&guard, "0")["run"]["cost_usd"], Value::Null);
    guard.await_log(&["WARN", "has no price for"]);
    guard.cli("status").says("NOT ENFORCED: 1 usd/day");
    assert_eq!(guard.metric("run_limits_unenforced"), Some(1.0));

    guard.send(&task("r", "idle", "[[slow:80]]"));
    assert_eq!(ending(&await_end(&guard, "idle")), "delivered: failed, incomplete");
    assert_eq!(comments(&hermes), answers("", 0..1));
}

#[test]
fn a_provider_that_does_not_answer_in_time_has_failed() {
    let hermes = running(hermes_with(json!({"providers": {"custom": {"request_timeout_seconds": 2}}})));
    let guard = Guard::start(&hermes, ROUTES);
    guard.send(&task("r", "slow", "[[slow:80]]"));
    assert_eq!(ending(&await_end(&guard, "slow")), "delivered: failed, provider");
}

#[test]
fn an_answer_is_posted_once_and_alone_where_hermes_streams_and_reports_progress() {
    let display = json!({"tool_progress": "all", "platforms": {"webhook": {"streaming": true, "tool_progress": "all"}}});
    let hermes = running(hermes_with(json!({"streaming": {"enabled": true}, "display": display})));
    let guard = Guard::start(&hermes, ROUTES);
    guard.send(&task("r", "0", "[[tools:1]] [[drip:4]]"));
    assert_eq!(await_end(&guard, "0")["run"]["target"], "sent");
    assert_eq!(comments(&hermes), ["0 1 2 3 answer to 0"]);
}
