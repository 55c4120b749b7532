//! Events that Hermes answers with a 2xx, and does not run: not yet, or not at all.

use std::thread;

use crate::support::*;

const COALESCED: Act =
    Act::Say(202, r#"{"status": "coalesced", "route": "r", "event": "push", "delivery_id": "1"}"#);

#[test]
fn a_coalesced_event_is_recorded_as_that_and_runs_again_only_if_asked() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.direct]\n[routes.queued]\ndelivery = 'queued'");
    hermes.script([COALESCED; 2]);
    for (n, route, status, word) in [(1, "direct", 202, "coalesced"), (2, "queued", 200, "queued")] {
        let hook = v2(route, event(n)).id(route);
        guard.send(&hook).is(status, word);
        assert_has(guard.await_state(route, "coalesced")["detail"].as_str().unwrap(), "lost at a restart");
        guard.send(&hook).is(200, "duplicate");
    }
    for series in ["requests_total route=direct", "queue_attempts_total route=queued"] {
        let counts =
            ["coalesced", "accepted"].map(|outcome| guard.metric(&format!("{series} outcome={outcome}")));
        assert_eq!(counts, [Some(1.0), Some(0.0)]);
    }
    guard.kill();
    guard.run();
    let left = guard.status()["runs"]["coalescing_seconds"]["queued"].as_u64().unwrap();
    assert!((200..=303).contains(&left), "{left}");

    guard.cli("deliveries retry queued --state coalesced").exits(0);
    assert_eq!(hermes.await_runs(1), [2]);
    assert_ne!(hermes.requests()[1].id(), hermes.requests()[2].id());
    hermes.stop();
    guard.await_log(&["Hermes is down"]);
    guard.cli("pause --wait").exits(0).says("deliveries list --state coalesced");
}

#[test]
fn pause_waits_out_what_hermes_has_coalesced_on_any_replica() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let config =
        format!("{}\n[routes.r]\nsecret.hermes = true\n[routes.other]\ndelivery = 'queued'", redis.store());
    let route = json!({"secret": HERMES_SECRET, "coalesce": {"key": "n", "window_seconds": 8}});
    hermes.claim_plugin();
    let [first, second] = [(); 2].map(|()| {
        let guard = Guard::new(&hermes, &config);
        guard.write(
            "hermes/config.yaml",
            json!({"platforms": {"webhook": {"extra": {"routes": {"r": route}}}}}).to_string(),
        );
        guard.run();
        guard
    });
    first.cli("doctor").says("Hermes coalesces r: it holds an event in memory for 8 s");
    hermes.script([COALESCED]);
    first.send(&Sender::new("hermes-v2").secret(HERMES_SECRET).sign("r", event(1))).is(202, "coalesced");

    let is_held = || second.status()["runs"]["coalescing_seconds"] != json!({});
    thread::scope(|scope| {
        let all = scope.spawn(|| (second.cli("pause --wait"), is_held()));
        assert!(!second.cli("pause other --wait").exits(0).text().contains("coalesced"));
        let (output, is_still_held) = all.join().unwrap();
        output.exits(0).says("for the events that Hermes has coalesced").says("their runs are not tracked");
        assert!(!is_still_held);
    });
}

#[test]
fn without_the_plugin_pause_waits_for_a_coalesced_event_whose_answer_was_lost_and_then_for_its_run() {
    let hermes = Mock::start();
    let guard = Guard::new(&hermes, "[routes.r]\nsecret.hermes = true");
    let route = json!({"secret": HERMES_SECRET, "coalesce": {"key": "n", "window_seconds": 5}});
    let config = json!({"platforms": {"webhook": {"extra": {"routes": {"r": route}}}}});
    guard.write("hermes/config.yaml", config.to_string());
    let set_agents = |count: u32, age: i64| {
        let written = jiff::Timestamp::from_second(now() - age).unwrap();
        let state = json!({"gateway_state": "running", "updated_at": written, "active_agents": count});
        guard.write("hermes/gateway_state.json", state.to_string());
    };
    set_agents(1, 0);
    guard.run();
    hermes.script([Act::Say(200, r#"{"status": "duplicate", "delivery_id": "1"}"#)]);
    guard.send(&Sender::new("hermes-v2").secret(HERMES_SECRET).sign("r", event(1)));
    thread::scope(|scope| {
        let pause = scope.spawn(|| guard.cli("pause --wait"));
        eventually("the hold to end", || guard.status()["runs"]["coalescing_seconds"] == json!({}));
        let_pass(1.5);
        assert!(!pause.is_finished());
        set_agents(0, 0);
        pause.join().unwrap().exits(0).says("has coalesced").says("1 run").says("no run is in progress");
    });
    // A later command goes by that count too, unless Hermes may have left it behind.
    guard.cli("pause --wait").exits(0);
    set_agents(1, 3600);
    guard.cli("pause --wait").exits(1).says("unreadable or stale");
}

#[test]
fn an_ignored_event_shows_hermess_reason_and_a_script_is_no_success() {
    let routes = json!({
        "events": {"events": ["other"]},
        "filter": {"filters": {"field": "n", "equals": -1}},
        "script": {"script": "crash.py"},
    });
    let mut hermes = RealHermes::new(routes);
    hermes.run();
    std::fs::create_dir_all(hermes.home().join("scripts")).unwrap();
    std::fs::write(hermes.home().join("scripts/crash.py"), "1 / 0").unwrap();
    for (delivery, series) in [("direct", "requests_total"), ("queued", "queue_attempts_total")] {
        let routes = "routes = { events = {}, filter = {}, script = {} }";
        let guard = Guard::start(
            &hermes,
            &format!("hermes.startup_wait = '0s'\ndefaults.delivery = '{delivery}'\n{routes}"),
        );
        for route in ["events", "filter", "script"] {
            guard
                .send(&v2(route, event(1)).id(route))
                .is(200, if delivery == "direct" { "ignored" } else { "queued" });
            let detail = guard.await_state(route, "ignored")["detail"].as_str().unwrap().to_owned();
            assert_has(&detail, &format!("the route's {route}"));
            guard.await_log(&[&format!("route={route}"), &detail]);
            let outcome = if route == "script" { "script_dropped" } else { "ignored" };
            guard.await_metric(&format!("{series} route={route} outcome={outcome}"), 1);
        }
        assert_eq!(guard.metric(&format!("{series} route=script outcome=ignored")), Some(0.0));
    }
}

#[test]
fn a_reason_that_is_not_known_is_shown_as_text() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    hermes.script([
        Act::Say(200, r#"{"status": "ignored", "reason": "a \"new\"\none"}"#),
        Act::Say(200, r#"{"status": "ignored", "reason": {"is": "no text"}}"#),
    ]);
    for (n, reason) in [(1, r#"a \"new\"\none"#), (2, "ignored")] {
        guard.send(&v2("r", event(n)).id(&n.to_string())).is(200, "ignored");
        assert_has(guard.await_state(&n.to_string(), "ignored")["detail"].as_str().unwrap(), reason);
    }
}
