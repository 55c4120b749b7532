//! A batch is filtered item by item.

use crate::support::*;

/// A route `r` whose sender signs as `hermes-v1` does, and has the scheme's `keys`.
fn custom(keys: &str, rules: &str) -> String {
    format!("[schemes.s]\nheader = 'X-Webhook-Signature'\n{keys}\n[routes.r]\nscheme = 's'\n{rules}")
}

fn signed(body: impl ToString) -> Hook {
    Sender::new("hermes-v1").sign("r", body.to_string())
}

const ASANA: &str = "event.field = 'events.0.action'\nbatch.field = 'events'";

#[test]
fn hubspots_wanted_event_runs_though_it_is_not_the_first() {
    for (rules, field) in [
        ("events = ['contact.creation']", "subscriptionType"),
        ("require.'items.eventType' = 'contact.creation'", "eventType"),
        ("exclude.'items.0.eventType' = 'contact.propertyChange'", "eventType"),
    ] {
        let hermes = Mock::start();
        let config = format!("listen.public_url = '{}'\n[routes.r]\nscheme = 'hubspot'", sign::PUBLIC_URL);
        let guard = Guard::start(&hermes, &format!("{config}\n{rules}"));
        let change = json!({"eventId": 1, field: "contact.propertyChange"});
        let creation = json!({"eventId": 2, field: "contact.creation"});
        let send = |batch: Value| guard.send(&Sender::new("hubspot").sign("r", batch.to_string()));
        send(json!([change])).is(200, "ignored");
        send(json!([change, creation])).is(202, "accepted");
        let [run] = &hermes.runs()[..] else { panic!("{rules}") };
        assert_eq!(run.json(), json!({"items": [creation]}));
        assert_eq!(run.header("X-GitHub-Event"), Some("contact.creation"));
    }
}

#[test]
fn what_is_around_the_items_is_read_by_rules_and_goes_on_as_it_was_written() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &custom(ASANA, "events = ['added']\nrequire.team = 1.5"));
    let whole = r#"{ "events" : [ {"action":"added"} , {"action": "added"} ], "team": 1.50 }"#;
    guard.send(&signed(whole)).is(202, "accepted");
    guard.send(&signed(whole.replacen("added", "removed", 1))).is(202, "accepted");
    guard.send(&signed(whole.replace("1.50", "2"))).is(200, "ignored");
    let bodies = Vec::from_iter(hermes.runs().iter().map(|run| run.text()));
    assert_eq!(bodies, [whole, r#"{ "events" : [{"action": "added"}], "team": 1.50 }"#]);
}

#[test]
fn keep_trims_each_item_that_passes() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &custom(ASANA, "events = ['added']\nkeep = ['events.0.n', 'team']"));
    let events =
        json!([{"action": "removed", "n": 1}, {"action": "added", "n": 2}, {"action": "added", "n": 3}]);
    guard.send(&signed(json!({"events": events, "team": "a", "other": 1}))).is(202, "accepted");
    assert_eq!(hermes.runs()[0].json(), json!({"events": [{"n": 2}, {"n": 3}], "team": "a"}));
    assert_eq!(hermes.runs()[0].header("X-GitHub-Event"), Some("added"));
}

#[test]
fn a_heartbeat_runs_nothing_and_a_body_that_is_no_batch_is_one_event() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &custom(ASANA, ""));
    (0..2).for_each(|_| _ = guard.send(&signed(r#"{"events":[]}"#)).is(200, "ignored"));
    hermes.assert_untouched();
    guard.send(&signed(r#"{"events":"none"}"#)).is(202, "accepted");
}

#[test]
fn a_batch_that_is_too_much_work_is_refused_whole() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &custom(ASANA, "events = ['added']"));
    guard.send(&signed(json!({"events": vec![0; 5_000]}))).is(200, "ignored");
    let many = signed(json!({"events": vec![0; 5_001]}));
    let padded = signed(json!({"events": vec![0; 100], "padding": "x".repeat(200_000)}));
    for hook in [many, padded] {
        assert_has(&guard.send(&hook).is(413, "too_large").text, "5,000 items");
    }
    hermes.assert_untouched();
}

#[test]
fn the_real_hermes_runs_each_wanted_item_once() {
    let hermes = RealHermes::shared();
    let scheme = "event.field = 'items.0.event'\nbatch = { field = 'items', id = ['id'] }";
    let guard = Guard::start(hermes, &custom(scheme, "events = ['bounce']"));
    let [open, first, second] = [("open", "<item-0>"), ("bounce", "<item-1>"), ("bounce", "<item-2>")]
        .map(|(event, id)| json!({"event": event, "id": id}));
    guard.send(&signed(json!([open, first]))).is(202, "accepted");
    guard.send(&signed(json!([first, second, open]))).is(202, "accepted");
    guard.send(&signed(json!([second, first]))).is(200, "duplicate");
    hermes.assert_runs([("<item-0>", 0), ("<item-1>", 1), ("<item-2>", 1)]);
}

#[test]
fn check_warns_of_a_path_that_no_item_can_have() {
    let hermes = Mock::start();
    for (scheme, rule, warning) in [
        ("hubspot", "require.type = 'hard'", Some(r#"write "items.type""#)),
        ("hubspot", "exclude.'a.b' = 1", Some(r#"write "items.a.b""#)),
        ("hubspot", "keep = ['items.a', 'b']", Some(r#"write "items.b""#)),
        ("hubspot", "keep = ['items.1.x']", Some(r#"write "items.x""#)),
        ("meta", "require.'entry.2.id' = 1", Some(r#"write "entry.id""#)),
        ("hubspot", "keep = ['items', 'items.0.x', 'items.x.1']", None),
        ("meta", "require.object = 'page'", None),
    ] {
        let guard = Guard::new(&hermes, &format!("[routes.r]\nscheme = '{scheme}'\n{rule}"));
        let report = guard.cli("check").exits(0).text();
        assert_eq!(report.contains("finds nothing"), warning.is_some(), "{report}");
        assert_has(&report, warning.unwrap_or_default());
    }
}
