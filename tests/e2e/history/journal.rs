//! Authentic requests, and their later steps.

use std::fs::File;

use super::{steps, story, text};
use crate::support::*;

#[test]
fn every_engine_keeps_requests_and_counts_their_repeats() {
    let redis = Redis::start();
    for store in ["", "store.engine = 'memory'", &redis.store()] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("routes.r.events = ['wanted']\n{store}"));
        let hook = v2("r", r#"{"type": "wanted"}"#).id("a");
        guard.send(&hook).is(202, "accepted");
        (0..20).for_each(|_| _ = guard.send(&hook).is(200, "duplicate"));
        guard.send(&hook.id("b")).is(409, "replay");
        guard.send(&v2("r", r#"{"type": "other"}"#)).is(200, "ignored");
        assert_eq!(guard.outcomes(""), ["accepted", "duplicate x20", "replay", "filtered"], "{store}");
        assert_eq!(
            guard.history("--outcome filtered")[0]["detail"],
            r#"not in `events`: its type is "other""#
        );
        assert_eq!(story(&guard, "a")["payload"]["text"], r#"{"type": "wanted"}"#);
    }
}

#[test]
fn a_queued_events_story_has_each_attempt_and_each_act_and_outlasts_the_process() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r.delivery = 'queued'");
    hermes.script([Act::Status(413)]);
    guard.send(&v2("r", event(1)).id("a")).is(200, "queued");
    guard.await_state("a", "parked");
    guard.stop();
    guard.cli("deliveries retry r a").exits(0);
    guard.cli("pause").exits(0);
    guard.run();
    guard.cli("resume").exits(0);
    guard.await_state("a", "delivered");
    let expected =
        ["request queued", "attempt hermes_refused", "parked parked", "operator retry", "attempt accepted"];
    assert_eq!(steps(&guard, "a"), expected);
    assert_eq!(guard.outcomes("--outcome pause,RESUME"), ["pause", "resume"]);

    guard.cli("deliveries forget r a").exits(0);
    guard.cli("history show a").exits(0).says("forget").says("has been forgotten");
    guard.kill();
    assert_eq!(guard.outcomes("--limit 1"), ["forget"]);
}

#[test]
fn a_direct_routes_payload_is_only_in_memory_and_goes_when_it_is_forgotten() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r = {}\nroutes.private.queue.keep_delivered = '0s'");
    for (route, id) in [("r", "kept"), ("r", "forgotten"), ("private", "never")] {
        guard.send(&v2(route, format!(r#"{{"personal": "{id}"}}"#)).id(id)).is(202, "accepted");
    }
    guard.cli("deliveries forget r forgotten").exits(0);
    let has_payload = |id| !story(&guard, id)["payload"].is_null();
    assert_eq!(["kept", "forgotten", "never"].map(has_payload), [true, false, false]);
    guard.stop();
    assert!(!super::strangers::state_holds(&guard, "personal"));
}

#[test]
fn selectors_combine_and_a_misspelt_one_is_an_error() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r = {}\nroutes.other = {}");
    guard.send(&v2("r", event(1)).id("Order-17"));
    let_pass(0.01);
    guard.send(&v2("other", event(2)).id("order-18"));
    guard.send(&Hook::unsigned("r", event(3)).id("order-19"));
    let ids = |arguments: &str| {
        Vec::from_iter(guard.history(arguments).iter().map(|entry| text(&entry["delivery_id"]).to_owned()))
    };
    let second = text(&guard.history("")[1]["at"]).to_owned();
    assert_eq!(ids("--route r"), ["Order-17", "order-19"]);
    assert_eq!(ids("--search ORDER-1 --outcome ok"), ["Order-17", "order-18"]);
    assert_eq!(ids("--outcome Missing-Signature"), ["order-19"]);
    assert_eq!(ids(&format!("--since {second}")), ["order-18", "order-19"]);
    assert_eq!(ids(&format!("--since 2020-01-01 --until {second}")), ["Order-17"]);
    assert_eq!(ids("--since 1h --limit 1"), ["order-19"]);
    assert_eq!(ids("--since Yesterday -n 1"), ["order-19"]);
    Output::of(guard.command().args(["history", "--since", "2 hours ago"])).exits(0).says("order-19");
    guard.cli("history --since 2027-01-31 --until 2027-01-31").exits(1).says("is not after");
    guard.cli("history --search nothing").exits(0).says("no entries");
    guard.cli("history --outcome acepted").exits(1).says("did you mean `accepted`?");
    guard.cli("history --route rr").exits(1).says("there are: other, r");
    guard.cli("history show nothing").exits(1).says("has no entry").says("--search");
}

#[test]
fn a_senders_text_reaches_a_terminal_as_text() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nid = { field = 'id' }\nrequire.kind = 'wanted'");
    let hostile = "\u{1b}[2J\n\u{202e}\u{9b}x";
    guard.send(&v2("r", json!({"id": hostile, "kind": hostile}).to_string())).is(200, "ignored");
    let id = text(&guard.history("")[0]["id"]).to_owned();
    for command in ["history", "history --json", &format!("history show {id}")] {
        let printed = guard.cli(command).exits(0).stdout;
        assert!(printed.contains("[2J") && !printed.contains(['\u{1b}', '\u{202e}', '\u{9b}']), "{printed}");
    }
    assert_eq!(guard.cli("history").stdout.lines().count(), 2);
    assert!(!guard.log().contains("it is"), "the value that a rule met is payload");
}

#[test]
fn follow_prints_each_entry_once_and_outlasts_a_restart() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    let send = |id: &str| _ = guard.send(&v2("r", json!({"id": id}).to_string()).id(id)).is(202, "accepted");
    send("skipped");
    let_pass(0.01);
    send("a");
    let output = File::create(guard.path("followed")).unwrap();
    let _following = Process::spawn(
        guard.command().args(["history", "--follow", "--json", "--limit", "1"]).stdout(output),
    );
    let await_ids = |expected: &[&str]| {
        eventually("the entries to be followed", || {
            guard.read("followed").matches('\n').count() >= expected.len()
        });
        let id = |line| serde_json::from_str::<Value>(line).unwrap()["delivery_id"].clone();
        assert_eq!(Vec::from_iter(guard.read("followed").lines().map(id)), expected);
    };
    await_ids(&["a"]);
    send("b");
    await_ids(&["a", "b"]);
    guard.stop();
    guard.run();
    send("c");
    await_ids(&["a", "b", "c"]);
}

