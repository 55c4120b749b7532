//! A filtered event, and its retry after the rule is mended.

use super::{story, text};
use crate::support::*;

const QUEUED: &str = "[routes.r]\ndelivery = 'queued'";

#[test]
fn a_filtered_event_says_what_its_rule_met() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, "[routes.r]\nrequire.action = 'opened'\nexclude.'labels.name' = 'wip'");
    for (body, detail) in [
        (json!({"action": "closed"}), r#"`require` fails on action: it is "closed""#),
        (json!({"action": 7}), "`require` fails on action: it is 7"),
        (json!({}), "`require` fails on action: it is absent"),
        (
            json!({"action": "opened", "labels": [{"name": "a"}, {"name": "wip"}]}),
            r#"`exclude` matches on labels.name: it is "wip""#,
        ),
    ] {
        guard.send(&v2("r", body.to_string())).is(200, "ignored");
        assert_eq!(text(&guard.history("--limit 1")[0]["detail"]), detail);
    }
}

#[test]
fn it_runs_once_when_the_rule_is_mended_with_only_the_fields_that_are_kept() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}\nrequire.action = 'opend'\nkeep = ['n']"));
    let hook = v2("r", r#"{"type": "issue", "action": "opened", "n": 1}"#).id("a");
    guard.send(&hook).is(200, "ignored");
    guard.cli("deliveries retry r a").exits(1).says("still drops it");
    guard.stop();
    guard.configure(&format!("{QUEUED}\nrequire.action = 'opened'\nkeep = ['n']"));
    guard.run();
    guard.cli("deliveries retry r --since 1h").says("queued 0 events");
    hermes.assert_untouched();

    guard.cli("deliveries retry r --state filtered").exits(0);
    guard.send(&hook).is(200, "duplicate");
    assert_eq!(hermes.await_runs(1), [1]);
    assert_eq!(
        (hermes.runs()[0].json(), hermes.runs()[0].header("X-GitHub-Event")),
        (json!({"n": 1}), Some("issue"))
    );
}

#[test]
fn its_untrimmed_body_is_not_left_for_a_later_retry() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}\nevents = ['other']"));
    let hook = v2("r", r#"{"n": 1, "private": true}"#).id("a");
    guard.send(&hook).is(200, "ignored");
    guard.reconfigure("routes.r.keep = ['n']");
    guard.send(&hook).is(202, "accepted");
    guard.cli("deliveries retry r a").exits(1).says("its body is not kept");
}

#[test]
fn bodies_are_kept_only_within_the_queues_size_and_take_no_room_from_it() {
    let hermes = Mock::start();
    let guard = Guard::start(&hermes, &format!("{QUEUED}\nevents = ['wanted']\nqueue.max_size = '100KiB'"));
    let hook = |kind, n: usize| {
        v2("r", json!({"type": kind, "n": n, "pad": "x".repeat(40 << 10)}).to_string()).id(&format!("e{n}"))
    };
    (0..3).for_each(|n| _ = guard.send(&hook("other", n)).is(200, "ignored"));
    assert_eq!(["e0", "e1", "e2"].map(|id| story(&guard, id)["payload"].is_object()), [true, true, false]);
    guard.send(&hook("wanted", 3)).is(200, "queued");
}

#[test]
fn a_body_is_not_kept_past_its_id_or_with_the_history_off() {
    for settings in ["routes.r.dedupe_window = '1s'", "history.enabled = false"] {
        let hermes = Mock::start();
        let route = format!("routes.r.delivery = 'queued'\n{settings}");
        let guard = Guard::start(&hermes, &format!("{route}\nroutes.r.events = ['other']"));
        guard.send(&v2("r", event(1)).id("a")).is(200, "ignored");
        let_pass(1.1);
        guard.reconfigure(&route);
        guard.cli("deliveries retry r --state filtered").says("queued 0 events");
    }
}

#[test]
fn mending_where_the_type_is_read_saves_it_too() {
    let hermes = Mock::start();
    let config = |field| format!("{QUEUED}\nevents = ['order']\nevent.field = '{field}'");
    let guard = Guard::start(&hermes, &config("n"));
    guard.send(&v2("r", r#"{"n": 1, "kind": "order"}"#).id("a")).is(200, "ignored");
    assert_eq!(guard.outcomes("--outcome ignored"), ["filtered"]);
    guard.reconfigure(&config("kind"));
    guard.cli("deliveries retry r a").exits(0);
    assert_eq!(hermes.await_requests(1)[0].header("X-GitHub-Event"), Some("order"));
}