#[test]
fn replicas_share_one_journal() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let [first, second] = [(); 2].map(|()| Guard::start(&hermes, &format!("[routes.r]\n{}", redis.store())));
    let hook = v2("r", event(1)).id("a");
    first.send(&hook).is(202, "accepted");
    second.send(&hook).is(200, "duplicate");
    for guard in [&first, &second] {
        eventually("the other's entry", || guard.outcomes("") == ["accepted", "duplicate"]);
    }
}

#[test]
fn api_calls_are_listed_without_their_text_and_polls_are_counted() {
    let hermes = RealHermes::shared();
    let config =
        format!("hermes.api_key.value = '{API_KEY}'\nclients.app.key.value = 'the-key-of-the-app-client'");
    let guard = Guard::start(hermes, &config);
    let client = guard.client_builder().build().unwrap();
    let call = |request: reqwest::blocking::RequestBuilder| {
        request.bearer_auth("the-key-of-the-app-client").send().unwrap().status()
    };
    let chat = json!({"messages": [{"role": "user", "content": "a private question"}]});
    assert_eq!(call(client.post(format!("{}/v1/chat/completions", guard.url())).json(&chat)), 200);
    (0..3).for_each(|_| assert_eq!(call(client.get(format!("{}/v1/models", guard.url()))), 200));
    assert_eq!(guard.outcomes("--route app"), ["ok", "ok x3"]);
    let story = story(&guard, text(&guard.history("")[0]["id"]));
    assert_eq!(
        (&story["entry"]["client"], &story["entry"]["path"]),
        (&json!("app"), &json!("/v1/chat/completions"))
    );
    guard.stop();
    assert!(!story.to_string().contains("private") && !super::strangers::state_holds(&guard, "private"));
}

#[test]
fn with_the_history_off_nothing_is_kept() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "history.enabled = false\n[routes.r]");
    guard.send(&v2("r", event(1))).is(202, "accepted");
    guard.send(&Hook::unsigned("r", event(2))).is(401, "missing_signature");
    guard.cli("history").exits(0).says("enabled = false");
    guard.stop();
    assert!(!guard.path("state/history").exists());
}

#[test]
fn a_journal_that_cannot_be_written_costs_no_event_and_is_reported() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.write("state/history", "a file, where its folder should be");
    guard.send(&v2("r", event(1))).is(202, "accepted");
    guard.await_log(&["the history is not being written"]);
    guard.send(&v2("r", event(2))).is(202, "accepted");
    guard.cli("status").says("NOT WRITTEN");
    std::fs::remove_file(guard.path("state/history")).unwrap();
    assert_eq!(guard.outcomes(""), ["accepted", "accepted"]);
}

#[test]
fn refused_requests_are_shown_while_the_journal_is_away() {
    let (hermes, redis) = (Mock::start(), Redis::start());
    let guard = Guard::start(&hermes, &format!("[routes.r]\n{}", redis.store()));
    redis.kill();
    guard.send(&Hook::unsigned("r", event(1)).id("a")).is(401, "missing_signature");
    guard.cli("history").exits(1).says("missing_signature").says("the journal cannot be read");
    guard.cli("history show a").exits(0).says("missing_signature");
}

#[test]
fn different_events_that_fail_alike_are_not_taken_for_repeats() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "routes.r.scheme = 'bearer'");
    for id in ["a", "b", "b"] {
        guard.send(&Sender::new("bearer").sign("r", "{").id(id)).is(400, "bad_payload");
    }
    assert_eq!(guard.outcomes(""), ["bad_payload", "bad_payload x2"]);
}

#[test]
fn a_sender_cannot_turn_an_act_on_one_event_to_another_by_taking_its_guards_id() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]");
    guard.send(&v2("r", event(1)).id("meant"));
    let id = text(&guard.history("")[0]["guard_id"]).to_owned();
    guard.send(&v2("r", event(2)).id(&id)).is(202, "accepted");
    guard.cli(&format!("deliveries forget r {id}")).exits(0);
    assert_eq!(Vec::from_iter(guard.deliveries("").iter().map(|row| text(&row["id"]))), [&id]);
}

#[test]
fn replays_of_events_that_were_turned_away_are_only_counted_past_a_burst() {
    for (rule, outcome) in [("events = ['other']", "filtered"), ("rate = '1/h'", "rate_limited")] {
        let hermes = Mock::start();
        let guard = Guard::start(&hermes, &format!("store.engine = 'memory'\n[routes.r]\n{rule}"));
        let captured = Vec::from_iter((0..50).map(|n| v2("r", event(n))));
        let mut wire = guard.connect();
        captured.iter().cycle().take(1500).for_each(|hook| _ = guard.send_on(&mut wire, hook));
        guard
            .cli(&format!("history --outcome {outcome} --search only"))
            .exits(0)
            .says("these are only counted");
    }
}
